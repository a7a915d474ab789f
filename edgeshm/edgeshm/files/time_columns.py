"""Which columns of a sheet give the time, and how."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from edgeshm.arrays import Floats
from edgeshm.errors import InputError
from edgeshm.files.arrow import text_array
from edgeshm.files.formats import as_text
from edgeshm.files.layout import CellKind, Column, Header
from edgeshm.files.notes import Notes, NoTime
from edgeshm.files.numerals import Notation
from edgeshm.files.timestamps import Stamps, added, numeric_times, read_stamps, read_times_of_day, time_of_day
from edgeshm.readings.quantities import is_time_name, standard_unit, words
from edgeshm.readings.stamps import find_stamp, has_clock, zone_name, zone_offset
from edgeshm.readings.time import DAY, HOUR, MINUTE, SECOND, from_datetime, zone_info
from edgeshm.site.files import TIME_FORMATS, FileSettings

_PARTS = (
    "year|yyyy|yr|jahr|年",
    "month|mm|mo|monat|月",
    "day|dd|tag|日",
    "hour|hh|hr|h|时",
    "minute|min|分",
    "second|sec|ss|秒",
)
_TIME_OF_DAY = "time|hour|hr|hhmm|hhmmss|zeit|uhrzeit|时间|时"
_PLAUSIBLE = (15 * 365 * DAY, 90 * 365 * DAY)  # 1985 to 2060
_ELAPSED_UNITS = {"ms": 1000, "s": SECOND, "min": MINUTE, "h": HOUR}
_SIDE_ISSUES = (
    r"upload|receiv|creat|updat|insert|export|install|calib|\b(tm[xn]|max|min|end)\b|上传|入库|创建|更新|安装|接收"
)


@dataclass(frozen=True)
class TimeColumns:
    """The columns that give the time: the date's first, then any that give the time of day.

    `format` is one of TIME_FORMATS, a strptime pattern, or None for ordinary dates. Elapsed time counts from `start`.
    """

    columns: tuple[Column, ...]
    format: str | None = None
    start: Stamps | None = None

    @property
    def numbers(self) -> list[Column]:
        if self.format in TIME_FORMATS:
            return [column for column in self.columns if column.kind not in (CellKind.CLOCK, CellKind.TEXT)]
        return [] if self.format else [column for column in self.columns[1:2] if column.kind is CellKind.NUMBER]

    @property
    def texts(self) -> list[Column]:
        return [column for column in self.columns if column not in self.numbers]

    def read_texts(self, texts: Sequence[pa.Array]) -> Stamps:
        return read_times_of_day(texts) if self.format in TIME_FORMATS else read_stamps(texts, self.format)

    def stamps(self, written: Stamps | None, numbers: Sequence[Floats]) -> Stamps:
        """`written` is what the text columns gave."""
        if self.start is not None:
            unit = _ELAPSED_UNITS.get(standard_unit(self.columns[0].unit) or "s", SECOND)
            start, rows = self.start, np.zeros(len(numbers[0]), np.intp)
            times = added(start.times[rows], numbers[0] * unit)
            return replace(start, times=times, codes=start.codes[rows], zoned=start.zoned[rows])
        written = written or Stamps.known(
            np.zeros(len(numbers[0]), np.int64), "UTC" if self.format == "epoch" else None
        )
        if not numbers:
            return written
        counted = numeric_times(self.format, numbers) if self.format else time_of_day(numbers[0])
        return replace(written, times=added(written.times, counted))


def find_time_columns(
    header: Header, notation: Notation, settings: FileSettings, place: str, notes: Notes
) -> list[TimeColumns]:
    """Usually one. Where time columns repeat across the sheet, each times the columns that follow it."""
    given = settings.time_format
    named = [header.column(name, "time", place) for name in settings.time or ()]
    stamped = [column for column in header.columns if column.kind is CellKind.STAMP]
    if named and given and given != "elapsed":
        needed = 3 if given.startswith("year") else 1
        if len(TimeColumns(tuple(named), given).numbers) < needed and given in TIME_FORMATS:
            raise InputError(f"`time_format` '{given}' needs {needed} numeric columns in `time` under [files].")
        return [TimeColumns(tuple(named), given)]
    if named and named[0].kind is not CellKind.NUMBER:
        return [TimeColumns(tuple(named))]
    if stamped and not named and given not in TIME_FORMATS:
        preferred = _preferred(stamped, len(header.columns), place, notes)
        return [TimeColumns((column,) if given else _with_clock([column], header), given) for column in preferred]

    numeric = [column for column in named or header.columns if column.kind is CellKind.NUMBER]
    samples = {column.index: notation.read_column(column.sample, column.unit)[0] for column in numeric}
    timely = [column for column in numeric if named or is_time_name(column.name)]
    for columns, form in _numeric_guesses(numeric, timely, samples):
        count = min(len(samples[column.index]) for column in columns)
        times = numeric_times(form, [samples[column.index][:count] for column in columns])
        if given in (None, form) and np.mean((times > _PLAUSIBLE[0]) & (times < _PLAUSIBLE[1])) > 0.9:
            if not set(timely) >= set(columns):
                numbers = ", ".join(str(column.index + 1) for column in columns)
                notes.add(place, f"read column {numbers} as {form} time (`time` and `time_format` under [files])")
            dates_only = form != "epoch" and not np.any(times % DAY > 0)
            return [TimeColumns(_with_clock(columns, header) if dates_only else tuple(columns), form)]
    if timely:
        return [TimeColumns((column,), "elapsed", _start(column, header, settings, place)) for column in timely]
    example = next((f" Its first column has '{as_text(c.sample[0])[:40]}'." for c in header.columns if c.sample), "")
    raise NoTime(
        f"{place} has no time column that can be read.{example} "
        "In site.toml, name it with `time` and describe it with `time_format` under [files]."
    )


def stated_zone(clock: TimeColumns, header: Header) -> str | None:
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


def _preferred(stamped: list[Column], width: int, place: str, notes: Notes) -> list[Column]:
    def merit(column: Column) -> tuple[bool, ...]:
        varies = len(set(column.sample)) > 1
        timed = any(has_clock(as_text(cell)) for cell in column.sample)
        full = 2 * len(column.sample) >= max(len(other.sample) for other in stamped)
        return varies or len(stamped) == 1, full, not re.search(_SIDE_ISSUES, words(column.name)), timed

    best = max(stamped, key=merit)
    alike = [column for column in stamped if _stem(column) == _stem(best)]
    # Or each sensor has a time column named after it, followed by the same number of readings.
    spacing = set(np.diff([*(column.index for column in stamped), width]).tolist())
    if len(spacing) == 1 and all(merit(column) == merit(best) for column in stamped):
        alike = stamped
    if len(alike) > 1 and alike[1].index - alike[0].index > 1:
        return alike
    if len(stamped) > 1:
        notes.add(place, f"took the time from column '{best.name or best.index + 1}' (`time` under [files])")
    return [best]


def _stem(column: Column) -> str:
    """The same for "time 1" and "time 2", and for "S1 time" and "T1 time"."""
    return " ".join(word for word in words(column.name).split() if len(word) > 1 and not word.isdigit())


def _with_clock(dates: list[Column], header: Header) -> tuple[Column, ...]:
    """The date's columns, and the nearest column that holds the time of day if they do not, and any of AM and PM."""
    halves = [c for c in header.columns if c.sample and {as_text(cell).lower() for cell in c.sample} <= {"am", "pm"}][
        :1
    ]
    if any(has_clock(as_text(cell)) for cell in dates[0].sample):
        return (*dates, *halves)
    clocks = [column for column in header.columns if column.kind is CellKind.CLOCK] or [
        column
        for column in header.columns
        if column.kind is CellKind.NUMBER and column not in dates and re.fullmatch(_TIME_OF_DAY, words(column.name))
    ]
    clock = sorted(clocks, key=lambda column: abs(column.index - dates[0].index - 0.1))[:1]
    return (*dates, *clock, *halves)


