"""Running a network over a view, and scoring what comes out."""

from dataclasses import dataclass

import numpy as np

from edgeshm.arrays import Bools, Floats, Ints
from edgeshm.clock import DAY
from edgeshm.forecasting.daily import DAYS
from edgeshm.forecasting.spec import View
from edgeshm.forecasting.weather import Issues
from edgeshm.forecasting.windows import ROUNDING, Encoded, Series, fill, mean
from edgeshm.runner import Runner

# Keeps the working arrays in the processor's cache, and a large site's gateway small.
_ROWS_AT_ONCE = 64


def encode_sites(view: View, series: Series, origins: Ints, weather: Issues | None = None) -> Encoded:
    """The whole site at each origin, which is a row of `series`."""
    batch = view.shape.batch
    origins, rows = np.repeat(origins, batch), np.tile(np.arange(batch), len(origins))
    outlook = weather.outlook(series.start + origins * view.step, view.hours) if weather else None
    if len(rows) <= _ROWS_AT_ONCE or batch == 1:
        return view.encode(series, origins, rows, outlook)
    blocks = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(rows), _ROWS_AT_ONCE))
    parts = (view.encode(series, origins[at], rows[at], None if outlook is None else outlook[at]) for at in blocks)
    return Encoded(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def predict(
    view: View, runner: Runner, series: Series, origins: Ints, weather: Issues | None = None, *, together: int = 1
) -> Floats:
    """(origin, lead, target, [lower, median, upper]), with the network's own band.

    Running origins `together` is quicker, but rounding then depends on the company that an origin keeps.
    """
    parts = []
    for start in range(0, len(origins), together):
        encoded = encode_sites(view, series, origins[start : start + together], weather)
        parts.append(view.decode(encoded, runner(encoded.past, encoded.future)))
    return np.concatenate(parts)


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

    def mean_where_scored(self, values: Floats) -> Floats:
        """For each target, over the points that have a reading, a forecast and a yesterday."""
        unscored = np.isnan(self.actual + self.median + self.yesterday)
        return mean(np.where(unscored, np.nan, values).reshape(-1, values.shape[2]), 0)

    def errors(self) -> tuple[Floats, Floats]:
        """Each target's mean absolute error, and that of "same as yesterday"."""
        ours, theirs = (self.mean_where_scored(np.abs(guess - self.actual)) for guess in (self.median, self.yesterday))
        return ours, np.where(theirs <= ROUNDING * self.mean_where_scored(np.abs(self.actual)), 0, theirs)

    def moved(self) -> Bools:
        """Whether each target was scored and did not stand still. A stuck gauge says nothing about a model."""
        return self.errors()[1] > 0

    def coverages(self) -> Floats:
        return self.mean_where_scored(((self.lower <= self.actual) & (self.actual <= self.upper)).astype(float))

    @property
    def error(self) -> float:
        """Over that of "same as yesterday", as a geometric mean over the targets that moved."""
        ours, theirs = self.errors()
        moved = (theirs > 0) & (ours > 0)
        return float(np.exp(mean(np.log(ours[moved] / theirs[moved]))))

    @property
    def coverage(self) -> float:
        return float(mean(self.coverages()))


def compare_with(actual: Floats, origins: Ints, quantiles: Floats, step: int) -> Backtest:
    """`actual` is (row, channel), with the targets first. Yesterday repeats the last day before the origin."""
    _, horizon, targets, _ = quantiles.shape
    per_day, leads = DAY // step, np.arange(horizon)
    start = max(int(origins.min()) - DAYS * per_day, 0)
    rows = actual[start : int(origins.max()) + 1 + horizon, :targets]
    gaps, after = np.full((max(horizon, per_day), targets), np.nan), origins[:, None] + 1 - start
    yesterday = np.concatenate([fill(rows.T).T, gaps])[after - per_day + leads % per_day]
    return Backtest(origins, quantiles, np.concatenate([rows, gaps])[after + leads], yesterday)
