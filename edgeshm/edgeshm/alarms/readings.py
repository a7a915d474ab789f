"""What the monitor's intake makes of a batch. A place is a reading's index in that batch."""

from dataclasses import dataclass

from edgeshm.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Readings:
    """`previous` is the newest time of the reading's own channel before it, and `clocks` the site's newest trusted
    time after it. A reading later than its clock has a stamp that is not yet trusted. Once it is, the reading
    comes again as `released`."""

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
    """Reading time has gone back for good, so what was built on later times no longer holds."""

    place: int
    was: int
    time: int
