"""Forecasts as the rows of a table."""

import csv
import io
from collections.abc import Iterable
from typing import TextIO

import msgspec
import numpy as np

from edgeshm.forecast import Forecast
from edgeshm.readings.time import format_time
from edgeshm.text import safe_cell

COLUMNS = ("origin", "time", "channel", "lower", "median", "upper")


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
            # JSON has the shortest text that reads back as the same number, and msgspec writes it quickly.
            numbers = msgspec.json.encode(band.tolist()).decode()[2:-2].replace("null", "").split("],[")
            file.writelines(f"{origin},{time},{name},{row}\n" for time, row in zip(times, numbers, strict=True))


def _cell(text: str) -> str:
    cell = io.StringIO()
    csv.writer(cell).writerow([safe_cell(text)])
    return cell.getvalue().removesuffix("\r\n")
