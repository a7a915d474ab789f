"""Two weeks of one channel as hourly means: its daily profile, and how each hour departed from it."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from edgeshm.arrays import Bools, Floats
from edgeshm.clock import HOUR
from edgeshm.forecasting.windows import fill, mean, median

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
def _overlap(per_day: int) -> Floats:
    """The share of each hour of a day that each step covers."""
    steps, hours = np.arange(per_day + 1)[:, None] * 24 / per_day, np.arange(25)
    return np.maximum(np.minimum(steps[1:], hours[1:]) - np.maximum(steps[:-1], hours[:-1]), 0).astype(np.float32)


def hourly(steps: Floats, per_day: int) -> Floats:
    """(window, whole days of steps) to (window, day, hour)."""
    days = steps.reshape(len(steps), -1, per_day)
    seen = ~np.isnan(days)
    with np.errstate(invalid="ignore"):
        return np.where(seen, days, 0) @ _overlap(per_day) / (seen.astype(np.float32) @ _overlap(per_day))


def describe(steps: Floats, per_day: int, usual_profile: Floats | None = None) -> Days:
    """`usual_profile` (window, 24) stands in for the hours of the day that a window has never seen."""
    rows = np.arange(len(steps))
    newest = steps[rows, -1 - (~np.isnan(steps[:, ::-1])).argmax(1)]
    # Taking the newest reading off first keeps float32 precise for a gauge that reads far from zero.
    hours = hourly(np.clip(steps - newest[:, None], -1e15, 1e15).astype(np.float32), per_day)
    usual = np.zeros((len(steps), 24), np.float32) if usual_profile is None else usual_profile.astype(np.float32)

    daily_level = mean(hours - usual[:, None])
    profile = median(hours - daily_level[:, :, None], 1)
    # A trend tilts every day alike, which is no daily pattern.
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
