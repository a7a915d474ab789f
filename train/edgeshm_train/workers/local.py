"""Workers on this machine.

Each has a pipe of its own. In the standard library's pools, one killed worker fails every job or hangs its own.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from tqdm import tqdm

from edgeshm_train.workers.pool import JOBS_PER_GPU, Done, Lost, attempt

# What training the largest site may take.
_JOB_BYTES = 4 << 30
# A forked child could not use CUDA, and would inherit locks that torch's threads hold.
_SPAWN = multiprocessing.get_context("spawn")


class LocalCores:
    def __init__(self, jobs: int, most: int | None) -> None:
        import torch

        # torch counts the physical cores that this process may use, and obeys OMP_NUM_THREADS.
        cores, gpus = torch.get_num_threads(), _gpu_names(torch.cuda.device_count())
        count = min(jobs, most or min(cores, _jobs_in_memory() or cores, JOBS_PER_GPU * len(gpus) or cores))
        threads = dict.fromkeys(
            ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(max(cores // count, 1))
        )
        self._workers = [
            _Worker(threads | ({"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {}))
            for number in range(count)
        ]
        self._busy: dict[_Worker, Any] = {}

    def size(self) -> int:
        return len(self._workers)

    def submit(self, key: Any, function: Callable[[Any], Any], job: Any) -> None:
        worker = next(worker for worker in self._workers if worker not in self._busy)
        # If it has died, `wait` finds its pipe closed.
        with suppress(ConnectionError):
            worker.pipe.send((function, job))
        self._busy[worker] = key

    def wait(self) -> list[tuple[Any, Done[Any] | Lost]]:
        ready = wait([worker.pipe for worker in self._busy])
        return [(self._busy.pop(worker), worker.answer()) for worker in list(self._busy) if worker.pipe in ready]

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()


class _Worker:
    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._start()

    def answer(self) -> Done[Any] | Lost:
        try:
            return self.pipe.recv()
        except (EOFError, OSError):
            self.stop()
            lost = Lost(f"its process ended with code {self._process.exitcode}")
            self._start()
            return lost

    def stop(self) -> None:
        self.pipe.close()
        self._process.terminate()
        self._process.join()

    def _start(self) -> None:
        self.pipe, theirs = _SPAWN.Pipe()
        self._process = _SPAWN.Process(target=_serve, args=(theirs, self._environment), daemon=True)
        self._process.start()
        theirs.close()


def _serve(pipe: Connection, environment: dict[str, str]) -> None:
    """Nothing that reads the environment, such as numpy or torch, is imported before the first job arrives."""
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a stopped worker would leak
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(attempt(*pipe.recv()))


def _gpu_names(count: int) -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(number) for number in range(count)]


def _jobs_in_memory() -> int | None:
    if not hasattr(os, "sysconf"):
        return None
    return max(round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / _JOB_BYTES), 1)
