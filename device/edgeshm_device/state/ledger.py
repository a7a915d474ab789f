"""The monitor together with its durable record.

Every input goes into the log in the transaction that journals its events and puts them in the outbox. The monitor's
state is its last snapshot and the log since, so after any crash it is rebuilt exactly as the last commit left it.
"""

import logging
from contextlib import suppress
from time import thread_time

import msgspec
import numpy as np

from edgeshm.alarms.events import Command, Event
from edgeshm.errors import InputError
from edgeshm.forecasting.weather import parse_issue
from edgeshm.monitor import Monitor
from edgeshm.site import Site
from edgeshm_device.payloads.formats import parse_json
from edgeshm_device.payloads.stamps import wall_time
from edgeshm_device.state.arrivals import Arrivals
from edgeshm_device.state.entries import Entry, Kind, Readings
from edgeshm_device.state.folder import MEGABYTE
from edgeshm_device.state.models import Loaded
from edgeshm_device.state.store import FOREVER, Route, Store
from edgeshm_device.state.summary import Setup, Standing
from edgeshm_device.wording import describe

log = logging.getLogger(__name__)

# A snapshot can be megabytes, so it is taken only when the log would otherwise slow the next start.
_REPLAY_S = 0.4
_REPLAY_ENTRIES = 5000
_MEMORY_BYTES = 4 * MEGABYTE


class Checkpoint(msgspec.Struct):
    """The place in the log, and the line of the journal, at which the monitor's snapshot was taken."""

    place: int = 0
    line: int = 0


