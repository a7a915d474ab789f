"""What a model folder records about its network and forecasts."""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from edgeshm.arrays import Floats, Stored, StoredFloats
from edgeshm.forecasting.channel_view import ChannelView
from edgeshm.forecasting.site_view import SiteView
from edgeshm.forecasting.windows import Shape

__all__ = ["Candidate", "ForecastFit", "NetworkSpec", "Scores", "Shape", "TargetScore", "View"]

View = ChannelView | SiteView
# NaN where nothing could be scored. JSON holds that as null.
Score = Annotated[float, BeforeValidator(lambda given: math.nan if given is None else given)]


class NetworkSpec(Stored):
    """Enough to build the network again: its name in the registry, and every size that it takes."""

    name: str
    shape: Shape
    sizes: dict[str, Any]


class ForecastFit(Stored):
    """The widths multiply the network's own band, so that it held 90% of the held-out readings."""

    view: Annotated[View, Field(discriminator="kind")]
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


class Candidate(Stored):
    """`error` is over that of "same as yesterday", on the rows for choosing. `weight` is its share of the blend."""

    name: str
    error: Score
    weight: float


class Scores(Stored):
    """The backtest from `start` to `end`, the last time trained on.

    `error` is over that of "same as yesterday", as a geometric mean.
    """

    start: int
    end: int
    origins: int
    error: Score
    coverage: Score
    targets: tuple[TargetScore, ...]
    candidates: tuple[Candidate, ...]
    simulated_weather: bool = False
