"""What local cores and a cluster both provide, and what runs around every job on its worker."""

import io
import logging
import time
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from sys import maxsize
from typing import Any, Generic, Protocol, TypeVar

from edgeshm.errors import InputError

Result = TypeVar("Result")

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
    """The worker went away. That `counts` against the job, unless it cannot have been the cause."""

    why: str
    counts: bool = True


class Pool(Protocol):
    def size(self) -> int:
        """How many jobs to have under way now. At least one."""

    def submit(self, key: Any, function: Callable[[Any], Any], job: Any) -> None: ...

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


def describe_fault(error: Exception) -> str:
    if isinstance(error, InputError | OSError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {error}"
