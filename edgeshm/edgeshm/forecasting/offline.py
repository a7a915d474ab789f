"""Forecasts from logger files, as a gateway would have made them."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import TextIO

import numpy as np

from edgeshm.clock import format_duration, format_time, parse_duration, parse_time
from edgeshm.errors import InputError
from edgeshm.files.writing import safe_cell
from edgeshm.folder import Model
from edgeshm.forecasting.archive import archived_weather
from edgeshm.forecasting.forecaster import Forecast
from edgeshm.monitor.playback import forecasts
from edgeshm.runner import Runner
from edgeshm.site import Site
from edgeshm.table import Table

COLUMNS = ("origin", "time", "channel", "lower", "median", "upper")
_NUMBERS = "%.10g,%.10g,%.10g"


def forecast_table(
    site: Site, model: Model, runner: Runner, table: Table, start: str | None, every: str | None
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
    return forecasts(site, model, runner, table, origins, archived_weather(site, table.zone))


def write_forecasts(made: Iterable[Forecast], zone: str | None, file: TextIO) -> None:
    """A dead channel's rows have empty cells."""
    file.write(",".join(COLUMNS) + "\n")
    for forecast in made:
        origin = format_time(forecast.origin, zone)
        times = [
            format_time(forecast.origin + (1 + lead) * forecast.step, zone) for lead in range(len(forecast.median))
        ]
        bands = np.stack([forecast.lower.T, forecast.median.T, forecast.upper.T], 2)
        for channel, band in zip(forecast.channels, bands, strict=True):
            name = _cell(channel.name)
            numbers = [",,"] * len(times) if np.isnan(band).all() else [_NUMBERS % (*row,) for row in band.tolist()]
            file.writelines(f"{origin},{time},{name},{row}\n" for time, row in zip(times, numbers, strict=True))


def _cell(text: str) -> str:
    cell = io.StringIO()
    csv.writer(cell).writerow([safe_cell(text)])
    return cell.getvalue().removesuffix("\r\n")
