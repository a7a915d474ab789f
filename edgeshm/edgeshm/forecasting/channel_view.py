"""Each target as its own window, scaled by itself, so that one network serves every channel of every site.

The past is one token a day. The future is one token for each three hours, holding what those hours were like on
earlier days. The network gives a correction to the daily profile, and a band, for each half hour.
"""

from functools import cache
from typing import ClassVar, Literal

import numpy as np

from edgeshm.arrays import Floats, Ints, Stored, StoredFloats
from edgeshm.clock import DAY, HOUR
from edgeshm.forecasting.daily import DAYS, Days, describe
from edgeshm.forecasting.response import respond
from edgeshm.forecasting.windows import Encoded, Series, Shape, interpolation, mean, median, squash

_TOKEN_HOURS = 3
_KNOTS_AN_HOUR = 2
PAST_PARTS = {
    "The target's departures from its daily profile": 24,
    "What its driver explains of them": 24,
    "The driver's departures": 12,
    "Gaps in the target": 6,
    "The strength of the day's cycle": 1,
    "Gaps in the driver": 1,
}
_PAST_FEATURES, _FUTURE_FEATURES = 68, 100


class ChannelView(Stored):
    """The targets are the first columns. For each there is the driver that explains it best, or -1, its usual
    change from a day earlier, and its usual profile by hour since midnight UTC. The change is negative for a target
    that falls as its driver rises: the network then sees it upside down, so that all channels look alike."""

    kind: Literal["channel"] = "channel"
    step: int
    horizon: int
    drivers: tuple[int, ...]
    changes: StoredFloats
    profiles: StoredFloats
    weather_driver: int | None = None

    quantiles: ClassVar[bool] = True

    @property
    def context(self) -> int:
        return DAYS * (DAY // self.step)

    @property
    def hours(self) -> int:
        """The network always forecasts whole days."""
        return 24 * -(-self.horizon * self.step // DAY)

    @property
    def shape(self) -> Shape:
        return Shape(
            batch=len(self.drivers),
            past_length=DAYS,
            past_features=_PAST_FEATURES,
            future_length=self.hours // _TOKEN_HOURS,
            future_features=_FUTURE_FEATURES,
            outputs=_TOKEN_HOURS * _KNOTS_AN_HOUR * 3,
        )

    def encode(self, series: Series, origins: Ints, rows: Ints, outlook: Floats | None = None) -> Encoded:
        """One window for each origin and row, a row being a target. `outlook` (window, hours + 1) is the weather
        forecast from the origin on, or NaN."""
        count, per_day = len(rows), DAY // self.step
        steps = series.past(origins, rows, self.context)
        hour = (series.start + origins * self.step) % DAY / HOUR
        coming = (np.rint(hour).astype(int)[:, None] + np.arange(24)) % 24
        target = describe(steps, per_day, self.profiles[rows[:, None], coming])
        usual = self.changes[rows]
        scale = np.sign(usual) * (target.change * target.evidence + 0.3 * np.abs(usual)) / (target.evidence + 0.3)

        driver, outlook = self._driver(series, origins, rows, outlook)
        forecast_given = ~np.isnan(outlook).any(1)
        response = respond(target, driver, self._courses(driver, outlook, forecast_given))

        def scaled(values: Floats) -> Floats:
            return values / scale.astype(np.float32).reshape(-1, *[1] * (values.ndim - 1))

        departure, explained = (scaled(values).reshape(count, DAYS, 24) for values in (target.departure, response.past))
        profile = scaled(target.profile)
        daily = departure.mean(2)
        # How much stronger than usual each day's cycle was: sunny days swing further.
        strength = ((departure - daily[:, :, None]) @ profile[:, :, None])[:, :, 0] / (1 + (profile**2).sum(1))[:, None]
        driver_scale = driver.change[:, None] + driver.profile.std(1, keepdims=True) / 10 + 1e-12
        past = np.concatenate(
            [
                departure,
                explained,
                (driver.departure / driver_scale).reshape(count, DAYS, 12, 2).mean(3),
                ~target.seen.reshape(count, DAYS, 6, 4).any(3),
                2 * strength[:, :, None],
                ~driver.seen.reshape(count, DAYS, 24).any(2, keepdims=True),
            ],
            axis=2,
        )

        last_day = steps[:, -per_day:] - target.level[:, None] - target.profile @ _profile_at(self.step, per_day)
        wiggle = np.diff(last_day)
        half_hour = max(per_day // 48, 1)
        newest = [last_day[:, -1], mean(last_day[:, -half_hour:]), 3 * (median(last_day) - mean(last_day))]
        now = [
            scaled(np.stack(newest, 1)),
            departure[:, -1, -6:],
            explained[:, -1, -4:],
            daily[:, -7:],
            departure[:, -4:-1, -1],
            2 * strength[:, -3:],
            np.log(np.abs(scaled(np.stack([mean(np.abs(wiggle)), target.profile.std(1)], 1))) + 0.03),
            np.stack([2 * response.share, 2 * forecast_given, target.evidence / 3], 1),
            np.stack([np.log1p(seen[:, ::-1].argmax(1)) for seen in (target.seen, driver.seen)], 1),
            np.full((count, 1), np.log(self.step / HOUR)),
        ]
        rise = profile - profile[:, -1:]
        angle = 2 * np.pi * (hour[:, None] + np.arange(1, 25)) / 24
        each_day = [
            departure[:, -7:],
            (departure[:, :-7].mean(1) - daily[:, :-7].mean(1, keepdims=True))[:, None],
            np.stack([profile, rise, rise * strength[:, -1:], rise * strength[:, -4:].mean(1, keepdims=True)], 1),
            explained[:, -1:],
            (driver.profile / (driver.profile.std(1, keepdims=True) + 1e-12))[:, None],
            np.stack([np.sin(angle), np.cos(angle)], 1),
            ~target.seen.reshape(count, DAYS, 24)[:, -1:],
            np.abs(departure - daily[:, :, None]).mean(1, keepdims=True),
        ]
        by_hour = np.tile(np.concatenate(each_day, 1), self.hours // 24)
        # Later days reuse the first day's lead, which is all that the prior knows.
        lead = np.broadcast_to(2 * np.exp(-np.arange(self.hours) / 6), (count, 1, self.hours))
        ahead = scaled(response.ahead)
        by_hour = np.concatenate([by_hour, ahead, ahead[:, :1] * forecast_given[:, None, None], lead], 1)
        tokens = self.hours // _TOKEN_HOURS
        by_token = by_hour.transpose(0, 2, 1).reshape(count, tokens, -1)
        future = np.concatenate([by_token, np.repeat(np.concatenate(now, 1)[:, None], tokens, 1)], 2)

        base = target.level[:, None] + target.profile @ _profile_at(self.step, self.horizon)
        return Encoded(squash(past), squash(future), base[:, :, None], scale[:, None, None])

    def truth(self, series: Series, origins: Ints, rows: Ints, encoded: Encoded) -> Floats:
        """What the network's medians should have been: (window, token, knot), NaN where nothing was read."""
        wanted = (series.ahead(origins, rows, self.horizon) - encoded.base[:, :, 0]) / encoded.scale[:, :, 0]
        to_knots = _steps_to_knots(self.step, self.horizon, self.hours)
        weight = ~np.isnan(wanted) @ to_knots
        knots = np.nan_to_num(wanted) @ to_knots / np.where(weight > 0.49, weight, np.nan)
        return knots.reshape(len(rows), self.hours // _TOKEN_HOURS, -1)

    def decode(self, encoded: Encoded, output: Floats) -> Floats:
        """Whole sites' outputs as (origin, lead, target, [lower, median, upper])."""
        middle, below, above = np.moveaxis(output.reshape(len(output), -1, 3), 2, 0)
        knots = np.stack([middle - np.logaddexp(0, below), middle, middle + np.logaddexp(0, above)], 1)
        steps = (knots @ _knots_to_steps(self.step, self.horizon, self.hours)).transpose(0, 2, 1)
        steps = encoded.base + encoded.scale * np.where(encoded.scale < 0, steps[:, :, ::-1], steps)
        return steps.reshape(-1, len(self.drivers), self.horizon, 3).transpose(0, 2, 1, 3)

    def _driver(self, series: Series, origins: Ints, rows: Ints, outlook: Floats | None) -> tuple[Days, Floats]:
        """The driver to follow in each window: the forecast one where it is both forecast and lately measured."""
        columns, per_day = np.array(self.drivers)[rows], DAY // self.step
        if outlook is None or self.weather_driver is None:
            outlook = np.full((len(rows), self.hours + 1), np.nan)
        else:
            lately = series.past(origins, np.array(self.weather_driver), max(per_day // 4, 1))
            usable = ~np.isnan(outlook).any(1) & ~np.isnan(lately).all(1)
            columns, outlook = (
                np.where(usable, self.weather_driver, columns),
                np.where(usable[:, None], outlook, np.nan),
            )
        # Many targets share a driver, which need be described only once.
        _, first, spread = np.unique(origins * 65536 + columns, return_index=True, return_inverse=True)
        steps = series.past(origins[first], columns[first], self.context)
        steps[columns[first] < 0] = np.nan
        return Days(*(part[spread] for part in vars(describe(steps, per_day)).values())), outlook

    def _courses(self, driver: Days, outlook: Floats, given: Floats) -> Floats:
        """Two ways that the driver may go on. With a weather forecast: keeping its present error, or as issued.
        Without: staying as far from its profile as it is now, or settling back to the last days' level."""
        leads = np.arange(self.hours + 1)
        # An hourly mean of finer steps is centred before the hour.
        early = max(HOUR - self.step, 0) / HOUR / 2
        issued = outlook - early * np.gradient(outlook, axis=1)
        issued -= driver.level[:, None] + driver.profile[:, (leads - 1) % 24]
        present = driver.departure[:, -1:]
        settling = present + (driver.departure[:, -72:].mean(1, keepdims=True) - present) * (1 - np.exp(-leads / 12))
        forecast = np.stack([issued - issued[:, :1] + present, issued], 1)
        plain = np.stack([np.broadcast_to(present, settling.shape), settling], 1)
        return np.nan_to_num(np.where(given[:, None, None], forecast, plain)[:, :, 1:]).astype(np.float32)


@cache
def _profile_at(step: int, count: int) -> Floats:
    centres = np.arange(1, 25) - max(HOUR - step, 0) / HOUR / 2
    return interpolation(centres, np.arange(1, count + 1) * step / HOUR, period=24)


def _leads(step: int, horizon: int, hours: int) -> tuple[Floats, Floats]:
    return np.arange(1, horizon + 1) * step / HOUR, np.arange(1, hours * _KNOTS_AN_HOUR + 1) / _KNOTS_AN_HOUR


@cache
def _steps_to_knots(step: int, horizon: int, hours: int) -> Floats:
    steps, knots = _leads(step, horizon, hours)
    return interpolation(steps, knots) * (knots < steps[-1] + 1 / _KNOTS_AN_HOUR)


@cache
def _knots_to_steps(step: int, horizon: int, hours: int) -> Floats:
    steps, knots = _leads(step, horizon, hours)
    return interpolation(knots, steps)
