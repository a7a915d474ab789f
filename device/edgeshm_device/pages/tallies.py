"""A month's figures, gathered block by block so that memory does not grow with the number of readings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgeshm.alarms.offsets import declared_offsets, offset_readings
from edgeshm.arrays import Bools
from edgeshm.clock import DAY
from edgeshm.site import Site
from edgeshm_device.forecasts import KeptForecast
from edgeshm_device.state.entries import Readings


class Presence:
    """Which channels gave a reading in each `slot` of time."""

    def __init__(self, start: int, end: int, slot: int, channels: int) -> None:
        self.slot, self._start = slot, start
        self._heard = np.zeros((-((start - end) // slot), channels), bool)

    def add(self, readings: Readings) -> None:
        self._heard[(readings.times - self._start) // self.slot, readings.numbers] = True

    def covered(self, *, from_start: bool, to_end: bool) -> tuple[Bools, int, int]:
        """The slots, their start and their end, leaving out the time before the first reading or after the last."""
        some = np.flatnonzero(self._heard.any(axis=1))
        first, stop = 0 if from_start else int(some[0]), len(self._heard) if to_end else int(some[-1]) + 1
        return self._heard[first:stop], self._start + first * self.slot, self._start + stop * self.slot


class Extreme(NamedTuple):
    value: float
    time: int


class Extremes:
    """Of the readings as the limits see them: with declared offsets added, and then inside `valid`."""

    def __init__(self, site: Site, names: Sequence[str], zone: str | None) -> None:
        channels = len(names)
        ranges = [(name in site.channels and site.channels[name].valid) or (-np.inf, np.inf) for name in names]
        self._valid, self._offsets = np.reshape(ranges, (-1, 2)).T, declared_offsets(site, names, zone or "UTC")
        self.counts = np.zeros(channels, np.int64)
        self._peaks = {sign: (np.full(channels, -np.inf), np.zeros(channels, np.int64)) for sign in (-1, 1)}

    def add(self, readings: Readings) -> None:
        times, numbers, values = readings
        self.counts += np.bincount(numbers, minlength=len(self.counts))
        values = offset_readings(self._offsets, times, numbers, values)
        valid = (values >= self._valid[0, numbers]) & (values <= self._valid[1, numbers])
        times, numbers, values = times[valid], numbers[valid], values[valid]
        for sign, (peaks, when) in self._peaks.items():
            np.maximum.at(peaks, numbers, sign * values)
            at_peak = sign * values == peaks[numbers]
            when[numbers[at_peak]] = times[at_peak]

    def lowest(self, number: int) -> Extreme | None:
        return self._peak(number, -1)

    def highest(self, number: int) -> Extreme | None:
        return self._peak(number, 1)

    def _peak(self, number: int, sign: int) -> Extreme | None:
        peaks, when = self._peaks[sign]
        return Extreme(float(sign * peaks[number]), int(when[number])) if np.isfinite(peaks[number]) else None


class ChannelSkill(NamedTuple):
    """Mean absolute errors of the forecast and of "same as yesterday", and the share of readings inside the band."""

    name: str
    error: float
    yesterday: float
    coverage: float


class SkillTally:
    """Scores the forecasts that the gateway published against the mean of the readings in each step."""

    def __init__(self, kept: Sequence[KeptForecast], start: int, end: int, names: Sequence[str]) -> None:
        self._step, phase = (kept[-1].step, kept[-1].times[0] % kept[-1].step) if kept else (DAY, 0)
        self._kept = [one for one in kept if (one.step, one.times[0] % one.step) == (self._step, phase)]
        self._start, self._end, self._names = start, end, names
        # "Yesterday" is the last day that was whole at the origin, up to a week back for the longest horizon.
        self._first = start - 7 * DAY - (start - phase) % self._step
        self.span = self._first, end
        self._sums, self._counts = np.zeros((2, (end - self._first) // self._step + 2, len(names)))

    def add(self, readings: Readings) -> None:
        # As on the grid, a reading up to a tenth of a step late belongs to the step that has just ended.
        rows = -((self._first + self._step // 10 - readings.times) // self._step)
        np.add.at(self._sums, (rows, readings.numbers), readings.values)
        np.add.at(self._counts, (rows, readings.numbers), 1)

    def by_channel(self) -> list[ChannelSkill]:
        means = np.divide(self._sums, self._counts, out=np.full_like(self._sums, np.nan), where=self._counts > 0)
        numbers = {name: number for number, name in enumerate(self._names)}
        totals = np.zeros((4, len(self._names)))
        for forecast in self._kept:
            times = np.array(forecast.times)
            inside = (times >= self._start) & (times < self._end)
            known = [column for column, name in enumerate(forecast.channels) if name in numbers]
            columns = [numbers[forecast.channels[column]] for column in known]
            lower, median, upper = forecast.bands[:, inside][:, :, known]
            rows = (times[inside] - self._first) // self._step
            days_back = -((forecast.origin - times[inside]) // DAY)
            actual, before = means[rows][:, columns], means[rows - days_back * (DAY // self._step)][:, columns]
            scored = np.isfinite(actual + before + median)
            figures = abs(median - actual), abs(before - actual), (lower <= actual) & (actual <= upper), scored
            totals[:, columns] += [np.where(scored, figure, 0).sum(axis=0) for figure in figures]
        return [
            ChannelSkill(name, *(totals[:3, number] / totals[3, number]))
            for name, number in numbers.items()
            if totals[3, number]
        ]
