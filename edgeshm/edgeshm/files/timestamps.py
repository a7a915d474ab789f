"""From a file's time columns to UTC: text, numbers, the order of day and month, and daylight saving."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgeshm.arrays import Bools, Floats, Ints
from edgeshm.errors import InputError
from edgeshm.files.arrow import coded, endings, present, text_array, to_numpy
from edgeshm.files.notes import Notes
from edgeshm.readings.stamps import (
    OPEN_DATE,
    STAMP,
    STAMP_PATTERN,
    UNREAD,
    DateOrder,
    clock_time,
    day_start,
    epoch_units_per_second,
    half_of_day,
    microseconds,
    zone_name,
    zone_offset,
)
from edgeshm.readings.time import DAY, HOUR, MINUTE, SECOND, format_time, from_datetime, zone_info

_EXCEL_1970 = 25569
_SPOKEN: dict[DateOrder, str] = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_MOST_ROWS_WEIGHED = 500_000
_SET_DATE_ORDER = 'In site.toml, set `date_order = "dmy"`, "mdy" or "ymd" under [files].'
_SET_OFFSET = 'If the logger keeps one offset all year, set it in site.toml, like `timezone = "+01:00"` under [files]'


def is_dated(times: Ints) -> Bools:
    """Whether each was read, and lies in the years 1900 to 2200. Anything else is a garbled stamp."""
    return (times > -25567 * DAY) & (times < 84006 * DAY)


@dataclass
class Stamps:
    """A column of stamps whose date order may still be open.

    Row i is `times[i]` after the midnight of `dates[codes[i]]`, where the empty date stands for 1970. It is in UTC
    where `zoned[i]`, and on the logger's clock elsewhere. `zone` is that of the first stamp that has one.
    """

    times: Ints
    codes: Ints
    zoned: Bools
    dates: list[str] = field(default_factory=lambda: [""])
    zone: str | None = None

    @classmethod
    def known(cls, times: Ints, zone: str | None = None) -> "Stamps":
        # Broadcast arrays take no memory, which counts in a file of many millions of rows.
        codes, zoned = np.broadcast_to(np.int32(0), len(times)), np.broadcast_to(zone is not None, len(times))
        return cls(times, codes, zoned, zone=zone)

    @classmethod
    def joined(cls, parts: Sequence["Stamps"]) -> "Stamps":
        if all(part.dates == [""] and part.zone == parts[0].zone for part in parts):
            return cls.known(np.concatenate([part.times for part in parts]), parts[0].zone)
        dates = {text: code for code, text in enumerate(dict.fromkeys(text for part in parts for text in part.dates))}
        return cls(
            np.concatenate([part.times for part in parts]),
            np.concatenate([np.array([dates[text] for text in part.dates], np.int32)[part.codes] for part in parts]),
            np.concatenate([part.zoned for part in parts]),
            list(dates),
            next((part.zone for part in parts if part.zone), None),
        )

    def resolved(self, order: DateOrder) -> Ints:
        if self.dates == [""]:
            return self.times
        days = np.array([day_start(text, order) if text else 0 for text in self.dates])[self.codes]
        unread = (days == UNREAD) | (self.times == UNREAD)
        days += self.times
        days[unread] = UNREAD
        return days


def read_stamps(columns: Sequence[pa.Array], pattern: str | None) -> Stamps:
    """From one column of text, or from a date column and a time column."""
    texts = columns[0]
    if len(columns) > 1:
        dates = texts.dictionary_encode()
        if not pattern:  # a spreadsheet gives each date a midnight of its own
            texts = pc.replace_substring_regex(dates.dictionary, r"[ T]0?0:00(:00(\.0*)?)?$", "").take(dates.indices)
        texts = pc.binary_join_element_wise(texts, *columns[1:], text_array([" "])[0])
    if pattern:
        return _read_by_pattern(texts, pattern)
    first = STAMP.match(texts[0].as_py() or "") if len(texts) else None
    if first and re.fullmatch(r"\d{4}-\d\d-\d\d", first["date"]):
        zone = zone_name(zone_offset(first["zone"]) or 0) if first["zone"] else None
        try:
            iso = pa.timestamp("us", "UTC" if zone else None)
            texts[:1].cast(iso)  # a refusal takes as long as the array is
            return Stamps.known(to_numpy(texts.cast(iso), np.int64, UNREAD), zone)
        except pa.ArrowInvalid:
            pass
    return _read_by_minute(texts) or _read_any(texts)


def _read_by_minute(texts: pa.Array) -> Stamps | None:
    """Where every stamp ends in :MM:SS, a fast logger's rows share all but their last two characters."""
    ends = endings(texts, len(":MM:SS"))
    if ends is None or np.any(ends[:, [0, 3]] != ord(":")) or np.any(ends[:, 4:] - np.uint8(ord("0")) > [5, 9]):
        return None
    minutes = pc.binary_slice(texts.view(pa.binary()), 0, -2).view(pa.string()).dictionary_encode()
    zeros, nothing = text_array(["00", ""])
    read = _read_any(pc.binary_join_element_wise(minutes.dictionary, zeros, nothing))
    rows = to_numpy(minutes.indices, np.int32, 0)
    seconds = (ends[:, 4:].astype(np.int64) - ord("0")) @ [10 * SECOND, SECOND]
    times = np.where(read.times[rows] == UNREAD, UNREAD, read.times[rows] + seconds)
    return Stamps(times, read.codes[rows], read.zoned[rows], read.dates, read.zone)


