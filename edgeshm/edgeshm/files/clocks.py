"""Which columns of a sheet give the time, and how."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeshm.arrays import Floats
from edgeshm.clock import DAY, HOUR, MINUTE, SECOND, from_datetime, zone_info
from edgeshm.errors import InputError
from edgeshm.files.arrow import text_array
from edgeshm.files.header import Column, Header, Kind
from edgeshm.files.notes import Notes, NoTime
from edgeshm.files.numerals import Notation
from edgeshm.files.numeric_time import added, numeric_times, time_of_day
from edgeshm.files.sheet import as_text
from edgeshm.files.stamps import Stamps, find_stamp, has_clock, read_stamps, zone_name, zone_offset
from edgeshm.quantities import is_time_name, standard_unit, words
from edgeshm.site.files import TIME_FORMATS, FileSettings

_PARTS = (
    "year|yyyy|yr|jahr|年",
    "month|mm|mo|monat|月",
    "day|dd|tag|日",
    "hour|hh|hr|h|时",
    "minute|min|分",
    "second|sec|ss|秒",
)
_ELAPSED_UNITS = {"ms": 1000, "s": SECOND, "min": MINUTE, "h": HOUR}
_SIDE_ISSUES = r"upload|receiv|creat|updat|insert|export|install|calib|\btm[xn]\b|\bend\b|上传|入库|创建|更新|安装|接收"


@dataclass(frozen=True)
class Clock:
    """`texts` and `numbers` are the columns to read. `format` is one of TIME_FORMATS, a strptime pattern, or None
    for ordinary dates, where a numeric column may give the time of day. Elapsed time counts from `start`."""

    texts: tuple[Column, ...] = ()
    numbers: tuple[Column, ...] = ()
    format: str | None = None
    start: Stamps | None = None

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.texts + self.numbers

    def stamps(self, written: Stamps | None, numbers: Sequence[Floats]) -> Stamps:
        """`written` is what the text columns gave."""
        if written is not None:
            return replace(written, times=added(written.times, time_of_day(numbers[0]))) if numbers else written
        if self.start is not None:
            unit = _ELAPSED_UNITS.get(standard_unit(self.numbers[0].unit) or "s", SECOND)
            start, rows = self.start, np.zeros(len(numbers[0]), np.intp)
            times = added(start.times[rows], numbers[0] * unit)
            return replace(start, times=times, codes=start.codes[rows], zoned=start.zoned[rows])
        times = added(np.zeros(len(numbers[0]), np.int64), numeric_times(self.format, numbers))
        return Stamps.known(times, "UTC" if self.format == "epoch" else None)


def find_clocks(header: Header, notation: Notation, settings: FileSettings, place: str, notes: Notes) -> list[Clock]:
    """Usually one. Where like-named time columns repeat across the sheet, each times the columns that follow it."""
    if settings.time is not None:
        named = [header.column(name, "time", place) for name in settings.time]
        clock = _written(named, settings) if named[0].kind is not Kind.NUMBER else None
        clocks = [clock] if clock else _counted(named, header, notation, settings, place, trusted=True)
    elif stamped := [column for column in header.columns if column.kind is Kind.STAMP]:
        clocks = [_written(_with_clock(column, header), settings) for column in _preferred(stamped, place, notes)]
    else:
        numeric = [column for column in header.columns if column.kind is Kind.NUMBER]
        clocks = _counted(numeric, header, notation, settings, place, trusted=False)
        for clock in clocks[:1]:
            if not all(is_time_name(column.name) for column in clock.numbers):
                numbers = ", ".join(str(column.index + 1) for column in clock.numbers)
                notes.add(
                    place, f"read column {numbers} as {clock.format} time (`time` and `time_format` under [files])"
                )
    if not clocks:
        example = next(
            (f" Its first column has '{as_text(c.sample[0])[:40]}'." for c in header.columns if c.sample), ""
        )
        raise NoTime(
            f"{place} has no time column that can be read.{example} "
            "In site.toml, name it with `time` and describe it with `time_format` under [files]."
        )
    return clocks


def stated_zone(clock: Clock, header: Header) -> str | None:
    """The zone that the time column's name or the preamble gives."""
    said = [f"{column.name} {column.unit}" for column in clock.columns]
    for row in header.preamble:
        if found := re.match(r"(?i)[# ]*(?:time ?zone|zeitzone|时区)[ :：=]*(.+)", " ".join(row).strip()):
            try:
                zone_info(found[1])
                return found[1]
            except InputError:
                said.append(found[1])
    for text in said:
        if "北京时间" in text:
            return "+08:00"
        found = re.search(r"(?i)(?<![a-z])(?:utc|gmt)(?![a-z]) ?([-+] ?[\d:]+)?", text)
        if found and (offset := zone_offset((found[1] or "").replace(" ", ""))) is not None:
            return zone_name(offset)
    return None


def _preferred(stamped: list[Column], place: str, notes: Notes) -> list[Column]:
    def merit(column: Column) -> tuple[bool, ...]:
        varies = len(set(column.sample)) > 1
        timed = any(has_clock(as_text(cell)) for cell in column.sample)
        full = 2 * len(column.sample) >= max(len(other.sample) for other in stamped)
        return varies or len(stamped) == 1, full, not re.search(_SIDE_ISSUES, words(column.name)), timed

    best = max(stamped, key=merit)
    alike = [column for column in stamped if _stem(column) == _stem(best)]
    if len(alike) > 1 and alike[1].index - alike[0].index > 1:
        return alike
    if len(stamped) > 1:
        notes.add(place, f"took the time from column '{best.name or best.index + 1}' (`time` under [files])")
    return [best]


