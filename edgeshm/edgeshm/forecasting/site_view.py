"""The whole site as one window with a token for each step, as the papers' networks see it."""

from typing import ClassVar, Literal

import numpy as np

from edgeshm.arrays import Floats, Ints, Stored, StoredFloats
from edgeshm.clock import DAY
from edgeshm.forecasting.windows import Encoded, Series, Shape, fill, mean, squash


class SiteView(Stored):
    """The first `targets` columns are forecast. Each window is centred on its own mean and divided by `scales`.

    With `centres`, those are taken off instead and nothing is bounded, which gives the papers' min-max scaling.
    """

    kind: Literal["site"] = "site"
    step: int
    context: int
    horizon: int
    targets: int
    scales: StoredFloats
    centres: StoredFloats | None = None

    quantiles: ClassVar[bool] = False
    weather_driver: ClassVar[None] = None
    hours: ClassVar[int] = 0

    @property
    def shape(self) -> Shape:
        return Shape(
            batch=1,
            past_length=self.context,
            past_features=2 * len(self.scales) + 2,
            future_length=self.horizon,
            future_features=2,
            outputs=self.targets,
        )

    def encode(self, series: Series, origins: Ints, rows: Ints, outlook: Floats | None = None) -> Encoded:
        """A past token holds every channel, whether each is missing, and the hour."""
        steps = series.past(origins[:, None], np.arange(len(self.scales)), self.context)
        centres = mean(steps) if self.centres is None else np.broadcast_to(self.centres, steps.shape[:2])
        scaled: Floats = (fill(steps) - centres[:, :, None]) / self.scales[:, None]
        scaled = squash(scaled) if self.centres is None else np.nan_to_num(scaled)
        times = series.start + (origins[:, None] + np.arange(1 - self.context, self.horizon + 1)) * self.step
        angle = 2 * np.pi * (times % DAY / DAY)
        hour = np.stack([np.sin(angle), np.cos(angle)], 2).astype(np.float32)
        channels = np.concatenate([scaled, np.isnan(steps)], 1).transpose(0, 2, 1)
        past = np.concatenate([channels, hour[:, : self.context]], 2, dtype=np.float32)
        scale = self.scales[None, None, : self.targets]
        return Encoded(past, hour[:, self.context :].copy(), centres[:, None, : self.targets], scale)

    def truth(self, series: Series, origins: Ints, rows: Ints, encoded: Encoded) -> Floats:
        """What the network should have given, NaN where nothing was read."""
        actual = series.ahead(origins[:, None], np.arange(self.targets), self.horizon).transpose(0, 2, 1)
        return (actual - encoded.base) / encoded.scale

    def decode(self, encoded: Encoded, output: Floats) -> Floats:
        """(origin, lead, target, [lower, median, upper]). The band is one scale wide until it is calibrated."""
        return (encoded.base + encoded.scale * output)[..., None] + encoded.scale[..., None] * np.array([-1, 0, 1])
