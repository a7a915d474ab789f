"""Playing a table through the monitor, as its sensors would have sent it."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from edgeshm.alarms import Event
from edgeshm.arrays import Floats, Ints
from edgeshm.detect import Steps
from edgeshm.errors import InputError
from edgeshm.forecast import FEEDBACK_DAYS, Forecast, Forecaster
from edgeshm.forecast.views import open_view
from edgeshm.forecast.weather import WeatherForecast
from edgeshm.forecast.weather_archive import archived_weather
from edgeshm.model import TrainedModel
from edgeshm.model.runner import Runner
from edgeshm.monitor import Monitor, in_raw_units
from edgeshm.monitor.history import with_rows
from edgeshm.monitor.intake import Intake
from edgeshm.readings import Table
from edgeshm.readings.stamps import parse_time
from edgeshm.readings.time import DAY, format_duration, format_time, parse_duration
from edgeshm.readings.validity import ErrorCodes
from edgeshm.site import Site

_READINGS_AT_ONCE = 2**17
# A longer gap is a wrong stamp, not an outage.
_STRAY = 365 * DAY
_SETTLING = 7 * DAY


def replay(
    site: Site,
    model: TrainedModel | None,
    runner: Runner | None,
    table: Table,
    start: int | None = None,
) -> Iterator[Event]:
    """The events of a gateway that is switched on at `start`, with the earlier rows as its history."""
    split = 0 if start is None else int(np.searchsorted(table.times, start))
    if split == len(table.times):
        last = format_time(table.times[-1], table.zone)
        raise InputError(f"The readings end at {last}, so there is nothing to replay. Give an earlier --from.")
    if model:
        check_clock(model, table.zone)
    if model and start is not None and split:
        model = replace(model, history=with_rows(site, model, table.rows(stop=split), start))
    # Forecasts raise alarms only against limits.
    monitor = Monitor(site, model, runner if site.has_limits else None)
    table = table.rows(start=split)
    _columns(table, {channel.name: 0 for channel in monitor.channels} | dict.fromkeys(_by_pattern(site, table), 0))
    monitor.add_channels(table.names)
    columns = _columns(table, {channel.name: column for column, channel in enumerate(monitor.channels)})
    reporting, codes = np.zeros(len(table.times), bool), ErrorCodes(site.files.missing)
    for values in (table.values[:, column] for column in np.flatnonzero(columns >= 0)):
        reporting |= ~np.isnan(values) & ~codes.find(values)
    rows = np.flatnonzero(reporting)
    # A gateway ticks all the time, but only the ticks in an outage can change anything.
    gaps = np.diff(table.times[rows])
    waits = (settings.silent_after for settings in site.channels.values() if settings.silent_after)
    long = np.flatnonzero((gaps > min([site.alarms.silent_after, *waits])) & (gaps < _STRAY))
    breaks: list[tuple[int, int | WeatherForecast]] = [(int(rows[at + 1]), int(gaps[at])) for at in long]
    if model and runner and site.has_limits:
        issues = _weather(site, model, table.zone, int(table.times[0]), int(table.times[-1]))
        breaks += [(int(np.searchsorted(table.times, issue.issued)), issue) for issue in issues]
    done = 0
    for row, what in [*sorted(breaks, key=lambda entry: entry[0]), (len(table.times), 0)]:
        for batch in _batches(table.rows(done, row), columns):
            yield from monitor.read(*batch)
        if isinstance(what, int):
            yield from monitor.tick(what)
        else:
            monitor.weather(what)
        done = row


def forecasts(
    site: Site, model: TrainedModel, runner: Runner, table: Table, origins: Iterable[int]
) -> Iterator[Forecast]:
    """The forecast that a gateway would make from the last step at or before each of the ascending `origins`."""
    check_clock(model, table.zone)
    intake, forecaster = Intake(site, model), Forecaster(model, runner, site)
    wanted = deque(intake.grid.number_at(origin) for origin in origins)
    if not wanted:
        return
    # Older rows change nothing, and a large site's years take seconds. The extra days let the intake settle.
    oldest = intake.grid.time(wanted[0] - forecaster.remembered) - _SETTLING
    table = table.rows(start=min(int(table.times.searchsorted(oldest)), len(table.times) - 1))
    issues = deque(_weather(site, model, table.zone, intake.grid.time(wanted[0]), intake.grid.time(wanted[-1])))
    width, reached = len(model.manifest.channels), None

    def forecast_from(number: int) -> Forecast:
        nonlocal reached
        if reached is None or reached < number:
            forecaster.advance(number, np.full((1, width), np.nan))
            reached = number
        while issues and issues[0].issued <= intake.grid.time(number):
            forecaster.take_weather(issues.popleft())
        return in_raw_units(forecaster.forecast(), intake)

    for steps in _steps(intake, table):
        first, rows = steps.first, steps.rows
        if steps.late:
            forecaster.amend(first, rows)
            continue
        while wanted and wanted[0] < first + len(rows):
            if (count := wanted[0] - first + 1) > 0:
                forecaster.advance(first, rows[:count])
                first, rows, reached = first + count, rows[count:], wanted[0]
            yield forecast_from(wanted.popleft())
        if not wanted:
            return
        if len(rows):
            forecaster.advance(first, rows)
            reached = first + len(rows) - 1
    yield from map(forecast_from, wanted)


def check_clock(model: TrainedModel, zone: str | None) -> None:
    """Times with no zone cannot be compared with times that have one."""
    if model.manifest.zone and not zone:
        raise InputError(
            f"The model was trained on times in {model.manifest.zone}, but these readings have no zone. "
            "Set `timezone` in site.toml."
        )
    if zone and not model.manifest.zone:
        raise InputError(
            f"These readings are in {zone}, but the model was trained on times with no zone. "
            "Set `timezone` in site.toml and train again."
        )


def _weather(site: Site, model: TrainedModel, zone: str | None, start: int, end: int) -> list[WeatherForecast]:
    """The bands follow the errors of earlier forecasts, which need their weather too."""
    return archived_weather(site, open_view(model.manifest.forecast.view), zone, start - FEEDBACK_DAYS * DAY, end)


def _steps(intake: Intake, table: Table) -> Iterator[Steps]:
    for batch in _batches(table, _columns(table, intake.columns)):
        yield from (piece for piece in intake.read(*batch) if isinstance(piece, Steps))
    yield from intake.finish()


def _by_pattern(site: Site, table: Table) -> list[str]:
    return [name for name in table.names if site.channel(name).limits]


def _columns(table: Table, watched: dict[str, int]) -> Ints:
    """The monitor's column for each of the table's, or -1."""
    columns = np.array([watched.get(name, -1) for name in table.names], int)
    if not (columns >= 0).any():
        known = ", ".join(list(watched)[:5])
        raise InputError(f"The files have none of the channels that are watched ({known}). Give this site's files.")
    return columns


def _batches(table: Table, columns: Ints) -> Iterator[tuple[Ints, Ints, Floats]]:
    count = max(1, _READINGS_AT_ONCE // len(columns))
    for start in range(0, len(table.times), count):
        block = table.values[start : start + count]
        rows, own = np.nonzero(~np.isnan(block) & (columns >= 0))
        yield table.times[start + rows], columns[own], block[rows, own]


def forecast_table(
    site: Site, model: TrainedModel, runner: Runner, table: Table, start: str | None, every: str | None
) -> Iterator[Forecast]:
    """Origins are `start` and then each `every` to the table's end. With neither, its last time."""
    grid = model.manifest.grid
    earliest = int(table.times[0])
    # The last readings may belong to a step whose own time is a little later.
    last = grid.time(grid.number_at(int(table.times[-1]) + min(grid.slack)))
    first = last if start is None else parse_time(start, table.zone)
    if every and start is None:
        raise InputError("--every needs --from, the first origin.")
    if not earliest - grid.step < first < last + grid.step:
        span = " to ".join(format_time(time, table.zone) for time in (earliest, int(table.times[-1])))
        raise InputError(f"--from {start} is outside the readings, which run from {span}. Give a time between.")
    spacing = parse_duration(every) if every else None
    if spacing is not None and spacing < grid.step:
        raise InputError(f"--every {every} is less than the model's step. Give {format_duration(grid.step)} or more.")
    origins = range(first, last + grid.step, spacing) if spacing else [first]
    return forecasts(site, model, runner, table, origins)
