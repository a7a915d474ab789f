"""Two ways to find a change in the hourly residuals: calibrated tests for small ones, and a plain rule for large."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgeshm.arrays import Bools, Floats, Ints, fill, median
from edgeshm.detect.contrasts import OWN_SHARE, TESTS, TestSpans, statistics, thresholds, unrest, with_fewer_neighbours
from edgeshm.detect.grading import PAGE_SWINGS, Grades
from edgeshm.detect.residuals import Position, Residuals
from edgeshm.detect.sensor_faults import SensorFaults
from edgeshm.detect.sightings import Comparison, Doubt, Sighting, comes_daily, compare, last_rows, onset
from edgeshm.readings.time import DAY, HOUR
from edgeshm.site.channels import AlarmSettings

# A failed driver must not cause alarms on the targets, so a baseline with fewer drivers gets a margin.
_WITHOUT_A_DRIVER = 1.3
_LASTING_HOURS, _FEWEST_READINGS = 8, 3
# A gauge that is read too seldom for the tests is compared with older days, so that a slow change shows too.
_SETTLED_HOURS, _SETTLED_HOURS_IF_SELDOM = (96, 48), (288, 192)
_LEAST_SWINGS = 2
_OUTAGE = 6 * HOUR


class ChangeTests:
    """Finds the targets that pass a threshold now. The regression on lagged temperature follows Peeters and De Roeck
    (2001), "One-year monitoring of the Z24-Bridge: environmental effects versus damage events"."""

    def __init__(self, residuals: Residuals, settings: AlarmSettings) -> None:
        self._residuals = residuals
        self._thresholds = [
            {test.name: thresholds(test, baseline.tests[test.name], settings) for test in TESTS}
            for baseline in residuals.fit.baselines
        ]

    def run(self, spans: TestSpans, doubt: Doubt, among: Bools) -> list[Sighting]:
        residuals, test = self._residuals, spans.test
        series, now, using = residuals.state.residuals, residuals.now, residuals.state.using
        limits = self._thresholds[using][test.name] * (_WITHOUT_A_DRIVER if using else 1)
        limits *= doubt.step_widening if test.kind == "shift" else doubt.widening
        if not self._may_pass(spans.recent_level(series, now) - spans.earlier_level(series, now), limits, among):
            return []
        changes = spans.changes(series, now)
        said, lost = residuals.neighbours.explain(changes, limits[0])
        weather = residuals.scaled(residuals.targets, spans.reach) - series[-spans.reach :]
        last = np.array([spans.reach - 1])
        explained = spans.recent_level(weather, last) - spans.earlier_level(weather, last)
        usual = residuals.baseline.tests[test.name].usual
        limits = (with_fewer_neighbours(limits, lost) * unrest(changes[0] - said[0], usual))[:, 0]
        passed = (statistics(test, changes, said, explained, doubt.weather)[:, 0] > limits) & among
        found = []
        for target in np.flatnonzero(passed.any(axis=0)).tolist():
            view = int(passed[1, target])
            size = float(changes[0, 0, target] - (0 if view else said[0, 0, target]))
            rows = last_rows(residuals, target, spans.recent[0][1], spans.recent[0][1])
            if test.kind == "drift" or not self._is_daily_cycle(spans, self._viewed(target, view), size, rows):
                found.append(self._sighting(spans, target, size, rows, doubt, changes[0, 0], view, limits))
        return found

    def _is_daily_cycle(self, spans: TestSpans, series: Floats, size: float, rows: Ints) -> bool:
        """A step also sets these `rows` apart from yesterday's. A cycle that is growing hardly does."""
        day, before = self._residuals.cadence.rows(24), np.arange(-spans.earlier[0], 0) - spans.before
        is_like_yesterday = len(rows) < day and median(series[rows] - series[rows - day]) / size < 0.3
        return bool(is_like_yesterday) or comes_daily(series, day, size, rows, before)

    def _viewed(self, target: int, view: int) -> Floats:
        """A target's residuals: in view 0, less what its neighbours say of them."""
        residuals, neighbours = self._residuals, self._residuals.neighbours
        others = np.nan_to_num(fill(residuals.state.residuals[:, neighbours.columns[target]].T))
        return residuals.unmasked[:, target] - (0 if view else neighbours.weights[target] @ others)

    def _may_pass(self, moved: Floats, limits: Floats, among: Bools) -> bool:
        """A statistic is never larger than its first contrast. In most hours, that alone rules out every target."""
        sizes = np.abs(moved) * among
        if (sizes > limits[1]).any():
            return True
        if not (suspects := sizes > OWN_SHARE * limits[0]).any():
            return False
        said, _ = self._residuals.neighbours.explain(moved[None], limits[0])
        return bool((suspects & (np.abs(moved - said[0]) > limits[0])).any())

    def _sighting(
        self,
        spans: TestSpans,
        target: int,
        size: float,
        rows: Ints,
        doubt: Doubt,
        others: Floats,
        view: int,
        limits: Floats,
    ) -> Sighting:
        residuals, test, hour = self._residuals, spans.test, self._residuals.state.hour or 0
        reference = residuals.positions(spans.before + spans.earlier[0], spans.before)[..., target]
        compared, first = compare(residuals, target, rows, reference, doubt), -spans.before
        if test.kind == "shift":
            rows = onset(residuals, target, compared.size, rows, spans.before)
            first = int(rows[0])
        threshold = float(limits[view, target] * residuals.fit.swing[residuals.targets[target]])
        return Sighting(
            target=target,
            kind=test.kind,
            test=test.name,
            size=size,
            sure=min(compared.sure, abs(size)),
            began=residuals.cadence.time(hour + first),
            rows=rows,
            explained=compared.explained,
            reference=reference,
            others=others,
            beside_neighbours=not view,
            evidence={"threshold": float(f"{threshold:.4g}")},
        )


