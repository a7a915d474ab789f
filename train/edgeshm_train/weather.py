"""Weather forecasts for training: from the site's archive, or simulated from the measured driver."""

import logging

import numpy as np
from numpy.random import Generator

from edgeshm.arrays import Floats, Ints
from edgeshm.errors import InputError, suggest
from edgeshm.forecast.views import ChannelView, View
from edgeshm.forecast.weather import WeatherForecast, WeatherForecasts
from edgeshm.forecast.weather_archive import archived_weather
from edgeshm.readings.time import HOUR
from edgeshm.site import Site
from edgeshm_train.dataset import Dataset
from edgeshm_train.simulation import wander

log = logging.getLogger(__name__)

_ISSUED_EVERY = 6
_LEAST_COVERED = 0.1


def simulate_weather_forecasts(
    random: Generator, times: Ints, measured: Floats, error: float, hours: int
) -> list[WeatherForecast]:
    """What was later measured, plus an error of spread `error` that varies over about half a day.

    One is issued every six hours, and each has its own error. Hours with no measurement nearby are left out.
    """
    seen = ~np.isnan(measured)
    if not seen.any():
        return []
    hourly = np.arange(times[0], times[-1] + 1, HOUR)
    values = np.interp(hourly, times[seen], measured[seen])
    known = np.interp(hourly, times, seen) > 0
    length = hours + 2 * _ISSUED_EVERY + 1
    starts = range(0, len(hourly), _ISSUED_EVERY)
    errors = error * wander(random, len(starts) * length, 12).reshape(len(starts), length)
    issues = []
    for start, wrong in zip(starts, errors, strict=True):
        rows = start + np.flatnonzero(known[start : start + length])
        if len(rows) > 1:
            issues.append(WeatherForecast(int(hourly[start]), hourly[rows], values[rows] + wrong[rows - start]))
    return issues


def weather_column(dataset: Dataset, site: Site) -> int | None:
    if site.weather is None or site.weather.driver is None:
        return None
    name, drivers = site.weather.driver, dataset.gridded.names[dataset.targets :]
    if name not in drivers:
        why = f"was left out ({dataset.left_out[name]})" if name in dataset.left_out else "is not a driver"
        raise InputError(f"[weather] driver '{name}' {why}.{suggest(name, drivers)} Name a measured driver.")
    return dataset.gridded.names.index(name)


def training_weather(dataset: Dataset, site: Site, view: View) -> tuple[WeatherForecasts | None, bool]:
    """The weather forecasts to train with, and whether they are simulated."""
    if site.weather is None or not isinstance(view, ChannelView):
        return None, False
    settings, gridded = site.weather, dataset.gridded
    start, end = int(gridded.times[0]), int(gridded.times[-1])
    archived = WeatherForecasts(archived_weather(site, view, gridded.zone, start, end), settings.stale_after)
    covered = np.mean(~np.isnan(archived.outlook(np.linspace(start, end, 200).astype(np.int64), view.hours)[:, 0, 0]))
    if covered >= _LEAST_COVERED:
        return archived, False
    lack = f"{settings.archive or 'Open-Meteo'} has a usable forecast for {covered:.0%} of the readings' span"
    if view.weather_driver is None:
        log.warning("%s, so the scores are those without weather. The gateway will still use it.", lack)
        return None, False
    lack = lack if settings.archive else "No weather archive"
    log.warning("%s, so training and its scores use simulated weather forecasts.", lack)
    random, measured = np.random.default_rng(site.train.seed), dataset.cleaned[:, view.weather_driver]
    simulated = simulate_weather_forecasts(random, gridded.times, measured, settings.error, view.hours)
    return WeatherForecasts(simulated, settings.stale_after), True
