"""Forecasts as the gateway publishes them, and the few that it keeps to be scored later."""

import math
import zlib
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from edgeshm.clock import HOUR, SECOND, format_time
from edgeshm_device.state.entries import Entry

if TYPE_CHECKING:
    from edgeshm.forecasting.forecaster import Forecast

KEEP_EVERY = 7 * HOUR  # no divisor of a day, so the kept origins visit every hour
_KEPT_LEADS = 24


def to_payload(forecast: "Forecast", column: int, unit: str, model: str, zone: str | None) -> bytes:
    """Empty for a channel with no forecast, which takes the last one off the broker."""
    lower, median, upper = (part[:, column].astype(float) for part in (forecast.lower, forecast.median, forecast.upper))
    if not np.isfinite(median).any():
        return b""
    # Digits below a thousandth of the band's width say nothing, and cost uplink.
    width = np.nanmin(upper - lower)
    decimals = 3 - math.floor(math.log10(width)) if 1e-12 < width < math.inf else 15
    parts = {"lower": lower, "median": median, "upper": upper}
    return msgspec.json.encode(
        {
            "origin": format_time(forecast.origin, zone),
            "step_s": forecast.step // SECOND,
            "unit": unit,
            "model": model,
            **{name: part.round(decimals).tolist() for name, part in parts.items()},
        }
    )


class KeptForecast(msgspec.Struct):
    """`packed` holds lower, median and upper at `times`, for each of `channels`."""

    origin: int
    step: int
    times: list[int]
    channels: list[str]
    packed: bytes

    @property
    def bands(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self.packed), "<f8").reshape(3, len(self.times), len(self.channels))


def to_entry(forecast: "Forecast") -> Entry:
    stride = -(-len(forecast.median) // _KEPT_LEADS)
    leads = np.arange(stride - 1, len(forecast.median), stride)
    bands = np.stack([forecast.lower[leads], forecast.median[leads], forecast.upper[leads]])
    times = (forecast.origin + (leads + 1) * forecast.step).tolist()
    names = [channel.name for channel in forecast.channels]
    kept = KeptForecast(forecast.origin, forecast.step, times, names, zlib.compress(bands.astype("<f8").tobytes(), 1))
    return Entry("forecast", msgspec.msgpack.encode(kept), times[0], times[-1])


def from_entry(entry: Entry) -> KeptForecast:
    return msgspec.msgpack.decode(entry.body, type=KeptForecast)
