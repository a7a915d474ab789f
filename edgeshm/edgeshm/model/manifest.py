"""The manifest of a model folder: everything that training fitted, except the network's weights.

Detectors measure a channel in swings. A swing is its usual daily movement.
"""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from edgeshm.arrays import Floats, Stored, StoredFloats
from edgeshm.readings import Channel
from edgeshm.readings.grid import Grid

FORMAT = 2


class CleaningFit(Stored):
    """An ARIMA(ORDER, 1, 0) model of each channel.

    `coefficients` is (ORDER, channel), newest lag first. `tolerance` is how far a reading may lie from what was
    expected, in the channel's units; NaN repairs nothing. The first `longest_fill` steps of a gap are filled.
    """

    coefficients: StoredFloats
    tolerance: StoredFloats
    longest_fill: int


class SeparationFit(Stored):
    """`centres` is (channel, mode) in cycles per step, and `is_thermal` is 1 for the modes that temperature explains.

    A channel whose centres are NaN is not separated. That is every channel, unless the model forecasts thermal parts.
    """

    window: int
    alpha: float
    centres: StoredFloats
    is_thermal: StoredFloats


class Shape(Stored):
    """A network maps `past` (batch, past_length, past_features) and `future` (batch, future_length, future_features)
    to (batch, future_length, outputs). `future` holds what is known ahead, such as the hour. One forecast of the
    whole site takes `batch` rows. A mixing head weighs the first `guesses` features of `future`."""

    batch: int
    past_length: int
    past_features: int
    future_length: int
    future_features: int
    outputs: int
    guesses: int = 13


class ChannelViewFit(Stored):
    """The targets are the first columns. Each has the driver that explains it best (or -1), its usual change from a
    day earlier, and its usual profile by hour since midnight UTC. The change is negative for a target that falls when
    its driver rises, so that the network sees all channels rise. It is NaN for a target that had not yet moved.

    `neighbours` are columns, or -1. With no `features`, the network reads those of release 0.1.0. Weather forecasts
    are of the measured `weather_driver`, or with `weather_service` they bring their own past."""

    kind: Literal["channel"] = "channel"
    step: int
    horizon: int
    drivers: tuple[int, ...]
    changes: StoredFloats
    profiles: StoredFloats
    weather_driver: int | None = None
    weather_service: bool = False
    neighbours: tuple[tuple[int, ...], ...] = ()
    features: tuple[str, ...] = ()


class SiteViewFit(Stored):
    """The first `targets` columns are forecast. Each window is centred on its own mean and divided by `scales`.

    With `centres`, those are subtracted instead and nothing is bounded, which gives the papers' min-max scaling.
    """

    kind: Literal["site"] = "site"
    step: int
    context: int
    horizon: int
    targets: int
    scales: StoredFloats
    centres: StoredFloats | None = None


# NaN where nothing could be scored. JSON holds that as null.
Score = Annotated[float, BeforeValidator(lambda given: math.nan if given is None else given)]


class NetworkSpec(Stored):
    """Enough to build the network again: its name in the registry, and every size that it takes."""

    name: str
    shape: Shape
    sizes: dict[str, Any]


class ForecastFit(Stored):
    """The widths multiply the network's own band, so that it held 90% of the held-out readings."""

    view: Annotated[ChannelViewFit | SiteViewFit, Field(discriminator="kind")]
    predict: Literal["raw", "thermal"] = "raw"
    lead_widths: StoredFloats
    target_widths: StoredFloats

    @property
    def widths(self) -> Floats:
        return self.lead_widths[:, None] * self.target_widths


class TargetScore(Stored):
    """Mean absolute errors on the held-out rows, in the target's unit. None where it had no reading there."""

    name: str
    error: float | None
    yesterday: float | None
    coverage: float | None

    @property
    def ratio(self) -> float:
        """The error divided by that of "same as yesterday". NaN where that is not known."""
        return self.error / self.yesterday if self.error is not None and self.yesterday else math.nan


class CandidateScore(Stored):
    """`error` is divided by that of "same as yesterday" on the validation rows. `weight` is its share."""

    name: str
    error: Score
    weight: float


class Scores(Stored):
    """The backtest from `start` to `end`, the last time trained on.

    `error` is divided by that of "same as yesterday", as a geometric mean.
    """

    start: int
    end: int
    origins: int
    error: Score
    coverage: Score
    targets: tuple[TargetScore, ...]
    candidates: tuple[CandidateScore, ...]
    simulated_weather: bool = False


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
    `level`. Only format 1 has `explained`, and nothing reads it."""

    drivers: tuple[int, ...]
    weights: StoredFloats
    neighbours: tuple[tuple[int, ...], ...]
    neighbour_weights: StoredFloats
    level: StoredFloats
    explained: StoredFloats | None = None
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


class Manifest(Stored):
    """`still` has the targets that were left out because they did not move, each with its value."""

    format: int = FORMAT
    channels: tuple[Channel, ...]
    zone: str | None
    grid: Grid
    cleaning: CleaningFit
    separation: SeparationFit
    detectors: DetectorFit
    network: NetworkSpec
    forecast: ForecastFit
    scores: Scores
    still: dict[str, float] = Field(default_factory=dict)
    export: dict[str, Any] = Field(default_factory=dict)
    checksums: dict[str, str] = Field(default_factory=dict)
