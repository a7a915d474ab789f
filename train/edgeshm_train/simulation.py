"""A seeded, simulated bridge: seasons, fronts, sun, thermal lag, traffic, creep, sensor faults and damage."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from edgeshm.arrays import Floats, Ints
from edgeshm.readings import Channel, Table
from edgeshm.readings.time import DAY, HOUR, MINUTE, from_datetime

START = from_datetime(datetime(2025, 4, 1), None)
_KINDS = (("strain", "με", 8.0), ("deflection", "mm", 0.9), ("tilt", "mrad", 0.03), ("crack", "mm", 0.01))


@dataclass(frozen=True)
class Damage:
    """A lasting change in one target, from `day` on. `swings` is its size in the target's usual daily movements."""

    target: int
    day: float
    swings: float = 1.0
    rise_days: float = 0.0


@dataclass(frozen=True)
class Weather:
    """`air` is in °C, and `overcast` is a standard normal score. The sine of the sun's `height` times the share that is
    `clear` gives the share of full sunshine."""

    air: Floats
    height: Floats
    clear: Floats
    overcast: Floats

    @property
    def sun(self) -> Floats:
        return self.height * self.clear


def lag(signal: Floats, steps: float) -> Floats:
    """A first-order lag with a time constant of `steps`, starting settled."""
    keep, settled = np.exp(-1 / max(steps, 1e-3)), signal[: 1 + int(3 * steps)].mean()
    return settled + lfilter([1 - keep], [1, -keep], signal - settled)


def wander(random: Generator, count: int, steps: float) -> Floats:
    """Noise of unit variance that forgets its past in about `steps`."""
    keep = np.exp(-1 / max(steps, 1e-3))
    start = random.normal() * np.exp(-np.minimum(np.arange(1, count + 1) / max(steps, 1e-3), 50))
    return start + lag(random.normal(size=count), steps) * np.sqrt((1 + keep) / (1 - keep))


