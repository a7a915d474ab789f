"""Workers on this machine. Each is a Pebble pool of one process, so that it has its own threads and GPU."""

import multiprocessing
import os
import pickle
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any, NamedTuple

from pebble import ProcessPool
from tqdm import tqdm

from edgeshm_train.workers import JOBS_PER_GPU, Done, Lost, attempt, timed_out

# What training the largest site may take.
_JOB_BYTES = 4 << 30
# A forked child could not use CUDA, and would inherit locks that torch's threads hold.
_SPAWN = multiprocessing.get_context("spawn")
# Pebble's timeout does not cover a worker that freezes while it receives a job or sends a result.
_TRANSFER_S = 60


class _Running(NamedTuple):
    key: Any
    worker: int
    timeout_s: float
    began: float


class LocalCores:
    def __init__(self, jobs: int, most: int | None) -> None:
        import torch

        # torch counts the physical cores that this process may use, and obeys OMP_NUM_THREADS.
        cores, gpus = torch.get_num_threads(), _gpu_names(torch.cuda.device_count())
        count = min(jobs, most or min(cores, _jobs_in_memory() or cores, JOBS_PER_GPU * len(gpus) or cores))
        threads = dict.fromkeys(
            ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(max(cores // count, 1))
        )
        self._environments = [
            threads | ({"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {}) for number in range(count)
        ]
        self._workers = list(map(_new_worker, self._environments))
        self._running: dict[futures.Future[Done[Any]], _Running] = {}

    def size(self) -> int:
        return len(self._workers)

    def submit(self, key: Any, function: Callable[[Any], Any], job: Any, timeout_s: float) -> None:
        worker = min(set(range(self.size())) - {running.worker for running in self._running.values()})
        if not self._workers[worker].active:
            self._replace(worker)
        # Pickled here, so that a fault is raised in this thread.
        future = self._workers[worker].schedule(_run, [pickle.dumps((function, job))], timeout=timeout_s)
        self._running[future] = _Running(key, worker, timeout_s, time.monotonic())

    def wait(self) -> list[tuple[Any, Done[Any] | Lost]]:
        futures.wait(self._running, timeout=1, return_when=futures.FIRST_COMPLETED)
        ended: list[tuple[Any, Done[Any] | Lost]] = []
        for future, (key, worker, timeout_s, began) in list(self._running.items()):
            if future.done() or time.monotonic() > began + timeout_s + _TRANSFER_S:
                del self._running[future]
                try:
                    ended.append((key, future.result(timeout=0)))
                except Exception as error:
                    late = isinstance(error, futures.TimeoutError)
                    ended.append((key, timed_out(timeout_s) if late else Lost(str(error))))
                    self._replace(worker)
        return ended

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()
        for worker in self._workers:
            worker.join()

    def _replace(self, worker: int) -> None:
        self._workers[worker].stop()
        self._workers[worker].join()
        self._workers[worker] = _new_worker(self._environments[worker])


def _new_worker(environment: dict[str, str]) -> ProcessPool:
    return ProcessPool(1, initializer=_prepare, initargs=[environment], context=_SPAWN)


def _prepare(environment: dict[str, str]) -> None:
    """This runs before numpy and torch are imported, and they read the environment only then."""
    os.environ.update(environment)
    tqdm.set_lock(threading.RLock())  # tqdm's own lock is a semaphore, which a stopped worker would leak


def _run(pickled: bytes) -> Done[Any]:
    return attempt(*pickle.loads(pickled))


def _gpu_names(count: int) -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(number) for number in range(count)]


def _jobs_in_memory() -> int | None:
    if not hasattr(os, "sysconf"):
        return None
    return max(round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / _JOB_BYTES), 1)
