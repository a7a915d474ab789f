"""Features fitted inside one channel's window: its daily profile, its response to a driver, and an autoregression."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgeshm.arrays import Bools, Floats, fill, mean, median
from edgeshm.readings.time import HOUR

DAYS = 14
HOURS = 24 * DAYS
_RECENCY = 0.85 ** np.arange(DAYS - 2, -1, -1, dtype=np.float32)


@dataclass(frozen=True)
class Days:
    """Each row is one window. Its days end at the origin, so slot 0 of `profile` is also the coming hour.

    An hourly mean is `level + profile + departure`. `change` is the usual difference from a day earlier, and
    `evidence` about the number of recent days behind that figure.
    """

    level: Floats
    profile: Floats
    departure: Floats
    seen: Bools
    change: Floats
    evidence: Floats


def hour_centres(step: int, first: int, last: int) -> Floats:
    """The leads, in hours, that hourly means stand for. A mean of finer steps is centred before its hour."""
    return np.arange(first, last + 1) - max(HOUR - step, 0) / HOUR / 2


@cache
def overlap(per_day: int, slots: int = 24) -> Floats:
    """The share of each hour of a day, or of each of its `slots`, that each step covers."""
    steps, hours = np.arange(per_day + 1)[:, None] * slots / per_day, np.arange(slots + 1)
    return np.maximum(np.minimum(steps[1:], hours[1:]) - np.maximum(steps[:-1], hours[:-1]), 0).astype(np.float32)


def hourly(steps: Floats, per_day: int) -> Floats:
    """(window, whole days of steps) to (window, day, hour)."""
    days = steps.reshape(len(steps), -1, per_day)
    seen = ~np.isnan(days)
    with np.errstate(invalid="ignore"):
        return np.where(seen, days, 0) @ overlap(per_day) / (seen.astype(np.float32) @ overlap(per_day))


def describe(steps: Floats, per_day: int, usual_profile: Floats | None = None) -> Days:
    """`usual_profile` (window, 24) stands in for the hours of the day that a window has never seen."""
    rows = np.arange(len(steps))
    newest = steps[rows, -1 - (~np.isnan(steps[:, ::-1])).argmax(1)]
    # Taking the newest reading off first keeps float32 precise for a gauge that reads far from zero.
    hours = hourly(np.clip(steps - newest[:, None], -1e15, 1e15).astype(np.float32), per_day)
    usual = np.zeros((len(steps), 24), np.float32) if usual_profile is None else usual_profile.astype(np.float32)

    daily_level = mean(hours - usual[:, None])
    profile = median(hours - daily_level[:, :, None], 1)
    # A trend tilts every day alike, and must not count as a daily pattern.
    trend = np.nan_to_num(median(np.diff(daily_level)))
    profile -= trend[:, None] * (np.arange(24, dtype=np.float32) - 11.5) / 24
    profile = np.where(np.isnan(profile), usual, profile)

    departure = fill((hours - profile[:, None]).reshape(len(steps), -1))
    present = np.sort(departure[:, -3:])[:, 1]

    differences = np.abs(np.diff(hours, axis=1))
    changes = mean(differences)
    # The cap keeps one re-zeroing from setting the scale for two weeks.
    changes = np.nan_to_num(np.minimum(changes, 4 * median(changes)[:, None]))
    weights = (~np.isnan(differences)).mean(2, dtype=np.float32) * _RECENCY
    evidence = weights.sum(1)
    change = (changes * weights).sum(1) / np.maximum(evidence, 1e-6)
    seen = ~np.isnan(hours).reshape(len(steps), -1)
    return Days(newest + present, profile, departure - present[:, None], seen, change, evidence)


_LAG_HOURS = (0.1, 2, 6, 20)
_RESPONSE_RIDGE = 0.03


@dataclass(frozen=True)
class Response:
    """The target's departures as the driver explains them: `past` (window, hour) and `ahead` (window, course, hour),
    both counted from the present. `share` is how much of the departures that explains."""

    past: Floats
    ahead: Floats
    share: Floats


@cache
def _lags(length: int) -> Floats:
    """Multiplying from the right gives each first-order lag of a series: (hour, lag * hour)."""
    age = np.arange(length) - np.arange(length)[:, None]
    kernels = [np.where((age >= 0) & (age < 30 * hours), np.exp(-np.abs(age) / hours), 0) for hours in _LAG_HOURS]
    return np.concatenate([kernel / kernel.sum(0) for kernel in kernels], axis=1).astype(np.float32)


def respond(target: Days, drivers: Sequence[Days], courses: Sequence[Floats]) -> Response:
    """For each of `drivers`, `courses` (window, course, hour) are ways that its departure may continue.
    The first is a temperature, and the others may be missing."""
    count, _, ahead = courses[0].shape
    lags = _lags(HOURS + ahead).reshape(HOURS + ahead, len(_LAG_HOURS), -1)
    departures = np.nan_to_num(np.stack([driver.departure for driver in drivers], 1)).reshape(-1, HOURS)
    lagged = (departures @ lags[:HOURS].reshape(HOURS, -1)).reshape(count, -1, HOURS + ahead)

    # Six-hour changes do not show drift, and leaving out the largest keeps a step from setting the gains.
    cause = lagged[:, :, 6:HOURS] - lagged[:, :, : HOURS - 6]
    effect = np.nan_to_num(target.departure[:, 6:] - target.departure[:, :-6])
    both = target.seen & drivers[0].seen
    used = both[:, 6:] & both[:, :-6]
    for change, days in ((effect, target), (cause[:, 0], drivers[0])):
        used &= np.abs(change) <= 10 * days.change[:, None]
    cause, effect = (cause * used[:, None]).astype(np.float64), (effect * used).astype(np.float64)
    gram, moment = cause @ cause.transpose(0, 2, 1), cause @ effect[:, :, None]
    ridge = _RESPONSE_RIDGE * np.diagonal(gram, axis1=1, axis2=2) * (HOURS / (1 + used.sum(1)))[:, None] + 1e-30
    gains = np.linalg.solve(gram + ridge[:, :, None] * np.eye(ridge.shape[1]), moment)
    share = (gains * moment).sum((1, 2)) / ((effect**2).sum(1) + 1e-30)

    gains = gains.transpose(0, 2, 1).astype(np.float32)
    settled = gains @ lagged
    settled -= settled[:, :, HOURS - 1 : HOURS]
    pushed = np.stack(courses, 2) @ lags[HOURS:, :, HOURS:].reshape(ahead, -1)
    pushed = pushed.reshape(count, -1, gains.shape[2], ahead)
    return Response(settled[:, 0, :HOURS], settled[:, :, HOURS:] + (gains[:, None] @ pushed)[:, :, 0], share)


_VARIOGRAM_LAGS = [(lag, HOURS) for lag in (1, 2, 4, 8, 12, 24, 48, 96)] + [(lag, 48) for lag in (1, 4, 12, 24)]
_AUTOREGRESSION_RIDGE = 0.05
_FITTED_EVERY = 3


def variogram(departure: Floats, seen: Bools) -> Floats:
    """The log of the usual change over each lag, in the whole window and lately. It tells noise, drift and a return
    to a level apart."""
    usual = []
    for lag, hours in _VARIOGRAM_LAGS:
        values, there = departure[:, -hours - lag :], seen[:, -hours - lag :]
        both = there[:, lag:] & there[:, :-lag]
        change = np.minimum(np.abs(values[:, lag:] - values[:, :-lag]), 8)
        usual.append(((change * both).sum(1) + 1) / (both.sum(1, dtype=np.float32) + 1))
    return np.log(np.stack(usual, 1) + 0.03)


def autoregression(departure: Floats, explained: Floats, seen: Bools) -> Floats:
    """The departures 0 to 24 hours ahead, from a ridge regression for each lead fitted on the window itself."""

    def at_origins(values: Floats, back: int = 0) -> Floats:
        return values[:, 23 + _FITTED_EVERY - back : HOURS - back : _FITTED_EVERY]

    total, now = departure.cumsum(1), at_origins(departure)
    means: list[Floats] = [(at_origins(total) - at_origins(total, hours)) / hours for hours in (3, 9, 24)]
    means.append(at_origins(total / np.arange(1, HOURS + 1, dtype=np.float32)))
    causes = [one - now for one in means] + [at_origins(explained) - at_origins(explained, hours) for hours in (3, 24)]
    pulls = np.clip(np.stack(causes, 1), -6, 6)
    followed = sliding_window_view(departure, 25, axis=1)[:, 23 + _FITTED_EVERY :: _FITTED_EVERY]
    changes = np.clip(followed - followed[:, :, :1], -6, 6)
    origins, day = changes.shape[1], 24 // _FITTED_EVERY
    read = at_origins(seen.astype(np.float32))
    known = pulls[:, :, :origins] * (read[:, :origins] * read[:, day:])[:, None]
    gram = known @ known.transpose(0, 2, 1)
    gram += (_AUTOREGRESSION_RIDGE * np.diagonal(gram, axis1=1, axis2=2)[:, :, None] + 2) * np.eye(
        len(causes), dtype=np.float32
    )
    reach = np.linalg.solve(gram, pulls[:, :, -1:]).transpose(0, 2, 1)
    return departure[:, -1:] + (reach @ known @ changes)[:, 0]


_TIDE_HOURS = np.array([12.42, 25.82])


@cache
def tide(hours: int) -> Floats:
    """Multiplying departures from the right gives their lunar tide, 0 to `hours` ahead, from its present value."""
    angles = 2 * np.pi * np.arange(1 - HOURS, hours + 1)[:, None] / _TIDE_HOURS
    waves = np.hstack([np.sin(angles), np.cos(angles)])
    # Fitted on three-hour changes, which do not show drift.
    changes = np.eye(HOURS)[3:] - np.eye(HOURS)[:-3]
    fitted = np.linalg.pinv(changes @ waves[:HOURS]) @ changes
    return (fitted.T @ (waves[HOURS - 1 :] - waves[HOURS - 1]).T).astype(np.float32)
