"""The monitor together with its record on disk.

Each input is logged in the same transaction that journals its events and puts them in the outbox. The monitor's state
is its last snapshot and the log since then. So after a crash it is rebuilt exactly as the last commit left it.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from time import thread_time
from typing import NamedTuple

import msgspec
import numpy as np
from pydantic_core import from_json

from edgeshm.alarms import Alarm, Command, Event
from edgeshm.detect.forecast_limits import ForecastError
from edgeshm.errors import InputError
from edgeshm.forecast import Forecast
from edgeshm.forecast.weather import parse_weather
from edgeshm.monitor import Monitor
from edgeshm.readings.time import HOUR, wall_time
from edgeshm.site import Site
from edgeshm_device.inputs import ReadingBatch
from edgeshm_device.storage import FAULTS, FOREVER, MEGABYTE, Database
from edgeshm_device.storage.arrivals import Arrivals
from edgeshm_device.storage.checkpoints import Checkpoint, Checkpoints, stored_snapshot
from edgeshm_device.storage.journal import Journal, Route
from edgeshm_device.storage.log import EntryKind, KeptForecast, Log, LogEntry, StoredReadings
from edgeshm_device.storage.models import LoadedModel
from edgeshm_device.storage.setup import Setup, StandingAlarm

log = logging.getLogger(__name__)

_MEMORY_BYTES = 4 * MEGABYTE
_MOST_UNSTORED = 50_000
_IDLE_COMMIT_S = 300  # ticks alone are not worth wearing the flash for
_KEEP_FORECAST_EVERY = 7 * HOUR  # does not divide a day, so the kept forecasts start at every hour of the day


class SystemFault(NamedTuple):
    """One of the gateway's own faults. With no `message` it has ended."""

    subject: str
    message: str | None
    level: int = 2


class Committed(NamedTuple):
    """`stored`: it reached the disk. `standing` has the last event of each standing alarm, if they may have changed."""

    stored: bool
    standing: list[Event] | None


@dataclass
class Uncommitted:
    """`run` is the readings since the last entry. They become one entry."""

    entries: list[LogEntry] = field(default_factory=list)
    run: list[StoredReadings] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    readings: int = 0
    urgent: bool = False
    checkpoint: bool = False


