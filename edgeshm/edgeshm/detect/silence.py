"""Sensors that have stopped reporting."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from edgeshm.arrays import Bools, ChannelMap, Ints
from edgeshm.detect import ALL_CHANNELS, Finding, Placed, Steps
from edgeshm.readings import Channel
from edgeshm.readings.grid import Grid
from edgeshm.readings.time import DAY, format_duration
from edgeshm.site import Site

SILENT = "silent"
_READINGS_MISSED = 4
_LONGEST_GAP = 2 * DAY
_UNHEARD = -(2**40)


class SilenceState(msgspec.Struct):
    """The last step in which each channel reported, and the gap before that step. The site as a whole comes last.
    `resumed` is the step with which the site's latest outage ended, and `idle` the ticks since a new reading."""

    last: Ints
    gap: Ints
    silent: Bools
    resumed: int = _UNHEARD
    idle: int = 0


class Silence:
    """The gap test of IOOS QARTOD. One channel's silence is found from the other channels' readings, and the whole
    site's from ticks. So an outage raises one alarm, and not one for every channel."""

    def __init__(self, site: Site, channels: Sequence[Channel], grid: Grid) -> None:
        self._channels, self._grid = channels, grid
        own = [site.channel(channel.name).silent_after for channel in channels] + [None]
        self._least = -(-np.array([after or site.alarms.silent_after for after in own]) // grid.step)
        self._least[-1] = self._least[:-1].min(initial=self._least[-1] if None in own[:-1] else 2**40)
        longest = max(_LONGEST_GAP // grid.step, _READINGS_MISSED)
        self._most = np.where([after is None for after in own], np.maximum(longest, self._least), self._least)
        if None not in own[:-1]:
            self._most[-1] = self._least[-1]
        self.state = SilenceState(np.full(len(own), _UNHEARD), np.ones(len(own), np.int64), np.zeros(len(own), bool))

    def restore(self, saved: SilenceState, channels: ChannelMap, *, same_grid: bool, reopened_at: int | None) -> None:
        """`reopened_at` is the step at which the intake starts again, if it could not keep its open steps."""
        for field in ("silent", "last", "gap") if same_grid else ("silent",):
            old, new = getattr(saved, field), getattr(self.state, field)
            channels.copy(old, new)
            new[-1] = old[-1]
        self.state.idle, self.state.resumed = saved.idle, saved.resumed if reopened_at is None else reopened_at

    def rewind(self) -> None:
        """Forget all step numbers. Standing alarms stay."""
        state = self.state
        self.state = SilenceState(np.full_like(state.last, _UNHEARD), np.ones_like(state.gap), state.silent)

    def take(self, steps: Steps) -> Iterator[Placed]:
        state, seen = self.state, ~np.isnan(steps.rows)
        reporting = np.flatnonzero(seen.any(axis=1))
        if not len(reporting):
            return
        seen = np.column_stack((seen[reporting], np.ones(len(reporting), bool)))
        numbers = steps.first + reporting[:, None]
        last = np.maximum.accumulate(np.vstack((state.last, np.where(seen, numbers, _UNHEARD))))
        gaps = np.vstack((state.gap, np.where(last[:-1] > _UNHEARD, numbers - last[:-1], 1)))
        latest = np.maximum.accumulate(np.vstack((0 * state.gap, seen * np.arange(1, len(seen) + 1)[:, None])))
        gaps = np.take_along_axis(gaps, latest, axis=0)
        allowed = self._allowed_gap(gaps)
        outage = numbers[:, 0] - last[:-1, -1] > allowed[:-1, -1]
        resumed = np.maximum.accumulate(np.where(outage, numbers[:, 0], state.resumed))
        state.last, state.gap, state.resumed = last[-1], gaps[-1], int(resumed[-1])
        if steps.history:
            return
        overdue = numbers - np.maximum(last[1:], resumed[:, None]) >= allowed[1:]
        # Each cell is 1 where a channel is overdue and 0 where it reports; in between, it stays as it was.
        decided = np.vstack((np.ones_like(state.silent), overdue | seen)) * np.arange(len(seen) + 1)[:, None]
        silent = np.take_along_axis(np.vstack((state.silent, overdue)), np.maximum.accumulate(decided), axis=0)[:, :-1]
        state.silent[:-1] = silent[-1]
        for row, column in np.argwhere(silent[1:] != silent[:-1]).tolist():
            name, time = self._channels[column].name, self._grid.time(numbers[row, 0])
            if silent[row + 1, column]:
                wait = format_duration(int(allowed[row + 1, column]) * self._grid.step)
                message = f"{name} has given no usable reading for {wait}, while other channels report."
            else:
                message = f"{name} is reporting again."
            finding = Finding(time, name, "sensor", SILENT, int(silent[row + 1, column]), message)
            yield int(steps.places[reporting[row]]), finding

    def hear(self, time: int) -> list[Finding]:
        """A new reading has come from some channel."""
        was_silent, self.state.silent[-1], self.state.idle = self.state.silent[-1], False, 0
        return [Finding(time, ALL_CHANNELS, "sensor", SILENT, 0, "Readings are arriving again.")] if was_silent else []

    def tick(self, elapsed: int, clock: int) -> list[Finding]:
        """`clock` is the time of the newest reading."""
        state = self.state
        state.idle += elapsed
        wait = int(self._allowed_gap(state.gap)[-1]) * self._grid.step
        if state.silent[-1] or state.idle <= wait:
            return []
        state.silent[-1] = True
        message = f"No channel has reported for {format_duration(wait)}. Check the logger, its power and the link."
        return [Finding(clock + wait, ALL_CHANNELS, "sensor", SILENT, 2, message)]

    def _allowed_gap(self, gaps: Ints) -> Ints:
        """In steps. A channel that reports seldom is given longer, unless it has a `silent_after` of its own."""
        return np.minimum(np.maximum(_READINGS_MISSED * gaps, self._least), self._most)
