"""Errors that a user can fix. Each message gives the problem and the fix."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """A file, option or setting cannot be used. Commands print the message and exit 2."""


class ModelError(InputError):
    """A model folder is missing, damaged or not yet exported."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(f"{problem} {fix}".rstrip())
        self.problem = problem


def suggest(name: str, known: Iterable[str], *, likeness: float = 0) -> str:
    """A sentence naming the nearest known name, if one has that `likeness`, to follow an 'unknown name' message."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=likeness)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""