class DurableMonitor:
    def __init__(self, database: Database, site: Site, loaded: LoadedModel | None) -> None:
        self.database, self.journal, self.arrivals = database, Journal(database), Arrivals(database)
        self.stored_readings, self.size = self.arrivals.counts.readings, database.size()
        self.newest_forecast: Forecast | None = None
        self._kept_origin: int | None = None
        self._faults: dict[str, SystemFault] = {}
        self._checkpoints, self._next = Checkpoints(database), Uncommitted(urgent=True)
        self._journaled = self.journal.event_ids(self._checkpoints.last.line)
        try:
            self._watch(site, loaded, stored_snapshot(database))
        except InputError as error:
            self._watch(site, loaded, b"")
            self.system("database", f"The alarms' saved state was unusable, so they start afresh. {error}")
            self._next.checkpoint = True
        for entry in Log(database).entries_after(self._checkpoints.last.place):
            # Under another site or model, an old command or weather forecast may no longer apply.
            with suppress(InputError):
                self._apply(entry)
        self._journaled = set()
        if database.fact("setup", Setup) != self.setup:
            self._log_setup()

    @property
    def zone(self) -> str | None:
        return self.setup.zone_for(self.arrivals.counts)

    def accept(self, batch: ReadingBatch) -> None:
        self.arrivals.accept(batch, self.database)

    def count_rejection(self) -> None:
        self.arrivals.count_rejection()

    def check_readings(self) -> None:
        """Give the monitor the readings that have been accepted."""
        if readings := self.arrivals.take():
            self._next.run.append(readings)
            self._next.readings += len(readings.times)
            began = thread_time()
            self._take_events(self._read(readings))
            self._checkpoints.count(seconds=thread_time() - began)

    def tick(self, elapsed: int) -> None:
        self.arrivals.tick(elapsed)
        self._enter("tick", msgspec.json.encode(elapsed))

    def command(self, command: Command) -> list[Event]:
        return self._enter("command", msgspec.json.encode(command))

    def weather(self, payload: bytes) -> None:
        self._enter("weather", payload)

    def system(self, subject: str, message: str | None, level: int = 2, time: int | None = None) -> None:
        """Raise one of the gateway's own faults, or with no message clear it."""
        if self._faults.get(subject) != (fault := SystemFault(subject, message, level)):
            self._faults[subject] = fault
            self._enter("system", msgspec.json.encode([*fault, wall_time() if self.monitor.time is None else time]))

    def forecast(self) -> Forecast | None:
        """From the newest step. A few are logged, for the monthly report to score."""
        try:
            made, fault = self.monitor.forecast(), None
        except ForecastError as error:
            made, fault = None, str(error)
        self.newest_forecast = made
        self.system("forecasts", fault)
        if made and (self._kept_origin is None or abs(made.origin - self._kept_origin) >= _KEEP_FORECAST_EVERY):
            self._kept_origin = made.origin
            self._log(KeptForecast.of(made).to_entry())
        return made

    def remember(self, name: str, value: list[str]) -> None:
        if self.database.fact(name, list[str]) != value:
            self.database.set_fact(name, value)
            self._next.urgent = True

    def change(self, site: Site, loaded: LoadedModel | None) -> None:
        """Continue under new settings or a new model."""
        self.check_readings()
        self._watch(site, loaded, self.monitor.snapshot())
        self._log_setup()

    def move_to(self, database: Database) -> None:
        """Continue in an empty database. What was not committed to the old one goes there."""
        self.database, self.journal = database, Journal(database)
        self._log_setup()

    def take_over(self, from_memory: Journal, disk_alarm: str | None) -> None:
        """Journal the events given while the disk failed. Their readings will come again, and must not repeat them."""
        self.journal.adopt(from_memory)
        self._journaled = from_memory.event_ids(0)
        # The alarm has gone out already, but this monitor must know of it to clear it and to keep it listed.
        announced = len(self._next.events)
        self.system("disk", disk_alarm, 3)
        del self._next.events[announced:]
        self.system("disk", None)

    def hurry(self) -> None:
        """The next commit is due at once, and gives the standing alarms."""
        self._next.urgent = True

    def needs_commit(self, waited_s: float) -> bool:
        patience_s = 1 if self.journal.has_deliveries() else _IDLE_COMMIT_S
        return self._next.urgent or self._next.readings > _MOST_UNSTORED or waited_s >= patience_s

    def needs_checkpoint(self, now: float) -> bool:
        return self._checkpoints.alarms_need_saving(now)

    def commit(self, *, checkpoint: bool = False) -> Committed:
        """If this raises, nothing is lost: it can be called again, here or after `move_to`."""
        self.check_readings()
        self._end_run()
        checkpoint |= self._next.checkpoint or self._checkpoints.replay_is_slow()
        standing = self.monitor.standing() if self._next.urgent or checkpoint else None
        try:
            mark = self._write(standing, checkpoint=checkpoint)
        except FAULTS:
            self.database.rollback()
            raise
        for event in self._next.events:
            log.log(logging.WARNING if event.state == "raised" else logging.INFO, "%s", event.describe())
        self.arrivals.committed()
        self.journal.committed()
        if checkpoint:
            self._checkpoints.committed(mark)
        if self.database.on_disk:
            self.stored_readings = self.arrivals.counts.readings
        self._next, self.size = Uncommitted(), self.database.size()
        # Only what a snapshot covers can be pruned, so a database over its cap needs a new one now and then.
        if not checkpoint and self.size > 1.05 * self.site.storage.max_size_mb * MEGABYTE:
            self._next.checkpoint = Log(self.database).start() >= mark.place
        return Committed(self.database.on_disk, None if standing is None else [alarm.event for alarm in standing])

    def _write(self, standing: list[Alarm] | None, *, checkpoint: bool) -> Checkpoint:
        database, entries, age, kept = self.database, Log(self.database), self.arrivals.counts.age, self.site.storage
        self.arrivals.write(database, everything=checkpoint)
        entries.append(self._next.entries, age)
        for event in self._next.events:
            self.journal.record(event.id, event.time, event.to_json(self.zone).decode(), self._routes(event))
        self.journal.write_deliveries()
        if standing is not None:
            database.set_fact("standing", [StandingAlarm.of(alarm) for alarm in standing])
        mark = Checkpoint(entries.end(), self.journal.end()) if checkpoint else self._checkpoints.last
        if checkpoint:
            self._checkpoints.write(database, mark, self.monitor.snapshot() if database.on_disk else b"")
            database.set_fact("setup", self.setup)
        if database.on_disk:
            entries.prune(before_place=mark.place, before_age=age - kept.keep, most_bytes=kept.max_size_mb * MEGABYTE)
        else:
            entries.prune(before_place=FOREVER, before_age=0, most_bytes=_MEMORY_BYTES)
        database.commit()
        return mark

    def _watch(self, site: Site, loaded: LoadedModel | None, snapshot: bytes | bytearray) -> None:
        model, runner = loaded or (None, None)
        self.monitor = Monitor(site, model, runner, snapshot)
        self.site, self.loaded = site, loaded
        self.setup = Setup.of(site, loaded, self.monitor)
        self._columns = np.empty(0, np.intp)
        self.arrivals.expect(set(self.setup.expected), and_any_other=loaded is None)

    def _log_setup(self) -> None:
        self._log(LogEntry("setup", msgspec.json.encode(self.setup)))
        self._take_events(self.monitor.resume())
        self._next.urgent = self._next.checkpoint = True

    def _enter(self, kind: EntryKind, body: bytes) -> list[Event]:
        self.check_readings()
        events = self._apply(LogEntry(kind, body))
        self._log(LogEntry(kind, body))
        return events

    def _apply(self, entry: LogEntry) -> list[Event]:
        began, events = thread_time(), []
        if entry.kind == "readings":
            events = self._read(StoredReadings.from_entry(entry))
        elif entry.kind == "tick":
            events = self.monitor.tick(int(entry.body))
        elif entry.kind == "command":
            events = self.monitor.command(msgspec.json.decode(entry.body, type=Command))
        elif entry.kind == "weather":
            self.monitor.weather(parse_weather(from_json(entry.body), self.zone))
        elif entry.kind == "system":
            events = self.monitor.system(*msgspec.json.decode(entry.body))
        self._take_events(events)
        self._checkpoints.count(seconds=thread_time() - began, entries=1)
        return events

    def _read(self, readings: StoredReadings) -> list[Event]:
        if len(self._columns) < len(self.arrivals.names):
            found = map(self.monitor.column, self.arrivals.names)
            self._columns = np.array([-1 if column is None else column for column in found], np.intp)
        columns = self._columns[readings.numbers]
        watched = columns >= 0
        if not watched.any():
            return []
        return self.monitor.read(readings.times[watched], columns[watched], readings.values[watched])

    def _take_events(self, events: list[Event]) -> None:
        if events:
            self._next.events += [event for event in events if event.id not in self._journaled]
            self._next.urgent = True
            self._checkpoints.count(alarms_changed=True)

    def _log(self, entry: LogEntry) -> None:
        self._end_run()
        self._next.entries.append(entry)

    def _end_run(self) -> None:
        if self._next.run:
            self._next.entries.append(StoredReadings.join(self._next.run).to_entry())
            self._next.run = []
            self._checkpoints.count(entries=1)

    def _routes(self, event: Event) -> list[Route]:
        webhook = self.site.webhook
        return ["mqtt", "webhook"] if webhook and event.level >= webhook.level else ["mqtt"]
