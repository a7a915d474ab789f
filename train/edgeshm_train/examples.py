"""Training examples: windows that are cut from a dataset and encoded one batch at a time."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from edgeshm.arrays import Floats, Ints
from edgeshm.errors import InputError
from edgeshm.forecast.scoring import Backtest, compare_with
from edgeshm.forecast.views import View, predict
from edgeshm.forecast.weather import WeatherForecasts
from edgeshm.forecast.windows import Series
from edgeshm.model.runner import Runner
from edgeshm.readings.time import DAY, HOUR, format_duration
from edgeshm_train.dataset import Dataset

Batch = tuple[Floats, Floats, Floats]


class Examples(Protocol):
    def __len__(self) -> int: ...

    def batch(self, indices: Ints) -> Batch:
        """Past, future and truth. The truth is NaN where it must not be scored."""


@dataclass(frozen=True)
class Windows:
    """Every row of a view at each of `origins`. The network reads `inputs`, and should forecast `actual`."""

    view: View
    inputs: Series
    actual: Series
    origins: Ints
    weather: WeatherForecasts | None = None

    def __len__(self) -> int:
        return len(self.origins) * self.view.shape.batch

    def at(self, origins: Ints) -> "Windows":
        return replace(self, origins=origins)

    @property
    def days(self) -> float:
        """How many days the origins fall on."""
        return len(np.unique(self.origins * self.view.step // DAY))

    def batch(self, indices: Ints) -> Batch:
        which, rows = np.divmod(indices, self.view.shape.batch)
        origins = self.origins[which]
        if outlook := self.view.outlook(self.weather, self.inputs.start + origins * self.view.step):
            # Some windows go without, so that the network still knows what to do when the weather service fails.
            outlook.given[(7 * which + rows) % 4 == 0] = False
        encoded = self.view.encode(self.inputs, origins, rows, outlook)
        return encoded.past, encoded.future, self.view.truth(self.actual, origins, rows, encoded).astype(np.float32)


@dataclass(frozen=True)
class EncodedExamples:
    """Examples that are encoded already."""

    past: Floats
    future: Floats
    truth: Floats

    def __len__(self) -> int:
        return len(self.past)

    def batch(self, indices: Ints) -> Batch:
        return self.past[indices], self.future[indices], self.truth[indices]


def encode_sample(examples: Examples, most: int, seed: int = 0) -> EncodedExamples:
    """Encode up to `most` of the examples, drawn at random, to be used many times."""
    chosen = np.sort(np.random.default_rng(seed).choice(len(examples), min(most, len(examples)), replace=False))
    parts = [examples.batch(indices) for indices in np.array_split(chosen, len(chosen) // 256 + 1)]
    return EncodedExamples(*(np.concatenate(part) for part in zip(*parts, strict=True)))


_MOST_BACKTEST_WINDOWS = 3000


@dataclass(frozen=True)
class Folds:
    """The rows of one dataset, ready to be cut into windows."""

    dataset: Dataset
    inputs: Series
    actual: Series
    weather: WeatherForecasts | None

    @classmethod
    def of(cls, dataset: Dataset, view: View, weather: WeatherForecasts | None) -> "Folds":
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
