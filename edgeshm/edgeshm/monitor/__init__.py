"""The monitor: readings, ticks and commands in; forecasts and events out. It has no clock, socket or disk."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from edgeshm.alarms.context import Context
from edgeshm.alarms.detectors import Detectors
from edgeshm.alarms.events import ALL_CHANNELS, Alarm, Command, Event, Finding, Placed
from edgeshm.alarms.lifecycle import LifeCycle, Standing, check_command
from edgeshm.alarms.limits import OUTSIDE_VALID, Limits
from edgeshm.alarms.outlook import Outlook
from edgeshm.alarms.readings import Readings, Rewind, Steps
from edgeshm.alarms.sentences import Sentences
from edgeshm.alarms.silence import SILENT, Silence
from edgeshm.alarms.verdicts import Verdicts
from edgeshm.clock import format_time
from edgeshm.errors import InputError
from edgeshm.folder import Model
from edgeshm.forecasting.forecaster import Forecast
from edgeshm.forecasting.weather import Issue
from edgeshm.monitor.handover import restore_faults, restore_readings
from edgeshm.monitor.history import additions, with_hours
from edgeshm.monitor.intake import Intake
from edgeshm.monitor.snapshot import Snapshot, decode, encode
from edgeshm.monitor.steps import NEVER
from edgeshm.runner import Runner
from edgeshm.site import Site


class Monitor:
    """The same ordered log of calls gives the same events, however its readings are batched or repeated, and
    wherever it is cut by a `snapshot`. With no model it checks limits and silence; with no runner, all but forecasts.
    """

    def __init__(
        self,
        site: Site,
        model: Model | None = None,
        runner: Runner | None = None,
        snapshot: bytes | bytearray | None = None,
    ) -> None:
        self._site, self._model, self._runner = site, model, runner
        self._intake = Intake(site, model)
        self.channels, self.grid, self.zone = self._intake.channels, self._intake.grid, self._intake.zone
        saved = decode(snapshot) if snapshot else None
        units = {channel.name: channel.unit for channel in self.channels}
        self._life = LifeCycle(site.name, units, saved.standing if saved else Standing())
        self._limits = Limits(site, self.channels, saved.limits if saved else {})
        self._silence = Silence(site, self.channels, self.grid)
        self._verdicts = saved.verdicts if saved else Verdicts()
        self._outlook, self._detectors = self._new_outlook(), self._new_detectors()
        self._context = Context(self.channels, sum(bool(settings.limits) for settings in site.channels.values()))
        self._ticked = 0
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

    @property
    def forecast_fault(self) -> str | None:
        """Why the last forecast that was asked for failed."""
        return self._outlook.fault if self._outlook else None

    def column(self, name: str) -> int | None:
        return self._intake.columns.get(name)

    def read(self, times: ArrayLike, columns: ArrayLike, values: ArrayLike) -> list[Event]:
        """Readings in the order of their arrival."""
        found: list[tuple[int, int, Finding]] = []
        pieces = self._intake.read(np.asarray(times, np.int64), np.asarray(columns, np.intp), np.asarray(values, float))
        closed = []
        for piece in pieces:
            if isinstance(piece, Steps):
                closed.append(self._context.keep(piece))
            found += [(place, isinstance(piece, Steps), finding) for place, finding in self._examine(piece)]
        found.sort(key=lambda entry: entry[:2])
        temperatures, alarms = (
            self._context.temperatures(closed, [entry[0] for entry in found]),
            self._life.state.alarms,
        )
        return self._announce(
            self._context.add(finding, temperature, alarms.values())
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

    def weather(self, issue: Issue) -> list[Event]:
        if self._outlook:
            self._outlook.forecaster.take_weather(issue)
        return []

    def system(self, subject: str, message: str | None, level: int = 2, time: int | None = None) -> list[Event]:
        """Raise a `system` alarm, or with no message clear it. Saying the same again gives no event."""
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
        """From the newest closed step, on the scale of the raw readings."""
        made = self._outlook.forecast() if self._outlook and self.origin is not None else None
        return made and in_raw_units(made, self._intake)

    def standing(self) -> list[Alarm]:
        """Active, unacknowledged and shelved alarms, the most urgent first."""
        return sorted(self._life.state.alarms.values(), key=lambda a: (not a.active, -a.level, a.raised))

    def latest(self) -> dict[str, tuple[int, float]]:
        """The time and value of each channel's newest reading."""
        heard = np.flatnonzero(self._intake.open.state.newest > NEVER).tolist()
        return {self.channels[column].name: self._intake.raw(column) for column in heard}

    def snapshot(self) -> bytearray:
        intake, outlook = self._intake, self._outlook
        saved = Snapshot(
            model=self._model.id if self._model else None,
            names=list(intake.columns),
            step=self.grid.step,
            phase=self.grid.phase,
            added=additions(intake),
            ticked=self._ticked,
            temperature=self._context.temperature,
            trust=intake.trust,
            open=intake.open.state,
            latest=intake.latest,
            limits=self._limits.state(),
            heard=self._silence.state,
            standing=self._life.state,
            verdicts=self._verdicts,
            watching=self._detectors.state() if self._detectors else None,
            recent=outlook.recent if outlook else None,
            forecaster=outlook.forecaster.state() if outlook else None,
        )
        return encode(saved)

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
            blank = self._silence.empty()
            blank.silent, self._silence.state = self._silence.state.silent, blank
            self._outlook, self._detectors = self._new_outlook(), self._new_detectors()

    def _examine_with_model(self, steps: Steps) -> Iterable[Placed]:
        for check in (self._detectors, self._outlook):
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
            return watched and (cause.kind == "limit" or self._outlook is not None)
        return cause.channel in self._intake.columns if cause.rule == SILENT else self._verdicts.holds(cause)

    def _new_outlook(self) -> Outlook | None:
        if not (self._model and self._runner):
            return None
        causes = [cause for alarm in self.standing() for cause in alarm.causes.values() if cause.kind == "forecast"]
        warned = {(cause.channel, cause.rule) for cause in causes}
        return Outlook(self._site, self._model, self._runner, self.channels, self._intake.rescale, warned)

    def _new_detectors(self) -> Detectors | None:
        if not self._model:
            return None
        manifest = self._model.manifest
        say = Sentences(manifest.detectors, self.channels, self.grid, self.zone, self._model.id, self._intake.added)
        self._verdicts.adopt(self._model.id, manifest.detectors, manifest.channels)
        return Detectors(manifest.detectors, manifest.channels, self.grid, self._site.alarms, self._verdicts, say)

    def _restore(self, saved: Snapshot) -> None:
        intake, outlook, detectors = self._intake, self._outlook, self._detectors
        self._ticked, self._context.temperature = saved.ticked, saved.temperature
        restore_readings(saved, intake, self._silence.state)
        if not (self._model and detectors):
            return
        unchanged = saved.model == self._model.id and saved.added == additions(intake)
        if unchanged and saved.watching and (saved.forecaster or not outlook):
            detectors.restore(saved.watching)
            if outlook and saved.recent and saved.forecaster:
                outlook.recent = saved.recent
                outlook.forecaster.restore(saved.forecaster)
        elif self.time is not None:
            intake.history, intake.trust.last_step = with_hours(self._model, intake, saved), None
            for steps in intake.recall(0):
                list(self._examine_with_model(steps))
            intake.history = self._model.history
            restore_faults(saved, intake, detectors)


def in_raw_units(forecast: Forecast, intake: Intake) -> Forecast:
    columns = [intake.columns[channel.name] for channel in forecast.channels]
    added = np.array([intake.added(column, forecast.origin) for column in columns])
    channels = tuple(intake.channels[column] for column in columns)
    return replace(
        forecast,
        channels=channels,
        lower=forecast.lower - added,
        median=forecast.median - added,
        upper=forecast.upper - added,
    )
