"""The last days of hourly residuals, and the targets whose changes pass a threshold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from edgeshm.alarms.baseline import departures, features, lag_rows
from edgeshm.alarms.calibration import DetectorFit
from edgeshm.alarms.contrasts import (
    BASELINE,
    OWN_SHARE,
    TESTS,
    Neighbours,
    Windows,
    agreed,
    statistics,
    thresholds,
    unrest,
    with_fewer_neighbours,
)
from edgeshm.alarms.hours import MEMORY_HOURS, Cadence, trailing_median
from edgeshm.arrays import Bools, Floats, Ints
from edgeshm.clock import DAY
from edgeshm.forecasting.windows import mean
from edgeshm.site.alarms import AlarmSettings

_CONDITIONS_MARGIN = 0.1
_DRIFT_EVERY_HOURS = 3
_DISAGREES = 2


class Memory(msgspec.Struct):
    """The last days' hourly `means`, ending with `hour`. `void` marks those not to be compared with: readings of a
    faulty sensor, or from before a known change. `residuals` are the targets', in swings, by baseline `using`."""

    means: Floats
    void: Bools
    residuals: Floats
    hour: int | None = None
    using: int = 0


@dataclass(frozen=True)
class Change:
    """A target past a test's threshold, in swings. `view` is 0 beside its neighbours and 1 by the drivers alone.
    `moved` is every target's movement by the drivers alone."""

    windows: Windows
    target: int
    view: int
    level: int
    size: float
    threshold: float
    moved: Floats


