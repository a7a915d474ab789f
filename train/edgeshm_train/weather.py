"""Weather forecasts for training: from the site's archive, or simulated from the measured driver."""

import numpy as np
from numpy.random import Generator

from edgeshm.arrays import Floats, Ints
from edgeshm.clock import HOUR
from edgeshm.forecasting.weather import Issue
from edgeshm.simulation import wander

_ISSUED_EVERY = 6


def simulate_issues(random: Generator, times: Ints, measured: Floats, error: float, hours: int) -> list[Issue]:
    """What was later measured, plus an error of spread `error` that varies over about half a day.

    One is issued every six hours, and each has its own error. Hours with no measurement nearby are left out.
    """
    seen = ~np.isnan(measured)
    if not seen.any():
        return []
    hourly = np.arange(times[0], times[-1] + 1, HOUR)
    values = np.interp(hourly, times[seen], measured[seen])
    known = np.interp(hourly, times, seen) > 0
    length = hours + 2 * _ISSUED_EVERY + 1
    starts = range(0, len(hourly), _ISSUED_EVERY)
    errors = error * wander(random, len(starts) * length, 12).reshape(len(starts), length)
    issues = []
    for start, wrong in zip(starts, errors, strict=True):
        rows = start + np.flatnonzero(known[start : start + length])
        if len(rows) > 1:
            issues.append(Issue(int(hourly[start]), hourly[rows], values[rows] + wrong[rows - start]))
    return issues
