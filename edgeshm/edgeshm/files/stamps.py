"""Dates and times written as text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgeshm.arrays import Bools, Ints
from edgeshm.clock import DAY, HOUR, MINUTE, SECOND, from_datetime
from edgeshm.files.arrow import coded, endings, present, text_array, to_numpy
from edgeshm.site.files import DateOrder

UNREAD = np.iinfo(np.int64).min

_SPACES = " \xa0\u202f"
_MONTHS = "jan feb|fev|fév mar|mär|mrz apr|avr may|mai jun jul aug sep oct|okt nov dec|dez|déc"
_MONTH = rf"(?:{_MONTHS.replace(' ', '|')})[a-z]*\.?"
_DATE = "|".join(
    [
        r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)|\d{4}年\d\d?月\d\d?",
        rf"\d\d?[-/. ]*{_MONTH}[-/, ]*(?:\d{{4}}|\d\d)|{_MONTH} \d\d?,? \d{{4}}|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?",
        r"(?:19|20)\d\d[01]\d[0-3]\d",
    ]
)
# Hours ahead of UTC. CST, IST and BST each name several zones, so they are not here.
_ZONES = {"cet": 1, "cest": 2, "mez": 1, "mesz": 2, "eet": 2, "eest": 3, "jst": 9, "aest": 10, "aedt": 11}
_ZONES |= {"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_CLOCK = (
    r"(?P<before>上午|下午)? ?(?P<hour>\d\d?)(?:[:.h时]?(?P<minute>\d\d)分?"
    rf"(?:[:.]?(?P<second>\d\d)秒?(?:[.,:](?P<fraction>\d{{1,9}}))?)?)?[{_SPACES}]?(?P<after>[ap]\.?m\.?)?"
    rf" ?(?P<zone>z|utc|gmt|{'|'.join(_ZONES)}|(?:utc|gmt)? ?[-+]\d\d?(?::?\d\d)?(?: utc)?)?"
)
# Written in what Python's and Arrow's regular expressions have in common.
_STAMP = (
    r"""(?i)^[\s'="]*"""  # exports wrap a stamp in ="..." or ' to stop Excel from reformatting it
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>{_DATE})(?:[-t_,{_SPACES}日]+{_CLOCK}|日)?"
    r'[\s"]*$'
)
_STAMP_HERE, _CLOCK_HERE = re.compile(_STAMP, re.ASCII), re.compile(rf"(?i){_CLOCK}", re.ASCII)


def is_stamp(text: str) -> bool:
    """A date, with or without a time. Bare digits count as a number."""
    return not text.isdigit() and bool(_STAMP_HERE.match(text))


def is_dated(times: Ints) -> Bools:
    """Whether each was read, and lies in the years 1900 to 2200. Anything else is a garbled stamp."""
    return (times > -25567 * DAY) & (times < 84006 * DAY)


def is_clock(text: str) -> bool:
    return bool((":" in text or "时" in text) and _CLOCK_HERE.fullmatch(text))


def has_clock(stamp: str) -> bool:
    """Whether it gives a time of day other than midnight."""
    found = _STAMP_HERE.match(stamp)
    return bool(found and (int(found["hour"] or 0) or int(found["minute"] or 0) or int(found["second"] or 0)))


def find_stamp(text: str) -> str | None:
    """The stamp that ends a text such as "T0 =06.05.2025 08:43:51"."""
    return next((text[at:] for at in range(len(text)) if text[at].isdigit() and is_stamp(text[at:])), None)


def zone_offset(text: str) -> int | None:
    """ "Z", "CET", "GMT-8" or "+05:30" as a duration ahead of UTC."""
    if not (found := re.search(r"([-+])(\d\d?):?(\d\d)?(?!\d)", text)):
        return _ZONES.get(text.lower(), 0) * HOUR
    offset = int(found[2]) * HOUR + int(found[3] or 0) * MINUTE
    return None if offset > 14 * HOUR else -offset if found[1] == "-" else offset


def zone_name(offset: int) -> str:
    hours, minutes = divmod(abs(offset) // MINUTE, 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"


@lru_cache(maxsize=65536)
def day_start(text: str, order: DateOrder) -> int:
    """The midnight that begins a date. `order` matters only where the date leaves it open."""
    numbers = re.findall(r"\d+", text)
    named = [number for number, names in enumerate(_MONTHS.split(), 1) if re.search(names, text.lower())]
    if named and len(numbers) == 2:
        day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
        month = str(named[0])
    elif len(numbers) == 1:
        year, month, day = text[:4], text[4:6], text[6:]
    elif len(numbers) != 3:
        return UNREAD
    elif len(numbers[0]) == 4:
        year, month, day = numbers
    else:
        day, month, year = (numbers[order.index(part)] for part in "dmy")
    century = 0 if len(year) > 2 else 2000 if int(year) < 69 else 1900
    try:
        return (date(century + int(year), int(month), int(day)) - date(1970, 1, 1)).days * DAY
    except ValueError:
        return UNREAD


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
    first = _STAMP_HERE.match(texts[0].as_py() or "") if len(texts) else None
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
    """Each part takes few distinct values, so Python reads those and numpy spreads them over the rows."""
    parts = pc.extract_regex(texts, _STAMP)

    def part(name: str) -> tuple[Ints, list[str]]:
        return coded(pc.struct_field(parts, name))

    def number(name: str, digits: int = 0) -> Ints:
        codes, values = part(name)
        return np.array([int(value.ljust(digits, "0")[:6] or 0) for value in values], np.int64)[codes]

    hour, minute, second = number("hour"), number("minute"), number("second")
    readable = present(parts) & (minute < 60) & (second <= 60) & ((hour < 24) | (hour == 24) & (minute + second == 0))
    for name in ("before", "after"):
        codes, values = part(name)
        half = np.array([{"a": 0, "上": 0, "p": 12, "下": 12}.get(value[:1].lower(), -1) for value in values], int)[
            codes
        ]
        hour = np.where((half < 0) | (hour > 12), hour, hour % 12 + half)
    times = hour * HOUR + minute * MINUTE + second * SECOND + number("fraction", 6)

    codes, zones = part("zone")
    offsets = [zone_offset(zone) for zone in zones]
    readable &= np.array([offset is not None for offset in offsets], bool)[codes]
    times -= np.array([offset or 0 for offset in offsets], np.int64)[codes]
    zoned = np.array([bool(zone) for zone in zones], bool)[codes]
    zone = next((zone_name(offset or 0) for offset, zone in zip(offsets, zones, strict=True) if zone), None)
    date_codes, dates = part("date")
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
