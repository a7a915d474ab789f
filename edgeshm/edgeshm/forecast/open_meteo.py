"""Air temperature and sunshine from Open-Meteo (https://open-meteo.com/en/docs), whose data is under CC BY 4.0."""

import http.client
import logging
import os
import time
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

import msgspec
import numpy as np

from edgeshm.arrays import Floats, Ints
from edgeshm.atomic import write_atomically
from edgeshm.errors import InputError
from edgeshm.forecast.features import DAYS, HOURS
from edgeshm.forecast.weather import WeatherForecast
from edgeshm.model import checksum
from edgeshm.readings.time import DAY, HOUR, SECOND, wall_time
from edgeshm.site.secrets import WEATHER_KEY, read_secret
from edgeshm.site.training import WeatherSettings
from edgeshm.text import one_line

log = logging.getLogger(__name__)

# In °C and W/m². Without "instant", the sunshine would be the mean of the hour before its time.
_VARIABLES = ("temperature_2m", "shortwave_radiation_instant")
_POSSIBLE = {"temperature_2m": (-95, 65), "shortwave_radiation_instant": (0, 2000)}
_CHECK_KEY, _CHECK_URL = ". Check `key_file` under [weather]", ". Check the network, and any `url` under [weather]"
_DEADLINE_S, _LONGEST_ANSWER = 30, 2**20
# A run is published some hours after it starts. The archive has the runs from up to 7 days before each hour.
_PUBLISHED_AFTER_HOURS, _OLDEST_RUN = 8, 7
_ISSUED_EVERY = 6 * HOUR
_EMPTY = 204


