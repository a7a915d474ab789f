"""The model's detectors, once an hour: `sensor` faults first, then `shift` and `drift` on the channels that work."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from edgeshm.alarms.baseline import departures
from edgeshm.alarms.calibration import DetectorFit
from edgeshm.alarms.events import Finding, Kind, Placed
from edgeshm.alarms.health import FAULTS, Health, Symptoms
from edgeshm.alarms.hours import Cadence, Pending, complete_hours
from edgeshm.alarms.readings import Steps
from edgeshm.alarms.sentences import Sentences
from edgeshm.alarms.structure import Change, Memory, Structure
from edgeshm.alarms.verdicts import Held, Verdicts
from edgeshm.arrays import Bools, Floats
from edgeshm.clock import DAY
from edgeshm.errors import InputError, suggest
from edgeshm.forecasting.windows import median
from edgeshm.grid import Grid
from edgeshm.site.alarms import AlarmSettings
from edgeshm.table import Channel

# An alarm clears when less than this share of its change is left.
_LEFT = 1 / 3
# For this long after a shift, more movement the same way is part of it.
_SETTLING = 2 * DAY
_BACK_INSIDE = 7 * DAY
_MOST_WIDENING = 1.5
# A failed driver must not bring alarms on the targets, so the baselines that stand in get a margin.
_WITHOUT_A_DRIVER = 1.3
_KINDS: tuple[Kind, Kind] = ("shift", "drift")


class Watching(msgspec.Struct):
    pending: Pending
    symptoms: Symptoms
    memory: Memory
    told: Bools


class Detectors:
    def __init__(
        self,
        fit: DetectorFit,
        channels: Sequence[Channel],
        grid: Grid,
        settings: AlarmSettings,
        verdicts: Verdicts,
        sentences: Sentences,
    ) -> None:
        self.cadence, self.verdicts, self._say = Cadence.of(grid), verdicts, sentences
        self._names = [channel.name for channel in channels]
        self._columns = {name: column for column, name in enumerate(self._names)}
        targets = np.flatnonzero([channel.role == "target" for channel in channels])
        self._targets = {self._names[column]: target for target, column in enumerate(targets)}
        self._target_names = list(self._targets)
        self._health = Health(fit.health, self.cadence)
        self._structure = Structure(fit, targets, self.cadence, settings)
        self._pending = Pending(np.full((self.cadence.size, len(channels)), np.nan))
        self._all_drivers, self._fit = np.array(fit.baselines[0].drivers, int), fit
        self._told = np.array([[fault in verdicts.faults.get(name, ()) for name in self._names] for fault in FAULTS])
        self._health.state.faults = self._told.copy()

    def state(self) -> Watching:
        return Watching(self._pending, self._health.state, self._structure.memory, self._told)

    def restore(self, state: Watching, *, explain: bool = False) -> None:
        """With `explain`, the residuals are worked out afresh."""
        self._pending, self._told = state.pending, state.told
        self._health.state, self._structure.memory = state.symptoms, state.memory
        if explain:
            self._structure.explain(len(state.memory.residuals))

    def take(self, steps: Steps) -> Iterator[Placed]:
        for hour, rows, place in complete_hours(self._pending, steps):
            last = self._structure.memory.hour
            means, bad_for = self._health.take(rows, 1 if last is None else hour - last)
            for name in self.verdicts.disagreeing:
                bad_for[self._columns[name]] = max(1, bad_for[self._columns[name]])
            self._structure.remember(hour, means, bad_for)
            if not steps.history:
                yield from ((place, finding) for finding in self._judge(self.cadence.time(hour)))

    def accept(self, name: str) -> float:
        """Take a channel's present level as its baseline, and give how far that moved it, in the channel's unit."""
        verdicts, structure = self.verdicts, self._structure
        if name not in self._targets and name not in verdicts.disagreeing:
            hint = "" if name in self._names else suggest(name, self._targets)
            raise InputError(f"'{name}' is no target of the model, so it has no baseline to accept.{hint}")
        if structure.memory.hour is None:
            raise InputError("There are no readings yet to take a baseline from. Try again in a day.")
        swing, time = float(self._fit.swing[self._columns[name]]), self.cadence.time(structure.memory.hour)
        if held := verdicts.disagreeing.pop(name, None):
            return held.size * swing
        before = verdicts.accepted[name].moved if name in verdicts.accepted else 0
        shift, now = verdicts.shift.pop(name, None), float(structure.from_baseline()[self._targets[name]])
        if np.isnan(now):
            now = before + (shift.moved if shift else 0)
        verdicts.drift.pop(name, None)
        verdicts.accepted[name] = Held(time, swing, 0, now, now, {})
        structure.forget(self._columns[name], before=self.cadence.rows(24))
        return (now - before) * swing

    def _judge(self, time: int) -> Iterator[Finding]:
        yield from self._sensor_faults(time)
        beyond = self._structure.beyond_training()
        yield from self._conditions(time, beyond)
        widening = min(1 + float(beyond.max(initial=0)), _MOST_WIDENING)
        if self._structure.memory.using:
            widening *= _WITHOUT_A_DRIVER
        if self._structure.slow_tests_due() and (self.verdicts.shift or self.verdicts.drift):
            yield from self._returns(time)
        if self.verdicts.disagreeing:
            yield from self._agreements(time)
        for windows in self._structure.due():
            changes = [c for c in self._structure.changes(windows, widening, self._known()) if self._is_news(time, c)]
            if changes and (misleading := self._structure.misleading_driver(changes)):
                yield self._distrust(time, *misleading, changes[0])
            elif changes:
                # Worded first, because holding a change makes the hours before it void.
                yield from [self._say.change(time, self._graded(c), self._structure, widening) for c in changes]
                self._hold(time, changes)

    def _sensor_faults(self, time: int) -> Iterator[Finding]:
        symptoms, faults = self._health.state, self._health.alarming()
        if (faults == self._told).all():
            return
        # New faults come before ended ones, so that one fault turning into another is one alarm.
        for begun in (True, False):
            for fault, column in np.argwhere((faults != self._told) & (faults == begun)).tolist():
                yield self._say.fault(time, column, FAULTS[fault], symptoms if begun else None)
        self._told = faults
        self.verdicts.faults = {
            self._names[column]: [fault for fault, on in zip(FAULTS, self._told[:, column], strict=True) if on]
            for column in np.flatnonzero(self._told.any(axis=0))
        }

    def _conditions(self, time: int, beyond: Floats) -> Iterator[Finding]:
        verdicts = self.verdicts
        if beyond.max(initial=0) > 0:
            if verdicts.outside_until is None:
                yield self._say.conditions(time, int(self._structure.drivers[beyond.argmax()]), self._structure)
            verdicts.outside_until = time + _BACK_INSIDE
        elif verdicts.outside_until is not None and time > verdicts.outside_until:
            verdicts.outside_until = None
            yield self._say.conditions(time, None, self._structure)

    def _known(self) -> Floats:
        """How far each target is known to lie from its baseline."""
        known = np.zeros(len(self._targets))
        for standing in (self.verdicts.accepted, self.verdicts.shift):
            for name, held in standing.items():
                known[self._targets[name]] += held.moved
        return known

    def _is_news(self, time: int, change: Change) -> bool:
        name = self._target_names[change.target]
        shift, drift = self.verdicts.shift.get(name), self.verdicts.drift.get(name)
        settling = shift and time - shift.time < _SETTLING
        if change.windows.test.kind == "drift":
            news = not settling and (not drift or (change.level > drift.level and change.size * drift.size > 0))
        elif shift and change.size * shift.size < 0:
            news = abs(change.size) > 2 * abs(shift.size)  # anything less is the way back
        else:
            news = not (shift and settling) or change.level > shift.level
        return news and not self._health.doubtful(change.windows.after)[self._structure.targets[change.target]]

    def _graded(self, change: Change) -> Change:
        """A further, smaller shift does not lower the standing alarm."""
        held = self.verdicts.shift.get(self._target_names[change.target])
        further = held and change.windows.test.kind == "shift"
        return replace(change, level=max(change.level, held.level)) if held and further else change

    def _hold(self, time: int, changes: list[Change]) -> None:
        structure, windows = self._structure, changes[0].windows
        sudden = windows.test.kind == "shift"
        standing = self.verdicts.shift if sudden else self.verdicts.drift
        levels = structure.earlier(windows, self._known())
        for change in changes:
            name, column = self._target_names[change.target], int(structure.targets[change.target])
            own = float(change.moved[change.target])
            if held := standing.get(name):
                held.time, held.level = time, max(held.level, change.level)
                held.size, held.moved = held.size + sudden * change.size, held.moved + sudden * own
            else:
                compared = [change.target, *structure.neighbours.columns[change.target].tolist() * (change.view == 0)]
                was = {self._target_names[target]: float(levels[target]) for target in compared}
                standing[name] = Held(time, float(self._fit.swing[column]), change.level, change.size, own, was)
            if sudden:
                structure.forget(column, before=windows.after)

    def _returns(self, time: int) -> Iterator[Finding]:
        """Clear the alarms of targets that are back where they were, both alone and beside their neighbours."""
        structure, verdicts = self._structure, self.verdicts
        now, neighbours = structure.from_baseline(), structure.neighbours
        changed = verdicts.shift.keys() | verdicts.drift.keys()
        for kind, standing in zip(_KINDS, (verdicts.shift, verdicts.drift), strict=True):
            for name, held in list(standing.items()):
                target = self._targets[name]
                own = float(now[target]) - held.was.get(name, np.nan)
                if kind == "shift" and time - held.time < _SETTLING and own / held.size > _LEFT:
                    held.moved = own
                if not -1 < own / held.size < 2 * _LEFT:
                    continue
                others = [self._target_names[other] for other in neighbours.columns[target]]
                steady = np.array([None if other in changed else held.was.get(other) for other in others], float)
                left = own - np.nan_to_num(now[neighbours.columns[target]] - steady) @ neighbours.weights[target]
                if left / held.size < _LEFT:
                    del standing[name]
                    column = int(structure.targets[target])
                    structure.forget(column, before=self.cadence.rows(12))
                    yield self._say.returned(time, column, kind, float(left))

    def _driver_levels(self) -> Floats:
        means = self._structure.memory.means[-self.cadence.rows(24) :, self._all_drivers]
        return (median(means.T) - self._fit.centre[self._all_drivers]) / self._fit.swing[self._all_drivers]

    def _distrust(self, time: int, column: int, apart: float, change: Change) -> Finding:
        names = [self._names[driver] for driver in self._all_drivers]
        was = dict(zip(names, self._structure.driver_levels_before(change.windows).tolist(), strict=True))
        swing = float(self._fit.swing[column])
        self.verdicts.disagreeing[self._names[column]] = Held(time, swing, 1, apart, apart, was)
        self._structure.forget(column, since=change.windows.before)
        return self._say.disagreement(time, column, apart)

    def _agreements(self, time: int) -> Iterator[Finding]:
        names = [self._names[driver] for driver in self._all_drivers]
        for name, held in list(self.verdicts.disagreeing.items()):
            left = departures(self._driver_levels() - np.array([held.was.get(other) for other in names], float))
            if left[names.index(name)] / held.size < _LEFT:
                del self.verdicts.disagreeing[name]
                yield self._say.disagreement(time, self._columns[name], None)
