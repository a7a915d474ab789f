"""The detectors' cadence. An "hour" is the whole number of steps nearest to one, and at least one step."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np

from edgeshm.arrays import Floats, Ints, median
from edgeshm.detect import Steps
from edgeshm.readings.grid import Grid
from edgeshm.readings.time import HOUR

# As far back as any detector looks: ten days of residuals, and the thermal lag before them.
MEMORY_HOURS = 16 * 24


@dataclass(frozen=True)
class Cadence:
    """Hour n ends with step n * size."""

    grid: Grid
    size: int

    @classmethod
    def of(cls, grid: Grid) -> "Cadence":
        sizes = [size for size in range(1, 2 * HOUR // grid.step + 2) if grid.per_day % size == 0]
        return cls(grid, min(sizes, key=lambda size: abs(size * grid.step - HOUR)))

    @property
    def length(self) -> int:
        return self.size * self.grid.step

    def rows(self, hours: float) -> int:
        return max(1, round(hours * HOUR / self.length))

    def time(self, hour: int) -> int:
        return self.grid.time(hour * self.size)


class Pending(msgspec.Struct):
    """The steps so far of the hour numbered `hour`."""

    rows: Floats
    hour: int | None = None


def complete_hours(pending: Pending, steps: Steps) -> Iterator[tuple[int, Floats, int]]:
    """Each hour that these steps end: its number, its steps, and the place of the reading that ended it."""
    size, width = pending.rows.shape
    start = 0
    while start < len(steps.rows):
        hour, within = divmod(steps.first + start + size - 1, size)
        if pending.hour not in (None, hour):
            yield _hand_over(pending, int(steps.places[start]))
        count = min(size - within, len(steps.rows) - start)
        pending.hour, pending.rows[within : within + count] = hour, steps.rows[start : start + count, :width]
        start += count
        if within + count == size:
            yield _hand_over(pending, int(steps.places[start - 1]))


def _hand_over(pending: Pending, place: int) -> tuple[int, Floats, int]:
    assert pending.hour is not None
    done = pending.hour, pending.rows, place
    pending.hour, pending.rows = None, np.full_like(pending.rows, np.nan)
    return done


def trailing_median(series: Floats, ends: Ints, length: int) -> Floats:
    """For each of `ends`, the median of the `length` rows up to it, if at least a third of them are there."""
    if length == 1:
        return series[ends]
    ordered = np.sort(series[ends[:, None] - np.arange(length)].transpose(0, 2, 1))
    middle = (ordered[..., (length - 1) // 2] + ordered[..., length // 2]) / 2
    # Gaps sort last.
    if (gappy := np.isnan(ordered[..., -1])).any():
        partial = ordered[gappy]
        middle[gappy] = np.where(np.isnan(partial[:, (length - 1) // 3]), np.nan, median(partial))
    return middle
