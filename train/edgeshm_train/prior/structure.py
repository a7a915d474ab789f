"""Simulated structures of many kinds, for pretraining. They are far more varied than the demo's bridge.

A structure's gauges share its sun, cloud, rain, traffic and logger, and reach them through different lags.
"""

from functools import cached_property

import numpy as np
from numpy.random import Generator

from edgeshm.arrays import Bools, Floats, Ints
from edgeshm.readings.time import DAY, HOUR
from edgeshm_train.simulation import lag, simulate_weather, traffic_density, wander

_TIDES = ((12.42, 1), (12, 0.35), (12.66, 0.2), (23.93, 0.2), (25.82, 0.2))


class Draws:
    """Each method draws one effect, about a unit in size, at the site's times."""

    def __init__(self, random: Generator, times: Ints) -> None:
        self.random, self.times, self.count = random, times, len(times)
        self.hour = HOUR / float(times[1] - times[0])
        self.age = np.arange(self.count) / self.hour / 24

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

    def spells(self) -> Floats:
        """A strength that holds for days, then changes."""
        if self.chance(0.5):
            return np.exp(self.between(0.2, 0.9) * self.wander(30, 400))
        spell = (self.events(0.03, 0.25) > 0).cumsum()
        return self.lag(np.exp(self.between(0.3, 1.2) * self.random.normal(size=spell[-1] + 1))[spell], 1, 24)

    def sign(self) -> int:
        return int(self.random.choice([-1, 1]))

    def spans(self, fewest_a_day: float, most_a_day: float, longest_hours: float) -> list[slice]:
        starts = np.flatnonzero(self.events(fewest_a_day, most_a_day))
        return [slice(start, start + int(self.between(1, longest_hours) * self.hour)) for start in starts]

    def gaps(self) -> Floats:
        """NaN where readings are lost, and otherwise 0."""
        lost = self.random.random(self.count) < (self.between(0.002, 0.3) if self.chance(0.3) else 0)
        for span in self.spans(0.02, 0.4, 200) if self.chance(0.3) else ():
            lost[span] = True
        return np.where(lost, np.nan, 0)


