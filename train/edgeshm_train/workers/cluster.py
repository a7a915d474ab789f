"""Workers on a Ray cluster that is already running. Jobs and results travel through Ray, so no disk is shared."""

import logging
import os
import re
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from edgeshm.errors import InputError
from edgeshm_train.workers import JOBS_PER_GPU, Done, Lost, attempt, timed_out

# Ray reads this on import. Unless it is 0, on any system, Ray finds this machine's address by opening a socket towards
# a public DNS server. We need no such address: a driver takes that of the node which it attaches to.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import ray
from ray.exceptions import RayError, RayTaskError

log = logging.getLogger(__name__)

_LOOK_AGAIN_S = 2


@dataclass
class _Submitted:
    key: Any
    timeout_s: float
    on_gpu: bool
    began: float | None = None


class Cluster:
    """Nodes may join and leave at any time. While there is a GPU, every job asks for a share of one."""

    def __init__(self, address: str) -> None:
        _check_reachable(address)
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError) as error:
            raise InputError(
                f"Cannot join the Ray cluster at {address}: {str(error).rstrip('.')}. Run this command on one of "
                "its nodes, with the same versions of Python and Ray."
            ) from None
        # Ray's own retries would keep asking for a GPU after the last one had gone.
        self._task = ray.remote(num_cpus=1, max_retries=0)(_attempt)
        # Ray keeps a task's result in memory for as long as anything refers to the task.
        self._jobs: dict[Any, _Submitted] = {}
        if not _count("CPU"):
            log.warning("The cluster has no CPU. Waiting for a node to join.")

    def size(self) -> int:
        """One job more than there is room for, which is what makes an autoscaler add nodes."""
        cpus = _count("CPU")
        return min(cpus, JOBS_PER_GPU * _count("GPU") or cpus) + 1

    def submit(self, key: Any, function: Callable[[Any], Any], job: Any, timeout_s: float) -> None:
        share = 1 / JOBS_PER_GPU if _count("GPU") else 0
        task = self._task.options(num_gpus=share).remote(version("edgeshm"), function, job)
        self._jobs[task] = _Submitted(key, timeout_s, on_gpu=bool(share))

    def wait(self) -> list[tuple[Any, Done[Any] | Lost]]:
        ready, _ = ray.wait(list(self._jobs), timeout=_LOOK_AGAIN_S)
        ended = {task: _end(task) for task in ready}
        on_gpu = [task for task, job in self._jobs.items() if job.on_gpu]
        if on_gpu and not ready and not _count("GPU"):
            for task in on_gpu:
                ray.cancel(task, force=True)
                ended[task] = Lost("the last GPU left the cluster", counts=False)
        # The jobs beyond the cluster's room are still queued, so their time has not begun.
        for task, job in list(self._jobs.items())[: self.size() - 1]:
            job.began = job.began or time.monotonic()
            if task not in ended and time.monotonic() - job.began > job.timeout_s:
                ray.cancel(task, force=True)
                ended[task] = timed_out(job.timeout_s)
        return [(self._jobs.pop(task).key, end) for task, end in ended.items()]

    def close(self) -> None:
        ray.shutdown()


def _attempt(wanted: str, function: Callable[[Any], Any], job: Any) -> Done[Any]:
    if (installed := version("edgeshm")) != wanted:
        return Done(fault=f"{socket.gethostname()} has edgeshm {installed}. Install {wanted} on every node.")
    return attempt(function, job)


def _end(task: Any) -> Done[Any] | Lost:
    try:
        return ray.get(task)
    except RayTaskError as error:
        cause = str(error.cause).strip().splitlines()[-1:]
        return Done(fault=f"A node cannot load the job ({''.join(cause)}). Install edgeshm[fleet] on every node.")
    except RayError as error:
        return Lost(type(error).__name__)


def _count(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


def _check_reachable(address: str) -> None:
    """Given "local", Ray would start a cluster of its own, and at a dead address it keeps trying for minutes."""
    found = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)
    if not found or not 0 < int(found[2]) < 2**16:
        raise InputError(
            f"'{address}' is not a Ray address. Give the head's HOST:PORT, as `ray start --head` prints it."
        )
    try:
        socket.create_connection((found[1], int(found[2])), timeout=10).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"No Ray cluster answers at {address}: {error}. Start it, or leave out --ray to use this machine's cores."
        ) from None
