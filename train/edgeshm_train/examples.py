"""Training windows, cut and encoded a batch at a time."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from edgeshm.arrays import Floats, Ints
from edgeshm.clock import DAY
from edgeshm.forecasting.spec import View
from edgeshm.forecasting.weather import Issues
from edgeshm.forecasting.windows import Series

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
    weather: Issues | None = None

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
        origins, outlook = self.origins[which], None
        if self.weather:
            outlook = self.weather.outlook(self.inputs.start + origins * self.view.step, self.view.hours)
            # Some windows go without, so that the network still knows what to do when the weather service fails.
            outlook[(7 * which + rows) % 4 == 0] = np.nan
        encoded = self.view.encode(self.inputs, origins, rows, outlook)
        return encoded.past, encoded.future, self.view.truth(self.actual, origins, rows, encoded).astype(np.float32)


@dataclass(frozen=True)
class Held:
    """Examples that are encoded already."""

    past: Floats
    future: Floats
    truth: Floats

    def __len__(self) -> int:
        return len(self.past)

    def batch(self, indices: Ints) -> Batch:
        return self.past[indices], self.future[indices], self.truth[indices]


def hold(examples: Examples, most: int, seed: int = 0) -> Held:
    """Encode up to `most` of the examples, drawn at random, to be used many times."""
    chosen = np.sort(np.random.default_rng(seed).choice(len(examples), min(most, len(examples)), replace=False))
    parts = [examples.batch(indices) for indices in np.array_split(chosen, len(chosen) // 256 + 1)]
    return Held(*(np.concatenate(part) for part in zip(*parts, strict=True)))