class Structure(Draws):
    def __init__(self, random: Generator, times: Ints) -> None:
        super().__init__(random, times)
        self.weather = weather = simulate_weather(random, times)
        self.rain = self.events(0.2, 4) * (weather.overcast > random.uniform(0, 1.5))
        broken = self.between(0.05, 1) * self.wander(0.05, 0.5) * 4 * weather.clear * (1 - weather.clear)
        self.clear = np.clip(weather.clear * np.exp(broken / 2), 0.05, 1)
        self.sun = weather.height * self.clear
        cooling = self.between(1, 6) * self.hour
        self.air = self.lag(weather.air, 0.05, 1.2) - self.between(0.1, 3) * self.lag(
            cooling * lag(self.rain, cooling), 0.1, 1
        )
        # Wind carries the sun's heat away.
        self.calm = np.exp(self.between(0.03, 0.35) * self.lag(self.wander(3, 60), 0.5, 3))
        # Some sites have fine gauges on a massive body, and others cheap ones on a lively deck.
        self.roughness, self.massive = self.between(0.15, 2), self.chance(0.3)
        self.has_traffic, self.is_wet, self.is_tidal = self.chance(0.3), self.chance(0.45), self.chance(0.1)
        # A sound structure follows its temperature and little else.
        self.is_sound = self.chance(0.3)
        self.places = [self.temperature() for _ in range(random.integers(1, 6))]
        self._signals: list[Floats] = []
        # For each channel that has been drawn, where it reads junk.
        self.junk: list[Bools] = []

    def place(self) -> Floats:
        return self.places[self.random.integers(len(self.places))]

    def temperature(self) -> Floats:
        """At one place in the structure, which the sun may reach for only part of the day."""
        direct = self.clear ** self.between(1, 2.5) * self.weather.height ** self.random.uniform(0.3, 1.2)
        lit = self.part_of_day(1, 6) if self.chance(0.5) else 1
        for _ in range(self.random.choice(3, p=[0.65, 0.25, 0.1])):  # the shadow of a pier or a cable
            lit = lit * (1 - self.random.uniform(0.4, 1) * self.part_of_day(0.2, 1.5))
        heat = direct * lit + 0.15 * self.sun - self.random.uniform(0, 0.12) * self.clear
        surface = self.air + self.chance(0.75) * self.between(2, 30) * self.calm * heat
        mix = self.random.beta(1, 1.5)
        inside = mix * self.lag(surface, 0.15, 4) + (1 - mix) * self.lag(surface, 1.5, 40)
        return self.lag(inside, 0.3, 5) if self.chance(0.7 if self.massive else 0.3) else inside

    def part_of_day(self, shortest_hours: float, longest_hours: float) -> Floats:
        middle = self.random.uniform(7, 17) + self.random.normal(0, 0.02) * self.age
        hours_away = (self.times % DAY / HOUR - middle) / self.between(shortest_hours, longest_hours)
        return np.exp(-np.minimum(np.abs(hours_away) ** self.between(2, 6), 50))

    def thermal(self) -> Floats:
        here = self.place() if self.chance(0.6) else self.temperature()
        if self.chance(0.35):  # deeper than the place that is measured
            here = self.lag(here, 0.3, 10)
        if self.chance(0.5):  # bending follows a difference between two places
            other = self.lag(here, 1, 40) if self.chance(0.5) else self.lag(self.place(), 0.2, 5)
            here = here - self.random.choice([self.random.uniform(0.3, 1.15), 1]) * other
        response = self.sized(here)
        if self.chance(0.15):
            response = self.sticking(response)
        if self.chance(0.2):  # a crack that closes, or a bearing at its stop
            response = self.sized(np.logaddexp(0, self.random.normal(0, 1.5) * response + self.random.normal()))
        if self.chance(0.28):  # the daily cycle fades and returns, as shade, snow or a seized joint come and go
            slow = self.lag(response, 15, 40)
            return slow + (response - slow) * self.spells()
        return response * np.exp(self.between(0.02, 0.4) * self.lag(self.wander(100, 800), 6, 24))

    def layered(self) -> Floats:
        """A section's mean temperature, and its bending, from layers that the day reaches one after another."""
        layers = np.array([lag(self.surface, hours * self.between(0.5, 2) * self.hour) for hours in (0.8, 3, 8, 20)])
        bending = self.random.normal(0, 0.5) * (layers[0] - layers[2])
        return self.sized(self.random.dirichlet(np.full(4, 0.7)) @ layers + bending)

    @cached_property
    def surface(self) -> Floats:
        return self.air + self.between(2, 20) * self.sun * (self.calm if self.chance(0.5) else 1)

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
        drying = self.between(3, 120) * self.hour
        return self.lag(lag(self.rain * drying, drying), 0.1, 4)

    def noise(self) -> Floats:
        loudness = np.exp(self.between(0.05, 0.7) * self.wander(3, 150))
        if self.chance(0.35):
            loudness *= 0.3 + (self.traffic if self.chance(0.5) else 2 * self.sun)
        kind = self.random.random()
        if kind < 0.15:  # trucks push one way
            return loudness * self.random.exponential(size=self.count) ** self.between(1, 2) * self.sign() / 2
        if kind < 0.22:  # a contact with two states
            return 2.0 * (self.wander(0.02, 1) > self.random.normal(0, 0.5))
        return loudness * (self.random.standard_t(4, self.count) if kind < 0.45 else self.wander(0.01, 0.4))

    @cached_property
    def traffic(self) -> Floats:
        return traffic_density(self.times) * np.exp(self.between(0.02, 0.3) * self.wander(0.5, 10))

    @cached_property
    def shared_noise(self) -> Floats:
        """From the logger's supply, or from a truck that loads every gauge."""
        return self.noise() + self.chance(0.4) * self.between(0.3, 2) * self.wander(0.3, 10)

    @cached_property
    def shared_movement(self) -> Floats:
        return self.lag(self.wander(5, 200), 1, 12) if self.chance(0.6) else self.creeping()

    @cached_property
    def tide(self) -> Floats:
        angles = [48 * np.pi * self.age / hours + self.random.uniform(0, 7) for hours, _ in _TIDES]
        return np.array([size * self.between(0.5, 1.3) for _, size in _TIDES]) @ np.sin(angles)

    def movement(self) -> Floats:
        """What a perfect gauge would read."""
        if self.is_sound and self.chance(0.85):
            return self.layered() + self.between(0.005, 0.15) * self.wander(10, 500)
        signal = self.thermal() * (self.between(0.02, 0.5) if self.chance(0.15) else 1)
        slow = self.between(0.01, 0.8) * self.wander(30, 1000)
        quick = self.roughness * self.between(0.01, 0.3) * self.wander(1, 16)
        own = slow + quick * (self.spells() if self.chance(0.3) else 1)
        signal += self.lag(own, 0.5, 8) if self.chance(0.8 if self.massive else 0.35) else own
        if self.chance(0.2):
            signal += self.between(0.05, 0.8) * self.creeping()
        if self.chance(0.2):
            signal += self.between(0.1, 1.5) * self.lag(self.wander(30, 400), 4, 48)
        if self.chance(0.25):
            signal += self.random.normal(0, 2) * np.log1p(self.age / self.between(5, 100))
        if self.chance(0.25):
            signal += self.between(0.05, 0.8) * self.sign() * self.lag(self.shared_movement, 0.05, 4)
        if self.is_wet and self.chance(0.5):
            signal += self.between(0.1, 3) * self.sign() * self.wetting()
        if self.has_traffic and self.chance(0.4):
            signal += self.between(0.2, 4) * self.sign() * self.traffic
        if self.is_tidal and self.chance(0.7):
            # The water may reach the foundation only at high tide.
            load = np.maximum(self.tide - self.random.uniform(-0.3, 1), 0) if self.chance(0.5) else self.tide
            signal += self.between(0.15, 3) * self.sign() * self.sized(self.lag(load, 0.1, 2))
        return signal

    def target(self) -> Floats:
        if self._signals and self.chance(0.25):  # a twin on the other side of the girder
            twin = self._signals[self.random.integers(len(self._signals))]
            signal = self.lag(twin, 0.02, 2) + self.between(0.05, 0.7) * self.movement()
        else:
            signal = self.movement()
        self._signals.append(signal)
        reading = signal + self.roughness * self.between(0.008, 0.8) * self.noise()
        if self.chance(0.3):
            reading += self.roughness * self.between(0.01, 0.4) * self.sign() * self.shared_noise
        if self.chance(0.1 if self.is_sound else 0.25):
            jumps = self.events(0.02, 0.4) * self.random.choice([-1, 1], self.count)
            jumps *= self.between(0.2, 3 if self.chance(0.8) else 100)
            rebound = self.between(0.5, 100) * self.hour
            reading += jumps.cumsum() + self.chance(0.4) * self.between(0.3, 3) * rebound * lag(jumps, rebound)
            # The work that moves a gauge often stops its logger too.
            for start in np.flatnonzero(jumps) + int(self.between(1, 60) * self.hour) if self.chance(0.3) else ():
                reading[start : start + int(self.between(2, 40) * self.hour)] = np.nan
        if self.chance(0.12):
            reading += self.between(0.5, 5) * self.sign() * self.events(0.1, 2)
        if self.chance(0.1):
            resolution = self.between(0.03, 0.8)
            reading = np.round(reading / resolution) * resolution
        return self.sign() * self.failing(reading)

    def driver(self) -> Floats:
        kind = self.random.random()
        if kind < 0.08:
            return self.failing(self.sun.copy())
        if kind < 0.14:  # humidity
            return self.failing(self.wetting() - self.sized(self.air - self.lag(self.air, 20, 60)) + self.wander(5, 50))
        measured = self.air if kind < 0.4 else 3 * self.layered() if self.is_sound else self.place()
        return self.failing(measured + self.between(0.005, 0.3) * self.wander(0.01, 2))

    def failing(self, reading: Floats) -> Floats:
        """With gaps, and at times with bursts of junk or stuck spells."""
        self.junk.append(np.zeros(self.count, bool))
        for span in self.spans(0.03, 0.3, 20) if self.chance(0.05) else ():
            self.junk[-1][span] = True
            reading[span] += self.between(3, 300) * (self.sign() + self.random.random() * self.noise()[span])
        for span in self.spans(0.02, 0.1, 150) if self.chance(0.04) else ():
            reading[span] = reading[span.start - 1]
        return reading + self.gaps() if self.chance(0.3) else reading
