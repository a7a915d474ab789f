"""A sighting is evidence, from any method, that a target has really moved. Sizes are in swings."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from edgeshm.arrays import Floats, Ints, median
from edgeshm.detect.contrasts import STEP, WEEK, TestSpans
from edgeshm.detect.creep import Creep
from edgeshm.detect.residuals import Position, Residuals
from edgeshm.readings.time import DAY

# The share of what the drivers explain that may be wrong. It grows to the whole over a season.
_DOUBTED, _SEASON = 0.3, 60 * DAY
# Junk must not hide a large change. Only a gauge that now moves further than this each day is doubted more.
_MOST_SCATTER = 3.5
# Weather can cancel part of a movement, so the reading itself need not show all of it.
_OWN_GAIN = 2.5
_USUAL_RESTLESSNESS, _USUAL_SWING, _MOST_WIDENING = 1.5, 1.2, 5


@dataclass(frozen=True)
class Sighting:
    """`sure` is the part of `size` that weather cannot have made, and `explained` is the change that was allowed for.
    `rows` are the last hours, which show it. `reference` is the target's earlier Position under each baseline.
    A change during an outage came between `last_seen` and `began`."""

    target: int
    kind: Literal["shift", "drift"]
    test: str
    size: float
    sure: float
    began: int
    rows: Ints
    explained: float = 0
    reference: Floats | None = None
    last_seen: int | None = None
    creep: Creep | None = None
    # Every target's change over the same hours, and whether the neighbours' part was taken out of `size`.
    others: Floats | None = None
    beside_neighbours: bool = False
    evidence: dict[str, Any] = field(default_factory=dict)


class Doubt(NamedTuple):
    """What the present season adds. `weather` is a share of what the drivers explain. For each target, `widening`
    multiplies its thresholds for drift and `step_widening` those for steps. `scatter` is how far it may wander for
    some hours."""

    weather: float
    widening: Floats
    step_widening: Floats
    scatter: Floats


def restlessness(residuals: Residuals) -> Floats:
    """(3, targets): those fields of Doubt, for the last days. A season in which a gauge moves more also leaves
    more unexplained. Neither a step nor a steady slope changes these, so damage cannot raise its own threshold."""
    spans, series = TestSpans(STEP, residuals.cadence), residuals.state.residuals
    at = np.arange(residuals.reach - 1, spans.reach - 1, -residuals.cadence.rows(5))
    alone = spans.recent_level(series, at) - spans.earlier_level(series, at)
    beside = alone - residuals.neighbours.explain(alone[None], np.array(np.inf))[0][0]
    # For normal noise, the upper quartile of its size is 1.7 times the median.
    quartiles = [1.7 * median(np.abs(changes - median(changes, 0)), 0) for changes in (beside, alone)]
    enough = 3 * (~np.isnan(alone)).sum(axis=0) >= len(at)
    widening = np.minimum(*quartiles) / residuals.baseline.tests[STEP.name].usual / _USUAL_RESTLESSNESS
    day = max(residuals.cadence.rows(24), 4)
    readings = residuals.scaled(residuals.targets, residuals.reach // day * day).reshape(-1, day, series.shape[1])
    ranges = np.fmax.reduce(readings, axis=1) - np.fmin.reduce(readings, axis=1)
    swing = median(ranges, 0)
    # The more a gauge has outgrown its training, the less its sunny days are explained.
    sunny = median(np.where(ranges >= swing, ranges, np.nan), 0) * np.clip(swing / 2, 1, 1.5)
    widenings = np.clip([swing / _USUAL_SWING, np.fmax(widening, swing / _USUAL_SWING)], 1, _MOST_WIDENING)
    scatter = np.fmax(np.minimum(3 * quartiles[1], _MOST_SCATTER), sunny / _USUAL_SWING)
    return np.where(enough, [*widenings, scatter], np.nan)


class Comparison(NamedTuple):
    size: float
    sure: float
    doubt: float
    explained: float


def compare(residuals: Residuals, target: int, rows: Ints, reference: Floats, more: Doubt) -> Comparison:
    """How far a target lies from its `reference` in these `rows`, whether its sensor is faulty or not.
    A failed driver moves the residual but not the reading, and a
    stuck gauge does the same. So a change is no surer than the reading's own."""
    memory, column, earlier = residuals.state, residuals.targets[target], Position(*reference[:, residuals.state.using])
    assert memory.hour is not None
    readings = (memory.means[rows, column] - residuals.fit.centre[column]) / residuals.fit.swing[column]
    left = residuals.unmasked[rows, target].astype(float)
    size, own = float(median(left) - earlier.residual), float(median(readings) - earlier.reading)
    explained = float(median(readings - left) - earlier.explained)
    age = max(float(memory.hour - earlier.hour) * residuals.cadence.length, 0)
    usual = float(residuals.baseline.tests[WEEK.name].spread[1, target])
    scatter = max(min(usual * min(age / (7 * DAY), 1) ** 0.5, _MOST_SCATTER), more.scatter[target])
    scatter *= max(age / (14 * DAY), 1) ** 0.5
    weather = min(_DOUBTED + more.weather + age / _SEASON, 1) * explained
    doubt = float(np.hypot(weather, scatter))
    # The scatter is a rare extreme. A change must pass it to be real; one that lasts a day is sized with less.
    scatter /= 2 if len(rows) >= residuals.cadence.rows(20) else 1
    sure = (abs(size) > doubt) * max(size**2 - weather**2 - scatter**2, 0) ** 0.5
    sure = min(sure, max(_OWN_GAIN * own * np.sign(size), 0))
    # A gauge that has not changed for over a day can show nothing new.
    last_days = memory.means[min(rows[0], -residuals.cadence.rows(36)) :, column]
    if not np.isnan(last_days).any() and not np.ptp(last_days):
        sure = 0
    return Comparison(size, float(np.nan_to_num(sure)), doubt, explained)


def last_rows(residuals: Residuals, target: int, count: int, within: int | None = None) -> Ints:
    """The last hours in which the target has a reading, as negative row numbers."""
    series = residuals.unmasked[-(within or residuals.reach) :, target]
    return np.flatnonzero(~np.isnan(series))[-count:] - len(series)


def onset(residuals: Residuals, target: int, size: float, rows: Ints, within: int) -> Ints:
    """The rows on the new side of a change that `rows` show."""
    seen = last_rows(residuals, target, within, within)
    series = residuals.unmasked[:, target]
    sides = np.sign((series[seen[::-1]] - median(series[rows]) + size / 2) * size)
    return seen[-1 - int(sides.cumsum().argmax()) :]


def comes_daily(series: Floats, day: int, size: float, rows: Ints, before: Ints) -> bool:
    """Whether these `rows` differed from the rows `before` in much the same way on the days before. Then the daily
    cycle is poorly explained, and nothing has moved."""
    recent, earlier = (part - day * np.arange(1, 4)[:, None] for part in (rows, before))
    if min(recent.min(), earlier.min()) < -len(series):
        return False
    return bool(median(median(series[recent]) - median(series[earlier])) / size > 0.6)
