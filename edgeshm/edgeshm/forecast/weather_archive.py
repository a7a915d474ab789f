"""The weather forecasts that were issued in the past, for `train`, `forecast` and `replay`."""

from pathlib import Path

import numpy as np

from edgeshm.errors import InputError
from edgeshm.forecast.views import ChannelView, View
from edgeshm.forecast.weather import WeatherForecast
from edgeshm.site import Site
from edgeshm.site.files import FileSettings


def archived_weather(site: Site, view: View, zone: str | None, start: int, end: int) -> list[WeatherForecast]:
    """In the order of issue, at least for origins from `start` to `end`, on the clock `zone`. Nothing is fetched for
    a view that cannot use it."""
    if site.weather is None or not isinstance(view, ChannelView) or not view.uses_weather:
        return []
    if site.weather.is_service and view.weather_service:
        from edgeshm.forecast.open_meteo import earlier_forecasts

        if zone is None:
            raise InputError("Weather comes in UTC, but these readings have no zone. Set `timezone` in site.toml.")
        return earlier_forecasts(site.weather, start, end, view.hours)
    return read_archive(site.weather.archive, site.files, zone) if site.weather.archive else []


def read_archive(path: Path, settings: FileSettings, zone: str | None) -> list[WeatherForecast]:
    """An issue with one point is left out."""
    from edgeshm.files.weather import read_forecast_points

    issued, times, values = read_forecast_points(path, settings, zone)
    order = np.lexsort((times, issued))
    distinct = np.append(True, (np.diff(issued[order]) > 0) | (np.diff(times[order]) > 0))
    order = order[distinct]
    groups = np.split(order, np.flatnonzero(np.diff(issued[order])) + 1)
    return [WeatherForecast(int(issued[rows[0]]), times[rows], values[rows]) for rows in groups if len(rows) > 1]