def traffic_density(times: Ints) -> Floats:
    """From 0 to about 1: two rush hours, quiet nights, lighter weekends."""
    hour, weekday = times % DAY / HOUR, (times // DAY + 3) % 7
    rush = sum(np.exp(-(((hour - peak) / width) ** 2)) for peak, width in ((8, 2), (13, 4), (17.5, 2.5)))
    return (0.1 + 0.65 * rush) * np.where(weekday < 5, 1.0, 0.55)


def simulate_weather(random: Generator, times: Ints) -> Weather:
    """The weather of a climate drawn at random, on regular `times`."""
    count, hour = len(times), HOUR / float(times[1] - times[0])
    year = 2 * np.pi * (times / DAY - 172) / 365.25
    latitude, tilt = np.radians(random.uniform(10, 58)), np.radians(23.4) * np.cos(year)
    hour_angle = 2 * np.pi * (times % DAY / DAY - 0.5)
    height = np.maximum(np.sin(latitude) * np.sin(tilt) + np.cos(latitude) * np.cos(tilt) * np.cos(hour_angle), 0)

    systems = lag(wander(random, count, random.uniform(15, 70) * hour), 3 * hour)
    fronts = random.exponential(size=count) * (random.random(count) < 1 / (random.uniform(5, 20) * 24 * hour))
    fronts[: 1 + int(hour)] = 0
    recovery = random.uniform(25, 90) * hour
    cold = lag(lag(fronts * recovery, recovery), random.uniform(2, 12) * hour)
    overcast = 0.8 * systems + 0.4 * wander(random, count, random.uniform(1, 5) * hour)
    overcast += 0.4 * wander(random, count, 240 * hour) + random.uniform(0, 1.2) * (cold - cold.mean())
    overcast += random.uniform(0.05, 0.4) * wander(random, count, 0.3 * hour)
    clear = 0.12 + 0.88 / (1 + np.exp(random.uniform(1, 2.5) * (overcast - random.uniform(-0.5, 1.6))))
    sun = height * clear

    # Clear skies warm the day and cool the night.
    heating = lag(sun - random.uniform(0.3, 1) * height.mean() * clear, random.uniform(1.5, 5) * hour)
    heating += random.uniform(0, 1) * lag(sun, random.uniform(20, 70) * hour)
    masses = lag(wander(random, count, random.uniform(40, 160) * hour), random.uniform(3, 18) * hour)
    changeable = random.uniform(0.7, 3.5)
    air = 32 - 26 * latitude + 14 * latitude * np.cos(year - 0.4) + random.uniform(6, 18) * heating
    air += changeable * (masses - random.uniform(0.5, 2) * cold)
    air += random.uniform(0.1, 0.7) * wander(random, count, random.uniform(1, 5) * hour)
    return Weather(air, height, clear, overcast)


def simulate(
    *,
    days: float,
    targets: int,
    drivers: int = 2,
    step: int = 10 * MINUTE,
    seed: int = 0,
    faults: bool = False,
    seasons: bool = False,
    damage: Damage | None = None,
    start: int = START,
) -> Table:
    """Targets `strain-1`, `deflection-2`, ..., then drivers `temperature-1` (the air), `temperature-2`, ...

    With `faults` there are spikes, lost readings, an outage of the whole logger and one stuck spell.
    With `seasons`, targets also do what a month of training cannot show. See `_seasonal_degrees`.
    Damage, faults and seasons leave the rest of a seed's readings as they were.
    """
    random, mishaps, slow = np.random.default_rng(seed).spawn(3)
    times = start + step * np.arange(round(days * DAY / step))
    count, hour, age = len(times), HOUR / step, (times - start) / DAY
    weather = simulate_weather(random, times)
    surface = weather.air + random.uniform(4, 12) * weather.sun
    layers = np.array([lag(surface, hours * hour) for hours in (1, 3, 8, 20)])
    density = traffic_density(times)
    lorries = density * random.exponential(size=count) ** 1.5

    columns, channels = [], []
    for index in range(targets):
        kind, unit, per_degree = _KINDS[index % len(_KINDS)]
        uniform = random.dirichlet(np.ones(len(layers))) @ layers
        degrees = uniform - uniform[0] + random.uniform(-0.3, 0.8) * (layers[0] - layers[2])
        degrees += _seasonal_degrees(slow, uniform, age, hour) if seasons else 0
        degrees += random.uniform(0.03, 0.2) * (lorries + density * random.normal(size=count))
        degrees += random.normal(0, 0.5) * np.log1p(age / 100) + 0.05 * wander(random, count, 48 * hour)
        degrees += random.uniform(0.02, 0.1) * random.normal(size=count)
        gain = per_degree * random.uniform(0.5, 1.5) * random.choice([-1, 1])
        columns.append(gain * degrees + per_degree * random.normal(0, 10))
        channels.append(Channel(f"{kind}-{index + 1}", "target", unit))
    for index in range(drivers):
        inside = random.dirichlet(np.ones(len(layers))) @ layers
        columns.append((inside if index else weather.air) + 0.05 * random.normal(size=count))
        channels.append(Channel(f"temperature-{index + 1}", "driver", "°C"))

    values = np.stack(columns, axis=1)
    per_day = max(DAY // step, 1)
    whole_days = values[: count // per_day * per_day].reshape(-1, per_day, len(columns)) if days >= 1 else values[None]
    swings = np.median(np.ptp(whole_days, axis=1), axis=0)
    if damage:
        since = age - damage.day
        risen = np.clip(since / damage.rise_days, 0, 1) if damage.rise_days else since >= 0
        values[:, damage.target] += damage.swings * swings[damage.target] * risen
    if faults:
        _add_faults(mishaps, values, swings, hour)
    return Table(times, values, tuple(channels))


def _seasonal_degrees(random: Generator, temperature: Floats, age: Floats, hour: float) -> Floats:
    """In degrees of a target's response: its slope changes with the temperature, its foundations follow the seasons
    weeks late, and moisture has a year of its own."""
    warmth = temperature - temperature.mean()
    curved = random.normal(0, 0.008) * warmth**2
    deep = random.normal(0, 0.25) * lag(warmth, random.uniform(15, 60) * 24 * hour)
    moisture = random.normal(0, 0.8) * np.sin(2 * np.pi * (age / 365.25 + random.random()))
    return curved + deep + moisture + 0.3 * wander(random, len(age), 10 * 24 * hour)


def _add_faults(random: Generator, values: Floats, swings: Floats, hour: float) -> None:
    count, channels = values.shape
    stuck, outage = random.integers(1, count, size=2)
    column = random.integers(channels)
    values += (random.random(values.shape) < 0.001) * random.choice([-4, 4], values.shape) * swings
    values[stuck : stuck + int(8 * hour), column] = values[stuck - 1, column]
    values[random.random(values.shape) < 0.005] = np.nan
    values[outage : outage + int(10 * hour)] = np.nan
