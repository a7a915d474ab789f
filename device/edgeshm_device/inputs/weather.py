"""Fetching weather forecasts in a thread, so that a slow service never delays the readings."""

import logging
from threading import Thread

from edgeshm.errors import InputError
from edgeshm.forecast.open_meteo import current_forecast
from edgeshm.forecast.views import ChannelView, open_view
from edgeshm.forecast.weather import weather_message
from edgeshm.model import TrainedModel
from edgeshm.readings.time import SECOND
from edgeshm.site.training import WeatherSettings

log = logging.getLogger(__name__)

# Weather models run every 1 to 6 hours, and the service counts each call.
_EVERY_S, _FIRST_RETRY_S, _LONGEST_RETRY_S = 4 * 3600, 60, 1800
NOT_TRAINED_FOR_IT = "The model was not trained for Open-Meteo's weather. Train it again, with [weather]."


class WeatherInput:
    """`fault` says why there has been no forecast for longer than one is used."""

    def __init__(self, settings: WeatherSettings) -> None:
        self._settings, self._stale_s = settings, settings.stale_after / SECOND
        self._thread: Thread | None = None
        self._model: str | None = None
        self._answer: bytes | str = ""
        self._due = self._failing_since = 0.0
        self._failures = 0
        self.fault: str | None = None

    def poll(self, model: TrainedModel | None, now: float) -> bytes | None:
        """A new forecast as JSON, if one has come. `now` is monotonic, in seconds."""
        if self._thread:
            return None if self._thread.is_alive() else self._collect(now)
        if model is None or (model.id == self._model and now < self._due):
            return None
        self._model, view = model.id, open_view(model.manifest.forecast.view)
        if isinstance(view, ChannelView) and view.weather_service:
            self._thread = Thread(target=self._fetch, args=(view.hours,), name="weather", daemon=True)
            self._thread.start()
        else:
            self._due, self.fault = float("inf"), NOT_TRAINED_FOR_IT
        return None

    def _fetch(self, hours: int) -> None:
        self._answer = "Open-Meteo gives no weather."
        try:
            self._answer = weather_message(current_forecast(self._settings, hours))
        except InputError as error:
            self._answer = str(error)

    def _collect(self, now: float) -> bytes | None:
        self._thread, every = None, min(_EVERY_S, max(self._stale_s / 3, _LONGEST_RETRY_S))
        if isinstance(self._answer, bytes):
            self._due, self._failures, self.fault = now + every, 0, None
            return self._answer
        if not self._failures:
            log.warning("%s Trying again.", self._answer)
            self._failing_since = now
        self._due = now + min(_FIRST_RETRY_S * 2 ** min(self._failures, 10), _LONGEST_RETRY_S)
        self._failures += 1
        if now - self._failing_since >= self._stale_s - every:
            self.fault = self.fault or f"{self._answer} Forecasts go on without it, with wider bands."
        return None
