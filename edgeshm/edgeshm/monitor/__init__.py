"""The monitor: readings, ticks and commands in; forecasts and events out. It has no clock, socket or disk."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from edgeshm.alarms import Alarm, Command, Event
from edgeshm.alarms.context import Context
from edgeshm.alarms.lifecycle import LifeCycle, LifeCycleState, check_command
from edgeshm.arrays import ChannelMap
from edgeshm.detect import ALL_CHANNELS, Finding, Placed, Readings, Rewind, Steps
from edgeshm.detect.error_codes import ERROR_CODE, ErrorCodeWatch
from edgeshm.detect.forecast_limits import ForecastLimits
from edgeshm.detect.hourly import Detectors
from edgeshm.detect.limits import OUTSIDE_VALID, Limits
from edgeshm.detect.silence import SILENT, Silence
from edgeshm.detect.verdicts import Verdicts
from edgeshm.errors import InputError
from edgeshm.forecast import Forecast
from edgeshm.forecast.weather import WeatherForecast
from edgeshm.model import TrainedModel
from edgeshm.model.runner import Runner
from edgeshm.monitor.history import added_since, with_hours
from edgeshm.monitor.intake import Intake
from edgeshm.monitor.snapshot import Snapshot, decode, encode
from edgeshm.readings.time import format_time
from edgeshm.readings.validity import offset_at
from edgeshm.site import Site


class Monitor:
    """The same ordered log of calls gives the same events, however its readings are batched or repeated, and
    wherever it is cut by a `snapshot`. With no model it checks limits and silence; with no runner, all but forecasts.
    """

    def __init__(
        self,
        site: Site,
        model: TrainedModel | None = None,
        runner: Runner | None = None,
        snapshot: bytes | bytearray | None = None,
    ) -> None:
        self._site, self._model, self._runner = site, model, runner
        self._intake = intake = Intake(site, model)
        self.channels, self.grid, self.zone = intake.channels, intake.grid, intake.zone
        saved = decode(snapshot) if snapshot else None
        self._error_codes = ErrorCodeWatch(intake.validity.codes, self.channels)
        self._limits = Limits(site, self.channels, intake.validity, saved.limits if saved else {})
        self._silence = Silence(site, self.channels, self.grid)
        self._context = Context(site, self.channels, saved.temperature if saved else np.nan)
        self._life = LifeCycle(site.name, self.channels, saved.standing if saved else LifeCycleState())
        # With no model, these are kept as they are until one comes back.
        self._saved_verdicts = saved.verdicts if saved else Verdicts()
        self._detectors, self._forecasts = self._new_detectors(self._saved_verdicts), self._new_forecasts()
        self._ticked = saved.ticked if saved else 0
        if saved:
            self._restore(saved)

    @property
    def time(self) -> int | None:
        """The newest reading time that is trusted."""
        return self._intake.trust.clock

    @property
    def origin(self) -> int | None:
        """The time of the newest closed step."""
        number = self._intake.trust.last_step
        return None if number is None else self.grid.time(number)

    def column(self, name: str) -> int | None:
        return self._intake.columns.get(name)

    def read(self, times: ArrayLike, columns: ArrayLike, values: ArrayLike) -> list[Event]:
        """Raw readings, in the order of their arrival."""
        times, columns = np.asarray(times, np.int64), np.asarray(columns, np.intp)
        values, code_findings = self._error_codes.take(times, columns, np.asarray(values, float))
        found, closed = [(place, False, finding) for place, finding in code_findings], []
        for piece in self._intake.read(times, columns, values):
            if isinstance(piece, Steps):
                closed.append(self._context.keep(piece))
            found += [(place, isinstance(piece, Steps), finding) for place, finding in self._examine(piece)]
        found.sort(key=lambda entry: entry[:2])
        temperatures = self._context.temperatures(closed, [place for place, _, _ in found])
        return self._announce(
            self._context.add(finding, temperature, self._life.alarms())
            for (_, _, finding), temperature in zip(found, temperatures, strict=True)
        )

    def tick(self, elapsed: int) -> list[Event]:
        """Time has passed on a monotonic clock."""
        self._ticked += elapsed
        self._intake.tick(elapsed)
        self._limits.tick(elapsed)
        heard = self._intake.heard
        silent = [] if heard is None else self._silence.tick(elapsed, heard)
        return self._announce(silent) + self._life.tick(elapsed, self._now())

    def command(self, command: Command) -> list[Event]:
        check_command(command)
        time = self._now() if command.time is None else command.time
        if command.action != "accept":
            return self._life.obey(command, time)
        if not self._detectors:
            raise InputError("No model is loaded, so there is no baseline to accept. Start the gateway with one.")
        return self._life.accept(command, time, {"moved": self._detectors.accept(command.channel)})

    def weather(self, forecast: WeatherForecast) -> None:
        if self._forecasts:
            self._forecasts.take_weather(forecast)

    def system(self, subject: str, message: str | None, level: int = 2, time: int | None = None) -> list[Event]:
        """Raise a `system` alarm, or with no message clear it. Repeating it gives no event."""
        time = self._now() if time is None else time
        return self._announce([Finding(time, subject, "system", "", level if message else 0, message or "")])

    def resume(self) -> list[Event]:
        """After a change of site or model, clear the alarms that nothing watches any more."""
        gone = []
        for alarm in self.standing():
            for cause in alarm.causes.values():
                if not self._watches(cause):
                    message = f"{cause.channel} is no longer watched for this ({cause.rule})."
                    gone.append(Finding(self._now(), cause.channel, cause.kind, cause.rule, 0, message))
        return self._announce(gone)

    def forecast(self) -> Forecast | None:
        """From the newest closed step, on the scale of the raw readings. Raises ForecastError if the runner fails."""
        return (
            in_raw_units(self._forecasts.forecast(), self._intake)
            if self._forecasts and self.origin is not None
            else None
        )

    def standing(self) -> list[Alarm]:
        """Active, unacknowledged and shelved alarms, the most urgent first."""
        return sorted(self._life.alarms(), key=lambda a: (not a.active, -a.level, a.raised))

    def snapshot(self) -> bytearray:
        intake, (latest, error_codes) = self._intake, self._error_codes.state()
        recent, forecaster = self._forecasts.state() if self._forecasts else (None, None)
        saved = Snapshot(
            model=self._model.id if self._model else None,
            names=list(intake.columns),
            step=self.grid.step,
            phase=self.grid.phase,
            added=self._added(),
            ticked=self._ticked,
            temperature=self._context.temperature,
            trust=intake.trust,
            open=intake.open.state,
            latest=latest,
            error_codes=error_codes,
            limits=self._limits.state(),
            heard=self._silence.state,
            standing=self._life.state,
            verdicts=self._verdicts(),
            watching=self._detectors.state() if self._detectors else None,
            recent=recent,
            forecaster=forecaster,
        )
        return encode(saved)

    def _added(self) -> dict[str, list[tuple[int, float]]]:
        return {self.channels[column].name: added for column, added in self._intake.added.items()}

    def _verdicts(self) -> Verdicts:
        return self._detectors.verdicts() if self._detectors else self._saved_verdicts

    def _now(self) -> int:
        return self._ticked if self.time is None else self.time + self._silence.state.idle

    def _examine(self, piece: Readings | Steps | Rewind) -> Iterable[Placed]:
        if isinstance(piece, Readings):
            new = piece.fresh | (piece.times > piece.clocks)
            if new[first := int(new.argmax())] and not piece.released:
                yield from ((int(piece.places[first]), f) for f in self._silence.hear(int(piece.times[first])))
            yield from self._limits.check(piece)
        elif isinstance(piece, Steps):
            yield from self._silence.take(piece)
            yield from self._examine_with_model(piece)
        else:
            was, now = (format_time(time, self.zone) for time in (piece.was, piece.time))
            message = f"Reading time went back from {was} to {now}. Check the logger's clock."
            for level, words in ((2, message), (0, "")):
                yield piece.place, Finding(piece.time, "reading time", "system", "", level, words)
            self._silence.rewind()
            self._detectors, self._forecasts = self._new_detectors(self._verdicts()), self._new_forecasts()

    def _examine_with_model(self, steps: Steps) -> Iterable[Placed]:
        for check in (self._detectors, self._forecasts):
            yield from check.take(steps) if check else ()

    def _announce(self, findings: Iterable[Finding]) -> list[Event]:
        return [event for finding in findings for event in self._life.take(finding)]

    def _watches(self, cause: Finding) -> bool:
        if cause.kind == "system" or cause.channel == ALL_CHANNELS:
            return True
        if cause.rule == OUTSIDE_VALID:
            return f"sensor/{cause.channel}/{cause.rule}" in self._limits.state()
        if cause.kind in ("limit", "forecast"):
            watched = f"limit/{cause.channel}/{cause.rule}" in self._limits.state()
            return watched and (cause.kind == "limit" or self._forecasts is not None)
        return (
            cause.channel in self._intake.columns
            if cause.rule in (SILENT, ERROR_CODE)
            else self._verdicts().holds(cause)
        )

    def _new_forecasts(self) -> ForecastLimits | None:
        if not (self._model and self._runner):
            return None
        causes = [cause for alarm in self.standing() for cause in alarm.causes.values() if cause.kind == "forecast"]
        warned = {(cause.channel, cause.rule) for cause in causes}
        modelled = self.channels[: len(self._model.manifest.channels)]
        return ForecastLimits(self._site, self._model, self._runner, modelled, self._intake.rescale, warned)

    def _new_detectors(self, verdicts: Verdicts) -> Detectors | None:
        if not self._model:
            return None
        modelled = self.channels[: len(self._model.manifest.channels)]
        return Detectors(self._model, modelled, self._site.alarms, self.zone, self._intake.added, verdicts)

    def _restore(self, saved: Snapshot) -> None:
        """The snapshot may be from other channels, offsets or another model."""
        intake, forecasts, detectors = self._intake, self._forecasts, self._detectors
        channels = ChannelMap(saved.names, list(intake.columns))
        same_grid = (saved.step, saved.phase) == (self.grid.step, self.grid.phase)
        offsets = np.array([added_since(saved, intake, name, saved.trust.clock or 0) for name in intake.columns], float)
        self._error_codes.restore(saved.latest, saved.error_codes, channels)
        reopened_at = intake.restore(saved.trust, saved.open, channels, offsets, same_grid=same_grid)
        self._silence.restore(saved.heard, channels, same_grid=same_grid, reopened_at=reopened_at)
        if not (self._model and detectors):
            return
        unchanged = saved.model == self._model.id and saved.added == self._added()
        if unchanged and saved.watching and (saved.forecaster or not forecasts):
            detectors.restore(saved.watching)
            if forecasts and saved.recent and saved.forecaster:
                forecasts.restore(saved.recent, saved.forecaster)
        elif self.time is not None:
            for steps in intake.start_over(with_hours(self._model, intake, saved)):
                list(self._examine_with_model(steps))
            if saved.watching and same_grid:
                detectors.inherit(saved.watching, channels, offsets)


def in_raw_units(forecast: Forecast, intake: Intake) -> Forecast:
    columns = [intake.columns[channel.name] for channel in forecast.channels]
    added = np.array([offset_at(intake.added, column, forecast.origin) for column in columns])
    channels = tuple(intake.channels[column] for column in columns)
    return replace(
        forecast,
        channels=channels,
        lower=forecast.lower - added,
        median=forecast.median - added,
        upper=forecast.upper - added,
    )
