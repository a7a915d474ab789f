"""What a model folder records about its network and forecasts."""

from typing import Any

from edgeshm.arrays import Stored


class Shape(Stored):
    """A network maps `past` (batch, past_length, past_features) and `future` (batch, future_length, future_features)
    to (batch, future_length, outputs). `future` holds what is known ahead, such as the hour. One forecast of the
    whole site takes `batch` rows."""

    batch: int
    past_length: int
    past_features: int
    future_length: int
    future_features: int
    outputs: int


class NetworkSpec(Stored):
    """Enough to build the network again: its name in the registry, and every size that it takes."""

    name: str
    shape: Shape
    sizes: dict[str, Any]


class ForecastFit(Stored):
    horizon: int


class Scores(Stored):
    pass
