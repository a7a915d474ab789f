"""What a model folder records about its detectors. Targets are measured in swings, their usual daily movement."""

import numpy as np

from edgeshm.arrays import Floats, Stored, StoredFloats

_MULTIPLES = np.geomspace(1, 100, 200)
_MOST_BUDGETS = 1.75


class HealthFit(Stored):
    """For each channel, what a working sensor does not do: leave `lowest` to `highest`, keep one value for `flat`
    hours, move by `jump` from one step to the next, or move by `rough` on average. NaN turns a rule off."""

    lowest: StoredFloats
    highest: StoredFloats
    flat: StoredFloats
    jump: StoredFloats
    rough: StoredFloats


class Tail(Stored):
    """In held-out data a channel's statistic passed `start` times its spread `rate` times a year, and beyond that
    the rate fell as a power law with index `shape`."""

    start: float
    rate: float
    shape: float

    def thresholds(self, spread: Floats, floor: float, budget: float) -> Floats:
        """The least multiple of each channel's spread that keeps them, on average, to `budget` alarms a year. None
        is lower than `floor`, which leaves more of the budget to the channels that need it, up to a point."""
        candidates = np.maximum(floor, _MULTIPLES[:, None] * spread)
        rates = self.rate * (candidates / (self.start * spread)) ** (-1 / self.shape)
        too_loud = (rates.mean(axis=1) > budget) | (rates.max(axis=1) > _MOST_BUDGETS * budget)
        return candidates[min(too_loud.sum(), len(rates) - 1)]


class TestFit(Stored):
    """`spread` is (2, targets) and `tails` has two entries: first beside the neighbours, then by the drivers alone.
    `usual` is the upper quartile of each target's difference from its neighbours."""

    spread: StoredFloats
    usual: StoredFloats
    tails: tuple[Tail, Tail]


class BaselineFit(Stored):
    """What one set of drivers and each target's neighbours explain. At the end of training the residual was
    `level` and the drivers' part was `explained`."""

    drivers: tuple[int, ...]
    weights: StoredFloats
    neighbours: tuple[tuple[int, ...], ...]
    neighbour_weights: StoredFloats
    level: StoredFloats
    explained: StoredFloats
    tests: dict[str, TestFit]


class Sensitivity(Stored):
    """The smallest damage found in four trials of five, in the channel's unit, and the median time to its alarm.
    A drift is given as the change over a week. None: not even the largest damage that was tried."""

    channel: str
    unit: str
    swing: float
    step: float | None
    step_hours: float | None
    drift: float | None
    drift_days: float | None
    false_alarms: int


class Commissioning(Stored):
    """From held-out training data. Rates are per channel-year, and the bound is one-sided at 95%."""

    channels: tuple[Sensitivity, ...] = ()
    trials: int = 0
    channel_years: float = 0
    false_alarms: int = 0
    rate: float | None = None
    rate_bound: float | None = None
    budget: float | None = None


class DetectorFit(Stored):
    """`centre` and `swing` scale every channel. `baselines` run from the most drivers to none, so that one is left
    when a driver fails. `coldest` and `warmest` bound each driver's daily mean in training, and `disagreement` is, for
    each test, how far a driver's change usually departs from the others'. `offsets` are those that training applied.
    """

    end: int
    span: int
    offsets: dict[str, list[tuple[int, float]]]
    centre: StoredFloats
    swing: StoredFloats
    health: HealthFit
    baselines: tuple[BaselineFit, ...]
    coldest: StoredFloats
    warmest: StoredFloats
    disagreement: dict[str, StoredFloats]
    commissioning: Commissioning
