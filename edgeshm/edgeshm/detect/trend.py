"""Slow movement in one target's daily means, told apart from the weather, the seasons and noise.

The response to temperature is learnt from changes over a few days, which creep is too slow to bend. What is left is
the sum of movement, a yearly cycle and noise, and a Gaussian process shares it out. In the first year a season and
creep can look the same, and the result's doubt says so. After that, the cycle is known.
"""

from typing import NamedTuple

import numpy as np

from edgeshm.arrays import Floats, Ints, mean, median
from edgeshm.readings.swing import lasting_level

MONTH, YEAR = 30.44, 365.25
FEWEST_DAYS = 14

_CHANGE_DAYS = (3, 7)
_LAG_DAYS = (4, 12)
_SPELL_DAYS = 21
# Changes over a few days overlap, so this many count as one.
_OVERLAP = 6
_SHORT_GAP, _LONG_GAP = 3, 14
_LEAST_STEP, _STEP_SPREADS = 1.5, 8

# The priors are standard deviations, in swings. A season moves a structure more than weather does, and later.
_SEASONAL_GAIN, _SEASONAL_DELAY, _DELAY_DAYS = 0.35, 0.25, 45
# A yearly cycle that temperature does not explain: the least, and multiples of the explained and other weather.
_CYCLE, _CYCLE_PER_WEATHER, _CYCLE_PER_NOISE, _CYCLE_WITH_NO_DRIVER = 0.2, 0.5, 2.5, 7
_GRADED = 0.75
_MOST_UNSEEN = 50
_RATE = 3 / MONTH
_WANDER_A_MONTH = np.array([0.02, 0.06, 0.2, 0.6, 2, 6, 20])
_BEND, _BEND_DAYS = 8, 100
# The evidence must be this much against a freer movement, as twice the log of the odds.
_DECISIVE = 3
_NOISE_DAYS = (4, 30)


class Estimate(NamedTuple):
    """`spread` is a standard deviation."""

    value: float
    spread: float

    def sure(self, spreads: float) -> float:
        """The size that is left after so much doubt. It has no sign."""
        return float(max(self.value**2 - (spreads * self.spread) ** 2, 0) ** 0.5)

    def graded(self, spreads: float) -> float:
        """The size that decides a level. A change must pass all the doubt to be real, and is then sized with less."""
        return self.sure(_GRADED * spreads) if self.sure(spreads) else 0


