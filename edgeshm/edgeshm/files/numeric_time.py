"""Times written as numbers: epochs, Excel serials, 20260301083000, and year, day and hour in columns of their own."""

from collections.abc import Sequence

import numpy as np

from edgeshm.arrays import Floats, Ints
from edgeshm.clock import DAY, HOUR, MINUTE, SECOND
from edgeshm.files.stamps import UNREAD

_EXCEL_1970 = 25569


def numeric_times(form: str | None, numbers: Sequence[Floats]) -> Floats:
    """Microseconds since 1970, or NaN."""
    first = np.where(np.abs(numbers[0]) < 1e19, numbers[0], np.nan)
    known = first[~np.isnan(first)]
    usual = np.median(known[:: len(known) // 1000 + 1]) if len(known) else 0
    if form in ("excel", "digits") and len(numbers) > 1:
        return numeric_times(form, numbers[:1]) + time_of_day(numbers[1])
    if form == "epoch":
        return first * next(scale for scale in (1e6, 1e3, 1, 1e-3) if usual * scale < 1e17)
    if form == "excel":
        times = (first - _EXCEL_1970) * DAY
        # Five decimals of a day are up to 0.43 s off. Only readings faster than that keep their fractions.
        steps = np.abs(np.diff(times))
        unit = 1000 if np.sum((steps > 0) & (steps < 0.8 * SECOND)) > len(steps) / 2 else SECOND
        return np.round(times / unit) * unit
    if form == "digits":
        digits = first * 10.0 ** (14 - len(f"{usual:.0f}"))
        numbers = [digits // 10**10, *(digits // 10**power % 100 for power in (8, 6, 4, 2, 0))]
        numbers[0] = np.where(len(f"{usual:.0f}") in (8, 10, 12, 14) and first % 1 == 0, numbers[0], np.nan)
    if form == "year-day-hhmm":
        year, day, hhmm = numbers[:3]
        seconds = numbers[3] if len(numbers) > 3 else 0
        return _calendar(year, np.ones(len(year)), day, 12) + _clock(hhmm // 100, hhmm % 100, seconds)
    if len(numbers) == 4:
        return _calendar(numbers[0], numbers[1], numbers[2], 1) + time_of_day(numbers[3])
    hour, minute, second = [*numbers[3:], *np.zeros((3, 1))][:3]
    return _calendar(numbers[0], numbers[1], numbers[2], 1) + _clock(hour, minute, second)


def _calendar(year: Floats, month: Floats, day: Floats, months: int) -> Floats:
    """Midnight of the day, counted within a period of so many months."""
    sound = (year >= 1900) & (year <= 2200) & (month >= 1) & (month <= 12) & (day >= 1)
    sound &= (year % 1 == 0) & (month % 1 == 0) & (day % 1 == 0)
    period = np.where(sound, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("datetime64[M]")
    first, following = (edge.astype("datetime64[D]").astype(np.int64) for edge in (period, period + months))
    return np.where(sound & (first + day <= following), (first + day - 1) * DAY, np.nan)


def _clock(hour: Floats | float, minute: Floats | float, second: Floats | float) -> Floats:
    time = np.asarray(hour * HOUR + minute * MINUTE + second * SECOND)
    sound = (np.minimum(hour, np.minimum(minute, second)) >= 0) & (minute < 60) & (second <= 60) & (time <= DAY)
    return np.where(sound & (minute % 1 == 0), time, np.nan)


def time_of_day(numbers: Floats) -> Floats:
    """A fraction of a day, hours, hhmm or hhmmss, by the largest value."""
    largest = np.fmax.reduce(numbers, initial=0)
    if largest <= 24:
        return np.round(numbers * (86400 if largest < 1 else 3600)) * SECOND
    digits = numbers * (100 if largest <= 2400 else 1)
    return _clock(digits // 10000, digits // 100 % 100, digits % 100)


def added(times: Ints, offsets: Floats) -> Ints:
    sound = (np.abs(offsets) < 1e18) & (times != UNREAD)
    return np.where(sound, times + np.round(np.where(sound, offsets, 0)).astype(np.int64), UNREAD)
