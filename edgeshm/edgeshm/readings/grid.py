"""The regular time grid. Step number n stands for the time n * step + phase."""

from dataclasses import replace
from datetime import timedelta

import numpy as np

from edgeshm.arrays import Floats, Ints, Stored
from edgeshm.errors import InputError
from edgeshm.readings import Table
from edgeshm.readings.time import DAY, MINUTE, SECOND, format_duration, format_time, from_datetime, to_datetime

_WHOLE_MINUTE_STEPS = np.array([minutes * MINUTE for minutes in range(1, 1441) if 1440 % minutes == 0])
_GAPS_SAMPLED = 50_000
# Twice the largest site: 500 channels for two years, in steps of 5 minutes.
_MOST_CELLS = 210_000_000


class Grid(Stored):
    """Grid time t holds the mean of a channel's readings in (t - step + slack, t + slack]."""

    step: int
    phase: int = 0
    slack: tuple[int, ...]

    @property
    def per_day(self) -> int:
        return DAY // self.step

    def numbers(self, times: Ints, columns: Ints | int) -> Ints:
        """The step that holds each reading."""
        return -((self.phase + np.asarray(self.slack)[columns] - times) // self.step)

    def number_at(self, time: int) -> int:
        """The last step at or before `time`."""
        return int((time - self.phase) // self.step)

    def time(self, number: int) -> int:
        return int(number) * self.step + self.phase

    def times(self, first: int, count: int) -> Ints:
        return (first + np.arange(count)) * self.step + self.phase


def intervals(table: Table) -> Ints:
    """Each channel's usual time between readings; 0 where it has fewer than two."""
    usual = []
    for column in table.values.T:
        seen = ~np.isnan(column)
        times = table.times if seen.all() else table.times[seen]
        at = np.arange(0, len(times) - 1, 1 + len(times) // _GAPS_SAMPLED)
        usual.append(np.median(times[at + 1] - times[at]) if len(at) else 0)
    return np.array(usual, np.int64)


def choose_grid(table: Table, step: int | None = None) -> Grid:
    usual = intervals(table)
    if not usual.any():
        raise InputError("No channel has two readings, so there is no time step. Give files with more rows.")
    if step is None:
        own = int(np.median(usual[usual > 0]))
        nearest = int(_WHOLE_MINUTE_STEPS[np.abs(_WHOLE_MINUTE_STEPS - own).argmin()])
        step = 10 * MINUTE if own < 5 * MINUTE else own if DAY % own == 0 and own % SECOND == 0 else nearest
    elif step <= 0 or DAY % step:
        raise InputError(f"A step of {format_duration(step)} does not divide a day. Use one like 10min or 1h.")
    midnight = to_datetime(table.times[0], table.zone)
    midnight -= timedelta(hours=midnight.hour, minutes=midnight.minute, seconds=midnight.second)
    phase = from_datetime(midnight.replace(microsecond=0), table.zone) % step
    slack = np.minimum(step // 10, np.where(usual > 0, usual // 2, step))
    return Grid(step=step, phase=phase, slack=tuple(slack.tolist()))


def to_grid(table: Table, grid: Grid) -> Table:
    """One row for every step from the first reading to the last."""
    everywhere = np.arange(len(table.channels))
    first = int(grid.numbers(table.times[:1], everywhere).min())
    count = int(grid.numbers(table.times[-1:], everywhere).max()) - first + 1
    if count * len(everywhere) > _MOST_CELLS:
        span = " to ".join(format_time(time, table.zone) for time in table.times[[0, -1]])
        raise InputError(
            f"Readings from {span} make {count:,} steps of {format_duration(grid.step)}, too many for "
            f"{len(everywhere)} channels. Check the files' dates, or set a longer `step` in site.toml."
        )
    times, values = grid.times(first, count), np.full((count, len(everywhere)), np.nan)
    for slack in set(grid.slack):
        stops = np.searchsorted(table.times, times + slack, side="right")
        sizes = np.diff(stops, prepend=0)
        rows = np.flatnonzero(sizes)
        starts = (stops - sizes)[rows]
        for column in np.flatnonzero(np.array(grid.slack) == slack):
            readings, counts = table.values[:, column], sizes[rows]
            if (missing := np.isnan(readings)).any():
                readings, counts = np.where(missing, 0, readings), counts - np.add.reduceat(missing, starts, dtype=int)
            values[rows, column] = means(np.add.reduceat(readings, starts), counts)
    return replace(table, times=times, values=values)


def means(sums: Floats, counts: Floats | Ints) -> Floats:
    """NaN for a step with no readings."""
    return sums / np.where(counts > 0, counts, np.nan)
