"""Scoring forecasts against the readings, and against "same as yesterday"."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeshm.arrays import Bools, Floats, Ints, fill, mean
from edgeshm.forecast import FEEDBACK_DAYS
from edgeshm.forecast.bands import widen
from edgeshm.forecast.cleaning import Cleaner
from edgeshm.forecast.features import DAYS
from edgeshm.forecast.separation import thermal
from edgeshm.forecast.views import encode_sites, open_view, predict
from edgeshm.forecast.windows import ROUNDING, Series
from edgeshm.model import TrainedModel
from edgeshm.model.manifest import TargetScore
from edgeshm.model.runner import Runner
from edgeshm.readings.time import DAY


@dataclass(frozen=True)
class Backtest:
    """Forecasts beside what happened. `origins` are rows, and the other arrays begin (origin, lead, target)."""

    origins: Ints
    quantiles: Floats
    actual: Floats
    yesterday: Floats

    @property
    def lower(self) -> Floats:
        return self.quantiles[..., 0]

    @property
    def median(self) -> Floats:
        return self.quantiles[..., 1]

    @property
    def upper(self) -> Floats:
        return self.quantiles[..., 2]

    @property
    def inside(self) -> Floats:
        """1 where the reading lies inside the band, else 0."""
        return ((self.lower <= self.actual) & (self.actual <= self.upper)).astype(float)

    def where_scored(self, values: Floats) -> Floats:
        """NaN at the points that lack a reading, a forecast or a yesterday."""
        return np.where(np.isnan(self.actual + self.median + self.yesterday), np.nan, values)

    def mean_where_scored(self, values: Floats) -> Floats:
        return mean(self.where_scored(values).reshape(-1, values.shape[2]), 0)

    def errors(self) -> tuple[Floats, Floats]:
        """Each target's mean absolute error, and that of "same as yesterday"."""
        ours, theirs = (self.mean_where_scored(np.abs(guess - self.actual)) for guess in (self.median, self.yesterday))
        return ours, np.where(theirs <= ROUNDING * self.mean_where_scored(np.abs(self.actual)), 0, theirs)

    def moved(self) -> Bools:
        """Whether each target was scored and did not stand still. A stuck gauge says nothing about a model."""
        return self.errors()[1] > 0

    def coverages(self) -> Floats:
        return self.mean_where_scored(self.inside)

    def target_scores(self, names: Sequence[str]) -> tuple[TargetScore, ...]:
        figures = np.stack([*self.errors(), self.coverages()], 1)
        rows = np.where(np.isnan(figures), np.array(None), figures).tolist()
        return tuple(
            TargetScore(name=name, error=error, yesterday=yesterday, coverage=coverage)
            for name, (error, yesterday, coverage) in zip(names, rows, strict=False)
        )

    @property
    def error(self) -> float:
        """Divided by that of "same as yesterday", as a geometric mean over the targets that moved."""
        return error_ratio(*self.errors())

    @property
    def coverage(self) -> float:
        return float(mean(self.coverages()))


def error_ratio(ours: Floats, theirs: Floats) -> float:
    """A geometric mean over the targets that moved, so that a gauge with large readings counts no more than others."""
    moved = (theirs > 0) & (ours > 0)
    return float(np.exp(mean(np.log(ours[moved] / theirs[moved]))))


def same_as_yesterday(filled: Floats, origins: Ints, leads: Ints, step: int) -> Floats:
    """The last day up to each origin, repeated. `filled` is (row, target) with no gaps. Lead 0 is the next row."""
    return filled[origins[:, None] + 1 - DAY // step + leads % (DAY // step)]


def compare_with(actual: Floats, origins: Ints, quantiles: Floats, step: int, leads: Ints | None = None) -> Backtest:
    """`actual` is (row, channel), with the targets first. Give `leads` if `quantiles` has only some of them."""
    leads = np.arange(quantiles.shape[1]) if leads is None else leads
    horizon, targets, per_day = int(leads.max()) + 1, quantiles.shape[2], DAY // step
    start = max(int(origins.min()) - DAYS * per_day, 0)
    rows = actual[start : int(origins.max()) + 1 + horizon, :targets]
    gaps = np.full((max(horizon, per_day), targets), np.nan)
    yesterday = same_as_yesterday(np.concatenate([fill(rows.T).T, gaps]), origins - start, leads, step)
    return Backtest(origins, quantiles, np.concatenate([rows, gaps])[origins[:, None] + 1 - start + leads], yesterday)


def sample_inputs(model: TrainedModel, count: int = 6) -> list[tuple[Floats, Floats]]:
    """The network's inputs for the whole site, at real origins."""
    series, _, origins = _history(model, count)
    encoded = (encode_sites(open_view(model.manifest.forecast.view), series, origin) for origin in origins[:, None])
    return [(one.past, one.future) for one in encoded]


def score(model: TrainedModel, runner: Runner) -> Backtest:
    """On the history in the model's folder."""
    fit = model.manifest.forecast
    series, actual, origins = _history(model, 24)
    quantiles = widen(predict(open_view(fit.view), runner, series, origins), fit.widths)
    return compare_with(actual, origins, quantiles, fit.view.step)


def _history(model: TrainedModel, count: int) -> tuple[Series, Floats, Ints]:
    """The inputs, what should be forecast, and up to `count` origins from the last days that have readings."""
    manifest, history = model.manifest, model.history
    view, per_day = open_view(manifest.forecast.view), manifest.grid.per_day
    inputs, actual = Cleaner(manifest.cleaning).run(history.values)[0], history.values
    if manifest.forecast.predict == "thermal":
        inputs = actual = thermal(manifest.separation, inputs)
    read = np.flatnonzero(~np.isnan(actual[:, history.columns("target")]).all(1))
    usable = read[(read >= per_day) & (read < len(actual) - 1)][-FEEDBACK_DAYS * per_day :]
    usable = usable if len(usable) else read
    origins = np.unique(usable[np.linspace(0, len(usable) - 1, count).astype(int)])
    return Series(inputs, int(history.times[0]), view.context), actual, origins
