"""Trying a runner on the history in a model folder, to compare precisions and back ends."""

from dataclasses import dataclass

import numpy as np

from edgeshm.arrays import Floats, Ints
from edgeshm.cleaning import Cleaner
from edgeshm.folder import Model
from edgeshm.forecasting.bands import widen
from edgeshm.forecasting.forecaster import FEEDBACK_DAYS
from edgeshm.forecasting.prediction import compare_with, encode_sites, predict
from edgeshm.forecasting.windows import Series
from edgeshm.runner import Runner
from edgeshm.separation import thermal


@dataclass(frozen=True)
class Skill:
    """`error` is over that of "same as yesterday". `coverage` is the share of readings inside the band."""

    error: float
    coverage: float


def sample_inputs(model: Model, count: int = 6) -> list[tuple[Floats, Floats]]:
    """The network's inputs for the whole site, at real origins."""
    series, _, origins = _history(model, count)
    encoded = (encode_sites(model.manifest.forecast.view, series, origin) for origin in origins[:, None])
    return [(one.past, one.future) for one in encoded]


def score(model: Model, runner: Runner) -> Skill:
    fit = model.manifest.forecast
    series, actual, origins = _history(model, 24)
    quantiles = widen(predict(fit.view, runner, series, origins), fit.widths)
    backtest = compare_with(actual, origins, quantiles, fit.view.step)
    return Skill(backtest.error, backtest.coverage)


def _history(model: Model, count: int) -> tuple[Series, Floats, Ints]:
    """The inputs, what should be forecast, and up to `count` origins from the last days that have readings."""
    manifest, history = model.manifest, model.history
    view, per_day = manifest.forecast.view, manifest.grid.per_day
    inputs, actual = Cleaner(manifest.cleaning).run(history.values)[0], history.values
    if manifest.forecast.predict == "thermal":
        inputs = actual = thermal(manifest.separation, inputs)
    read = np.flatnonzero(~np.isnan(actual[:, history.columns("target")]).all(1))
    usable = read[(read >= per_day) & (read < len(actual) - 1)][-FEEDBACK_DAYS * per_day :]
    usable = usable if len(usable) else read
    origins = np.unique(usable[np.linspace(0, len(usable) - 1, count).astype(int)])
    return Series(inputs, int(history.times[0]), view.context), actual, origins