def read_times_of_day(columns: Sequence[pa.Array]) -> Stamps:
    first_day, space = text_array(["1970-01-01", " "])
    return _read_any(pc.binary_join_element_wise(first_day, *columns, space))


def _read_any(texts: pa.Array) -> Stamps:
    """Each part has few distinct values, so Python reads those and numpy spreads them over the rows."""
    parts = pc.extract_regex(texts, STAMP_PATTERN)

    def read(name: str, convert: Callable[[str], int]) -> Ints:
        codes, values = coded(pc.struct_field(parts, name))
        return np.array([convert(value) for value in values], np.int64)[codes]

    hour, minute, second = (read(name, lambda digits: int(digits or 0)) for name in ("hour", "minute", "second"))
    times = clock_time(hour, minute, second, np.maximum(read("before", half_of_day), read("after", half_of_day)))
    codes, zones = coded(pc.struct_field(parts, "zone"))
    offsets = [zone_offset(zone) for zone in zones]
    readable = present(parts) & (times >= 0) & np.array([offset is not None for offset in offsets], bool)[codes]
    times += read("fraction", microseconds) - np.array([offset or 0 for offset in offsets], np.int64)[codes]
    zoned = np.array([bool(zone) for zone in zones], bool)[codes]
    zone = next((zone_name(offset or 0) for offset, zone in zip(offsets, zones, strict=True) if zone), None)
    date_codes, dates = coded(pc.struct_field(parts, "date"))
    return Stamps(np.where(readable, times, UNREAD), date_codes, zoned, dates or [""], zone)


def by_pattern(text: str, pattern: str) -> datetime | None:
    try:
        return datetime.strptime(text.strip(), pattern)
    except (ValueError, re.error):
        return None


def _read_by_pattern(texts: pa.Array, pattern: str) -> Stamps:
    codes, distinct = coded(texts)
    moments = [by_pattern(text, pattern) for text in distinct]
    times = np.array([from_datetime(moment, None) if moment else UNREAD for moment in moments], np.int64)
    offset = next((moment.utcoffset() for moment in moments if moment), None)
    return Stamps.known(times[codes], None if offset is None else zone_name(int(offset.total_seconds()) * SECOND))


