"""Each target as its own window, scaled by itself, so that one network serves every channel of every site.

The network gives a correction to the daily profile, and a band, for each half hour.
"""

from functools import cache
from typing import ClassVar, Literal

import numpy as np

from edgeshm.arrays import Bools, Floats, Ints, Stored, StoredFloats
from edgeshm.clock import DAY, HOUR
from edgeshm.forecasting.daily import DAYS, Days, describe, hour_centres
from edgeshm.forecasting.response import respond
from edgeshm.forecasting.tokens import FUTURE_FEATURES, KNOTS, PAST_PARTS, TOKEN_HOURS, Window, make_tokens
from edgeshm.forecasting.windows import Encoded, Series, Shape, interpolation

_KNOTS_AN_HOUR = KNOTS // TOKEN_HOURS


class ChannelView(Stored):
    """The targets are the first columns. For each there is the driver that explains it best, or -1, its usual
    change from a day earlier, and its usual profile by hour since midnight UTC. The change is negative for a target
    that falls as its driver rises: the network then sees it upside down, so that all channels look alike. It is
    NaN for a target that had not yet moved."""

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
            past_features=sum(PAST_PARTS.values()),
            future_length=self.hours // TOKEN_HOURS,
            future_features=FUTURE_FEATURES,
            outputs=KNOTS * 3,
        )

    def encode(self, series: Series, origins: Ints, rows: Ints, outlook: Floats | None = None) -> Encoded:
        """One window for each origin and row, a row being a target. `outlook` (window, hours + 1) is the weather
        forecast from the origin on, or NaN."""
        per_day = DAY // self.step
        steps = series.past(origins, rows, self.context)
        hour = (series.start + origins * self.step) % DAY / HOUR
        coming = (np.rint(hour).astype(int)[:, None] + np.arange(24)) % 24
        target = describe(steps, per_day, self.profiles[rows[:, None], coming])
        usual = self.changes[rows]
        scale = np.sign(usual) * (target.change * target.evidence + 0.3 * np.abs(usual)) / (target.evidence + 0.3)
        scale = np.where(np.isnan(usual) & (target.change > 0), target.change, scale)

        driver, outlook = self._driver(series, origins, rows, outlook)
        forecast_given = np.asarray(~np.isnan(outlook).any(1))
        response = respond(target, driver, self._courses(driver, outlook, forecast_given))

        last_day = steps[:, -per_day:] - target.level[:, None] - target.profile @ _profile_at(self.step, per_day)
        past, future = make_tokens(Window(self.step, hour, scale, target, last_day, driver, response, forecast_given))
        base = target.level[:, None] + target.profile @ _profile_at(self.step, self.horizon)
        return Encoded(past, future, base[:, :, None], scale[:, None, None])

    def truth(self, series: Series, origins: Ints, rows: Ints, encoded: Encoded) -> Floats:
        """What the network's medians should have been: (window, token, knot), NaN where nothing was read."""
        wanted = (series.ahead(origins, rows, self.horizon) - encoded.base[:, :, 0]) / encoded.scale[:, :, 0]
        to_knots = _steps_to_knots(self.step, self.horizon, self.hours)
        weight = ~np.isnan(wanted) @ to_knots
        knots = np.nan_to_num(wanted) @ to_knots / np.where(weight > 0.49, weight, np.nan)
        return knots.reshape(len(rows), self.hours // TOKEN_HOURS, -1)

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
            usable = np.asarray(~np.isnan(outlook).any(1) & ~np.isnan(lately).all(1))
            columns, outlook = (
                np.where(usable, self.weather_driver, columns),
                np.where(usable[:, None], outlook, np.nan),
            )
        # Many targets share a driver, which need be described only once.
        _, first, spread = np.unique(origins * 65536 + columns, return_index=True, return_inverse=True)
        steps = series.past(origins[first], columns[first], self.context)
        steps[columns[first] < 0] = np.nan
        return Days(*(part[spread] for part in vars(describe(steps, per_day)).values())), outlook

    def _courses(self, driver: Days, outlook: Floats, given: Bools) -> Floats:
        """Two ways that the driver may go on. With a weather forecast: keeping its present error, or as issued.
        Without: staying as far from its profile as it is now, or settling back to the last days' level."""
        leads = np.arange(self.hours + 1)
        issued = outlook + hour_centres(self.step, 0, 0) * np.gradient(outlook, axis=1)
        issued -= driver.level[:, None] + driver.profile[:, (leads - 1) % 24]
        present = driver.departure[:, -1:]
        settling = present + (driver.departure[:, -72:].mean(1, keepdims=True) - present) * (1 - np.exp(-leads / 12))
        forecast = np.stack([issued - issued[:, :1] + present, issued], 1)
        plain = np.stack([np.broadcast_to(present, settling.shape), settling], 1)
        return np.nan_to_num(np.where(given[:, None, None], forecast, plain)[:, :, 1:]).astype(np.float32)


@cache
def _profile_at(step: int, count: int) -> Floats:
    return interpolation(hour_centres(step, 1, 24), np.arange(1, count + 1) * step / HOUR, period=24)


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