class WeatherError(InputError):
    """`status` is that of the service's answer, if it gave one."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(f"Open-Meteo gives no weather: {reason.rstrip('.')}.")
        self.status = status


class _Answer(msgspec.Struct):
    hourly: dict[str, list[float | None]]


class _Refusal(msgspec.Struct):
    reason: str


def current_forecast(settings: WeatherSettings, hours: int) -> WeatherForecast:
    """For origins from now until it is stale, each of which looks `hours` ahead."""
    days = min(2 + (hours * HOUR + settings.stale_after) // DAY, 16)
    answer = _get(settings, settings.url, "api", _VARIABLES, past_days=DAYS + 1, forecast_days=days)
    times, (air, sun) = _columns(answer, _VARIABLES)
    known, now = ~np.isnan(air + sun), wall_time()
    if not (times[known] >= now + hours * HOUR).any():
        raise WeatherError("its forecast does not reach far enough ahead. Check this machine's clock")
    return WeatherForecast(now, times[known], air[known], sun[known])


def earlier_forecasts(settings: WeatherSettings, start: int, end: int, hours: int) -> list[WeatherForecast]:
    """One for every six hours from `start` to `end`. Each has only values from runs that were published by then.
    What the service cannot give is left out, with a warning."""
    leads = np.arange(-HOURS, hours + _ISSUED_EVERY // HOUR + 1)
    runs = np.maximum(-(-(leads + _PUBLISHED_AFTER_HOURS) // 24), 0)
    leads, runs = leads[runs <= _OLDEST_RUN], runs[runs <= _OLDEST_RUN]
    issues = range(start - start % _ISSUED_EVERY, end + 1, _ISSUED_EVERY)
    first, last = issues[0] + HOUR * int(leads[0]), issues[-1] + HOUR * int(leads[-1])
    archive, found = _archive(settings, first, last, int(runs[-1])), []
    for issued in issues:
        times = issued + HOUR * leads
        air, sun = archive[:, runs, (times - first) // HOUR]
        if (known := ~np.isnan(air + sun))[leads > 0].any():
            found.append(WeatherForecast(issued, times[known], air[known], sun[known]))
    return found


def _archive(settings: WeatherSettings, first: int, last: int, oldest: int) -> Floats:
    """(variable, days before, hour). It is fetched and cached by the month."""
    names = tuple(name + f"_previous_day{run}" * bool(run) for name in _VARIABLES for run in range(oldest + 1))
    archive, url = np.full((len(names), (last - first) // HOUR + 1), np.nan), settings.archive_url or settings.url
    place = checksum(repr((url, settings.latitude, settings.longitude, names)).encode())[:16]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edgeshm", "weather", place)
    # The service refuses dates beyond its forecasts.
    last_day = np.datetime64(wall_time() + oldest * DAY, "us").astype("M8[D]")
    months = np.array([first, min(last, wall_time() + oldest * DAY)], "M8[us]").astype("M8[M]")
    fault: WeatherError | None = None
    for month in np.arange(months[0], months[1] + 1):
        kept, over = folder / f"{month}.json", (month + 1).astype("M8[D]")
        found = None
        with suppress(OSError, WeatherError):
            found = _columns(kept.read_bytes(), names)
        # A month's values are final a day after its end. The service may yet fill its gaps.
        is_whole = found is not None and not np.isnan(found[1]).any()
        is_final = is_whole and np.datetime64(date.fromtimestamp(kept.stat().st_mtime)) > over + 1
        # These concern only that month. Anything else would happen again.
        if not is_final and (fault is None or fault.status in (400, _EMPTY)):
            try:
                span = {"start_date": f"{month}-01", "end_date": min(over - 1, last_day)}
                answer = _get(settings, url, "previous-runs-api", names, **span)
                fresh = _columns(answer, names)
                if found is None or np.isfinite(fresh[1]).sum() >= np.isfinite(found[1]).sum():
                    found = fresh
                    with suppress(OSError):
                        folder.mkdir(parents=True, exist_ok=True)
                        write_atomically(kept, answer)
            except WeatherError as error:
                fault = error
        if found:
            wanted = (found[0] >= first) & (found[0] <= last)
            archive[:, (found[0][wanted] - first) // HOUR] = found[1][:, wanted]
    if fault:
        log.warning("%s Where it is missing, forecasts are made without it.", fault)
    return archive.reshape(len(_VARIABLES), oldest + 1, -1)


def _get(settings: WeatherSettings, url: str | None, host: str, names: tuple[str, ...], **span: Any) -> bytes:
    key = (read_secret(WEATHER_KEY, settings.key_file) or "").strip() if settings.key_file else ""
    url = url or f"https://{'customer-' * bool(key)}{host}.open-meteo.com/v1/forecast"
    query = {"latitude": settings.latitude, "longitude": settings.longitude, "hourly": ",".join(names), **span}
    query |= {"timeformat": "unixtime"} | ({"apikey": key} if key else {})
    deadline = time.monotonic() + _DEADLINE_S
    try:
        try:
            with urlopen(f"{url}{'&' if '?' in url else '?'}{urlencode(query)}", timeout=_DEADLINE_S) as answer:
                return _body(answer, deadline)
        except HTTPError as refusal:
            reason = f"it answers {refusal.code}"
            with refusal, suppress(msgspec.DecodeError):
                said = msgspec.json.decode(_body(refusal, deadline), type=_Refusal).reason
                reason += f" ({one_line(said.replace(key, '...') if key else said)[:200]})"
            reason += {401: _CHECK_KEY, 403: _CHECK_KEY, 404: _CHECK_URL}.get(refusal.code, "")
            raise WeatherError(reason, refusal.code) from None
    except (OSError, http.client.HTTPException, ValueError) as error:
        # An error's own text may quote the address, and so the key.
        cause = getattr(error, "reason", error)
        raise WeatherError((getattr(cause, "strerror", None) or type(cause).__name__) + _CHECK_URL) from None


def _body(answer: Any, deadline: float) -> bytes:
    """A socket's timeout covers one read, and an answer may trickle."""
    body = bytearray()
    while part := answer.read1(65536):
        body += part
        if len(body) > _LONGEST_ANSWER or time.monotonic() > deadline:
            raise WeatherError("its answer is too long or too slow")
    return bytes(body)


def _columns(answer: bytes, names: tuple[str, ...]) -> tuple[Ints, Floats]:
    """The times, and a row of values for each name, with NaN for each null."""
    try:
        hourly = msgspec.json.decode(answer, type=_Answer).hourly
        table = np.array([hourly[name] for name in ("time", *names)], float)
    except (msgspec.DecodeError, KeyError, ValueError):
        raise WeatherError("its answer is not a table of hourly weather" + _CHECK_URL) from None
    table = table[:, np.abs(table[0]) < 1e10]
    times, order = np.unique(table[0].astype(np.int64) * SECOND, return_index=True)
    least, most = np.array([_POSSIBLE[name.partition("_previous")[0]] for name in names]).T[:, :, None]
    values = table[1:, order]
    values[(values < least) | (values > most)] = np.nan
    if np.isnan(values).all(1).any():
        raise WeatherError(f"its answer has no values of {names[np.isnan(values).all(1).argmax()]}", _EMPTY)
    return times, values
