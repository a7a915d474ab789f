"""Running a list of jobs on this machine's cores, or on a Ray cluster."""

import io
import logging
import math
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import closing, redirect_stderr
from dataclasses import dataclass, replace
from logging.handlers import BufferingHandler
from pathlib import Path
from sys import maxsize
from typing import Any, Generic, Protocol, TypeVar

from edgeshm.errors import InputError

log = logging.getLogger(__name__)

Key = TypeVar("Key", bound=Hashable)
Job = TypeVar("Job")
Result = TypeVar("Result")

ATTEMPTS = 3
# The networks are small, so one job leaves most of a GPU idle.
JOBS_PER_GPU = 4


@dataclass(frozen=True)
class Done(Generic[Result]):
    """A job's `result`, or else its `fault`. `notes` are the warnings that it logged."""

    result: Result | None = None
    fault: str = ""
    notes: tuple[str, ...] = ()
    seconds: float = 0
    attempts: int = 1


@dataclass(frozen=True)
class Lost:
    """The worker died. That `counts` as one of the job's attempts, unless the job cannot have caused it."""

    why: str
    counts: bool = True


class Pool(Protocol):
    def size(self) -> int:
        """How many jobs to have under way now. At least one."""

    def submit(self, key: Any, function: Callable[[Any], Any], job: Any, timeout_s: float) -> None: ...

    def wait(self) -> list[tuple[Any, Done[Any] | Lost]]:
        """The jobs that have ended, by key. It may give none, so that `size` is asked again."""

    def close(self) -> None:
        """Abandon whatever still runs."""


def attempt(function: Callable[[Any], Result], job: Any) -> Done[Result]:
    began, heard = time.perf_counter(), BufferingHandler(maxsize)
    heard.setLevel(logging.WARNING)
    result, fault = None, ""
    logging.getLogger().addHandler(heard)
    try:
        # Several workers' progress bars would garble one terminal.
        with redirect_stderr(io.StringIO()):
            result = function(job)
    except Exception as error:
        fault = describe_fault(error)
    finally:
        logging.getLogger().removeHandler(heard)
    notes = dict.fromkeys(record.getMessage() for record in heard.buffer if record.name.startswith("edgeshm"))
    return Done(result, fault, tuple(notes), time.perf_counter() - began)


def timed_out(timeout_s: float) -> Done[Any]:
    fix = "If it needs longer, raise `timeout` under [fleet]."
    return Done(fault=f"It did not finish in {timeout_s:g} s, and was stopped. {fix}", seconds=timeout_s)


def describe_fault(error: Exception) -> str:
    if isinstance(error, InputError | OSError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {error}"


@dataclass(frozen=True)
class Workers:
    """With `ray`, the HOST:PORT of a cluster's head; without, local processes. `most` caps the jobs run at once."""

    most: int | None = None
    ray: str | None = None

    def run(
        self,
        function: Callable[[Job], Result],
        keys: Sequence[Key],
        pack: Callable[[Key], Job],
        timeout_s: Callable[[Key], float] = lambda _: math.inf,
    ) -> Iterator[tuple[Key, Done[Result]]]:
        """`function(pack(key))` for each key, as they finish. One job's fault stops no other.

        `pack` runs here, and only once a worker is free, so the jobs need not fit in memory together.
        """
        if not keys:
            return
        waiting, running, attempts, losses = deque(keys), 0, Counter[Key](), Counter[Key]()
        with closing(self._open(len(keys))) as pool:
            while waiting or running:
                while waiting and running < min(pool.size(), self.most or len(keys)):
                    key = waiting.popleft()
                    try:
                        pool.submit(key, function, pack(key), timeout_s(key))
                    except (InputError, OSError, MemoryError) as error:
                        yield key, Done(fault=describe_fault(error))
                    else:
                        running += 1
                for key, end in pool.wait() if running else ():
                    running -= 1
                    attempts[key] += 1
                    if isinstance(end, Done):
                        yield key, replace(end, attempts=attempts[key])
                        continue
                    losses[key] += end.counts
                    if losses[key] < ATTEMPTS:
                        log.warning("A worker was lost (%s). Its job will run again.", end.why)
                        waiting.append(key)
                    else:
                        yield key, Done(fault=_given_up(end), attempts=attempts[key])

    def map(self, function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
        """Like the built-in, but in the order of finishing. A fault is raised only once the other jobs are done."""
        listed, faults = list(jobs), []
        for _, done in self.run(function, range(len(listed)), listed.__getitem__):
            for note in done.notes:
                log.warning("%s", note)
            if done.result is None:
                faults.append(done.fault)
            else:
                yield done.result
        if faults:
            raise InputError(f"{len(faults)} of {len(listed)} runs failed. The first: {faults[0]}")

    def _open(self, jobs: int) -> Pool:
        if self.ray:
            from edgeshm_train.workers.cluster import Cluster

            return Cluster(self.ray)
        from edgeshm_train.workers.local import LocalCores

        return LocalCores(jobs, self.most)


def _given_up(last: Lost) -> str:
    return f"Its worker was lost {ATTEMPTS} times ({last.why}). It may have run out of memory: try fewer --workers."
