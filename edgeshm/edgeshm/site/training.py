"""The site.toml keys for training and weather forecasts."""

from typing import Literal

from pydantic import Field

from edgeshm.clock import DAY, HOUR
from edgeshm.site.section import Duration, Section, SitePath


class SizeSettings(Section):
    """The `[train.sizes]` table. A key left out keeps the model's own size."""

    width: int | None = Field(None, ge=2, le=2048)
    heads: int | None = Field(None, ge=1, le=64)
    head_width: int | None = Field(None, ge=1, le=256)
    feed_forward: int | None = Field(None, ge=1, le=16384)
    encoder_layers: int | None = Field(None, ge=1, le=24)
    decoder_layers: int | None = Field(None, ge=1, le=24)
    factor: int | None = Field(None, ge=1, le=20)
    se_reduction: int | None = Field(None, ge=1)
    dropout: float | None = Field(None, ge=0, lt=1)


class TrainSettings(Section):
    """The `[train]` table. A key left out keeps the model's own setting."""

    model: str = "auto"
    horizon: Duration = Field(DAY, gt=0, le=7 * DAY)
    context: Duration | None = Field(None, gt=0, le=28 * DAY)
    predict: Literal["raw", "thermal"] = "raw"
    epochs: int | None = Field(None, ge=1)
    batch: int | None = Field(None, ge=1)
    learning_rate: float | None = Field(None, gt=0)
    patience: int | None = Field(None, ge=1)
    seed: int = Field(0, ge=0, lt=2**32)
    sizes: SizeSettings = SizeSettings()


class WeatherSettings(Section):
    """The `[weather]` table: one driver that is forecast ahead."""

    driver: str
    archive: SitePath | None = None
    error: float = Field(1.5, ge=0)
    stale_after: Duration = Field(12 * HOUR, gt=0)
