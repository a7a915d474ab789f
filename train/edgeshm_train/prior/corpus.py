"""Pretraining examples: encoded windows of simulated sites, with and without weather forecasts."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np

from edgeshm.arrays import Floats, Ints, fill
from edgeshm.forecast.features import HOURS
from edgeshm.forecast.weather import WeatherForecast, WeatherForecasts
from edgeshm.forecast.windows import Series
from edgeshm.readings import Channel, Table
from edgeshm.readings.time import DAY, HOUR, MINUTE
from edgeshm_train.examples import Batch, EncodedExamples, Windows
from edgeshm_train.prior.structure import Structure
from edgeshm_train.simulation import START, lag, wander
from edgeshm_train.views import fit_channel_view
from edgeshm_train.weather import simulate_weather_forecasts

_DAYS, _ORIGINS, _TARGETS_AN_ORIGIN = 45, 30, 4
_STEP_MINUTES = {5: 0.03, 10: 0.33, 15: 0.12, 20: 0.08, 30: 0.12, 60: 0.27, 120: 0.03, 240: 0.01, 480: 0.01}


def simulate_rounds(rounds: range, sites: int) -> Iterator[EncodedExamples]:
    """Each round's corpus, simulated on the spare cores while the round before is in use."""
    workers = min(max((os.cpu_count() or 1) - 1, 1), sites)
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        coming: deque[Iterator[Batch]] = deque()
        for number in rounds:
            coming.append(pool.map(_in_half_precision, range(number * sites, (number + 1) * sites)))
            if len(coming) > 1:
                yield _join(list(coming.popleft()))
        yield from (_join(list(last)) for last in coming)


def simulate_corpus(seeds: range) -> EncodedExamples:
    """About 100 windows for each seed."""
    return _join([_in_half_precision(seed) for seed in seeds])


def _in_half_precision(seed: int) -> Batch:
    past, future, truth = (part.clip(-50, 50).astype(np.float16) for part in simulate_examples(seed))
    return past, future, truth


def _join(sites: Sequence[Batch]) -> EncodedExamples:
    return EncodedExamples(*(np.concatenate(parts) for parts in zip(*sites, strict=True)))


def simulate_examples(seed: int) -> Batch:
    """Encoded windows from one simulated site."""
    random = np.random.default_rng(seed)
    step = MINUTE * int(random.choice(list(_STEP_MINUTES), p=list(_STEP_MINUTES.values())))
    per_day = DAY // step
    site = Structure(random, START + DAY * random.integers(364) + step * np.arange(_DAYS * per_day))
    targets, drivers = int(random.choice([1, 2, 4, 6, 8, 12])), int(random.choice([0, 1, 1, 2, 2, 3, 5]))
    values = np.stack([site.target() for _ in range(targets)] + [site.driver() for _ in range(drivers)], 1)
    values += site.gaps()[:, None]
    channels = (Channel("target"),) * targets + (Channel("driver", "driver"),) * drivers
    # A site's clock may be UTC anywhere on Earth, so the hour on it says nothing until the network is tuned.
    table = Table(site.times + step * random.integers(per_day), values, channels)

    from_service = site.chance(0.15)
    forecast_driver = targets if drivers and not from_service and site.chance(0.25) else None
    known = table.rows(stop=int(random.integers(5, 28)) * per_day)
    view = fit_channel_view(known, per_day, forecast_driver, weather_service=from_service)
    first = 14 * per_day
    if site.chance(0.12):  # a new site, or one back from a long outage
        first = int(random.integers(14, _DAYS - 12)) * per_day
        values[:first] = np.nan
    series = Series(values, int(table.times[0]), view.context)
    origins = random.integers(first, len(values) - per_day, _ORIGINS)
    junk = np.stack(site.junk, 1)
    windows = Windows(view, series, Series(np.where(junk, np.nan, values), series.start, view.horizon), origins)
    if from_service:
        windows = replace(windows, weather=WeatherForecasts(_service_forecasts(site, table.times, origins), 12 * HOUR))
    elif forecast_driver is not None:
        issues = simulate_weather_forecasts(random, table.times, values[:, targets], random.uniform(0.6, 2.2), 24)
        windows = replace(windows, weather=WeatherForecasts(issues, 12 * HOUR))
    rows = random.random((_ORIGINS, targets)).argsort(1)[:, :_TARGETS_AN_ORIGIN]
    past, future, truth = windows.batch((np.arange(_ORIGINS)[:, None] * targets + rows).ravel())
    # From inside a burst, the network would learn that a jump comes back. It must follow a real step.
    last_read_junk = fill(np.where(np.isnan(values), np.nan, junk).T) > 0
    scored = ~np.isnan(truth).all((1, 2)) & ~last_read_junk[rows, origins[:, None]].ravel()
    return past[scored], future[scored], truth[scored]


def _service_forecasts(site: Structure, times: Ints, origins: Ints) -> list[WeatherForecast]:
    """A weather model is of a whole district. It misses local weather and single clouds, and is less sure ahead."""
    random, weather, hourly = site.random, site.weather, np.arange(times[0], times[-1] + 1, HOUR)

    def by_hour(values: Floats, smoothed_hours: float) -> Floats:
        steps = smoothed_hours * site.hour
        return np.interp(hourly, times, lag(lag(values, steps)[::-1], steps)[::-1])

    air = by_hour(weather.air, 1) * random.uniform(0.8, 1.2) + random.uniform(0.3, 1.3) * wander(random, len(hourly), 8)
    clear = by_hour(weather.clear, 2) + random.uniform(0.04, 0.2) * wander(random, len(hourly), 6)
    height, doubt, issues = by_hour(weather.height, 0.3), random.uniform(0.3, 1.5), []
    for issued in np.unique(hourly.searchsorted(times[origins], "right") - random.integers(1, 8, len(origins))):
        rows = np.arange(max(issued - HOURS, 0), min(issued + 40, len(hourly)))
        wrong = doubt * np.sqrt((rows - issued + 6).clip(0) / 30) * [wander(random, len(rows), 12) for _ in range(2)]
        sun = 1000 * height[rows] * np.clip(clear[rows] + 0.15 * wrong[1], 0.08, 1)
        issues.append(WeatherForecast(int(hourly[issued]), hourly[rows], air[rows] + wrong[0], sun))
    return issues
