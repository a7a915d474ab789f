"""Simulated structures of many kinds, for pretraining. They are far more varied than the demo's bridge."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from edgeshm.arrays import Floats, Ints
from edgeshm.forecast.weather import WeatherForecasts
from edgeshm.forecast.windows import Series
from edgeshm.readings import Channel, Table
from edgeshm.readings.time import DAY, HOUR, MINUTE
from edgeshm_train.examples import Batch, Windows
from edgeshm_train.simulation import START, Weather, lag, simulate_weather, traffic_density, wander
from edgeshm_train.views import fit_channel_view
from edgeshm_train.weather import simulate_weather_forecasts

_DAYS, _TARGETS, _DRIVERS = 56, 6, 2
_TIDES = ((12.42, 1), (12, 0.3), (25.82, 0.3))
_STEP_MINUTES = {5: 0.03, 10: 0.29, 15: 0.12, 20: 0.08, 30: 0.14, 60: 0.28, 120: 0.03, 240: 0.015, 480: 0.015}


class _Structure:
    """Each method draws one effect, about a unit in size, at the site's times."""

    def __init__(self, random: Generator, times: Ints) -> None:
        self.random, self.times, self.count = random, times, len(times)
        self.hour = HOUR / float(times[1] - times[0])
        self.weather: Weather = simulate_weather(random, times)

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def between(self, low: float, high: float) -> float:
        return float(np.exp(self.random.uniform(np.log(low), np.log(high))))

    def wander(self, shortest_hours: float, longest_hours: float) -> Floats:
        return wander(self.random, self.count, self.between(shortest_hours, longest_hours) * self.hour)

    def lag(self, signal: Floats, shortest_hours: float, longest_hours: float) -> Floats:
        return lag(signal, self.between(shortest_hours, longest_hours) * self.hour)

    def sized(self, signal: Floats) -> Floats:
        """Sized by its movement over a day or so, which is what a forecast must follow."""
        return (signal - signal.mean()) / ((signal - lag(signal, 24 * self.hour)).std() + 1e-9)

    def events(self, fewest_a_day: float, most_a_day: float) -> Floats:
        happens = self.random.random(self.count) < self.between(fewest_a_day, most_a_day) / 24 / self.hour
        happens[: 1 + int(self.hour)] = False
        return happens * self.random.exponential(size=self.count)

    def temperature(self) -> Floats:
        """At one place in the structure, which the sun may reach for only part of the day."""
        hours_away = (self.times % DAY / HOUR - self.random.uniform(8, 16)) / self.between(1, 6)
        lit = np.exp(-(np.abs(hours_away) ** self.between(2, 6))) if self.chance(0.5) else 1
        surface = self.weather.air + self.chance(0.7) * self.between(2, 30) * self.weather.sun * lit
        mix = self.random.beta(1, 1.5)
        inside = mix * self.lag(surface, 0.2, 4) + (1 - mix) * self.lag(surface, 1.5, 40)
        return self.lag(inside, 0.5, 5) if self.chance(0.35) else inside

    def thermal(self, measured: Floats) -> Floats:
        here = measured if self.chance(0.4) else self.temperature()
        if self.chance(0.5):  # bending follows a difference between two places
            here = here - self.random.choice([self.random.uniform(0.3, 1.15), 1]) * (
                self.lag(here, 1, 40) if self.chance(0.5) else self.temperature()
            )
        response = self.sized(here)
        if self.chance(0.15):
            response = self.sticking(response)
        if self.chance(0.2):  # a crack that closes, or a bearing at its stop
            response = self.sized(np.logaddexp(0, self.random.normal(0, 1.5) * response + self.random.normal()))
        if self.chance(0.3):  # the daily cycle fades and returns, as shade, snow or a seized joint come and go
            slow = self.lag(response, 15, 40)
            return slow + (response - slow) * self.spells()
        return response * np.exp(self.between(0.02, 0.4) * self.wander(100, 800))

    def spells(self) -> Floats:
        """A strength that holds for days, then changes."""
        if self.chance(0.5):
            return np.exp(self.between(0.2, 0.9) * self.wander(30, 400))
        spell = (self.events(0.03, 0.25) > 0).cumsum()
        return self.lag(np.exp(self.between(0.3, 1.2) * self.random.normal(size=spell[-1] + 1))[spell], 1, 24)

    def creeping(self) -> Floats:
        """Irregular movement, which is partly undone."""
        kicks = self.random.standard_t(self.between(2, 6), self.count) * self.spells() / np.sqrt(24 * self.hour)
        kicks[: 1 + int(self.hour)] = 0
        undoing = self.between(0.3, 30) * self.hour
        return kicks.cumsum() * self.random.beta(1, 1.5) + 2 * self.random.random() * undoing * lag(kicks, undoing)

    def sticking(self, push: Floats) -> Floats:
        """A bearing moves only once friction is overcome."""
        play, place, places = self.between(0.1, 1), float(push[0]), []
        for value in push.tolist():
            place = min(max(place, value - play), value + play)
            places.append(place)
        return np.array(places) + self.between(0.02, 0.5) * push

    def wetting(self) -> Floats:
        """Rain acts quickly and dries slowly."""
        rain = self.events(0.2, 4) * (self.weather.overcast > self.random.uniform(0, 1))
        drying = self.between(3, 120) * self.hour
        return self.lag(lag(rain * drying, drying), 0.1, 4)

    def noise(self) -> Floats:
        loudness = np.exp(self.between(0.05, 0.7) * self.wander(3, 150))
        if self.chance(0.35):
            loudness *= 0.3 + (traffic_density(self.times) if self.chance(0.5) else 2 * self.weather.sun)
        kind = self.random.random()
        if kind < 0.15:  # trucks push one way
            return loudness * self.random.exponential(size=self.count) ** self.between(1, 2) * self.sign() / 2
        if kind < 0.22:  # a contact with two states
            return 2.0 * (self.wander(0.02, 1) > self.random.normal(0, 0.5))
        return loudness * (self.random.standard_t(4, self.count) if kind < 0.45 else self.wander(0.01, 0.4))

    def sign(self) -> int:
        return int(self.random.choice([-1, 1]))

    def target(self, measured: Floats) -> Floats:
        reading = self.thermal(measured) * (self.between(0.02, 0.5) if self.chance(0.2) else 1)
        reading += self.between(0.01, 1) * self.wander(30, 1000)
        reading += self.between(0.01, 0.35) * self.wander(1, 16) * (self.spells() if self.chance(0.3) else 1)
        if self.chance(0.2):
            reading += self.between(0.05, 0.8) * self.creeping()
        age = np.arange(self.count) / self.hour / 24
        if self.chance(0.2):
            reading += self.between(0.1, 1.5) * self.lag(self.wander(30, 400), 4, 48)
        if self.chance(0.25):
            reading += self.random.normal(0, 2) * np.log1p(age / self.between(5, 100))
        if self.chance(0.25):
            reading += self.between(0.2, 3) * self.sign() * self.wetting()
        if self.chance(0.12):
            reading += self.between(0.3, 4) * self.sign() * traffic_density(self.times)
        if self.chance(0.03):
            tide = sum(size * np.sin(48 * np.pi * age / hours + self.random.uniform(0, 7)) for hours, size in _TIDES)
            reading += self.between(0.1, 1.5) * tide
        if self.chance(0.25):
            jumps = self.events(0.02, 0.4) * self.random.choice([-1, 1], self.count)
            jumps *= self.between(0.2, 3 if self.chance(0.8) else 100)
            rebound = self.between(0.5, 100) * self.hour
            reading += jumps.cumsum() + self.chance(0.4) * self.between(0.3, 3) * rebound * lag(jumps, rebound)
        reading += self.between(0.008, 0.9) * self.noise()
        if self.chance(0.15):
            reading += self.between(0.5, 5) * self.sign() * self.events(0.1, 2)
        if self.chance(0.1):
            resolution = self.between(0.05, 0.8)
            reading = np.round(reading / resolution) * resolution
        return self.sign() * reading

    def gaps(self) -> Floats:
        """NaN where readings are lost, and otherwise 0."""
        lost = self.random.random(self.count) < (self.between(0.002, 0.3) if self.chance(0.3) else 0)
        for start in np.flatnonzero(self.events(0.02, 0.4)) if self.chance(0.3) else ():
            lost[start : start + int(self.between(1, 200) * self.hour)] = True
        return np.where(lost, np.nan, 0)


