"""The last days in detail, played again. The sun repeats after 24 hours, and the tide at a pier 50 minutes later."""

import numpy as np

from edgeshm.arrays import Floats
from edgeshm.forecast.neighbours import SLOTS_AN_HOUR

REPEATED_DAYS = 3
_DAY = 24 * SLOTS_AN_HOUR
_LUNAR_DAY = _DAY + 5


def repeats(departures: Floats, readings: Floats, hours: int) -> tuple[Floats, Floats]:
    """Both are the last days in slots. Gives four forecasts (window, 4, knot) of the change in the departure, and
    for each the log of its relative error in the last day and in the last 6 hours."""
    ahead = np.minimum(np.arange(1, 2 * hours + 1) * SLOTS_AN_HOUR // 2, _DAY)
    profile = (readings - departures)[:, -_DAY - 1 :]
    forecasts, errors = [], []
    for slots, period in (
        (departures, _DAY),
        (departures, _LUNAR_DAY),
        (departures, _LUNAR_DAY // 2),
        (readings, _LUNAR_DAY),
    ):
        smooth = (slots[:, :-2] + slots[:, 1:-1] + slots[:, 2:]) / 3
        played = np.column_stack([smooth[:, -period:], slots[:, -1]])
        forecasts.append(played[:, np.minimum((ahead - 1) % period + 1, period)] - played[:, :1])
        changes = np.clip(smooth[:, SLOTS_AN_HOUR:] - smooth[:, :-SLOTS_AN_HOUR], -8, 8)
        now, before = changes[:, -_DAY:], changes[:, -_DAY - period : -period]
        for lately in (slice(None), slice(-_DAY // 4, None)):
            missed, moved = (
                np.abs(one[:, lately]).mean(1) + 0.01 for one in (now - before, np.abs(now) + np.abs(before))
            )
            errors.append(3 * np.log(missed / moved) + 1)
    forecasts[-1] -= profile[:, ahead] - profile[:, :1]
    return np.stack(forecasts, 1), np.stack(errors, 1)
