"""Round values and times to label an axis with."""

import math
from datetime import datetime, timedelta

import numpy as np

from edgeshm.clock import DAY, HOUR, MINUTE, from_datetime, to_datetime

Ticks = list[tuple[float, str]]

# Few enough that date labels do not touch on a phone.
_MOST = 5
_TIME_STEPS = (
    *(minutes * MINUTE for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * HOUR for hours in (1, 2, 3, 6, 12)),
    *(days * DAY for days in (1, 2, 3, 7, 14, 21)),
)


def value_ticks(low: float, high: float) -> Ticks:
    rough = (high - low) / _MOST
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= rough)
    decimals = max(0, -math.floor(math.log10(step)))
    style = f".{decimals}f" if decimals <= 6 and max(-low, high) < 1e7 else ".3g"
    values = np.arange(math.ceil(low / step), math.floor(high / step) + 1) * step
    return [(value, format(value, style)) for value in values.tolist()]


def time_ticks(low: float, high: float, zone: str | None) -> Ticks:
    """Steps are counted on the wall clock, so that labels stay round across daylight saving."""
    start = to_datetime(int(low), zone).replace(hour=0, minute=0, second=0, microsecond=0)
    step = next((step for step in _TIME_STEPS if step * _MOST >= high - low), None)
    if step is None:
        stride = math.ceil((high - low) / (28 * DAY * (_MOST - 1)))
        months = (start.year * 12 + start.month + stride * count for count in range(_MOST + 1))
        labelled = [(at, f"{at:%b %Y}") for at in (datetime(month // 12, month % 12 + 1, 1) for month in months)]
    else:
        first = int(low - from_datetime(start, zone)) // step
        moments = (start + timedelta(microseconds=step * count) for count in range(first - 1, first + _MOST + 2))
        labelled = [(at, f"{at:%H:%M}" if at.hour or at.minute else f"{at.day} {at:%b}") for at in moments]
    return [(time, label) for at, label in labelled if low <= (time := from_datetime(at, zone)) <= high]