class LargeChanges:
    """A target that has lain far from its settled level for some hours. This needs no calibration and no unbroken
    record, and it reads a faulty sensor too. So it finds what the tests must leave alone."""

    def __init__(self, residuals: Residuals, grades: Sequence[Grades], intervals: Ints) -> None:
        """`intervals` are each target's usual time between readings."""
        self._residuals, cadence = residuals, residuals.cadence
        self._every = every = np.maximum(intervals, cadence.length)
        self._least = np.array([max(np.clip(one.page, _LEAST_SWINGS, PAGE_SWINGS), one.advise) for one in grades])
        self._lasting = np.maximum(_LASTING_HOURS * HOUR // every, _FEWEST_READINGS)
        self._fewest = np.maximum(DAY // 2 // every, 1)
        # Each target's last known Position under each baseline. It waits through outages and faults.
        self.settled = np.full((len(Position._fields), len(residuals.fit.baselines), len(grades)), np.nan)

    def settle(self) -> None:
        """Once a day."""
        level = self._between(*_SETTLED_HOURS)
        if (seldom := self._every > 3 * self._residuals.cadence.length).any():
            level = np.where(seldom, self._between(*_SETTLED_HOURS_IF_SELDOM), level)
        self.settled = np.where(np.isnan(level), self.settled, level)
        if np.isnan(self.settled).any():
            self.settled = np.where(np.isnan(self.settled), self._between(_SETTLED_HOURS[1], 0), self.settled)

    def _between(self, start: int, stop: int) -> Floats:
        """The positions from `start` to `stop` hours ago."""
        rows = self._residuals.cadence.rows
        return self._residuals.positions(rows(start), rows(stop) if stop else 0, self._fewest)

    def start_from(self, target: int, rows: Ints) -> None:
        """The target's change is known. From now on, its level in these last `rows` is the settled one."""
        residuals = self._residuals
        column, hours = int(residuals.targets[target]), -int(rows[0]) if len(rows) else 1
        void = residuals.state.void[-hours:, column]
        was, void[:] = void.copy(), False
        self.settled[..., target] = residuals.positions(hours, 0)[..., target]
        void[:] = was
        residuals.forget(column, before=hours)

    def run(self, doubt: Doubt, among: Bools, faults: SensorFaults) -> Iterator[Sighting]:
        """A sensor that spikes or jitters must show the change for twice as long."""
        residuals = self._residuals
        settled = Position(*self.settled[:, residuals.state.using]).residual
        last_day = np.arange(-residuals.cadence.rows(24), 0)
        for target in np.flatnonzero(among & (np.abs(residuals.unmasked[-1] - settled) > self._least)).tolist():
            erratic = faults.erratic(residuals.cadence.rows(_LASTING_HOURS))[residuals.targets[target]]
            count = int(self._lasting[target]) * (2 if erratic else 1)
            rows, reference = last_rows(residuals, target, count), self.settled[..., target].copy()
            found = compare(residuals, target, rows, reference, doubt)
            if len(rows) < count or found.sure < self._least[target]:
                continue
            series = residuals.unmasked[:, target]
            shares = (series[rows] - settled[target]) / found.size
            if (shares > 0.6).mean() > 0.8 and not comes_daily(series, len(last_day), found.size, rows, last_day):
                yield self._sighting(target, rows, reference, found)

    def _sighting(self, target: int, rows: Ints, reference: Floats, found: Comparison) -> Sighting:
        residuals, cadence, hour = self._residuals, self._residuals.cadence, self._residuals.state.hour or 0
        series, settled = residuals.unmasked[:, target], Position(*self.settled[:, residuals.state.using])
        after = onset(residuals, target, found.size, rows, residuals.reach)
        before = last_rows(residuals, target, residuals.reach)[: -len(after)]
        if len(before):
            near = max(int(self._lasting[target]) // 2, 1)
            sudden = (median(series[after[:near]]) - median(series[before[-near:]])) / found.size > 0.6
        else:
            sudden = after[0] > cadence.rows(24) - residuals.reach  # it came in an outage
        last_seen = cadence.time(hour + int(before[-1]) + 1 if len(before) else int(settled.hour[target]))
        began = cadence.time(hour + int(after[0]) if sudden else int(settled.hour[target]))
        return Sighting(
            target=target,
            kind="shift" if sudden else "drift",
            test="large change",
            size=found.size,
            sure=found.sure,
            began=began,
            rows=after[-max(len(rows), cadence.rows(24)) :] if sudden else rows,
            explained=found.explained,
            reference=reference,
            last_seen=last_seen if sudden and began - last_seen >= max(_OUTAGE, 2 * self._every[target]) else None,
            others=median(residuals.unmasked[rows], 0) - settled.residual,
        )
