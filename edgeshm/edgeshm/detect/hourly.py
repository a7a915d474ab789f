"""Runs the model's detectors once an hour: `sensor` faults first, then `shift` and `drift` on the working channels."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np

from edgeshm.arrays import Bools, ChannelMap, Floats, mean
from edgeshm.detect import Finding, Placed, Steps
from edgeshm.detect.changes import ChangeTests, LargeChanges
from edgeshm.detect.contrasts import TESTS, TestSpans
from edgeshm.detect.cycles import DailyCycles
from edgeshm.detect.drivers import DriverDisagreement, UnseenConditions
from edgeshm.detect.grading import Grades
from edgeshm.detect.hours import Cadence, Pending, complete_hours
from edgeshm.detect.long_term import LongTerm, LongTermState
from edgeshm.detect.messages import Messages
from edgeshm.detect.movement_messages import MovementMessages
from edgeshm.detect.residuals import Memory, Residuals
from edgeshm.detect.sensor_faults import FAULTS, SensorFaults, Symptoms
from edgeshm.detect.sightings import Doubt
from edgeshm.detect.structure import StructuralChanges
from edgeshm.detect.verdicts import Verdicts
from edgeshm.errors import InputError, suggest
from edgeshm.model import TrainedModel
from edgeshm.readings import Channel
from edgeshm.readings.days import DailyMeans
from edgeshm.readings.quantities import is_temperature
from edgeshm.readings.validity import Offsets, offset_at
from edgeshm.site import Site

_DRIFT_EVERY_HOURS = 3
# No structure moves a gauge by this many swings, so there is no doubt that the sensor has failed.
_BEYOND_DOUBT = 1e5


class DetectorState(msgspec.Struct):
    pending: Pending
    symptoms: Symptoms
    memory: Memory
    told: Bools
    settled: Floats | None = None
    long_term: LongTermState | None = None


class ExpectedHour(NamedTuple):
    """What the drivers say that each target's raw readings should average, in the hour up to `time`."""

    time: int
    names: list[str]
    values: Floats


