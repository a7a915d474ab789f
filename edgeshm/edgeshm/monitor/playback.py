"""Playing a table through the monitor, as its sensors would have sent it."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from edgeshm.alarms.events import Event
from edgeshm.alarms.readings import Steps
from edgeshm.arrays import Floats, Ints
from edgeshm.clock import DAY, format_time
from edgeshm.errors import InputError
from edgeshm.folder import Model
from edgeshm.forecasting.forecaster import Forecast, Forecaster
from edgeshm.forecasting.weather import Issue
from edgeshm.monitor import Monitor, in_raw_units
from edgeshm.monitor.history import with_rows
from edgeshm.monitor.intake import Intake
from edgeshm.runner import Runner
from edgeshm.site import Site
from edgeshm.table import Table

_READINGS_AT_ONCE = 2**17
# A longer gap is a wrong stamp, not an outage.
_STRAY = 365 * DAY


def replay(
    site: Site,
    model: Model | None,
    runner: Runner | None,
    table: Table,
    start: int | None = None,
    weather: Iterable[Issue] = (),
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
    monitor = Monitor(site, model, runner if any(settings.limits for settings in site.channels.values()) else None)
    table = table.rows(start=split)
    columns = _columns(table, {channel.name: column for column, channel in enumerate(monitor.channels)})
    reporting = np.zeros(len(table.times), bool)
    for column in np.flatnonzero(columns >= 0):
        reporting |= ~np.isnan(table.values[:, column])
    rows = np.flatnonzero(reporting)
    # A gateway ticks all the time, but only the ticks in an outage can change anything.
    gaps = np.diff(table.times[rows])
    waits = (settings.silent_after for settings in site.channels.values() if settings.silent_after)
    long = np.flatnonzero((gaps > min([site.alarms.silent_after, *waits])) & (gaps < _STRAY))
    breaks: list[tuple[int, int | Issue]] = [(int(rows[at + 1]), int(gaps[at])) for at in long]
    breaks += [(int(np.searchsorted(table.times, issue.issued)), issue) for issue in weather]
    done = 0
    for row, what in [*sorted(breaks, key=lambda entry: entry[0]), (len(table.times), 0)]:
        for batch in _batches(table.rows(done, row), columns):
            yield from monitor.read(*batch)
        yield from monitor.tick(what) if isinstance(what, int) else monitor.weather(what)
        done = row


def forecasts(
    site: Site, model: Model, runner: Runner, table: Table, origins: Iterable[int], weather: Iterable[Issue] = ()
) -> Iterator[Forecast]:
    """The forecast that a gateway would make from the last step at or before each of the ascending `origins`."""
    check_clock(model, table.zone)
    intake, forecaster = Intake(site, model), Forecaster(model, runner, site)
    wanted = deque(intake.grid.number_at(origin) for origin in origins)
    issues = deque(sorted(weather, key=lambda issue: issue.issued))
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
        first, rows = steps.first, steps.rows[:, :width]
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


def check_clock(model: Model, zone: str | None) -> None:
    """Stamps with no zone cannot be set beside those with one."""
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


def _steps(intake: Intake, table: Table) -> Iterator[Steps]:
    for batch in _batches(table, _columns(table, intake.columns)):
        yield from (piece for piece in intake.read(*batch) if isinstance(piece, Steps))
    yield from (piece for piece in intake.finish() if isinstance(piece, Steps))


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
