"""From readings in arrival order to trusted readings and closed steps. Decides which stamps to trust."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np

from edgeshm.arrays import Bools, ChannelMap, Floats, Ints
from edgeshm.detect import Readings, Rewind, Steps
from edgeshm.model import TrainedModel
from edgeshm.monitor.steps import NEVER, Open, OpenSteps
from edgeshm.readings import Channel, Table
from edgeshm.readings.grid import Grid
from edgeshm.readings.time import DAY, HOUR, MINUTE, SECOND
from edgeshm.readings.validity import Offsets, offset_readings
from edgeshm.site import Site

Piece = Readings | Steps | Rewind

_YEAR = 365 * DAY
_READINGS_AT_ONCE = 2**15
_STEPS_AT_ONCE = 2**8
_MOST_HELD = 2**14


class Trust(msgspec.Struct):
    """`clock` is the newest trusted stamp. `held` are readings from after a jump that nothing has confirmed yet.
    `behind` is the first of the stamps far in the past that have come since the clock last moved."""

    clock: int | None = None
    set_at: int = 0
    held: list[tuple[int, str, float]] = []
    behind: int | None = None
    behind_for: int = 0
    last_step: int | None = None


class Intake:
    def __init__(self, site: Site, model: TrainedModel | None) -> None:
        known = model.manifest.channels if model else ()
        named = {channel.name for channel in known}
        extra = [
            Channel(name, settings.role or "target", settings.unit or "")
            for name, settings in site.channels.items()
            if name not in named and (settings.role != "ignored" or settings.limits)
        ]
        units = {name: settings.unit for name, settings in site.channels.items() if settings.unit is not None}
        self.channels = (*(replace(channel, unit=units.get(channel.name, channel.unit)) for channel in known), *extra)
        self.columns = {channel.name: column for column, channel in enumerate(self.channels)}
        self.zone = site.timezone or (model.manifest.zone if model else None)
        grid = model.manifest.grid if model else Grid(step=site.step or 10 * MINUTE, slack=())
        self.grid = grid.model_copy(update={"slack": grid.slack + (grid.step // 10,) * len(extra)})
        # The zone may be known only to a model that has been lost, and limits must work without it.
        self.validity = site.validity(self.channels, self.zone or (None if model else "UTC"))
        self.rescale, offsets = _rescaling(model, self.validity.offsets) if model else {}, self.validity.offsets
        # All that is added to a raw reading to put it on the grid's scale.
        self.added = {at: offsets.get(at, []) + self.rescale.get(at, []) for at in sorted({*offsets, *self.rescale})}
        self.trust = Trust()
        grace = max(site.alarms.grace or 0, grid.step)
        self.open = OpenSteps(self.grid, grace, len(known))
        self._history = model.history if model else None
        self._jump = max(grace + 2 * grid.step, 30 * MINUTE if model else 3 * HOUR)

    @property
    def heard(self) -> int | None:
        """The newest reading time, even if unconfirmed, unless it is over a year ahead."""
        clock, held = self.trust.clock, self.trust.held
        return held[0][0] if clock is not None and held and held[0][0] - clock <= _YEAR else clock

    def read(self, times: Ints, columns: Ints, values: Floats) -> Iterator[Piece]:
        places = np.flatnonzero(np.isfinite(values))
        if len(places) < len(values):
            times, columns, values = times[places], columns[places], values[places]
        values = offset_readings(self.validity.offsets, times, columns, values)
        trust, start = self.trust, 0
        while start < len(times):
            time, place = int(times[start]), int(places[start])
            if trust.clock is None or (trust.held and SECOND <= time - trust.held[0][0] <= _YEAR):
                yield from self._jump_to(trust.held[0][0] if trust.held else time, place)
            assert trust.clock is not None
            window = times[start : start + _READINGS_AT_ONCE]
            if time > trust.clock + self._jump:
                # The rest of a row shares its stamp, and so confirms nothing.
                count = _first(window != time)
                span = slice(start, start + count)
                yield self._hold(places[span], times[span], columns[span], values[span])
            else:
                clocks = np.maximum.accumulate(np.concatenate(([trust.clock], window)))
                enough = clocks[:-1] > trust.clock + _STEPS_AT_ONCE * self.grid.step
                count = _first((window > clocks[:-1] + self._jump) | enough)
                count = self._before_rewind(window[:count], clocks[1 : count + 1])
                if not count:
                    yield Rewind(place, trust.clock, time)
                    self.trust = trust = Trust()
                    self.open.clear()
                    continue
                if clocks[count] > trust.clock:
                    trust.held = []
                span = slice(start, start + count)
                yield from self._take(places[span], times[span], columns[span], values[span], clocks[1 : count + 1])
            start += count

    def finish(self) -> Iterator[Piece]:
        """The end of a file: trust its last stamps and close its last steps."""
        if self.trust.held:
            yield from self._jump_to(self.trust.held[0][0], 0)
        yield from self._closed(self.open.skip_to(NEVER, 0))

    def tick(self, elapsed: int) -> None:
        if self.trust.behind is not None:
            self.trust.behind_for += elapsed

    def restore(
        self, trust: Trust, steps: Open, channels: ChannelMap, offsets: Floats, *, same_grid: bool
    ) -> int | None:
        """`offsets` is how much more is added to each channel now than before. If the open steps do not fit, they are
        given up, and the result is the number of the step that opens next."""
        fits = same_grid and len(steps.sums) == len(self.open.state.sums)
        self.trust = trust
        self.open.restore(steps, channels, offsets if fits and trust.clock is not None else None)
        if fits or trust.clock is None:
            return None
        self.open.start_at(self.grid.number_at(trust.clock) + 1)
        trust.last_step = trust.last_step if same_grid else None
        return self.open.state.first

    def start_over(self, history: Table) -> Iterator[Steps]:
        """All of `history` up to the open steps, for detectors that start empty."""
        self.trust.last_step = None
        return self._recall(history, 0)

    def _hold(self, places: Ints, times: Ints, columns: Ints, values: Floats) -> Readings:
        trust = self.trust
        if trust.held and times[0] < trust.held[0][0] - self._jump:
            trust.held = []
        names = [self.channels[column].name for column in columns.tolist()]
        if not trust.held or times[0] - trust.held[0][0] <= _YEAR:
            trust.held += zip(times.tolist(), names, values.tolist(), strict=True)
        del trust.held[_MOST_HELD:]
        clocks = np.full(len(times), trust.clock)
        return Readings(places, times, columns, values, clocks, clocks, np.zeros(len(times), bool))

    def _jump_to(self, time: int, place: int) -> Iterator[Piece]:
        trust = self.trust
        if trust.clock is None or time - trust.clock > _YEAR:
            trust.set_at = time
        held = sorted((entry for entry in trust.held if entry[1] in self.columns), key=lambda entry: entry[0])
        trust.clock, trust.held, trust.behind, trust.behind_for = held[0][0] if held else time, [], None, 0
        number = self.grid.number_at(trust.clock - max(self.grid.slack) - 1) + 1
        yield from self._closed(self.open.skip_to(number, place))
        yield from self._recall(self._history, place)
        if held:
            times, names, values = zip(*held, strict=True)
            columns = np.array([self.columns[name] for name in names])
            stamps = np.array(times)
            for piece in self._take(np.full(len(held), place), stamps, columns, np.array(values), stamps):
                yield replace(piece, released=True) if isinstance(piece, Readings) else piece

    def _recall(self, history: Table | None, place: int) -> Iterator[Steps]:
        """The steps of `history` that fall in the gap before the open steps."""
        if history is None:
            return
        first = self.grid.number_at(int(history.times[0]))
        start = first if self.trust.last_step is None else max(first, self.trust.last_step + 1)
        rows = history.values[start - first : max(0, self.open.state.first - first)]
        for at in range(0, len(rows), _STEPS_AT_ONCE):
            extra = len(self.channels) - rows.shape[1]
            block = np.pad(rows[at : at + _STEPS_AT_ONCE], ((0, 0), (0, extra)), constant_values=np.nan)
            yield from self._closed(Steps(start + at, block, np.full(len(block), place), history=True))

    def _closed(self, steps: Steps | None) -> Iterator[Steps]:
        if steps and len(steps.rows):
            self.trust.last_step = steps.first + len(steps.rows) - 1
            yield steps

    def _before_rewind(self, times: Ints, clocks: Ints) -> int:
        """How many of these readings come before time is taken to have gone back.

        Old stamps are normally a backfill. They are trusted if nothing newer has come for hours, or if the clock
        was itself just set from stamps more than a year later.
        """
        trust, count = self.trust, len(times)
        behind = np.flatnonzero(times < clocks - DAY)
        if len(behind):
            stamps, clock = times[behind], clocks[behind]
            since = stamps[np.searchsorted(clock, clock)]
            stalled = clock == trust.clock
            if trust.behind is not None:
                since[stalled] = trust.behind
            wild = (clock - stamps > _YEAR) & (clock - trust.set_at < DAY)
            lasting = stalled & (trust.behind_for >= max(HOUR, self._jump))
            count = int(np.append(behind, count)[_first((stamps >= since + SECOND) & (wild | lasting))])
        if count and clocks[count - 1] != trust.clock:
            trust.behind, trust.behind_for = None, 0
        if count and trust.behind is None and len(behind):
            latest = behind[(behind < count) & (clocks[behind] == clocks[count - 1])]
            trust.behind = int(times[latest[0]]) if len(latest) else None
        return count

    def _take(self, places: Ints, times: Ints, columns: Ints, values: Floats, clocks: Ints) -> Iterator[Piece]:
        previous = _newest_before(times, columns, self.open.state.newest)
        readings = Readings(places, times, columns, values, previous, clocks, times > previous)
        usable = self.validity.is_valid(columns, values)
        steps = self.open.add(readings, np.where(usable, offset_readings(self.rescale, times, columns, values), np.nan))
        self.trust.clock = int(clocks[-1])
        yield readings
        yield from self._closed(steps)


def _rescaling(model: TrainedModel, declared: Offsets) -> Offsets:
    """What keeps the grid on the scale that the model was trained on, where earlier offsets have since been edited."""
    fit, rescale = model.manifest.detectors, {}
    for column, channel in enumerate(model.manifest.channels):
        then = fit.offsets.get(channel.name, [])
        now = [entry for entry in declared.get(column, []) if entry[0] <= fit.end]
        if now != then:
            rescale[column] = then + [(start, -offset) for start, offset in now]
    return rescale


def _first(chosen: Bools) -> int:
    """The index of the first true value, or the length."""
    at = int(chosen.argmax()) if len(chosen) else 0
    return at if len(chosen) and chosen[at] else len(chosen)


def _newest_before(times: Ints, columns: Ints, newest: Ints) -> Ints:
    """For each reading, the newest time that its channel had before it."""
    order = np.argsort(columns.astype(np.int16 if len(newest) < 2**15 else np.int32), kind="stable")
    columns, times = columns[order], times[order]
    follows = columns[1:] == columns[:-1]
    if (follows & (times[1:] <= times[:-1])).any():
        # Ranks keep the running maximum from crossing from one channel into the next.
        stamps, ranks = np.unique(times, return_inverse=True)
        times = stamps[np.maximum.accumulate(columns * len(stamps) + ranks) % len(stamps)]
    before = newest[columns]
    np.maximum(before[1:], times[:-1], out=before[1:], where=follows)
    previous = np.empty_like(before)
    previous[order] = before
    return previous
