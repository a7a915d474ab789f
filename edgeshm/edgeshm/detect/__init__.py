"""Detectors take readings or closed steps, and give findings. A *place* is the index of a reading in its batch."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from edgeshm.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Readings:
    """`previous` is the newest earlier time of the reading's own channel. `clocks` is the site's newest trusted time
    after the reading. A reading later than its clock is not trusted yet, and comes again as `released` once it is."""

    places: Ints
    times: Ints
    columns: Ints
    values: Floats
    previous: Ints
    clocks: Ints
    fresh: Bools
    released: bool = False


@dataclass(frozen=True)
class Steps:
    """Consecutive closed steps, and the place of the reading that closed each. History raises no alarms."""

    first: int
    rows: Floats
    places: Ints
    history: bool = False


@dataclass(frozen=True)
class Rewind:
    """Reading time has gone back for good, so state that was built on later times is no longer valid."""

    place: int
    was: int
    time: int


Kind = Literal["limit", "forecast", "shift", "drift", "sensor", "system"]

ALL_CHANNELS = "all channels"


class Finding(msgspec.Struct, frozen=True):
    """One rule's verdict on one channel, given when it changes. Level 0 says that the condition has ended."""

    time: int
    channel: str
    kind: Kind
    rule: str
    level: int
    message: str
    value: float | None = None
    expected: float | None = None
    evidence: dict[str, Any] = {}


# A finding, after the place in its batch of the reading that caused it.
Placed = tuple[int, Finding]


def amount(value: float, unit: str, *, resolution: float = 0) -> str:
    """A value and its unit for a message, with enough digits to show a difference of `resolution`."""
    digits = 4
    while resolution and digits < 12 and abs(value) > abs(resolution) * 10 ** (digits - 2):
        digits += 1
    return f"{float(f'{value:.{digits}g}'):.12g} {unit}".rstrip()
