"""From closed grid steps to forecasts, with numpy and a runner. The gateway, `forecast` and `replay` all use it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeshm.arrays import Floats
from edgeshm.forecast import bands
from edgeshm.forecast.cleaning import MEMORY, Cleaner
from edgeshm.forecast.ring import Ring, RingSeries
from edgeshm.forecast.separation import thermal
from edgeshm.forecast.views import ChannelView, open_view, predict
from edgeshm.forecast.weather import WeatherForecast, WeatherForecasts, from_arrays, to_arrays
from edgeshm.forecast.windows import Series
from edgeshm.model import TrainedModel
from edgeshm.model.runner import Runner
from edgeshm.readings import Channel
from edgeshm.readings.time import DAY, HOUR
from edgeshm.site import Site

# The bands follow the errors of the forecasts made every 9 hours, so that they start at varied hours.
FEEDBACK_DAYS = 8
_FEEDBACK_EVERY = 9 * HOUR
# The calibration from training counts for as much as this many of those forecasts.
_CALIBRATION_WEIGHT = 8
# A miss of this many half bands is a burst or a step, and says nothing of the days after it.
_JUMP_WIDTHS = 6
_MOST_ISSUES = 2000
_FOREVER = 2**62


@dataclass(frozen=True)
class Forecast:
    """A 90% band for each step after `origin`. The arrays are (lead, target), and NaN for a dead target."""

    origin: int
    step: int
    channels: tuple[Channel, ...]
    lower: Floats
    median: Floats
    upper: Floats

    def probability_above(self, target: int, level: float) -> Floats:
        """At each lead, from a logistic distribution on each side of the median that fits the band."""
        lower, median, upper = self.lower[:, target], self.median[:, target], self.upper[:, target]
        half_band = np.maximum(np.where(level > median, upper - median, median - lower), 1e-300)
        return (1 - np.tanh(np.log(19) / 2 * (level - median) / half_band)) / 2


class Forecaster:
    """A forecast is a function of the last weeks' steps and weather alone, so it never depends on which other
    forecasts were asked for, or on a restart. Earlier forecasts are remembered only to save making them again."""

    def __init__(self, model: TrainedModel, runner: Runner, site: Site) -> None:
        self._manifest, self._runner = model.manifest, runner
        self._fit, self._grid = model.manifest.forecast, model.manifest.grid
        self._view = open_view(self._fit.view)
        self._targets = tuple(channel for channel in model.manifest.channels if channel.role == "target")
        self._cleaner = Cleaner(model.manifest.cleaning)
        self._validity = site.validity(model.manifest.channels, "UTC")  # its ranges need no zone
        self._span = self._view.context + (model.manifest.separation.window if self._fit.predict == "thermal" else 0)
        self._feedback = FEEDBACK_DAYS * DAY // self._grid.step
        self._every = max(_FEEDBACK_EVERY // self._grid.step, 1)
        self._cleaned = Ring(self._span + self._feedback, model.manifest.detectors.centre)
        self._raw = Ring(self._feedback, model.manifest.detectors.centre[: len(self._targets)])
        self._last: int | None = None
        self._stale_after = site.weather.stale_after if site.weather else None
        self._weather = WeatherForecasts((), self._stale_after or 0)
        self._made: dict[int, Floats] = {}
        self._tallies: dict[int, Floats] = {}

    @property
    def remembered(self) -> int:
        """How many of the last steps a forecast depends on."""
        return self._cleaned.length

    def advance(self, first: int, rows: Floats) -> None:
        """Take closed steps (step, channel), from number `first` on. Steps that are skipped are gaps."""
        if self._last is not None and first <= self._last:
            first, rows = self._last + 1, rows[self._last + 1 - first :]
        if not len(rows):
            return
        if self._last is not None and first > self._last + 1:
            gap = min(first - self._last - 1, self._cleaned.length + MEMORY)
            self._append(first - gap, np.full((gap, rows.shape[1]), np.nan))
        self._append(first, self._validity.possible_only(rows))

    def amend(self, first: int, rows: Floats) -> None:
        """Fill steps that were taken before with readings that came late. These are not cleaned."""
        if self._last is None:
            return
        for ring in (self._cleaned, self._raw):
            ring.fill(first, self._validity.possible_only(rows), self._last)
        self._made = {origin: made for origin, made in self._made.items() if origin < first}
        self._tallies = {
            origin: tally for origin, tally in self._tallies.items() if origin + self._view.horizon < first
        }

    def take_weather(self, issue: WeatherForecast) -> None:
        if self._stale_after is None or not self._view.uses_weather:
            return
        if (issue.sun is not None) != self._view.weather_service:
            return  # the model was trained on the other kind
        self._weather.add(issue)
        oldest = -_FOREVER if self._last is None else self._grid.time(self._last) - FEEDBACK_DAYS * DAY
        kept = self._weather.between(oldest, _FOREVER)
        self._weather = WeatherForecasts(kept[-_MOST_ISSUES:], self._stale_after)
        for remembered in (self._made, self._tallies):
            for origin in [origin for origin in remembered if self._grid.time(origin) >= issue.issued]:
                del remembered[origin]

    def forecast(self) -> Forecast:
        """From the last step taken."""
        assert self._last is not None
        quantiles = bands.widen(self._calibrated(self._last), self._recent_widths(self._last))
        return Forecast(self._grid.time(self._last), self._grid.step, self._targets, *np.moveaxis(quantiles, 2, 0))

    def state(self) -> dict[str, NDArray[Any]]:
        return {
            "last": np.array([] if self._last is None else [self._last], np.int64),
            "cleaned": self._cleaned.distances,
            "raw": self._raw.distances,
            **{f"cleaner_{name}": array for name, array in self._cleaner.state().items()},
            **to_arrays(self._weather.between(-_FOREVER, _FOREVER)),
        }

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._last = int(state["last"][0]) if len(state["last"]) else None
        self._cleaned.restore(state["cleaned"])
        self._raw.restore(state["raw"])
        self._cleaner.restore({name: state[f"cleaner_{name}"] for name in self._cleaner.state()})
        self._weather = WeatherForecasts(from_arrays(state) if self._stale_after else (), self._stale_after or 0)
        self._made, self._tallies = {}, {}

    def _append(self, first: int, rows: Floats) -> None:
        self._cleaned.write(first, self._cleaner.run(rows)[0])
        self._raw.write(first, rows[:, : len(self._targets)])
        self._last = first + len(rows) - 1

    def _inputs(self, last: int, count: int) -> Floats:
        """What the network reads for the `count` steps up to `last`."""
        if self._fit.predict == "raw":
            return self._cleaned.read(last, count)
        separation = self._manifest.separation
        return thermal(separation, self._cleaned.read(last, count + separation.window))[-count:]

    def _calibrated(self, origin: int) -> Floats:
        """The forecast from `origin`, with the bands that training calibrated."""
        if origin in self._made:
            return self._made[origin]
        view = self._view
        first = origin - view.context + 1
        if self._fit.predict == "raw":
            series: Series = RingSeries(self._cleaned, first, self._grid.time(first))
        else:
            series = Series(self._inputs(origin, view.context), self._grid.time(first), 0)
        made = predict(view, self._runner, series, np.array([view.context - 1]), self._weather)[0]
        made = bands.widen(made, self._fit.widths)
        if origin % self._every == 0:
            self._made[origin] = made
        return made

    def _recent_widths(self, now: int) -> Floats:
        """Only forecasts whose horizon has passed count, and none from rows that the network was trained on."""
        horizon = self._view.horizon
        first = max(now - self._feedback, self._grid.number_at(self._manifest.scores.end))
        origins = range(first + -first % self._every, now - horizon + 1, self._every)
        self._tallies = {origin: self._tally(origin) for origin in origins}
        self._made = {origin: made for origin, made in self._made.items() if origin > now - horizon}
        tallies = sum(self._tallies.values(), bands.tally(np.empty((0, len(self._targets)))))
        evidence = tallies.sum(1) / horizon
        return bands.conformal_widths(tallies) ** (evidence / (evidence + _CALIBRATION_WEIGHT))

    def _tally(self, origin: int) -> Floats:
        if origin in self._tallies:
            return self._tallies[origin]
        end, horizon = origin + self._view.horizon, self._view.horizon
        actual = (self._raw.read if self._fit.predict == "raw" else self._inputs)(end, horizon)[:, : len(self._targets)]
        if np.isnan(actual).all():
            return bands.tally(actual)
        needed = bands.needed_widths(self._calibrated(origin), actual)
        # Models from release 0.1.0 must keep their bands.
        if isinstance(self._view, ChannelView) and self._view.features:
            needed[needed > _JUMP_WIDTHS] = np.nan
        return bands.tally(needed)
