"""Re-zeroings and junk in a channel's record, found by looking at all of it. No model should learn from them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from edgeshm.arrays import Bools, Floats, Ints
from edgeshm.readings import Table
from edgeshm.readings.swing import daily_ranges, lasting_level
from edgeshm.readings.time import DAY, HOUR
from edgeshm.readings.validity import Validity

# The least jump, in swings, that weather cannot make: from one reading to the next, within two days, and in weeks.
_SUDDEN, _WITHIN_DAYS, _HUGE = 5, 15, 50
# A stretch whose daily movement differs by this factor is not from the same working gauge.
_OTHER_SCALE = 5
_SETTLED_DAYS, _COMPARED_DAYS = 4, 7
_FEWEST_READINGS = 8


@dataclass(frozen=True)
class Step:
    """From `time` on, the channel lay `size` higher."""

    channel: str
    time: int
    size: float


@dataclass(frozen=True)
class Junk:
    """From `start` to `end`, the channel read about `value`, which its gauge cannot have measured."""

    channel: str
    start: int
    end: int
    value: float
    goes_on: bool


@dataclass(frozen=True)
class Disturbances:
    steps: tuple[Step, ...] = ()
    junk: tuple[Junk, ...] = ()

    def of(self, names: Collection[str]) -> "Disturbances":
        steps, junk = self.steps, self.junk
        return Disturbances(tuple(s for s in steps if s.channel in names), tuple(j for j in junk if j.channel in names))

    def with_steps(self, gridded: Table) -> Table:
        """The opposite of `without_steps`."""
        return Disturbances(tuple(replace(step, size=-step.size) for step in self.steps)).without_steps(gridded)

    def without_junk(self, gridded: Table) -> Table:
        if not self.junk:
            return gridded
        values, names = gridded.values.copy(), gridded.names
        for one in self.junk:
            values[slice(*gridded.times.searchsorted((one.start, one.end + 1))), names.index(one.channel)] = np.nan
        return replace(gridded, values=values)

    def without_steps(self, gridded: Table) -> Table:
        """Earlier readings are moved onto the last scale, which is the one that the gauge will go on with."""
        if not self.steps:
            return gridded
        values, names = gridded.values.copy(), gridded.names
        for step in self.steps:
            values[: gridded.times.searchsorted(step.time), names.index(step.channel)] += step.size
        return replace(gridded, values=values)


def find_disturbances(gridded: Table, per_day: int, validity: Validity) -> Disturbances:
    """`gridded` has its declared offsets added."""
    steps: list[Step] = []
    junk: list[Junk] = []
    for column, name in enumerate(gridded.names):
        seen = ~np.isnan(gridded.values[:, column])
        times, readings = gridded.times[seen], gridded.values[seen, column]
        is_junk = validity.is_impossible(column, readings)
        if (~is_junk).sum() < max(_FEWEST_READINGS, 0.1 * len(is_junk)):
            continue  # too little is left to judge, or to train on
        possible = np.flatnonzero(~is_junk)
        record = _Record(times[possible], readings[possible], per_day)
        is_junk[possible], found = record.sort_out()
        steps += [Step(name, time, size) for time, size in found]
        junk += [
            Junk(
                name,
                int(times[start]),
                int(times[stop - 1]),
                float(np.median(readings[start:stop])),
                stop == len(times),
            )
            for start, stop in _runs(is_junk)
        ]
    return Disturbances(tuple(steps), tuple(junk))


class _Record:
    """One channel's readings, with its gaps closed up. It is cut into stretches wherever it jumps."""

    def __init__(self, times: Ints, readings: Floats, per_day: int) -> None:
        self._times, self._readings, self._level = times, readings, lasting_level(readings)
        self._interval = int(np.median(np.diff(times)))
        self._day = max(min(per_day, DAY // self._interval), 4)
        # Junk comes mostly at the start, and may fill most of a short record.
        self._swing = min(self._swing_of(slice(None)), 3 * self._swing_of(slice(-_COMPARED_DAYS * self._day, None)))
        self._swing = self._swing or self._swing_of(slice(None))
        self._least = _SUDDEN

    def sort_out(self) -> tuple[Bools, list[tuple[int, float]]]:
        """Which readings are junk, and the time and size of each step between the others."""
        stretches, is_junk = self._stretches(), np.zeros(len(self._times), bool)
        long = [one for one in stretches if one.stop - one.start >= self._day and self._swing_of(one)]
        if len(stretches) == 1 or not long:
            return is_junk, []
        kept, is_junk = self._alike(long), ~is_junk
        for stretch in kept:
            is_junk[stretch] = False
        starts = [one.start for one in kept]
        for stretch in (one for one in stretches if one not in long):
            at = int(np.searchsorted(starts, stretch.start))
            earlier, later = kept[max(at - 1, 0) : at], kept[at : at + 1]
            pairs = [*((one, stretch) for one in earlier), *((stretch, one) for one in later)]
            is_junk[stretch] = all(self._step(*pair) for pair in pairs)
        steps = [(self._onset(before, after, is_junk), self._step(before, after)) for before, after in pairwise(kept)]
        return is_junk, [(time, size) for time, size in steps if size]

    def _stretches(self) -> list[slice]:
        if not self._swing:
            return [slice(0, len(self._times))]  # rain, or another channel that is mostly idle
        moves, gaps = np.abs(np.diff(self._level)) / self._swing, np.diff(self._times)
        cuts = np.flatnonzero(moves > self._least_jump(gaps)) + 1
        # Jumps that come on many days are the gauge's habit, which models must know.
        days_with_jumps = len(np.unique(cuts[cuts > len(moves) // 2] // self._day))
        if days_with_jumps > max(3, 0.1 * len(moves) / self._day):
            self._least = _HUGE
            cuts = np.flatnonzero(moves > _HUGE) + 1
        return [slice(*edges) for edges in pairwise([0, *cuts.tolist(), len(self._times)])]

    def _least_jump(self, gaps: Ints) -> Floats:
        is_next = gaps <= max(6 * HOUR, 1.5 * self._interval)
        return np.maximum(
            np.where(is_next, _SUDDEN, (_WITHIN_DAYS * (gaps / (2 * DAY)) ** 0.5).clip(_WITHIN_DAYS, _HUGE)),
            self._least,
        )

    def _alike(self, long: Sequence[slice]) -> list[slice]:
        """The stretches that move as much each day as the last one that had time to settle."""
        settled = [one for one in long if one.stop - one.start >= _SETTLED_DAYS * self._day]
        longest = max(long, key=lambda one: one.stop - one.start)
        kept = [next((one for one in reversed(settled) if not self._is_dead(one, longest)), longest)]
        at = long.index(kept[0])
        for stretch in long[at + 1 :]:
            kept += [stretch] * self._same_scale(kept[-1], stretch)
        for stretch in reversed(long[:at]):
            kept = [stretch] * self._same_scale(stretch, kept[0]) + kept
        return kept

    def _is_dead(self, stretch: slice, longest: slice) -> bool:
        """A disconnected input gives faint noise, in which one reading says nothing of the next."""
        readings = self._readings[stretch]
        is_noise = np.median(np.abs(np.diff(readings))) > 0.7 * np.median(np.abs(readings - np.median(readings)))
        return bool(is_noise) and _OTHER_SCALE * self._swing_of(stretch) < self._swing_of(longest)

    def _same_scale(self, before: slice, after: slice) -> bool:
        last, first = map(self._swing_of, _facing(before, after, _COMPARED_DAYS * self._day))
        return last <= _OTHER_SCALE * first and first <= _OTHER_SCALE * last

    def _step(self, before: slice, after: slice) -> float:
        """Zero if weather could have made it."""
        gap = self._times[after.start] - self._times[before.stop - 1]
        # Across more than an hour, whole days are compared, so that the daily cycle drops out.
        last, first = _facing(before, after, max(self._day // 12, 3) if gap <= max(HOUR, self._interval) else self._day)
        size = float(np.median(self._readings[first]) - np.median(self._readings[last]))
        if abs(size) <= 0.8 * self._swing * self._least_jump(np.array(gap)):
            return 0
        # The daily cycle moved it too, by about what it did at these hours on the days around.
        usual = [
            np.diff(
                [np.median(np.interp(self._times[part] + shift, self._times, self._level)) for part in (last, first)]
            )[0]
            for shift in DAY * np.array([-3, -2, -1, 1, 2, 3])
            for stretch in (before, after)
            if self._times[stretch.start] <= self._times[last.start] + shift
            and self._times[first.stop - 1] + shift <= self._times[stretch.stop - 1]
        ]
        return size - float(np.median(usual or 0))

    def _onset(self, before: slice, after: slice, is_junk: Bools) -> int:
        """Short stretches between the two may be on either scale."""
        last, first = self._level[before.stop - 1], self._level[after.start]
        between = slice(before.stop, after.start + 1)
        is_new = (np.abs(self._level[between] - first) <= np.abs(self._level[between] - last)) & ~is_junk[between]
        onset = before.stop + int(is_new.argmax())
        is_junk[onset : after.start] |= ~is_new[onset - before.stop : -1]
        return int(self._times[onset])

    def _swing_of(self, stretch: slice) -> float:
        ranges = daily_ranges(self._readings[stretch], self._day)
        return float(np.median(ranges)) if len(ranges) else 0


def _facing(before: slice, after: slice, count: int) -> tuple[slice, slice]:
    """The last readings of one stretch, and the first of a later one."""
    return (
        slice(max(before.stop - count, before.start), before.stop),
        slice(after.start, min(after.start + count, after.stop)),
    )


def _runs(chosen: Bools) -> Iterator[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).tolist()
    return zip(edges[::2], edges[1::2], strict=True)
