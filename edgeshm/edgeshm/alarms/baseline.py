"""What the drivers and the hour of day explain. A target's own past is never used, so damage is not learned away."""

import numpy as np

from edgeshm.alarms.hours import Cadence
from edgeshm.arrays import Floats, Ints
from edgeshm.forecasting.windows import median

# Means over these spans, added with free weights, follow any smooth thermal lag and need only a finite memory.
LAG_HOURS = (1, 2, 4, 8, 16, 32, 64, 128)
HARMONICS = 2


def lag_rows(cadence: Cadence) -> Ints:
    return np.array(sorted({cadence.rows(hours) for hours in LAG_HOURS}))


def features(drivers: Floats, hours: Ints, lags: Ints, per_day: int) -> Floats:
    """One row for each of `hours`, which number the last rows of `drivers`. NaN where a driver is missing."""
    drivers = drivers[max(0, len(drivers) - len(hours) - lags[-1]) :]
    seen = ~np.isnan(drivers)
    totals = np.zeros((2, len(drivers) + 1, drivers.shape[1]))
    np.cumsum((np.where(seen, drivers, 0), seen), axis=1, out=totals[:, 1:])
    ends = np.arange(len(drivers) - len(hours), len(drivers))[:, None] + 1
    sums, counts = totals[:, ends] - totals[:, np.maximum(ends - lags, 0)]
    lagged = sums / np.where(counts, counts, np.nan)
    angles = hours[:, None] % per_day * (2 * np.pi / per_day * np.arange(1, HARMONICS + 1))
    return np.concatenate((lagged.reshape(len(hours), -1), np.sin(angles), np.cos(angles)), axis=1)


def departures(changes: Floats) -> Floats:
    """How far each driver's change, along the last axis, lies from the median of the others'."""
    count = changes.shape[-1]
    others = np.where(np.eye(count, dtype=bool), np.nan, changes[..., None, :])
    return changes - np.nan_to_num(median(others)) if count else changes
