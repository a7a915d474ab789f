"""The site.toml keys for training: `[train]`, `[weather]` and `[fleet]`."""

from typing import Literal

from pydantic import model_validator

from edgeshm.readings.time import DAY, HOUR
from edgeshm.site.gateway import split_address
from edgeshm.site.secrets import is_loopback
from edgeshm.site.section import Duration, Names, Section, SitePath, key


class SizeSettings(Section):
    """A network's sizes. A key left out keeps the model's own size. At other sizes, `compact` is not pretrained."""

    width: int | None = key(None, "Features in a token, or in an LSTM's state.", "64", ge=2, le=2048)
    heads: int | None = key(None, "Attention heads.", "4", ge=1, le=64)
    head_width: int | None = key(None, "Features in a head.", "16", ge=1, le=256)
    feed_forward: int | None = key(None, "Hidden features in the feed-forward network.", "128", ge=1, le=16384)
    encoder_layers: int | None = key(None, "Encoder or LSTM layers.", "2", ge=1, le=24)
    decoder_layers: int | None = key(None, "Decoder layers.", "1", ge=1, le=24)
    factor: int | None = key(None, "ProbSparse selects `factor * ceil(ln L)` of L positions.", "3", ge=1, le=20)
    se_reduction: int | None = key(None, "An SE block's width divided by its bottleneck's (at least 4).", "8", ge=1)
    dropout: float | None = key(None, "The share dropped after the embedding and each sublayer.", "0.05", ge=0, lt=1)


class TrainSettings(Section):
    """The model and its training. A key left out keeps the model's own setting."""

    model: str = key("auto", "The model's name.", '"informer-senet"')
    horizon: Duration = key(DAY, "How far ahead to forecast.", '"6h"', gt=0, le=7 * DAY)
    context: Duration | None = key(None, "How much of the past a paper's network reads.", '"2d"', gt=0, le=28 * DAY)
    predict: Literal["raw", "thermal"] = key("raw", "Forecast the reading, or only its thermal part.", '"thermal"')
    epochs: int | None = key(None, "The most epochs to train for.", "10", ge=1)
    batch: int | None = key(None, "Windows in each training step.", "32", ge=1)
    learning_rate: float | None = key(None, "The optimiser's learning rate.", "0.001", gt=0)
    patience: int | None = key(None, "Training stops after this many epochs with no gain.", "3", ge=1)
    seed: int = key(0, "The same seed, data and machine give the same model.", "1", ge=0, lt=2**32)
    sizes: SizeSettings = SizeSettings()


class WeatherSettings(Section):
    """Weather forecasts as an input to the model: from Open-Meteo for a place, or your own of one `driver`."""

    latitude: float | None = key(None, "Degrees north, for Open-Meteo.", "22.76", ge=-90, le=90)
    longitude: float | None = key(None, "Degrees east, for Open-Meteo.", "113.61", ge=-180, le=180)
    key_file: SitePath | None = key(None, "The file with the key for Open-Meteo's commercial service.", '"weather-key"')
    url: str | None = key(
        None, "The forecast address of your own Open-Meteo server.", '"http://meteo:8080/v1/forecast"'
    )
    archive_url: str | None = key(
        None, "The address of its earlier runs. By default, `url`.", '"http://meteo:8081/v1/forecast"'
    )
    driver: str | None = key(None, "Or the measured driver that you have forecasts of.", '"air temperature"')
    archive: SitePath | None = key(None, "Its past forecasts: a file, folder or glob.", '"issued-forecasts.csv"')
    error: float = key(1.5, "The error of the simulated forecasts that replace a missing archive.", "2", ge=0)
    stale_after: Duration = key(12 * HOUR, "An older forecast is not used.", '"6h"', gt=0)

    @property
    def is_service(self) -> bool:
        return self.driver is None

    @model_validator(mode="after")
    def _consistent(self) -> "WeatherSettings":
        of_service = (self.latitude, self.longitude, self.key_file, self.url, self.archive_url)
        if None in of_service[:2] if self.is_service else any(one is not None for one in of_service):
            raise ValueError("give `latitude` and `longitude` for Open-Meteo, or else `driver` for your own forecasts.")
        if self.is_service and self.archive:
            raise ValueError("`archive` needs `driver`. Open-Meteo's archive is fetched without it.")
        for url in filter(None, (self.url, self.archive_url)):
            address = split_address(url, "http", "https")
            if self.key_file and address.scheme == "http" and not is_loopback(address.hostname or ""):
                raise ValueError("the key would travel unencrypted. Use an address with https://.")
        return self


class FleetSettings(Section):
    """What `edgeshm fleet train` uses in place of the arguments of `train` and `export`."""

    files: Names = key(("data",), "Logger files, folders or globs.", '"exports/*.csv"', min_length=1)
    targets: Names = key((), "Names or globs, as for `--target`. By default they are inferred.", '["*_strain"]')
    drivers: Names = key((), "Names or globs, as for `--driver`.", '["air"]')
    precision: Literal["auto", "fp32", "fp16", "int8"] = key("auto", "As for `export --precision`.", '"fp32"')
    timeout: Duration | None = key(
        None, "The site's job is stopped after this. By default 2h, or 7d for a paper's network.", '"30min"', gt=0
    )

    def timeout_for(self, train: TrainSettings) -> int:
        return self.timeout or (2 * HOUR if train.model in ("auto", "compact", "linear", "seasonal") else 7 * DAY)
