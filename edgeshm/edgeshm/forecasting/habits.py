"""What a window shows of how its departures come and go. A small network cannot work these out for itself."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgeshm.arrays import Bools, Floats
from edgeshm.forecasting.daily import HOURS

_LAGS = [(lag, HOURS) for lag in (1, 2, 4, 8, 12, 24, 48, 96)] + [(lag, 48) for lag in (1, 4, 12, 24)]
_RIDGE = 0.05
_FITTED_EVERY = 3


def variogram(departure: Floats, seen: Bools) -> Floats:
    """The log of the usual change over each lag, in the whole window and lately. It tells noise, drift and a return
    to a level apart."""
    usual = []
    for lag, hours in _LAGS:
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
    gram += (_RIDGE * np.diagonal(gram, axis1=1, axis2=2)[:, :, None] + 2) * np.eye(len(causes), dtype=np.float32)
    reach = np.linalg.solve(gram, pulls[:, :, -1:]).transpose(0, 2, 1)
    return departure[:, -1:] + (reach @ known @ changes)[:, 0]