def _stem(column: Column) -> str:
    """Empty for a time column named after its sensor, as in "S1 time"."""
    return " ".join(word for word in words(column.name).split() if len(word) > 1 and not word.isdigit())


def _with_clock(dates: Column, header: Header) -> list[Column]:
    """A date column, and the nearest column that holds its time of day."""
    if any(has_clock(as_text(cell)) for cell in dates.sample):
        return [dates]
    clocks = [column for column in header.columns if column.kind is Kind.CLOCK] or [
        column
        for column in header.columns
        if column.kind is Kind.NUMBER
        and re.fullmatch("time|hour|hr|hhmm|hhmmss|zeit|uhrzeit|时间|时", words(column.name))
    ]
    return [dates, *sorted(clocks, key=lambda column: abs(column.index - dates.index - 0.1))[:1]]


def _written(columns: list[Column], settings: FileSettings) -> Clock:
    if settings.time_format and settings.time_format not in TIME_FORMATS:
        return Clock(tuple(columns), format=settings.time_format)
    numbers = tuple(column for column in columns[1:2] if column.kind is Kind.NUMBER)
    return Clock(tuple(columns[:1] if numbers else columns), numbers)


def _counted(
    columns: list[Column], header: Header, notation: Notation, settings: FileSettings, place: str, *, trusted: bool
) -> list[Clock]:
    """Time given as numbers. Unless site.toml names the columns, they must be named as time or stand first."""
    given = settings.time_format
    if trusted and given and given != "elapsed":
        needed = 3 if given.startswith("year") else 1
        if len(columns) < needed:
            raise InputError(f"`time_format` '{given}' needs {needed} columns in `time` under [files] in site.toml.")
        return [Clock(numbers=tuple(columns), format=given) if given in TIME_FORMATS else _written(columns, settings)]
    samples = {column.index: notation.read_column(column.sample, column.unit)[0] for column in columns}

    def fits(form: str, chosen: Sequence[Column]) -> bool:
        count = min(len(samples[column.index]) for column in chosen)
        times = numeric_times(form, [samples[column.index][:count] for column in chosen])
        plausible = (times > 15 * 365 * DAY) & (times < 90 * 365 * DAY)
        return given in (None, form) and count > 0 and bool(plausible.mean() > 0.9)

    parts: list[Column] = []
    for pattern in _PARTS:
        if not (found := [column for column in columns if re.fullmatch(pattern, column.name.lower())]):
            break
        parts += found[:1]
    if len(parts) >= 3 and fits("year-month-day", parts):
        return [Clock(numbers=tuple(parts), format="year-month-day")]
    for start in range(min(3, len(columns))):
        for form, count in (("year-month-day", 5), ("year-day-hhmm", 3)):
            chosen = columns[start : start + count]
            if len(chosen) == count and (trusted or len(columns) > count) and fits(form, chosen):
                seconds = columns[start + count : start + count + 1] if count == 5 or trusted else []
                seconds = [c for c in seconds if trusted or set(samples[c.index].tolist()) <= set(range(60))]
                return [Clock(numbers=tuple(chosen + seconds), format=form)]

    named = columns if trusted else [column for column in columns if is_time_name(column.name)]
    for column in named or columns[:1]:
        steps = np.diff(samples[column.index])
        orderly = bool(named) or (len(steps) > 2 and max(np.mean(steps > 0), np.mean(steps < 0)) > 0.95)
        # An unnamed count near 45,000 is more often a record number than a date.
        counter = not named and bool(np.all(samples[column.index] % 1 == 0))
        for form in ("digits", "epoch") if counter else ("digits", "epoch", "excel"):
            if orderly and fits(form, [column]):
                days = form == "excel" or np.nanmax(samples[column.index]) < 1e8
                day_and_time = _with_clock(column, header) if days and not np.any(samples[column.index] % 1) else []
                if form == "digits" and len(day_and_time) == 2 and day_and_time[1] is not column:
                    return [_written(day_and_time, settings)]
                return [Clock(numbers=(column,), format=form)]
    return [Clock(numbers=(c,), format="elapsed", start=_start(c, header, settings, place)) for c in named]


def _start(column: Column, header: Header, settings: FileSettings, place: str) -> Stamps:
    if settings.start is not None:
        offset = settings.start.utcoffset()
        zone = None if offset is None else zone_name(int(offset.total_seconds()) * SECOND)
        return Stamps.known(np.array([from_datetime(settings.start, None)]), zone)
    for text in column.above + [" ".join(row).strip() for row in header.preamble]:
        if re.match(r"(?i)\W*(t0|start|begin|开始|起始)", text) and (stamp := find_stamp(text[:200])):
            return read_stamps([text_array([stamp])], None)
    raise NoTime(
        f"{place}: the time column '{column.name or column.index + 1}' holds plain numbers. If they count from a start, "
        "set it in site.toml, like `start = 2026-03-01T08:00:00` under [files]; else set `time_format`."
    )
