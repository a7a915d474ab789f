"""The one seam between a list of jobs and where they run: this machine's cores, or a Ray cluster."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TypeVar

from edgeshm.errors import InputError
from edgeshm_train.workers.pool import Done, Lost, Pool, describe_fault

__all__ = ["Done", "Workers"]

log = logging.getLogger(__name__)

Key = TypeVar("Key", bound=Hashable)
Job = TypeVar("Job")
Result = TypeVar("Result")

ATTEMPTS = 3


@dataclass(frozen=True)
class Workers:
    """With `ray`, the HOST:PORT of a cluster's head; without, local processes. `most` caps the jobs run at once."""

    most: int | None = None
    ray: str | None = None

    def run(
        self, function: Callable[[Job], Result], keys: Sequence[Key], pack: Callable[[Key], Job]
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
                        pool.submit(key, function, pack(key))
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