class Ledger:
    def __init__(self, store: Store, site: Site, loaded: Loaded | None) -> None:
        self.store = store
        self.arrivals = Arrivals(store)
        self.stored_readings = self.arrivals.counts.readings
        self.size = store.size()
        self.revision = 0  # rises with each commit that changes an alarm
        self.urgent = False  # something waits that should be committed at once
        self.alarms_unsaved = False  # an alarm has changed since the last snapshot
        self.snapshot_bytes = 0
        self._alarms_changed = False
        self._entries: list[Entry] = []
        self._run: list[Readings] = []
        self._events: list[Event] = []
        self._faults: dict[str, tuple[str | None, int]] = {}
        self._replay_s, self._replay_entries, self._unstored = 0.0, 0, 0
        checkpoint = store.fact("checkpoint", Checkpoint) or Checkpoint()
        self._checkpoint_place, self._checkpoint_due = checkpoint.place, False
        self._journaled = store.event_ids(checkpoint.line)
        try:
            self._watch(site, loaded, store.snapshot())
        except InputError as error:
            self._watch(site, loaded, b"")
            self.system("database", f"The alarms' saved state was unusable, so they start afresh. {error}")
            self._checkpoint_due = True
        for entry in store.entries_after(checkpoint.place):
            # Under another site or model, an old command or weather forecast may no longer apply.
            with suppress(InputError):
                self._apply(entry)
        self._journaled = set()
        if store.fact("setup", Setup) != self.setup:
            self._note_setup()

    @property
    def zone(self) -> str | None:
        return self.setup.zone_for(self.arrivals.counts)

    def change(self, site: Site, loaded: Loaded | None) -> None:
        """Go on under new limits or a new model."""
        self.check_readings()
        self._watch(site, loaded, self.monitor.snapshot())
        self._note_setup()

    def check_readings(self) -> None:
        """Give the monitor the readings that have been accepted."""
        if readings := self.arrivals.take():
            self._run.append(readings)
            self._unstored += len(readings.times)
            self.urgent |= self._unstored > 50_000
            began = thread_time()
            self._take_events(self._read(readings))
            self._replay_s += thread_time() - began

    def tick(self, elapsed: int) -> None:
        self.arrivals.counts.age += elapsed
        self._enter("tick", msgspec.json.encode(elapsed))

    def command(self, command: Command) -> list[Event]:
        return self._enter("command", msgspec.json.encode(command))

    def weather(self, payload: bytes) -> None:
        self._enter("weather", payload)

    def system(self, subject: str, message: str | None, level: int = 2, time: int | None = None) -> None:
        """Raise one of the gateway's own faults, or with no message clear it."""
        if self._faults.get(subject) != (message, level):
            self._faults[subject] = message, level
            when = wall_time() if self.monitor.time is None else time
            self._enter("system", msgspec.json.encode([subject, message, level, when]))

    def keep(self, entry: Entry) -> None:
        """Log something that is no input of the monitor's."""
        self._end_run()
        self._entries.append(entry)

    def move_to(self, store: Store) -> None:
        """Carry on in an empty store. What was not committed to the old one goes there."""
        self.store = store
        self._note_setup()

    def take_over(self, stand_in: Store, disk_alarm: str | None) -> None:
        """Journal the events given while the disk failed. Their readings will come again, and must not repeat them."""
        self.store.adopt_journal(stand_in)
        self._journaled = stand_in.event_ids(0)
        # The alarm has gone out already, but this monitor must know of it to clear it and to keep it listed.
        announced = len(self._events)
        self.system("disk", disk_alarm, 3)
        del self._events[announced:]
        self.system("disk", None)

    def commit(self, *, checkpoint: bool = False) -> None:
        """If this raises, nothing is forgotten: it can be called again, here or after `move_to`."""
        self.check_readings()
        self._end_run()
        store, counts = self.store, self.arrivals.counts
        checkpoint |= self._checkpoint_due or self._replay_s > _REPLAY_S or self._replay_entries > _REPLAY_ENTRIES
        self.arrivals.write(store, everything=checkpoint)
        store.append(self._entries, counts.age)
        for event in self._events:
            store.record(event.id, event.time, event.to_json(self.zone).decode(), self._routes(event))
        if self._alarms_changed or checkpoint:
            store.set_fact("standing", [Standing.of(alarm) for alarm in self.monitor.standing()])
        place = self._checkpoint_place
        if checkpoint:
            place, line = store.end()
            store.set_fact("checkpoint", Checkpoint(place, line))
            snapshot = self.monitor.snapshot() if store.durable else b""
            self.snapshot_bytes = len(snapshot)
            store.set_snapshot(snapshot)
            store.set_fact("setup", self.setup)
        if store.durable:
            kept = self.site.storage
            store.prune(before_place=place, before_age=counts.age - kept.keep, most_bytes=kept.max_size_mb * MEGABYTE)
        else:
            store.prune(before_place=FOREVER, before_age=0, most_bytes=_MEMORY_BYTES)
        store.commit()
        self._committed(checkpoint, place)

    def _committed(self, checkpoint: bool, place: int) -> None:
        for event in self._events:
            log.log(
                logging.WARNING if event.state == "raised" else logging.INFO,
                "%s",
                describe(msgspec.structs.asdict(event)),
            )
        self.arrivals.committed()
        self.revision += self._alarms_changed
        self.alarms_unsaved = not checkpoint and (self.alarms_unsaved or self._alarms_changed)
        if self.store.durable:
            self.stored_readings = self.arrivals.counts.readings
        if checkpoint:
            self._replay_s, self._replay_entries, self._checkpoint_place = 0.0, 0, place
        self._entries, self._events, self._unstored = [], [], 0
        self.urgent = self._alarms_changed = False
        # Only what a snapshot covers can be pruned, so a store over its cap needs a new one now and then.
        self.size = self.store.size()
        over = self.size > 1.05 * self.site.storage.max_size_mb * MEGABYTE
        self._checkpoint_due = over and not checkpoint and self.store.start() >= place

    def _watch(self, site: Site, loaded: Loaded | None, snapshot: bytes | bytearray) -> None:
        model, runner = loaded or (None, None)
        self.monitor = Monitor(site, model, runner, snapshot)
        self.site, self.loaded = site, loaded
        self.setup = Setup.of(site, loaded, self.monitor)
        self._columns = np.empty(0, np.intp)
        self.arrivals.expect(set(self.setup.expected), and_any_other=loaded is None)

    def _note_setup(self) -> None:
        self.keep(Entry("setup", msgspec.json.encode(self.setup)))
        self._take_events(self.monitor.resume())
        self.urgent = self._checkpoint_due = True

    def _enter(self, kind: Kind, body: bytes) -> list[Event]:
        self.check_readings()
        events = self._apply(Entry(kind, body))
        self.keep(Entry(kind, body))
        return events

    def _apply(self, entry: Entry) -> list[Event]:
        began, events = thread_time(), []
        if entry.kind == "readings":
            events = self._read(Readings.from_entry(entry))
        elif entry.kind == "tick":
            events = self.monitor.tick(int(entry.body))
        elif entry.kind == "command":
            events = self.monitor.command(msgspec.json.decode(entry.body, type=Command))
        elif entry.kind == "weather":
            events = self.monitor.weather(parse_issue(parse_json(entry.body), self.zone))
        elif entry.kind == "system":
            events = self.monitor.system(*msgspec.json.decode(entry.body))
        self._take_events(events)
        self._replay_s += thread_time() - began
        self._replay_entries += 1
        return events

    def _read(self, readings: Readings) -> list[Event]:
        if len(self._columns) < len(self.arrivals.names):
            found = map(self.monitor.column, self.arrivals.names)
            self._columns = np.array([-1 if column is None else column for column in found], np.intp)
        columns = self._columns[readings.numbers]
        watched = columns >= 0
        if not watched.any():
            return []
        return self.monitor.read(readings.times[watched], columns[watched], readings.values[watched])

    def _take_events(self, events: list[Event]) -> None:
        self._events += [event for event in events if event.id not in self._journaled]
        if events:
            self.urgent = self._alarms_changed = True

    def _end_run(self) -> None:
        if self._run:
            self._entries.append(Readings.join(self._run).to_entry())
            self._replay_entries += 1
            self._run = []

    def _routes(self, event: Event) -> list[Route]:
        webhook = self.site.webhook
        return ["mqtt", "webhook"] if webhook and event.level >= webhook.level else ["mqtt"]