class Structure:
    def __init__(self, fit: DetectorFit, targets: Ints, cadence: Cadence, settings: AlarmSettings) -> None:
        self._fit, self.targets, self._cadence = fit, targets, cadence
        self.windows = [Windows(test, cadence) for test in TESTS]
        self._lags, self._day = lag_rows(cadence), cadence.rows(24)
        self._reach = max(windows.reach for windows in self.windows)
        self._neighbours = [Neighbours.of(baseline) for baseline in fit.baselines]
        self._drivers = [np.array(baseline.drivers, int) for baseline in fit.baselines]
        self._thresholds = [
            {test.name: thresholds(test, baseline.tests[test.name], settings) for test in TESTS}
            for baseline in fit.baselines
        ]
        shape = (max(cadence.rows(MEMORY_HOURS), self._reach), len(fit.swing))
        residuals = np.full((self._reach, len(targets)), np.nan, np.float32)
        self.memory = Memory(np.full(shape, np.nan), np.zeros(shape, bool), residuals)
        self._now = np.array([self._reach - 1])

    @property
    def neighbours(self) -> Neighbours:
        return self._neighbours[self.memory.using]

    @property
    def drivers(self) -> Ints:
        return self._drivers[self.memory.using]

    def remember(self, hour: int, means: Floats, bad_for: Floats) -> None:
        memory = self.memory
        passed = len(memory.means) if memory.hour is None else hour - memory.hour
        for kept, blank in ((memory.means, np.nan), (memory.void, False), (memory.residuals, np.nan)):
            kept[:-passed] = kept[passed:]
            kept[-passed:] = blank
        memory.hour, memory.means[-1] = hour, means
        stale = 1
        for column in np.flatnonzero(bad_for):
            rows = memory.void[-int(bad_for[column]) :, column]
            stale = max(stale, len(rows) - int(rows.argmin())) if not rows.all() else stale
            rows[:] = True
        self.explain(stale)

    def forget(self, column: int, *, before: int = 0, since: int = 0) -> None:
        """Compare nothing with a channel's hours from more than `before` hours ago, or with its last `since`."""
        void = self.memory.void
        void[slice(len(void) - since, None) if since else slice(len(void) - before), column] = True
        self.explain(self._reach)

    def explain(self, rows: int) -> None:
        """Work out the last `rows` residuals afresh, or all of them if another set of drivers must be used."""
        memory = self.memory
        assert memory.hour is not None
        if (using := self._choose()) != memory.using:
            memory.using, rows = using, self._reach
        rows = min(rows, self._reach)
        drivers = self.scaled(self.drivers, rows + int(self._lags[-1]))
        explained = features(drivers, np.arange(1 - rows, 1) + memory.hour, self._lags, self._day)
        memory.residuals[-rows:] = self.scaled(self.targets, rows) - explained @ self._fit.baselines[using].weights

    def scaled(self, columns: Ints, rows: int) -> Floats:
        means = np.where(self.memory.void[-rows:, columns], np.nan, self.memory.means[-rows:, columns])
        return (means - self._fit.centre[columns]) / self._fit.swing[columns]

    def beyond_training(self) -> Floats:
        """How far each driver's daily mean lies outside those trained on, as a share of their range."""
        fit, drivers = self._fit, self.drivers
        daily = mean(self.scaled(drivers, self._day), 0)
        beyond = np.maximum(daily - fit.warmest[drivers], fit.coldest[drivers] - daily)
        return np.nan_to_num(beyond / (fit.warmest - fit.coldest)[drivers] - _CONDITIONS_MARGIN, nan=0)

    def slow_tests_due(self) -> bool:
        return (self.memory.hour or 0) % self._cadence.rows(_DRIFT_EVERY_HOURS) == 0

    def due(self) -> Iterator[Windows]:
        slow = self.slow_tests_due()
        return (windows for windows in self.windows if slow or windows.test.kind == "shift")

    def changes(self, windows: Windows, widening: float, known: Floats) -> list[Change]:
        """The targets past a test's threshold now. `known` is how far each is known to lie from its baseline."""
        test, memory, fit = windows.test, self.memory, self._fit
        assert memory.hour is not None
        limits, level = self._thresholds[memory.using][test.name] * widening, None
        if test is BASELINE:
            age = self._cadence.time(memory.hour) - fit.end
            if age <= 0:
                return []
            # Creep and the seasons' errors add up beyond the longest span that training could test.
            limits, level = limits * max(1, min(age, 365 * DAY) / baseline_span(fit.span)) ** 0.5, self.level() + known
        # Most hours end here: no target has itself moved enough for either view.
        before = windows.earlier_level(memory.residuals, self._now) if level is None else level
        moved = np.abs(windows.recent_level(memory.residuals, self._now) - before)
        if not (moved > np.minimum(OWN_SHARE * limits[0, 0], limits[0, 1])).any():
            return []
        changes = windows.changes(memory.residuals, self._now, level)
        said, lost = self.neighbours.explain(changes, limits[0, 0])
        levels = self.scaled(self.targets, self._reach) - memory.residuals
        explained = windows.recent_level(levels, self._now)
        explained -= (
            windows.earlier_level(levels, self._now) if level is None else fit.baselines[memory.using].explained
        )
        usual = fit.baselines[memory.using].tests[test.name].usual
        first = (with_fewer_neighbours(limits[0], lost) * unrest(changes[0] - said[0], usual))[:, 0]
        ratios = np.nan_to_num(statistics(test, changes, said, explained)[:, 0] / first)
        found = []
        for target in np.flatnonzero((ratios > 1).any(axis=0)).tolist():
            view = int(ratios[1, target] > 1)
            grade = int((ratios[:, target] * limits[0, :, target] > limits[:, :, target]).any(axis=1).sum())
            size = float(changes[0, 0, target] - (0 if view else said[0, 0, target]))
            found.append(Change(windows, target, view, grade, size, float(first[view, target]), changes[0, 0]))
        return found

    def level(self) -> Floats:
        return self._fit.baselines[self.memory.using].level

    def from_baseline(self) -> Floats:
        """Each target's residual over the last day, from its level at the end of training."""
        return trailing_median(self.memory.residuals, self._now, max(self._day, 2))[0] - self.level()

    def earlier(self, windows: Windows, known: Floats) -> Floats:
        """The same, before the change that a test looks for."""
        if windows.test is BASELINE:
            return known
        return windows.earlier_level(self.memory.residuals, self._now)[0] - self.level()

    def hours_since(self, change: Change) -> int:
        """How many of the last hours lie on the new side of a shift."""
        windows, moved = change.windows, change.moved[change.target]
        halfway = windows.earlier_level(self.memory.residuals, self._now)[0, change.target] + moved / 2
        sides = np.nan_to_num(
            np.sign((self.memory.residuals[: -windows.before - 1 : -1, change.target] - halfway) * moved)
        )
        return int(sides.cumsum().argmax()) + 1

    def driver_levels_before(self, windows: Windows) -> Floats:
        drivers = self.scaled(self._drivers[0], len(self.memory.means))
        return trailing_median(drivers, np.array([len(drivers) - 1 - windows.before]), self._day)[0]

    def misleading_driver(self, changes: Sequence[Change]) -> tuple[int, float] | None:
        """A driver that has left the other drivers by just what would make these targets seem to change."""
        windows, drivers, everyone = changes[0].windows, self.drivers, self._drivers[0]
        if not len(drivers) or windows.test.name not in self._fit.disagreement:
            return None
        apart = departures(windows.changes(self.scaled(everyone, self._reach), self._now))
        own = np.isin(everyone, drivers)
        unusual = (np.abs(agreed(apart)[0]) / self._fit.disagreement[windows.test.name])[own]
        weights = self._fit.baselines[self.memory.using].weights[: len(self._lags) * len(drivers)]
        gains = weights.reshape(len(self._lags), len(drivers), -1).sum(axis=0)[:, [c.target for c in changes]]
        moved = np.array([change.moved[change.target] for change in changes])
        accounted = np.median(-gains * apart[0, 0, own][:, None] / moved, axis=1)
        suspects = np.where((unusual > _DISAGREES) & (accounted > 0.3), unusual, 0)
        return (int(drivers[suspects.argmax()]), float(apart[0, 0, own][suspects.argmax()])) if suspects.any() else None

    def _choose(self) -> int:
        """The first baseline whose drivers have been there for most of the hours in which the targets have."""
        memory, everyone = self.memory, self._drivers[0]
        there = ~(np.isnan(memory.means[-self._reach :, everyone]) | memory.void[-self._reach :, everyone])
        if there.all():
            return 0
        wanted = (~np.isnan(memory.means[-self._reach :, self.targets])).sum(axis=1) > 0
        good = np.ones(len(memory.means[0]), bool)
        for rows in (max(self._day // 4, 2), self._reach):
            good[everyone] &= 2 * there[-rows:].sum(axis=0) >= wanted[-rows:].sum()
        return next(index for index, drivers in enumerate(self._drivers) if good[drivers].all())


def baseline_span(trained: int) -> int:
    """How far apart in time calibration compares levels, given how long training was."""
    return max(min(trained // 2, 180 * DAY), DAY)