class Detectors:
    def __init__(
        self,
        model: TrainedModel,
        channels: Sequence[Channel],
        site: Site,
        zone: str | None,
        added: Offsets,
        verdicts: Verdicts,
        days: DailyMeans | None,
        expected: list[ExpectedHour] | None,
    ) -> None:
        """`channels` are the model's, with the site's units. `added` is what the steps have above raw readings.
        `days` are those kept so far, under any model. Each hour that is judged is appended to `expected`."""
        self._added, self._expected = added, expected
        fit, cadence, verdicts = model.manifest.detectors, Cadence.of(model.manifest.grid), verdicts.under(model)
        self._model, self._names = model.id, [channel.name for channel in channels]
        self._pending = Pending(np.full((cadence.size, len(channels)), np.nan))
        self._spans = [TestSpans(test, cadence) for test in TESTS]
        self._residuals = residuals = Residuals(fit, channels, cadence)
        self._messages = messages = Messages(residuals, channels, zone, model.id, added)
        announced = np.array([[fault in verdicts.faults.get(name, ()) for name in self._names] for fault in FAULTS])
        self._faults = SensorFaults(fit.health, cadence, announced)
        self._conditions = UnseenConditions(residuals, messages, verdicts)
        self._drivers = DriverDisagreement(residuals, self._names, messages, verdicts)
        trained = msgspec.structs.replace(model.days, channels=tuple(channels))
        days = trained.joined(days, prefer_other=True) if days else trained
        self._gauges = np.array([one.role == "target" and not (one.unit and is_temperature(one)) for one in channels])
        grades = [
            Grades.of(site.channel(self._names[column]), float(fit.swing[column]), float(days.swings[column]))
            for column in residuals.targets
        ]
        self._tests = ChangeTests(residuals, site.alarms)
        self._large = LargeChanges(residuals, grades, model.usual.intervals[residuals.targets])
        movements = MovementMessages(residuals, self._faults, channels, site, zone, model.id, added, days.swings)
        self._changes = StructuralChanges(residuals, self._names, grades, self._large, movements, verdicts)
        self._cycles = DailyCycles(residuals, self._names, movements, verdicts)
        self._long_term = LongTerm(residuals, channels, site, zone, added, days)
        for name, accepted in verdicts.accepted.items():
            self._long_term.state.learnt[self._changes.targets[name]] = accepted.moved

    @property
    def days(self) -> DailyMeans:
        return self._long_term.days

    def state(self) -> DetectorState:
        faults, memory = self._faults, self._residuals.state
        return DetectorState(
            self._pending, faults.state, memory, faults.announced, self._large.settled, self._long_term.state
        )

    def verdicts(self) -> Verdicts:
        changes, announced = self._changes, zip(self._names, self._faults.announced.T.tolist(), strict=True)
        return Verdicts(
            model=self._model,
            shift=changes.shift,
            drift=changes.drift,
            accepted=changes.accepted,
            disagreeing=self._drivers.disagreeing,
            faults={name: list(compress(FAULTS, own)) for name, own in announced if any(own)},
            outside_until=self._conditions.until,
            cycles=self._cycles.changed,
            accepted_cycles=self._cycles.accepted,
            cleared=changes.cleared,
        )

    def restore(self, saved: DetectorState) -> None:
        self._pending = saved.pending
        self._faults.restore(saved.symptoms, saved.told)
        self._residuals.restore(saved.memory)
        if saved.settled is not None and saved.long_term:
            self._large.settled, self._long_term.state = saved.settled, saved.long_term
        elif saved.memory.hour is not None:
            self._large.settle()

    def inherit(self, saved: DetectorState, channels: ChannelMap, offsets: Floats) -> None:
        """After another monitor's hourly means were played as history. They do not show faults or known changes."""
        if saved.memory.hour == self._residuals.state.hour:
            self._faults.inherit(saved.symptoms, channels, offsets[: len(self._names)])
            self._residuals.inherit(saved.memory, channels)
            # A settled level from before a known change would show that change again.
            self._large.settled[..., np.flatnonzero(self._residuals.has_void())] = np.nan
            self._large.settle()

    def take(self, steps: Steps) -> Iterator[Placed]:
        if steps.late:
            yield from ((int(steps.places[0]), finding) for finding in self._take_late(steps))
            return
        for hour, rows, place in complete_hours(self._pending, steps):
            self._remember(hour, rows)
            if not steps.history:
                yield from ((place, finding) for finding in self._judge(hour))
            elif self._long_term.has_new_day(self._residuals.cadence.time(hour), history=True):
                self._large.settle()

    def accept(self, name: str) -> float:
        """Take a channel's present level as its baseline. Gives how far that moves the baseline, in its unit."""
        if name not in self._changes.targets and name not in self._drivers.disagreeing:
            hint = "" if name in self._names else suggest(name, self._changes.targets)
            raise InputError(f"'{name}' is not a target of the model, so it has no baseline to accept.{hint}")
        if (hour := self._residuals.state.hour) is None:
            raise InputError("There are no readings yet to take a baseline from. Try again in a day.")
        if name in self._drivers.disagreeing:
            return self._drivers.accept(name)
        self._cycles.accept(name)
        moved = self._changes.accept(name, self._residuals.cadence.time(hour))
        self._long_term.state.learnt[self._changes.targets[name]] = self._changes.accepted[name].moved
        return moved

    def _remember(self, hour: int, rows: Floats) -> None:
        last = self._residuals.state.hour
        means, bad_for = self._faults.take(rows, 1 if last is None else hour - last)
        means = self._with_impossible(means, rows, bad_for)
        self._residuals.remember(hour, means, self._with_disagreeing(bad_for))

    def _with_impossible(self, means: Floats, rows: Floats, bad_for: Floats) -> Floats:
        """A gauge far outside its range may have been torn there. Its hour is kept, and marked in `bad_for`."""
        if not np.isnan(means).any():
            return means
        fit, whole = self._residuals.fit, mean(rows, 0)
        kept = np.isnan(means) & self._gauges & (np.abs(whole - fit.centre) < _BEYOND_DOUBT * fit.swing)
        bad_for[kept] = np.maximum(bad_for[kept], 1)
        return np.where(kept, whole, means)

    def _take_late(self, steps: Steps) -> Iterator[Finding]:
        """The hour is judged again, as it was then, for the channels that have now reported."""
        residuals, pending, memory = self._residuals, self._pending, self._residuals.state
        hour, seen = (steps.first + len(steps.rows) - 1) // len(steps.rows), ~np.isnan(steps.rows)
        if hour == pending.hour:
            pending.rows[seen] = steps.rows[seen]
        elif memory.hour is None or hour > memory.hour:
            if pending.hour is not None and hour < pending.hour:
                self._remember(hour, steps.rows)
                yield from self._judge(hour)
        elif (back := memory.hour - hour) < len(memory.means):
            reported, known = seen.sum(axis=0) > 0, memory.means[-1 - back]
            # The tests for faults need each hour once.
            unseen = np.flatnonzero(reported & np.isnan(known))
            bad_for = self._faults.take_late(unseen, steps.rows)
            rows = self._faults.possible(steps.rows)
            means = np.where(np.isnan(known), mean(rows, 0), np.where(np.isnan(rows), known, rows).mean(axis=0))
            means = self._with_impossible(means, steps.rows, bad_for)
            is_newest = np.isnan(memory.means[len(memory.means) - back :]).all(axis=0)
            with residuals.looking_back(
                back, np.where(reported, means, known), self._with_disagreeing(bad_for)
            ) as full:
                # A late driver explains every target better than before.
                targets = reported[residuals.targets] | np.delete(reported, residuals.targets).any()
                if full:
                    yield from self._judge_late(hour, targets, (reported & is_newest)[residuals.targets])

    def _with_disagreeing(self, bad_for: Floats) -> Floats:
        for column in self._drivers.columns():
            bad_for[column] = max(1, bad_for[column])
        return bad_for

    def _judge(self, hour: int) -> Iterator[Finding]:
        time, everyone = self._residuals.cadence.time(hour), np.ones(len(self._residuals.targets), bool)
        yield from self._announce_faults(time)
        beyond = self._conditions.beyond()
        yield from self._conditions.notices(time, beyond)
        yield from self._drivers.clear_alarms(time)
        yield from self._test(hour, everyone, everyone, self._doubt(beyond))
        if self._long_term.has_new_day(time, history=False):
            self._large.settle()
            yield from self._cycles.judge(time, [bool(self._changes.standing(at)) for at in range(len(everyone))])
            for target, creep in self._long_term.due(time):
                yield from self._changes.review(time, target, creep, self._doubt(beyond))
                moved = creep.movement(self._changes.baseline_of(target, creep)).value
                self._long_term.learn(target, moved)

    def _judge_late(self, hour: int, targets: Bools, newest: Bools) -> Iterator[Finding]:
        yield from self._announce_faults(self._residuals.cadence.time(hour))
        for finding in self._test(hour, targets, newest, self._doubt(self._conditions.beyond())):
            message, evidence = f"{finding.message} The readings arrived late.", finding.evidence | {"late": True}
            yield msgspec.structs.replace(finding, message=message, evidence=evidence)

    def _announce_faults(self, time: int) -> Iterator[Finding]:
        for column, fault, begun in self._faults.announce():
            yield self._messages.fault(time, column, fault, self._faults.state if begun else None)

    def _doubt(self, beyond: Floats) -> Doubt:
        return Doubt(self._conditions.doubt(beyond), *self._long_term.state.restlessness)

    def _drift_is_due(self, hour: int) -> bool:
        """Counted from the end of training, so that the time zone makes no difference."""
        cadence = self._residuals.cadence
        return (cadence.time(hour) - self._residuals.fit.end) // cadence.length % cadence.rows(_DRIFT_EVERY_HOURS) == 0

    def _test(self, hour: int, targets: Bools, newest: Bools, doubt: Doubt) -> Iterator[Finding]:
        """Only the targets for which this hour is the `newest` may have a standing alarm changed by it."""
        residuals, changes, time = self._residuals, self._changes, self._residuals.cadence.time(hour)
        if self._expected is not None:
            self._expected.append(self._expect(time))
        drift_is_due = self._drift_is_due(hour)
        # A shift is sized badly from hours of which the last have not come yet.
        reported = targets & ~np.isnan(residuals.state.residuals[-1])
        for spans in (spans for spans in self._spans if drift_is_due or spans.test.kind == "shift"):
            found = [
                seen
                for seen in self._tests.run(spans, doubt, reported if spans.test.kind == "shift" else targets)
                if changes.is_news(time, seen)
                and not self._faults.doubtful(spans.after)[residuals.targets[seen.target]]
            ]
            if found and (blamed := self._drivers.blame(time, spans, found)):
                yield blamed
            elif found:
                yield from changes.raise_alarms(time, found)
        large = self._large.run(doubt, targets, self._faults)
        yield from changes.raise_alarms(time, [seen for seen in large if changes.is_news(time, seen)])
        if drift_is_due:
            yield from changes.judge_again(time, newest, doubt)

    def _expect(self, time: int) -> ExpectedHour:
        residuals, columns = self._residuals, self._residuals.targets
        scaled = residuals.explained + residuals.baseline.level + self._long_term.state.learnt
        added = [offset_at(self._added, column, time) for column in columns.tolist()] if self._added else 0
        values = scaled * residuals.fit.swing[columns] + residuals.fit.centre[columns] - added
        return ExpectedHour(time, list(self._changes.targets), values)
