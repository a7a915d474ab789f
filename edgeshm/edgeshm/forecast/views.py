"""A view turns windows of readings into a network's two input arrays, and the network's output back into readings."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np

from edgeshm.arrays import Bools, Floats, Ints, fill, mean
from edgeshm.forecast.channel_features import ChannelWindow, own_features, site_features
from edgeshm.forecast.features import DAYS, HOURS, Days, describe, hour_centres, respond
from edgeshm.forecast.forcing import Outlook, forcing
from edgeshm.forecast.jumps import remove_jumps
from edgeshm.forecast.neighbours import describe_movement
from edgeshm.forecast.repeats import REPEATED_DAYS
from edgeshm.forecast.tokens import KNOTS, OWN_FEATURES, TOKEN_HOURS, lay_out, token_shape
from edgeshm.forecast.weather import WeatherForecasts
from edgeshm.forecast.windows import Encoded, Series, interpolation, squash
from edgeshm.model.manifest import ChannelViewFit, Shape, SiteViewFit
from edgeshm.model.runner import Runner
from edgeshm.readings.time import DAY, HOUR

_KNOTS_AN_HOUR = KNOTS // TOKEN_HOURS


@dataclass(frozen=True)
class _LastDays:
    steps: Floats
    doubt: Floats


class ChannelView(ChannelViewFit):
    """Each target as its own window, scaled by itself, so that one network serves every channel of every site.

    The network gives a correction to the daily profile, and a band, for each half hour.
    """

    @property
    def context(self) -> int:
        return DAYS * (DAY // self.step)

    @property
    def hours(self) -> int:
        """The network always forecasts whole days."""
        return 24 * -(-self.horizon * self.step // DAY)

    @property
    def names(self) -> tuple[str, ...]:
        return self.features or tuple(OWN_FEATURES)

    @property
    def uses_weather(self) -> bool:
        return self.weather_service or self.weather_driver is not None

    @property
    def shape(self) -> Shape:
        return token_shape(self.names, len(self.drivers), self.hours)

    def outlook(self, weather: WeatherForecasts | None, times: Ints) -> Outlook | None:
        """What `encode` needs of the weather, for origins at these `times`."""
        if not (weather and self.uses_weather):
            return None
        distinct, which = np.unique(times, return_inverse=True)
        values = weather.outlook(distinct, self.hours, HOURS - 1 if self.weather_service else 0)
        return Outlook(values, which, np.asarray(~np.isnan(values[:, 0, -1]))[which])

    def encode(self, series: Series, origins: Ints, rows: Ints, weather: Outlook | None = None) -> Encoded:
        """One window for each origin and row, a row being a target."""
        return _joined(len(rows), ((block,) for block in self.blocks(series, origins, rows, weather)))[0]

    def blocks(self, series: Series, origins: Ints, rows: Ints, weather: Outlook | None) -> Iterator[Encoded]:
        """The same windows, a few at a time."""
        drivers, given = self._drivers(series, origins, rows, weather)
        columns = np.column_stack([rows, drivers])
        if self.features:
            columns = np.column_stack([columns, np.array(self.drivers)[rows], np.array(self.neighbours)[rows]])
        # Many targets share a driver or a neighbour, which need be described only once.
        _, first, where = np.unique(origins[:, None] * 65536 + columns, return_index=True, return_inverse=True)
        at, distinct = origins[first // columns.shape[1]], columns.ravel()[first]
        described = _joined(len(first), (self._describe(series, at[part], distinct[part]) for part in _parts(len(at))))
        where = where.reshape(columns.shape)
        for part in _parts(len(rows)):
            outlook = weather.at(part, given[part]) if weather else None
            yield self._encode(series, origins[part], rows[part], described, where[part], outlook)

    def truth(self, series: Series, origins: Ints, rows: Ints, encoded: Encoded) -> Floats:
        """What the network's medians should have been: (window, token, knot), NaN where nothing was read."""
        wanted = (series.ahead(origins, rows, self.horizon) - encoded.base[:, :, 0]) / encoded.scale[:, :, 0]
        to_knots = _steps_to_knots(self.step, self.horizon, self.hours)
        weight = ~np.isnan(wanted) @ to_knots
        knots = np.nan_to_num(wanted) @ to_knots / np.where(weight > 0.49, weight, np.nan)
        return knots.reshape(len(rows), self.hours // TOKEN_HOURS, -1)

    def decode(self, encoded: Encoded, output: Floats) -> Floats:
        """(window, lead, [lower, median, upper])."""
        middle, below, above = np.moveaxis(output.reshape(len(output), -1, 3), 2, 0)
        knots = np.stack([middle - np.logaddexp(0, below), middle, middle + np.logaddexp(0, above)], 1)
        steps = (knots @ _knots_to_steps(self.step, self.horizon, self.hours)).transpose(0, 2, 1)
        return encoded.base + encoded.scale * np.where(encoded.scale < 0, steps[:, :, ::-1], steps) + encoded.room

    def _drivers(self, series: Series, origins: Ints, rows: Ints, weather: Outlook | None) -> tuple[Ints, Bools]:
        """The column to follow in each window, and whether its weather forecast can be used. A forecast of a measured
        driver is used only while that is measured too."""
        columns = np.array(self.drivers)[rows]
        if weather is None:
            return columns, np.zeros(len(rows), bool)
        if self.weather_driver is None:
            return columns, weather.given
        lately = series.past(origins, np.array(self.weather_driver), max(DAY // self.step // 4, 1))
        usable = weather.given & ~np.isnan(lately).all(1)
        return np.where(usable, self.weather_driver, columns), usable

    def _hour(self, series: Series, origins: Ints) -> Floats:
        return (series.start + origins * self.step) % DAY / HOUR

    def _last_day(self, steps: Floats, days: Days) -> Floats:
        """The departure at each step of the last day."""
        per_day = DAY // self.step
        return steps[:, -per_day:] - days.level[:, None] - days.profile @ _profile_at(self.step, per_day)

    def _describe(self, series: Series, origins: Ints, columns: Ints) -> tuple[Any, ...]:
        steps, is_target = series.past(origins, columns, self.context), (columns >= 0) & (columns < len(self.drivers))
        steps[columns < 0] = np.nan
        doubt: Floats = np.zeros(len(steps))
        if self.features:
            # A day's hourly changes add up to at least twice its range.
            widest_range = np.where(is_target, 24 * np.abs(self.changes[columns * is_target]), np.nan)
            doubt = remove_jumps(steps, is_target, widest_range)
        coming = (np.rint(self._hour(series, origins)).astype(int)[:, None] + np.arange(24)) % 24
        usual = self.profiles[(columns * is_target)[:, None], coming] * is_target[:, None]
        last_days = _LastDays(steps[:, -REPEATED_DAYS * DAY // self.step :], doubt)
        parts = describe(steps, DAY // self.step, usual), last_days
        return (*parts, describe_movement(steps, parts[0], self._last_day(steps, parts[0]))) if self.features else parts

    def _encode(
        self, series: Series, origins: Ints, rows: Ints, described: tuple[Any, ...], where: Ints, outlook: Floats | None
    ) -> Encoded:
        """A row of `where` finds in `described` a target, the driver to follow, its own driver and its neighbours."""
        target, driver = (_take(described[0], where[:, part]) for part in (0, 1))
        usual = self.changes[rows]
        scale = np.sign(usual) * (target.change * target.evidence + 0.3 * np.abs(usual)) / (target.evidence + 0.3)
        scale = np.where(np.isnan(usual) & (target.change > 0), target.change, scale)

        readings, ahead = described[1].steps[where[:, 0]], forcing(driver, outlook, self.step, self.hours)
        window = ChannelWindow(
            step=self.step,
            hour=self._hour(series, origins),
            scale=scale,
            target=target,
            last_day=self._last_day(readings, target),
            forcing=ahead,
            response=respond(target, ahead.causes, ahead.courses),
        )
        features = own_features(window)
        if self.features:
            own, others = _take(described[2], where[:, 0]), _take(described[2], where[:, 2:])
            readings = readings - target.level[:, None]
            departures = readings - np.tile(target.profile @ _profile_at(self.step, DAY // self.step), REPEATED_DAYS)
            features |= site_features(window, (departures, readings), own, others)
        base = target.level[:, None] + target.profile @ _profile_at(self.step, self.horizon)
        doubt = described[1].doubt[where[:, 0], None]
        room = np.stack([np.minimum(doubt, 0), np.zeros_like(doubt), np.maximum(doubt, 0)], 2)
        return Encoded(*lay_out(features, self.names), base[:, :, None], scale[:, None, None], room)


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


class SiteView(SiteViewFit):
    """The whole site as one window with a token for each step, as the papers' networks see it."""

    uses_weather: ClassVar[bool] = False
    weather_service: ClassVar[bool] = False

    def outlook(self, weather: WeatherForecasts | None, times: Ints) -> None:
        return None

    @property
    def shape(self) -> Shape:
        return Shape(
            batch=1,
            past_length=self.context,
            past_features=2 * len(self.scales) + 2,
            future_length=self.horizon,
            future_features=2,
            outputs=self.targets,
        )

    def encode(self, series: Series, origins: Ints, rows: Ints, weather: Outlook | None = None) -> Encoded:
        """A past token holds every channel, whether each is missing, and the hour."""
        steps = series.past(origins[:, None], np.arange(len(self.scales)), self.context)
        centres = mean(steps) if self.centres is None else np.broadcast_to(self.centres, steps.shape[:2])
        scaled: Floats = (fill(steps) - centres[:, :, None]) / self.scales[:, None]
        scaled = squash(scaled) if self.centres is None else np.nan_to_num(scaled)
        times = series.start + (origins[:, None] + np.arange(1 - self.context, self.horizon + 1)) * self.step
        angle = 2 * np.pi * (times % DAY / DAY)
        hour = np.stack([np.sin(angle), np.cos(angle)], 2).astype(np.float32)
        channels = np.concatenate([scaled, np.isnan(steps)], 1).transpose(0, 2, 1)
        past = np.concatenate([channels, hour[:, : self.context]], 2, dtype=np.float32)
        scale = self.scales[None, None, : self.targets]
        return Encoded(past, hour[:, self.context :].copy(), centres[:, None, : self.targets], scale, np.zeros(1))

    def truth(self, series: Series, origins: Ints, rows: Ints, encoded: Encoded) -> Floats:
        """What the network should have given, NaN where nothing was read."""
        actual = series.ahead(origins[:, None], np.arange(self.targets), self.horizon).transpose(0, 2, 1)
        return (actual - encoded.base) / encoded.scale

    def decode(self, encoded: Encoded, output: Floats) -> Floats:
        """(origin, lead, target, [lower, median, upper]). The band is one scale wide until it is calibrated."""
        return (encoded.base + encoded.scale * output)[..., None] + encoded.scale[..., None] * np.array([-1, 0, 1])


View = ChannelView | SiteView


def open_view(fit: ChannelViewFit | SiteViewFit) -> View:
    return ChannelView(**dict(fit)) if fit.kind == "channel" else SiteView(**dict(fit))


def rows_at_once(rows: int) -> int:
    """Equal parts of at most 32 rows keep the working arrays in the processor's cache, and a gateway small."""
    return math.ceil(rows / math.ceil(rows / 32))


def _parts(rows: int) -> Iterator[slice]:
    return (slice(start, start + rows_at_once(rows)) for start in range(0, rows, rows_at_once(rows)))


def _joined(rows: int, blocks: Iterator[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Each block has some dataclasses of arrays, for one of the `_parts` of the rows."""
    if rows == rows_at_once(rows):
        return next(blocks)
    wholes: list[Any] = []
    for part, block in zip(_parts(rows), blocks, strict=True):
        # Filled in place, because joining the blocks would need twice the memory.
        wholes = wholes or [_take(arrays, np.zeros(rows, int)) for arrays in block]
        for whole, arrays in zip(wholes, block, strict=True):
            for name, array in vars(arrays).items():
                getattr(whole, name)[part] = array
    return tuple(wholes)


def _take(arrays: Any, rows: Ints) -> Any:
    return type(arrays)(*(array[rows] for array in vars(arrays).values()))


def _whole_sites(
    view: View, series: Series, origins: Ints, weather: WeatherForecasts | None
) -> tuple[Series, Ints, Ints, Outlook | None]:
    batch = view.shape.batch
    origins, rows = np.repeat(origins, batch), np.tile(np.arange(batch), len(origins))
    return series, origins, rows, view.outlook(weather, series.start + origins * view.step)


def encode_sites(view: View, series: Series, origins: Ints, weather: WeatherForecasts | None = None) -> Encoded:
    """The whole site at each origin, which is a row of `series`."""
    return view.encode(*_whole_sites(view, series, origins, weather))


def predict(
    view: View,
    runner: Runner,
    series: Series,
    origins: Ints,
    weather: WeatherForecasts | None = None,
    *,
    together: int = 1,
) -> Floats:
    """(origin, lead, target, [lower, median, upper]), with the network's own band.

    Running origins `together` is quicker, but rounding then depends on which origins run together.
    """
    parts = []
    for start in range(0, len(origins), together):
        windows = _whole_sites(view, series, origins[start : start + together], weather)
        # The inputs are the largest arrays, so each block goes to the runner at once. Release 0.1.0 exported graphs
        # that take only a whole site.
        if isinstance(view, ChannelView) and view.features and together == 1:
            blocks: Iterable[Encoded] = view.blocks(*windows)
        else:
            blocks = [view.encode(*windows)]
        parts += [view.decode(block, runner(block.past, block.future)) for block in blocks]
    quantiles = np.concatenate(parts)
    if isinstance(view, SiteView):
        return quantiles
    return quantiles.reshape(len(origins), -1, view.horizon, 3).transpose(0, 2, 1, 3)