def simulate_examples(seed: int, count: int) -> Batch:
    """About `count` encoded windows from one simulated site."""
    random = np.random.default_rng(seed)
    step = MINUTE * int(random.choice(list(_STEP_MINUTES), p=list(_STEP_MINUTES.values())))
    per_day = DAY // step
    site = _Structure(random, START + DAY * random.integers(364) + step * np.arange(_DAYS * per_day))
    temperatures = [site.weather.air if site.chance(0.3) else site.temperature() for _ in range(_DRIVERS)]
    targets = [site.target(temperatures[index % _DRIVERS]) for index in range(_TARGETS)]
    drivers = [one + site.between(0.01, 0.3) * site.wander(0.01, 2) for one in temperatures]
    if site.chance(0.1):
        drivers[-1] = site.weather.sun
    drivers = drivers[: random.choice([0, 1, 2], p=[0.15, 0.25, 0.6])]
    values = np.stack([one + (site.gaps() if site.chance(0.4) else 0) for one in targets + drivers], 1)
    values += site.gaps()[:, None]
    channels = (Channel("target"),) * _TARGETS + (Channel("driver", "driver"),) * len(drivers)
    # A site's clock may be UTC anywhere on Earth, so the hour on it says nothing until the network is tuned.
    table = Table(site.times + step * random.integers(per_day), values, channels)

    forecast = bool(drivers) and site.chance(0.35)
    view = fit_channel_view(table.rows(stop=int(random.integers(5, 15)) * per_day), per_day)
    view = view.model_copy(update={"weather_driver": _TARGETS if forecast else None})
    first = 14 * per_day
    if site.chance(0.15):  # a new site, or one back from a long outage
        first = int(random.integers(14, _DAYS - 12)) * per_day
        values[:first] = np.nan
    series = Series(values, int(table.times[0]), view.context)
    origins = random.integers(first, len(values) - per_day, count)
    windows = Windows(view, series, series, origins)
    if forecast:
        issues = simulate_weather_forecasts(
            random, table.times, values[:, _TARGETS], random.uniform(0.6, 2.2), view.hours
        )
        windows = replace(windows, weather=WeatherForecasts(issues, 12 * HOUR))
    past, future, truth = windows.batch(np.arange(count) * _TARGETS + random.integers(_TARGETS, size=count))
    scored = ~np.isnan(truth).all((1, 2))
    return past[scored], future[scored], truth[scored]