class Trend:
    def __init__(self, days: Ints, means: Floats, driver: Floats | None) -> None:
        """`days` ascend, and there are at least FEWEST_DAYS. `means` are in swings. Nothing is missing."""
        self.first, self.last = int(days[0]), int(days[-1])
        days, means = days - self.last, means - np.median(means)
        weather = _features(days, driver)
        weights, weights_covariance = _weather_response(days, means, weather)
        explained = weather @ weights
        level = lasting_level(means - explained)
        self._days, self._stepped = days, _steps(days, level)
        level -= self._stepped
        self._jump_days, self._jump_spreads = _jumps(days, level)

        # Older days are averaged in longer blocks, so that the cost grows slowly with the record.
        _, block = np.unique(-np.floor((-days / 2) ** 0.62), return_inverse=True)
        averaging = (block == np.arange(block[-1] + 1)[:, None]) / np.bincount(block)[:, None]
        self._times, blocks = averaging @ days, averaging @ level
        apart = np.abs(self._times[:, None] - self._times)

        noise = max(_weather_spread(days, means - explained - self._stepped), 0.02)
        per_noise = _CYCLE_PER_NOISE if weather.size else _CYCLE_WITH_NO_DRIVER
        cycle = np.linalg.norm((_CYCLE, _CYCLE_PER_WEATHER * _weather_spread(days, explained), per_noise * noise))
        unseen = [] if driver is None else _across_gaps(days, means, driver)
        delayed = _lagged(days, explained, _DELAY_DAYS) - explained
        errors = averaging @ np.column_stack((_SEASONAL_GAIN * explained, _SEASONAL_DELAY * delayed, *unseen))
        angle, mean_weather = 2 * np.pi * apart / YEAR, averaging @ weather
        self._season = cycle**2 * (np.cos(angle) + 0.15 * np.cos(2 * angle))
        self._season += errors @ errors.T + mean_weather @ weights_covariance @ mean_weather.T
        others = self._season + noise**2 * sum(np.exp(-apart / span) for span in _NOISE_DAYS) + 100**2
        self._jumps = (days >= self._jump_days[:, None]) @ averaging.T
        others += (self._jumps.T * self._jump_spreads**2) @ self._jumps
        others += np.diag(noise**2 / np.bincount(block))

        # How freely the gauge wanders is chosen by the evidence. The more it does, the less is learnt of its seasons.
        self._wander = _WANDER_A_MONTH[:, None, None]
        options = others + self._movement(self._times[:, None], self._times)
        solved = np.linalg.solve(options, np.broadcast_to(blocks[:, None], (*options.shape[:2], 1)))[..., 0]
        misfit = solved @ blocks + np.linalg.slogdet(options)[1]
        best = int(np.flatnonzero(misfit <= misfit.min() + _DECISIVE)[-1])
        self._wander, self._covariance, self._solved = _WANDER_A_MONTH[best], options[best], solved[best]

    def creep(self, since: float) -> Estimate:
        """The gradual movement from the day `since` to the last."""
        return self._estimate(since, np.zeros(len(self._jumps)))

    def movement(self, since: float) -> Estimate:
        """The same with the steps."""
        start = since - self.last
        moved = self._estimate(since, self._jump_spreads**2 * (self._jump_days > start))
        return Estimate(
            moved.value + float(self._stepped[-1] - np.interp(start, self._days, self._stepped)), moved.spread
        )

    def steps(self, since: float) -> float:
        return self.movement(since).value - self.creep(since).value

    def _estimate(self, since: float, jump_variances: Floats) -> Estimate:
        start = max(since, self.first) - self.last
        shared = jump_variances @ self._jumps - self._movement(start, self._times)
        variance = (
            self._movement(start, start) + jump_variances.sum() - shared @ np.linalg.solve(self._covariance, shared)
        )
        return Estimate(float(shared @ self._solved), max(float(variance), 0) ** 0.5)

    def rate(self, over: float) -> Estimate:
        """The mean creep a month, over the last days."""
        months = min(over, self.last - self.first) / MONTH
        return Estimate(*(part / months for part in self.creep(self.last - over)))

    def _movement(self, one: Floats | float, other: Floats | float) -> Floats:
        """The covariance of movement, measured back from the last day: a steady creep, a creep that speeds up or
        stops within months, and a random walk."""

        def alike(days: Floats | float) -> Floats:
            return np.exp(-0.5 * (np.asarray(days) / _BEND_DAYS) ** 2)

        bend = _BEND**2 * (alike(one - other) - alike(one) - alike(other) + 1)
        return _RATE**2 * one * other + self._wander**2 * (bend - np.maximum(one, other) / MONTH)


def best_drivers(days: Ints, targets: Floats, drivers: Floats) -> Ints:
    """For each column of `targets`, the driver whose changes are most like its own, or -1. Gaps are NaN.
    A driver must cover most of the target's days, and its last ones."""
    if not drivers.shape[1] or not len(days):
        return np.full(targets.shape[1], -1)
    later, earlier = _pairs(days)
    own, theirs = (np.nan_to_num(np.sign(values[later] - values[earlier])) for values in (targets, drivers))
    has_target, has_driver = ~np.isnan(targets), (~np.isnan(drivers)).astype(float)
    is_last = has_target & (has_target[::-1].cumsum(axis=0)[::-1] <= 7)
    covers = has_target.T @ has_driver >= np.maximum(0.7 * has_target.sum(axis=0), FEWEST_DAYS)[:, None]
    covers &= is_last.T @ has_driver >= 4
    # A thermometer that has stuck may still flicker.
    moves = np.abs(np.diff(drivers, axis=0))
    covers &= ~(median(moves[-21:], 0) < 0.1 * np.nan_to_num(mean(moves, 0)))
    return np.where(covers.any(axis=1), np.where(covers, np.abs(own.T @ theirs), -1).argmax(axis=1), -1)


def _features(days: Ints, driver: Floats | None) -> Floats:
    """The driver, its lags and its square, in units of its usual change over a few days."""
    if driver is None or not (spread := _weather_spread(days, driver)):
        return np.empty((len(days), 0))
    scaled = (driver - driver.mean()) / (1.5 * spread)
    lags = [np.interp(days - 1, days, scaled), *(_lagged(days, scaled, span) for span in _LAG_DAYS)]
    # A bearing may stick in the cold, or a joint close in the heat. The square lets each season have its own slope.
    return np.column_stack((scaled, *lags, scaled**2 / 16))


