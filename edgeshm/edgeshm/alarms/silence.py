"""Sensors that have stopped reporting. One channel's silence is told from the others' readings, and the whole
site's from ticks, so an outage raises one alarm and not one for every channel."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from edgeshm.alarms.events import ALL_CHANNELS, Finding, Placed
from edgeshm.alarms.readings import Steps
from edgeshm.arrays import Bools, Ints
from edgeshm.clock import DAY, format_duration
from edgeshm.grid import Grid
from edgeshm.site import Site
from edgeshm.table import Channel

SILENT = "silent"
_READINGS_MISSED = 4
_LONGEST_PATIENCE = 2 * DAY
_UNHEARD = -(2**40)


class Heard(msgspec.Struct):
    """The last step in which each channel reported, and how long before that it had. The site as a whole comes last.
    `resumed` is the step with which the site's latest outage ended, and `idle` the ticks since a new reading."""

    last: Ints
    gap: Ints
    silent: Bools
    resumed: int = _UNHEARD
    idle: int = 0


class Silence:
    def __init__(self, site: Site, channels: Sequence[Channel], grid: Grid) -> None:
        self._channels, self._grid = channels, grid
        own = [site.channels[c.name].silent_after if c.name in site.channels else None for c in channels] + [None]
        self._least = -(-np.array([after or site.alarms.silent_after for after in own]) // grid.step)
        self._least[-1] = self._least[:-1].min(initial=self._least[-1] if None in own[:-1] else 2**40)
        longest = max(_LONGEST_PATIENCE // grid.step, _READINGS_MISSED)
        self._most = np.where([after is None for after in own], np.maximum(longest, self._least), self._least)
        if None not in own[:-1]:
            self._most[-1] = self._least[-1]
        self.state = self.empty()

    def empty(self) -> Heard:
        width = len(self._channels) + 1
        return Heard(np.full(width, _UNHEARD), np.ones(width, np.int64), np.zeros(width, bool))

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
        patience = self._patience(gaps)
        outage = numbers[:, 0] - last[:-1, -1] > patience[:-1, -1]
        resumed = np.maximum.accumulate(np.where(outage, numbers[:, 0], state.resumed))
        state.last, state.gap, state.resumed = last[-1], gaps[-1], int(resumed[-1])
        if steps.history:
            return
        overdue = numbers - np.maximum(last[1:], resumed[:, None]) >= patience[1:]
        # Each cell is 1 where a channel is overdue and 0 where it reports; in between, it stays as it was.
        decided = np.vstack((np.ones_like(state.silent), overdue | seen)) * np.arange(len(seen) + 1)[:, None]
        silent = np.take_along_axis(np.vstack((state.silent, overdue)), np.maximum.accumulate(decided), axis=0)[:, :-1]
        state.silent[:-1] = silent[-1]
        for row, column in np.argwhere(silent[1:] != silent[:-1]).tolist():
            name, time = self._channels[column].name, self._grid.time(numbers[row, 0])
            if silent[row + 1, column]:
                wait = format_duration(int(patience[row + 1, column]) * self._grid.step)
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
        wait = int(self._patience(state.gap)[-1]) * self._grid.step
        if state.silent[-1] or state.idle <= wait:
            return []
        state.silent[-1] = True
        message = f"No channel has reported for {format_duration(wait)}. Check the logger, its power and the link."
        return [Finding(clock + wait, ALL_CHANNELS, "sensor", SILENT, 2, message)]

    def _patience(self, gaps: Ints) -> Ints:
        """In steps. A channel that reports seldom is given longer, unless it has a `silent_after` of its own."""
        return np.minimum(np.maximum(_READINGS_MISSED * gaps, self._least), self._most)
