"""How far one run's forecasts were from the readings."""

import numpy as np

from edgeshm.arrays import Floats, Ints, Stored, StoredFloats, mean

# The shares of the errors at which their distribution is kept.
SHARES = np.linspace(0, 1, 201)


class Errors(Stored):
    """One figure for each target. An error is forecast minus reading, and `quantiles` is (target, share)."""

    mae: StoredFloats
    rmse: StoredFloats
    r2: StoredFloats
    mean_error: StoredFloats
    quantiles: StoredFloats


def measure(forecast: Floats, actual: Floats) -> Errors:
    """Both are (..., target). Points where `actual` is NaN are not scored."""
    actual = actual.reshape(-1, actual.shape[-1]).T
    errors = forecast.reshape(-1, len(actual)).T - actual
    squared, variance = mean(errors**2), mean((actual - mean(actual)[:, None]) ** 2)
    scored = [row[~np.isnan(row)] for row in errors]
    return Errors(
        mae=mean(np.abs(errors)),
        rmse=np.sqrt(squared),
        r2=1 - squared / np.where(variance > 0, variance, np.nan),
        mean_error=mean(errors),
        quantiles=np.array([np.quantile(row, SHARES) if len(row) else SHARES * np.nan for row in scored]),
    )


def average_overlaps(windows: Floats, origins: Ints) -> Floats:
    """From (origin, lead, target) to (row, target): the mean of every value that the windows give for each row."""
    _, horizon, targets = windows.shape
    by_lead = np.full((origins.max() - origins.min() + horizon, horizon, targets), np.nan)
    by_lead[origins[:, None] - origins.min() + np.arange(horizon), np.arange(horizon)] = windows
    return mean(by_lead, 1)


def pooled(quantiles: Floats) -> Floats:
    """The quantiles of several targets' or runs' errors together, from (..., share)."""
    known = quantiles[~np.isnan(quantiles)]
    if not len(known):
        return SHARES * np.nan
    rows = known.reshape(-1, len(SHARES))
    # Each stretch between two neighbouring quantiles holds the same share of the errors.
    return np.quantile((rows[:, 1:] + rows[:, :-1]) / 2, SHARES, method="hazen")
