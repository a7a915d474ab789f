"""Where readings come from. Every input gives a ReadingBatch."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

LONGEST_NAME = 200

ClockKind = Literal["zoned", "local"]


class Stamp(NamedTuple):
    """`repeat` differs from `time` in the hour that comes twice when daylight saving ends: it is the second pass."""

    time: int
    repeat: int
    clock: ClockKind


class Row(NamedTuple):
    stamp: Stamp
    values: dict[str, float]


@dataclass
class ReadingBatch:
    """What could be read, and the first reason for which anything could not. `played` is from `edgeshm publish`."""

    rows: list[Row] = field(default_factory=list)
    fault: str | None = None
    played: bool = False

    def refuse(self, reason: str) -> None:
        self.fault = self.fault or reason
