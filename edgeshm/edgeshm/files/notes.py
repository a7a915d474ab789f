"""What the reader dropped or decided, and where."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from edgeshm.arrays import Ints
from edgeshm.errors import InputError

_PLACES_SHOWN = 3
_RANGES_SHOWN = 6


class NoReadings(InputError):
    """A file or sheet holds no table of readings. Beside others that do, it is skipped with a note."""


class NoTime(NoReadings):
    """A table of numbers has no time column."""


def line_ranges(lines: Ints) -> list[tuple[int, int]]:
    ordered = np.unique(lines)
    breaks = np.flatnonzero(np.diff(ordered) > 1)
    starts, ends = np.append(ordered[:1], ordered[breaks + 1]), np.append(ordered[breaks], ordered[-1:])
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


@dataclass
class Notes:
    """One message may apply to many files, so the places are gathered under it."""

    _places: dict[str, dict[str, list[Ints]]] = field(default_factory=dict)

    def add(self, place: str, message: str, lines: Iterable[int] | Ints = ()) -> None:
        self._places.setdefault(message, {}).setdefault(place, []).append(np.asarray(lines, np.int64))

    def add_lines(self, place: str, message: str, lines: list[int] | Ints) -> None:
        """Adds nothing if there are no lines."""
        if len(lines):
            self.add(place, message, lines)

    def entries(self) -> list[dict[str, object]]:
        """Every note in full, with lines as [first, last] ranges."""
        return [
            {"file": place, "message": message, "lines": line_ranges(np.concatenate(lines))}
            for message, places in self._places.items()
            for place, lines in places.items()
        ]

    def summary(self) -> list[str]:
        said = []
        for message, places in self._places.items():
            shown = [_where(place, np.concatenate(lines)) for place, lines in list(places.items())[:_PLACES_SHOWN]]
            if len(places) > _PLACES_SHOWN:
                shown.append(f"and {len(places) - _PLACES_SHOWN} more")
            said.append(f"{'; '.join(shown)}: {message}")
        return said


def _where(place: str, lines: Ints) -> str:
    ranges = line_ranges(lines)
    if not ranges:
        return place
    count = sum(last - first + 1 for first, last in ranges)
    shown = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges[:_RANGES_SHOWN])
    more = f", ... ({count} in all)" if len(ranges) > _RANGES_SHOWN else ""
    return f"{place}, line{'s' * (count > 1)} {shown}{more}"