def _numeric_guesses(
    columns: list[Column], timely: list[Column], samples: dict[int, Floats]
) -> Iterator[tuple[list[Column], str]]:
    """Ways in which numbers may give the time, likeliest first. `timely` are the columns named as time."""
    parts: list[Column] = []
    for pattern in _PARTS:
        if not (found := [column for column in columns if re.fullmatch(pattern, column.name.lower())]):
            break
        parts += found[:1]
    if len(parts) >= 3:
        yield parts, "year-month-day"
    # Campbell's older files have no header: an array number, then the year, the day of the year and hhmm.
    for start in range(min(3, len(columns) - 2)):
        run = columns[start : start + 6]
        if len(run) >= 5:
            has_seconds = len(run) == 6 and set(samples[run[5].index].tolist()) <= set(range(60))
            yield run[: 5 + has_seconds], "year-month-day"
        yield run[: 3 + (len(run) > 3 and run[3] in timely)], "year-day-hhmm"
    for column in timely or columns[:1]:
        sample = samples[column.index]
        steps = np.diff(sample)
        if timely or max(np.sum(steps > 0), np.sum(steps < 0)) > max(2, 0.95 * len(steps)):
            yield [column], "digits"
            yield [column], "epoch"
            if timely or np.any(sample % 1):  # an unnamed count near 45,000 is more often a record number than a date
                yield [column], "excel"


def _start(column: Column, header: Header, settings: FileSettings, place: str) -> Stamps:
    if settings.start is not None:
        offset = settings.start.utcoffset()
        zone = None if offset is None else zone_name(int(offset.total_seconds()) * SECOND)
        return Stamps.known(np.array([from_datetime(settings.start, None)]), zone)
    for text in column.above + [" ".join(row).strip() for row in header.preamble]:
        if re.match(r"(?i)\W*(t0|start|begin|开始|起始)", text) and (stamp := find_stamp(text[:200])):
            return read_stamps([text_array([stamp])], None)
    raise NoTime(
        f"{place}: the time column '{column.name or column.index + 1}' holds plain numbers. "
        "If they count from a start, set it in site.toml, like `start = 2026-03-01T08:00:00` "
        "under [files]. Otherwise set `time` and `time_format`."
    )