def _weather_response(days: Ints, means: Floats, weather: Floats) -> tuple[Floats, Floats]:
    """Robust ridge regression of changes on changes. Gives the weights and their covariance."""
    later, earlier = _pairs(days)
    changes, width = means[later] - means[earlier], weather.shape[1]
    if not width or len(changes) < 2 * _OVERLAP:
        return np.zeros(width), np.zeros((width, width))
    table = np.column_stack((weather[later] - weather[earlier], changes))
    # Each spell has its own rate of creep. Otherwise a movement in spring would be learnt as a response to warmth.
    spell = -days[later] // _SPELL_DAYS
    spans = (spell == np.unique(spell)[:, None]) * (days[later] - days[earlier])
    errors = np.abs(changes - np.median(changes))
    prior = np.eye(width) / _spread(errors) ** 2
    for _ in range(3):
        trust = 1 / (_OVERLAP * (_spread(errors) ** 2 + errors**2 / 4))
        left = table - spans.T @ ((spans * trust) @ table / (spans**2 @ trust)[:, None])
        weighted = left[:, :-1].T * trust
        covariance = np.linalg.inv(weighted @ left[:, :-1] + prior)
        weights = covariance @ weighted @ left[:, -1]
        errors = np.abs(left[:, -1] - left[:, :-1] @ weights)
    return weights, covariance


def _across_gaps(days: Ints, means: Floats, driver: Floats) -> list[Floats]:
    """For each long gap, how wrong the response may be across the temperatures in it, which were never seen."""
    errors = []
    for at in np.flatnonzero(np.diff(days) > _LONG_GAP) + 1:
        sides = [side for side in (slice(max(at - 21, 0), at), slice(at, at + 21)) if len(days[side]) > 3]
        slopes = [_spread(np.abs(np.diff(means[side]))) / _spread(np.abs(np.diff(driver[side]))) for side in sides]
        cold, warm = sorted((np.median(driver[max(at - 7, 0) : at]), np.median(driver[at : at + 7])))
        error = _SEASONAL_GAIN * max(slopes, default=0) * (driver.clip(cold, warm) - cold)
        errors.append(error.clip(max=_MOST_UNSEEN))
    return errors


def _steps(days: Ints, level: Floats) -> Floats:
    """For each day, the sum of the sudden changes up to it. One that comes at noon shows on two days."""
    moves, close = np.diff(level), np.diff(days) <= _SHORT_GAP
    sudden = close & (np.abs(moves) > _least_step(moves) * np.diff(days) ** 0.5)
    return np.append(0, np.cumsum(moves * (close & (np.convolve(sudden, np.ones(3), "same") > 0))))


def _jumps(days: Ints, level: Floats) -> tuple[Ints, Floats]:
    """The day after each longer gap that hides a change, and a wide prior for that. The seasons may explain it."""
    moves, gaps = np.diff(level), np.diff(days)
    at = np.flatnonzero((gaps > _SHORT_GAP) & (np.abs(moves) > _least_step(moves) * gaps**0.25))
    return days[at + 1], 3 * np.abs(moves[at])


def _least_step(moves: Floats) -> float:
    return max(_LEAST_STEP, _STEP_SPREADS * _spread(np.abs(moves)))


def _weather_spread(days: Ints, values: Floats) -> float:
    """How much the values vary from week to week, apart from any steady slope."""
    middle = (np.interp(days - 5, days, values) + np.interp(days + 5, days, values)) / 2
    return _spread(np.abs(values - middle)) if np.ptp(values) else 0


def _spread(sizes: Floats) -> float:
    """A standard deviation from the upper quartile, which a few steps do not move."""
    at = int(0.75 * len(sizes))
    return max(float(np.partition(sizes, at)[at]) / 1.15, 1e-9)


def _pairs(days: Ints) -> tuple[Ints, Ints]:
    """The rows that lie _CHANGE_DAYS apart: the later of each pair, and the earlier."""
    wanted = np.concatenate([days - span for span in _CHANGE_DAYS])
    earlier = days.searchsorted(wanted)
    found = np.flatnonzero(days[earlier] == wanted)
    return found % len(days), earlier[found]


def _lagged(days: Ints, values: Floats, span: int) -> Floats:
    """A first-order lag. Gaps are bridged, and it starts settled."""
    weights = np.exp(-np.arange(4 * span) / span)
    before = np.full(len(weights) - 1, values[:span].mean())
    every_day = np.interp(np.arange(days[0], days[-1] + 1), days, values)
    return np.convolve(np.append(before, every_day), weights / weights.sum(), "valid")[days - days[0]]