def numeric_times(form: str | None, numbers: Sequence[Floats]) -> Floats:
    """Microseconds since 1970, or NaN."""
    first = np.where(np.abs(numbers[0]) < 1e19, numbers[0], np.nan)
    known = first[~np.isnan(first)]
    usual = np.median(known[:: len(known) // 1000 + 1]) if len(known) else 0
    if form in ("excel", "digits") and len(numbers) > 1:
        return numeric_times(form, numbers[:1]) + time_of_day(numbers[1])
    if form == "epoch":
        return first * (SECOND / epoch_units_per_second(usual))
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


def date_orders(
    columns: Sequence[Stamps], places: Sequence[str], given: DateOrder | None, notes: Notes
) -> list[DateOrder]:
    """Each file's order. One whose own dates leave it open follows the other files, or else its run of readings."""
    possible = [_possible(stamps, place, given) for stamps, place in zip(columns, places, strict=True)]
    undecided = [index for index, orders in enumerate(possible) if len(orders) > 1]
    if not undecided:
        return [orders[0] if orders else "ymd" for orders in possible]
    shared = [order for order in _SPOKEN if all(order in orders for orders in possible if orders)]
    open_stamps = Stamps.joined([columns[index] for index in undecided])
    open_dates = _open_dates(open_stamps)
    if len({tuple(day_start(text, order) for text in open_dates) for order in shared}) != 1:
        shared = _unbroken(open_stamps, shared)
        if len(shared) != 1:
            example = next((text for text in open_dates if day_start(text, "dmy") != day_start(text, "mdy")), None)
            raise InputError(
                f"{places[undecided[0]]}: day and month cannot be told apart in dates like "
                f"'{example or open_dates[0]}'. {_SET_DATE_ORDER}"
            )
        reason = (
            f"read dates {_SPOKEN[shared[0]]}, because only then are the days consecutive (`date_order` under [files])"
        )
        for index in undecided:
            notes.add(places[index], reason)
    return [shared[0] if len(orders) > 1 else orders[0] if orders else "ymd" for orders in possible]


def _open_dates(stamps: Stamps) -> list[str]:
    return [text for text in stamps.dates if OPEN_DATE.fullmatch(text)]


def _possible(stamps: Stamps, place: str, given: DateOrder | None) -> list[DateOrder]:
    """The orders that give every date a meaning; none where no date depends on the order."""
    dates = _open_dates(stamps)
    if not dates:
        return []
    counts = dict(zip(stamps.dates, np.bincount(stamps.codes, minlength=len(stamps.dates)).tolist(), strict=True))
    read = {order: {text for text in dates if day_start(text, order) != UNREAD} for order in _SPOKEN}
    if any(len(re.split(r"\D", text)[2]) > 2 for text in dates):
        read["ymd"] = set()
    anyhow = set().union(*read.values())
    lost = {order: sum(counts[text] for text in anyhow - read[order]) for order in _SPOKEN}
    # One garbled line must not decide the order, nor stop the reading.
    allowed = sum(counts.values()) // 1000 if min(lost.values()) or given else 0
    if given:
        if lost[given] > allowed:
            example = min(anyhow - read[given])
            raise InputError(
                f"{place}: '{example}' is not a valid date with the {_SPOKEN[given]}. Correct `date_order`."
            )
        return [given]
    orders = [order for order in _SPOKEN if lost[order] <= allowed]
    if not orders:
        first, second = (min(anyhow - read[order]) for order in ("mdy", "dmy"))
        raise InputError(
            f"{place} mixes date orders, as in '{first}' and '{second}', so no `date_order` fits. Export it again."
        )
    # Nobody writes month.day.year with points.
    if "dmy" in orders and all("." in text for text in dates):
        return [order for order in orders if order != "mdy"]
    return orders


def _unbroken(stamps: Stamps, orders: list[DateOrder]) -> list[DateOrder]:
    """The orders under which readings run on through midnight. The wrong one leaps a month or a year each night."""
    nights, yearly = {}, set()
    for order in orders:
        times = np.unique(stamps.resolved(order)[:: len(stamps.times) // _MOST_ROWS_WEIGHED + 1])
        times = times[times != UNREAD]
        gaps, overnight = np.diff(times), np.diff(times // DAY) > 0
        usual = np.median(gaps[~overnight]) if not overnight.all() else 0
        nights[order] = int(np.sum(overnight & (gaps <= min(3 * usual, 13 * HOUR))))
        if overnight.sum() >= 3 and np.median(gaps[overnight]) > 300 * DAY:
            yearly.add(order)
    best = max(nights.values(), default=0)
    if best:
        return [order for order in orders if 2 * nights[order] >= best]
    return [order for order in orders if not (order == "ymd" and order in yearly)]


def to_utc(local: Ints, lines: Ints, zone: str, place: str, notes: Notes) -> Ints:
    """`local` is in the file's order, which is what tells the two passes through a repeated hour apart."""
    if not len(local):
        return local
    day_of = (local // DAY).astype(np.int32)
    starts = np.append(0, np.flatnonzero(day_of[1:] != day_of[:-1]) + 1)
    days, runs = np.unique(day_of[starts].astype(np.int64), return_inverse=True)
    mornings, evenings = _offsets(days * DAY - MINUTE, zone), _offsets((days + 1) * DAY, zone, fold=1)
    times = local - np.repeat(mornings[runs], np.diff(starts, append=len(local)))
    newest_first = np.count_nonzero(local[1:] < local[:-1]) > np.count_nonzero(local[1:] > local[:-1])
    for day in days[mornings != evenings]:
        rows = np.flatnonzero(day_of == day)[:: -1 if newest_first else 1]
        times[rows] = _changeover(local[rows], lines[rows], zone, place, notes)
    return times


def _offsets(local: Ints, zone: str, fold: int = 0) -> Ints:
    clock = zone_info(zone)
    minutes, which = np.unique(local // MINUTE, return_inverse=True)
    moments = ((datetime(1970, 1, 1) + timedelta(minutes=minute)).replace(fold=fold) for minute in minutes.tolist())
    offsets = [(clock.utcoffset(moment) or timedelta()) // timedelta(microseconds=1) for moment in moments]
    return np.array(offsets, np.int64)[which]


def _changeover(local: Ints, lines: Ints, zone: str, place: str, notes: Notes) -> Ints:
    before, after = _offsets(local, zone), _offsets(local, zone, fold=1)
    times = local - before

    skipped = before < after
    if skipped.any():
        later = local > local[skipped].max()
        if later.any() and times[skipped].max() >= times[later].min():
            raise InputError(
                f"{place}, line {lines[skipped][0]}: {format_time(local[skipped][0], None)} does not exist in {zone}, "
                f"where the clocks went forward then. {_SET_OFFSET}."
            )

    repeated = np.flatnonzero(before > after)
    if len(repeated):
        stamps = local[repeated]
        if (back := np.diff(stamps) < 0).any():
            second = repeated[np.argmax(back) + 1 :]
        else:
            second = repeated[1:][np.diff(stamps) == 0]
        times[second] = local[second] - after[second]
        if not len(second) and local.max() > stamps.max():
            notes.add(
                place,
                f"the clocks went back in {zone}, but this hour appears only once. {_SET_OFFSET}",
                lines[repeated],
            )
    return times
