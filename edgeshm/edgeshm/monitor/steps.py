"""The grid's open steps: readings go in as they arrive, and each step comes out once, when it closes."""

import msgspec
import numpy as np

from edgeshm.arrays import Bools, ChannelMap, Floats, Ints
from edgeshm.detect import Readings, Steps
from edgeshm.readings.grid import Grid, means
from edgeshm.readings.time import DAY, HOUR, SECOND

NEVER = -(2**62)


class Open(msgspec.Struct):
    """Row 0 is step `first`. `taken` marks the slices of each step that hold a reading, which tells a shuffled
    reading from a repeated one without keeping every stamp. A channel is waited for until it has been quiet for
    `live_for`. Channels are the last axis throughout."""

    first: int
    newest: Ints
    live_for: Ints
    waiting: Bools
    sums: Floats
    counts: Floats
    taken: Bools


class OpenSteps:
    def __init__(self, grid: Grid, grace: int, modelled: int) -> None:
        """The first `modelled` channels are waited for until they have been heard from."""
        self._grid, self._grace = grid, grace
        self._slack = np.array(grid.slack, np.int64)
        self._expected = np.arange(len(self._slack)) < (modelled or len(self._slack))
        self._live_for = max(3 * HOUR, 3 * grid.step)
        self._slices = min(600, max(1, grid.step // SECOND))
        self.clear()

    def clear(self) -> None:
        depth, width = self._grace // self._grid.step + 3, len(self._slack)
        sums, taken = np.zeros((depth, width)), np.zeros((depth, self._slices, width), bool)
        self.state = Open(
            NEVER,
            np.full(width, NEVER),
            np.full(width, self._live_for),
            self._expected.copy(),
            sums,
            sums.copy(),
            taken,
        )

    def restore(self, saved: Open, channels: ChannelMap, offsets: Floats | None) -> None:
        """With `offsets`, the open steps are kept too, and that much more is added to each channel's readings."""
        state = self.state
        for field in ("newest", "live_for", *(() if offsets is None else ("waiting", "sums", "counts", "taken"))):
            channels.copy(getattr(saved, field), getattr(state, field))
        if offsets is not None:
            state.first = saved.first
            state.waiting[0:1] |= not state.waiting.any()
            state.sums += state.counts * offsets

    def start_at(self, number: int) -> None:
        self.state.first = number

    def skip_to(self, number: int, place: int) -> Steps:
        """Close whatever is open, and continue from step `number`."""
        state = self.state
        self.clear()
        filled = np.flatnonzero(state.counts.any(axis=1))
        count = int(filled[-1]) + 1 if len(filled) else 0
        self.state.first, self.state.newest = max(number, state.first + count), state.newest
        self.state.live_for = state.live_for
        return Steps(state.first, means(state.sums[:count], state.counts[:count]), np.full(count, place))

    def add(self, readings: Readings, values: Floats) -> Steps | None:
        """`values` stand in for the readings' own, with NaN for those that should not count."""
        state, first = self.state, self.state.first
        closers = self._closers(readings)
        closed, depth = len(closers), len(state.sums)
        rows = self._grid.numbers(readings.times, readings.columns) - first
        keep = (rows >= 0) & ~np.isnan(values)
        if closed:
            keep &= np.arange(len(rows)) <= np.append(closers, len(rows))[np.clip(rows, 0, closed)]
            more = np.zeros((closed, len(self._slack)))
            state.sums, state.counts = np.concatenate((state.sums, more)), np.concatenate((state.counts, more))
        rows, times, columns, values = rows[keep], readings.times[keep], readings.columns[keep], values[keep]
        slices = times % self._grid.step * self._slices // self._grid.step
        if not (new := readings.fresh[keep]).all():
            cells = (rows * self._slices + slices) * len(self._slack) + columns
            alone = np.zeros(len(cells), bool)
            alone[np.unique(cells, return_index=True)[1]] = True
            new |= alone & ~((rows < depth) & state.taken[np.minimum(rows, depth - 1), slices, columns])
            rows, slices, columns, values = rows[new], slices[new], columns[new], values[new]
        # Adding one by one, in order, makes the sums the same to the last bit however the readings were batched.
        cells = rows * len(self._slack) + columns
        np.add.at(state.sums.reshape(-1), cells, values)
        np.add.at(state.counts.reshape(-1), cells, 1.0)
        if not closed:
            state.taken[rows, slices, columns] = True
            return None
        state.taken[: max(0, depth - closed)] = state.taken[closed:]
        state.taken[max(0, depth - closed) :] = False
        still_open = rows >= closed
        state.taken[rows[still_open] - closed, slices[still_open], columns[still_open]] = True
        steps = Steps(first, means(state.sums[:closed], state.counts[:closed]), readings.places[closers])
        state.first, state.sums, state.counts = first + closed, state.sums[closed:], state.counts[closed:]
        return steps

    def _closers(self, readings: Readings) -> list[int]:
        """For each step that these readings close, the index of the one that closes it."""
        state, columns, times = self.state, readings.columns, readings.times
        slack = self._slack[columns]
        reached, before = times + slack, readings.previous + slack
        rejoining = np.flatnonzero(times - readings.previous > self._live_for)
        closers: list[int] = []
        due, start = self._grid.time(state.first), 0
        while True:
            overdue = int(readings.clocks.searchsorted(due + self._grace))
            span = slice(start, overdue + 1)
            arrived = ((reached[span] >= due) & (before[span] < due) & state.waiting[columns[span]]).nonzero()[0]
            if len(arrived) == np.count_nonzero(state.waiting):
                stop = start + int(arrived[-1]) + 1 if len(arrived) else start
            elif overdue < len(times):
                stop = max(start, overdue + 1)
            else:
                stop = len(times) + 1
            if len(rejoining) and rejoining[0] < stop:
                # A channel that was no longer waited for is waited for again, and longer, because it may be slow.
                back, rejoining = np.split(rejoining, [rejoining.searchsorted(stop)])
                gaps = np.where(readings.previous[back] > NEVER, times[back] - readings.previous[back], 0)
                np.maximum.at(state.live_for, columns[back], np.minimum(gaps * 3 // 2, 2 * DAY))
                state.waiting[columns[back[reached[back] < due]]] = True
                continue
            if stop > len(times):
                state.waiting[columns[start + arrived]] = False
                np.maximum.at(state.newest, columns[start:], times[start:])
                return closers
            closers.append(stop - 1)
            np.maximum.at(state.newest, columns[start:stop], times[start:stop])
            due, start = due + self._grid.step, stop
            live = state.newest >= due - state.live_for
            state.waiting = live & (state.newest + self._slack < due) if live.any() else self._expected.copy()
