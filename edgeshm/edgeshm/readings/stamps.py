"""Times as people and loggers write them. Options, site.toml, MQTT payloads and logger files all use these rules."""

import re
from datetime import date, datetime, timedelta, timezone
from functools import lru_cache
from typing import Literal, TypeVar

from edgeshm.arrays import Ints
from edgeshm.errors import InputError
from edgeshm.readings.time import DAY, HOUR, MINUTE, SECOND, on_clock

DateOrder = Literal["dmy", "mdy", "ymd"]
Whole = TypeVar("Whole", int, Ints)

UNREAD = -(2**63)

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
    rf"(?:[:.]?(?P<second>\d\d)秒?(?:[.,:](?P<fraction>\d+))?)?)?[{_SPACES}]?(?P<after>[ap]\.?m\.?)?"
    rf" ?(?P<zone>z|utc|gmt|{'|'.join(_ZONES)}|(?:utc|gmt)? ?[-+]\d\d?(?::?\d\d)?(?: utc)?)?"
)
# Python and Arrow both run this pattern, so it uses only the syntax that they share.
STAMP_PATTERN = (
    r"""(?i)^[\s'="]*"""  # exports wrap a stamp in ="..." or ' to stop Excel from reformatting it
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>{_DATE})(?:[-t_,{_SPACES}日]+{_CLOCK}|日)?"
    r'[\s"]*$'
)
STAMP, _CLOCK_HERE = re.compile(STAMP_PATTERN, re.ASCII), re.compile(rf"(?i){_CLOCK}", re.ASCII)
# In these, the order of day, month and year is not known.
OPEN_DATE = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d+")
_NUMBER = re.compile(r"[-+]?\d{1,19}(\.\d{0,20})?([eE]\+?\d\d?)?", re.ASCII)
# 20260301, with hhmm, hhmmss, or hhmmss and milliseconds. Ten digits are left to epoch seconds.
_DIGITS = re.compile(r"((?:19[89]\d|20\d\d)\d{4})(?:(\d{4})|(\d{6})(\d{3})?)?")
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_1970 = datetime(1970, 1, 1)
_EXAMPLE = "Write it like 2026-03-01T14:30."


def parse_moment(given: object, unit: str | None = None) -> datetime:
    """From text or a number. An epoch is in UTC, and its `unit` is found from its size if it is not given."""
    text = str(given).strip().replace("−", "-") if isinstance(given, str | int | float) else ""
    try:
        if not isinstance(given, float) and not _NUMBER.fullmatch(text):
            moment = _from_text(text)
        elif not unit and (digits := _DIGITS.fullmatch(text.removesuffix(".0"))):
            moment = _from_digits(*digits.groups(""))
        else:
            moment = _from_epoch(int(text) if text.lstrip("+-").isdigit() else float(text), unit)
    except (OverflowError, ValueError):
        raise InputError(f"The time '{text[:60]}' is out of range. {_EXAMPLE}") from None
    if moment is None:
        raise InputError(f"'{str(given)[:60]}' is not a valid time. {_EXAMPLE}")
    return moment


def parse_time(text: str, zone: str | None) -> int:
    """A time that a user typed, for readings whose clock is `zone`."""
    moment = parse_moment(text)
    # A number such as 202603 is not meant as an epoch. But 0 is a usual way to say "from the start".
    if moment.year < 1985 and _NUMBER.fullmatch(text.strip()) and text != "0":
        raise InputError(f"'{text}' is not a valid time. {_EXAMPLE}")
    return on_clock(moment, zone, f"'{text}'")


def epoch_units_per_second(size: float) -> int:
    """1e11 seconds is the year 5138 and 1e11 milliseconds is 1973, so the size of an epoch gives its unit."""
    return next((count for count in _PER_SECOND.values() if abs(size) < 1e11 * count), _PER_SECOND["ns"])


def half_of_day(word: str) -> int:
    """The hour at which the half named by "AM", "PM" or their Chinese words begins. -1 for no word."""
    return {"a": 0, "上": 0, "p": 12, "下": 12}.get(word[:1].lower(), -1)


def microseconds(fraction: str) -> int:
    return int(fraction.ljust(6, "0")[:6])


def clock_time(hour: Whole, minute: Whole, second: Whole, half: Whole) -> Whole:
    """The time since midnight, or a negative number where no clock shows it. 24:00 is the end of the day."""
    impossible = (minute > 59) | (second > 60) | (hour > 24) | (hour == 24) & (minute + second > 0)
    twelve_hour = (half >= 0) & (hour <= 12)
    hour = hour + twelve_hour * (hour % 12 + half - hour)
    return hour * HOUR + minute * MINUTE + second * SECOND - impossible * 7 * DAY


def is_stamp(text: str) -> bool:
    """A date, with or without a time. Bare digits count as a number."""
    return not text.isdigit() and bool(STAMP.match(text))


def is_clock(text: str) -> bool:
    return bool((":" in text or "时" in text) and _CLOCK_HERE.fullmatch(text))


def has_clock(stamp: str) -> bool:
    """Whether it gives a time of day other than midnight."""
    found = STAMP.match(stamp)
    return bool(found and (int(found["hour"] or 0) or int(found["minute"] or 0) or int(found["second"] or 0)))


def find_stamp(text: str) -> str | None:
    """The stamp that ends a text such as "T0 =06.05.2025 08:43:51"."""
    return next((text[at:] for at in range(len(text)) if text[at].isdigit() and is_stamp(text[at:])), None)


def zone_offset(text: str) -> int | None:
    """A zone such as "Z", "CET", "GMT-8" or "+05:30" as a duration ahead of UTC."""
    if not (found := re.search(r"([-+])(\d\d?):?(\d\d)?(?!\d)", text)):
        return _ZONES.get(text.lower(), 0) * HOUR
    offset = int(found[2]) * HOUR + int(found[3] or 0) * MINUTE
    return None if offset > 14 * HOUR else -offset if found[1] == "-" else offset


def zone_name(offset: int) -> str:
    hours, minutes = divmod(abs(offset) // MINUTE, 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"


@lru_cache(maxsize=65536)
def day_start(text: str, order: DateOrder) -> int:
    """The midnight that begins a date. `order` is used only where the date can be read in several ways."""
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


def _from_text(text: str) -> datetime | None:
    if len(text) > 60 or not (found := STAMP.match(text)):
        return None
    written, before, hour, minute, second, fraction, after, zone = found.groups("")
    if OPEN_DATE.fullmatch(written):
        raise InputError(f"In '{text}', the order of day and month is not known. {_EXAMPLE}")
    day, offset = day_start(written, "ymd"), zone_offset(zone) if zone else 0
    clock = clock_time(int(hour or 0), int(minute or 0), int(second or 0), half_of_day(before or after))
    if day == UNREAD or clock < 0 or offset is None:
        return None
    moment = _1970 + timedelta(microseconds=day + clock + microseconds(fraction))
    return moment.replace(tzinfo=timezone(timedelta(microseconds=offset))) if zone else moment


def _from_digits(day: str, hhmm: str, hhmmss: str, milliseconds: str) -> datetime | None:
    return _from_text(f"{day}T{hhmm or hhmmss or '0000'}" + (f".{milliseconds}" if milliseconds else ""))


def _from_epoch(number: float, unit: str | None) -> datetime:
    per_second = _PER_SECOND[unit] if unit else epoch_units_per_second(number)
    time = number * SECOND // per_second if isinstance(number, int) else round(number * (SECOND / per_second))
    return (_1970 + timedelta(microseconds=time)).replace(tzinfo=timezone.utc)
