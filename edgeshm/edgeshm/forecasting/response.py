"""How a target follows one driver, with thermal lag, fitted afresh inside each window."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from edgeshm.arrays import Floats
from edgeshm.forecasting.daily import HOURS, Days

_LAG_HOURS = (0.1, 2, 6, 20)
_RIDGE = 0.03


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


def respond(target: Days, driver: Days, courses: Floats) -> Response:
    """`courses` (window, course, hour) are ways that the driver's departure may go on."""
    count, _, ahead = courses.shape
    lags = _lags(HOURS + ahead).reshape(HOURS + ahead, len(_LAG_HOURS), -1)
    departure = np.nan_to_num(driver.departure)
    lagged = (departure @ lags[:HOURS].reshape(HOURS, -1)).reshape(count, len(_LAG_HOURS), -1)

    # Six-hour changes are blind to drift, and leaving out the largest keeps a step from setting the gains.
    cause = lagged[:, :, 6:HOURS] - lagged[:, :, : HOURS - 6]
    effect = np.nan_to_num(target.departure[:, 6:] - target.departure[:, :-6])
    both = target.seen & driver.seen
    used = both[:, 6:] & both[:, :-6]
    for change, days in ((effect, target), (cause[:, 0], driver)):
        used &= np.abs(change) <= 10 * days.change[:, None]
    cause, effect = (cause * used[:, None]).astype(np.float64), (effect * used).astype(np.float64)
    gram, moment = cause @ cause.transpose(0, 2, 1), cause @ effect[:, :, None]
    ridge = _RIDGE * np.diagonal(gram, axis1=1, axis2=2) * (HOURS / (1 + used.sum(1)))[:, None] + 1e-30
    gains = np.linalg.solve(gram + ridge[:, :, None] * np.eye(len(_LAG_HOURS)), moment)
    share = (gains * moment).sum((1, 2)) / ((effect**2).sum(1) + 1e-30)

    gains = gains.transpose(0, 2, 1).astype(np.float32)
    settled = gains @ lagged
    settled -= settled[:, :, HOURS - 1 : HOURS]
    pushed = (courses @ lags[HOURS:, :, HOURS:].reshape(ahead, -1)).reshape(count, -1, len(_LAG_HOURS), ahead)
    return Response(settled[:, 0, :HOURS], settled[:, :, HOURS:] + (gains[:, None] @ pushed)[:, :, 0], share)
