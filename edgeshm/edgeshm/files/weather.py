"""Tables of weather forecasts, with one row for each point: when it was issued, the time it is for, and its value."""

import logging
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from edgeshm.arrays import Floats, Ints
from edgeshm.errors import InputError
from edgeshm.files.extract import Extract, extract
from edgeshm.files.layout import find_header
from edgeshm.files.notes import NoReadings, Notes
from edgeshm.files.paths import expand, open_sheets
from edgeshm.files.timestamps import date_orders, is_dated
from edgeshm.readings.quantities import words
from edgeshm.readings.time import from_datetime
from edgeshm.readings.validity import ErrorCodes
from edgeshm.site.files import FileSettings

log = logging.getLogger(__name__)

_COLUMNS = ("issued", "time", "value")


def read_forecast_points(path: Path, logger_settings: FileSettings, zone: str | None) -> tuple[Ints, Ints, Floats]:
    """In the files' order. The `[files]` keys describe logger files, so they count only where these leave a doubt."""
    with np.errstate(all="ignore"):
        try:
            return _read(path, FileSettings(), zone)
        except InputError:
            keys = logger_settings.model_dump(include={"encoding", "decimal", "date_order"}, exclude_none=True)
            if not keys:
                raise
            return _read(path, FileSettings(**keys), zone)


def _read(path: Path, settings: FileSettings, zone: str | None) -> tuple[Ints, Ints, Floats]:
    issues, points = (_timed_by(column, path, settings) for column in _COLUMNS[:2])
    notes, both = Notes(), issues + points
    orders = date_orders([one.stamps for one in both], [one.place for one in both], settings.date_order, notes)
    times = [one.stamps.resolved(order) for one, order in zip(both, orders, strict=True)]
    parts = []
    for issue, point, issued, valid in zip(issues, points, times, times[len(issues) :], strict=False):
        values = next((numbers for column, numbers in point.numbers if _is_named(column.name, "value")), None)
        if values is None:
            raise InputError(f"{point.place}: the column `value` holds no numbers.")
        values[ErrorCodes(None).find(values)] = np.nan
        kept = is_dated(issued) & is_dated(valid) & ~np.isnan(values)
        lost = ~kept & (~np.isnan(values) | np.isin(point.lines, point.unread))
        notes.add_lines(point.place, "dropped rows whose times or value cannot be read", point.lines[lost])
        parts.append((_in_utc(issue, issued, zone)[kept], _in_utc(point, valid, zone)[kept], values[kept]))
    for note in notes.summary():
        log.warning("note: %s", note)
    issued, valid, values = (np.concatenate(column) for column in zip(*parts, strict=True))
    if not len(values):
        raise InputError(f"{path} has no row with a readable `issued`, `time` and `value`.")
    return issued, valid, values


def _timed_by(timing: str, path: Path, settings: FileSettings) -> list[Extract]:
    """Every sheet that has the three columns, with its rows timed by one of them."""
    found, problem = [], ""
    for file in expand([path]):
        for sheet in open_sheets(file, settings):
            try:
                columns = find_header(sheet, settings).columns
            except NoReadings as refusal:
                problem = problem or str(refusal)
                continue
            numbers = {name: [c.index + 1 for c in columns if _is_named(c.name, name)] for name in _COLUMNS}
            if missing := [name for name in _COLUMNS if not numbers[name]]:
                problem = f"{sheet.place} has no column `{missing[0]}`."
            else:
                found += extract(sheet, settings.model_copy(update={"time": numbers[timing][:1]}), Notes())
    if not found:
        raise InputError(f"{problem} A weather archive has one row for each point, under `issued`, `time` and `value`.")
    return found


def _is_named(header: str, name: str) -> bool:
    """In any case, and with a unit or zone after it."""
    return words(header).split()[:1] == [name]


def _in_utc(found: Extract, times: Ints, zone: str | None) -> Ints:
    if zone is None and (found.zone or found.stamps.zoned.any()):
        raise InputError(f"{found.place} has a time zone but the readings have none. Set `timezone` in site.toml.")
    # Rows go back in time at every issue, so their order cannot tell a repeated hour's two passes apart.
    local, rows = np.unique(np.where(is_dated(times), times, 0), return_inverse=True)
    moments = (datetime(1970, 1, 1) + timedelta(microseconds=time) for time in local.tolist())
    converted = np.array([from_datetime(moment, found.zone or zone) for moment in moments], np.int64)
    return np.where(found.stamps.zoned, times, converted[rows])
