"""Splitting a dataset in time. No window's forecast reaches across a cut."""

from dataclasses import dataclass

import numpy as np

from edgeshm.arrays import Ints
from edgeshm.clock import DAY, HOUR, format_duration
from edgeshm.errors import InputError
from edgeshm.forecasting.prediction import Backtest, compare_with, predict
from edgeshm.forecasting.spec import View
from edgeshm.forecasting.weather import Issues
from edgeshm.forecasting.windows import Series
from edgeshm.runner import Runner
from edgeshm_train.dataset import Dataset
from edgeshm_train.examples import Windows

_MOST_BACKTEST_WINDOWS = 3000


@dataclass(frozen=True)
class Folds:
    """The rows of one dataset, ready to be cut into windows."""

    dataset: Dataset
    inputs: Series
    actual: Series
    weather: Issues | None

    @classmethod
    def of(cls, dataset: Dataset, view: View, weather: Issues | None) -> "Folds":
        start = int(dataset.gridded.times[0])
        actual = Series(dataset.actual[:, : dataset.targets], start, view.horizon)
        return cls(dataset, Series(dataset.inputs, start, view.context), actual, weather)

    def before(self, view: View, cut: int) -> Windows:
        """Training windows whose whole horizon lies before row `cut`."""
        origins = self._origins(view, min(view.context, DAY // view.step), cut - view.horizon)
        return Windows(view, self.inputs, self.actual, origins, self.weather)

    def between(self, view: View, start: int, stop: int) -> Windows:
        """Forecasts of the rows from `start` to `stop`, evenly spread. The data's own end may cut a horizon short."""
        origins = self._origins(view, start - 1, stop - (1 if stop == len(self.dataset.actual) else view.horizon))
        most = min(max(_MOST_BACKTEST_WINDOWS // self.dataset.targets, 24), 200)
        stride = max(-(-len(origins) // most), HOUR // view.step, 1)
        # A stride that shares a factor with the day would try only some of its hours.
        while np.gcd(stride, DAY // view.step) > max(HOUR // view.step, 1):
            stride += 1
        return Windows(view, self.inputs, self.actual, origins[::stride], self.weather)

    def backtest(self, windows: Windows, runner: Runner) -> Backtest:
        view, origins = windows.view, windows.origins
        together = int(np.clip(256 // self.dataset.targets, 1, 32))
        quantiles = predict(view, runner, windows.inputs, origins, windows.weather, together=together)
        return compare_with(self.dataset.actual, origins, quantiles, view.step)

    def _origins(self, view: View, start: int, stop: int) -> Ints:
        """Those with a reading in the day before and in the horizon after."""
        read = ~np.isnan(self.dataset.actual[:, : self.dataset.targets]).all(1)
        so_far = np.concatenate([[0], read.cumsum()])
        origins = np.arange(start, max(min(stop, len(self.dataset.actual)), start))
        behind = so_far[origins + 1] - so_far[np.maximum(origins + 1 - min(view.context, DAY // view.step), 0)]
        ahead = so_far[np.minimum(origins + 1 + view.horizon, len(self.dataset.actual))] - so_far[origins + 1]
        origins = origins[(behind > 0) & (ahead > 0)]
        if not len(origins):
            horizon = format_duration(view.horizon * view.step)
            raise InputError(f"Too little data to forecast {horizon} ahead. Give more files, or a shorter --horizon.")
        return origins
