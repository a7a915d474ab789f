"""The gateway's loop: receive, check, commit, acknowledge, publish."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from edgeshm.alarms import Command
from edgeshm.errors import InputError
from edgeshm.readings.time import SECOND
from edgeshm.site import Site
from edgeshm_device.health import Health
from edgeshm_device.inputs import ReadingBatch
from edgeshm_device.inputs.formats import PayloadError
from edgeshm_device.inputs.mqtt import BacklogWatch, MqttInput, RejectionLog, subscriptions
from edgeshm_device.inputs.series import SeriesState
from edgeshm_device.losses import QueueWatch, RejectionWatch
from edgeshm_device.mqtt import Topics
from edgeshm_device.mqtt.link import Link, Message, Session
from edgeshm_device.outputs import Publisher
from edgeshm_device.outputs.status import OFFLINE, GatewayView, Status
from edgeshm_device.outputs.webhook import Webhook
from edgeshm_device.storage import FAULTS
from edgeshm_device.storage.durable import DurableMonitor, SystemFault
from edgeshm_device.storage.folder import StateFolder
from edgeshm_device.storage.recovery import Recovery
from edgeshm_device.storage.requests import answer_requests
from edgeshm_device.updates import Updates

if TYPE_CHECKING:
    from edgeshm_device.inputs.weather import WeatherInput

CHORES_S = 0.5
TICK_S = 10


def _weather_input(site: Site) -> "WeatherInput | None":
    if not (site.weather and site.weather.is_service):
        return None
    # Most gateways need no HTTP client in their memory.
    from edgeshm_device.inputs.weather import WeatherInput

    return WeatherInput(site.weather)


class Gateway:
    """`clock` is monotonic, in seconds. Only `view` may be called from another thread."""

    def __init__(
        self, site: Site, model: Path | None, state: Path, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._lock, self._clock, self._topics = threading.Lock(), clock, Topics(site.name)
        will = Message(self._topics.status, OFFLINE, retained=True)
        session = Session(site.mqtt.client_id or f"edgeshm-{site.name}", will, self._on_connected)
        self.link = link = Link(site.mqtt, subscriptions(site), session)
        self._input, self._rejections, self._backlog = MqttInput(link, site), RejectionLog(), BacklogWatch(link)
        self._queue, self._losses = QueueWatch(link), RejectionWatch()
        self._publisher = Publisher(link, self._topics)
        self._webhook = Webhook(site.webhook) if site.webhook else None
        self._weather = _weather_input(site)
        self._health = Health(link, self._webhook, clock())
        folder, self._updates = StateFolder(state, site.storage.reserve_mb), Updates(state, model)
        # The lock comes first, so that a second gateway cannot change the first one's model.
        with suppress(OSError):
            folder.claim()
        self._recovery = Recovery(folder, site, self._updates.first_model(), self._updates.note_model_fault)
        self._chores_at, self._unsent = -float("inf"), 0
        self._ticked_at = self._committed_at = clock()
        self.report(SystemFault("settings", None))
        with self._recovering():
            subscribed = self.durable.database.fact("subscriptions", list[str]) or []
            link.forget_subscriptions(subscribed)
            self._input.restore(self.durable.database.fact("series", SeriesState))
            self._queue.start(self.durable, had_session=bool(subscribed))

    @property
    def durable(self) -> DurableMonitor:
        return self._recovery.durable

    def turn(self, wait_s: float = 0.1) -> None:
        """One pass of the loop. It waits at most `wait_s` for a message."""
        self._input.receive(wait_s, storing=self.durable.database.on_disk)
        busy = self._input.in_backlog
        with self._recovering():
            now = self._clock()
            self._queue.check(self.durable, self._input.waiting)
            self._take_messages(now)
            self._commit_and_send(now)
            self._forecast()
            if now - self._chores_at >= CHORES_S:
                self._chores(now, busy=busy)
            self._commit_and_send(now)

    def reload(self, config: Path | None) -> None:
        with self._recovering():
            self._updates.reload(self.durable, config)

    def report(self, fault: SystemFault) -> None:
        with self._recovering():
            self.durable.system(*fault)

    def view(self) -> GatewayView:
        with self._lock:
            rejection = self._rejections.last
            return GatewayView.of(
                self.durable, connected=self.link.ready, unsent=self._unsent, last_rejection=rejection
            )

    def close(self) -> None:
        """Store, acknowledge and send for a few seconds at most. The rest waits at the broker and in the outbox."""
        with self._recovering():
            self._commit(checkpoint=True)
        with self._recovering():
            self._publisher.offer_status(Status.of(self.durable, "offline"), self._clock())
            deadline = time.monotonic() + 3
            while self.link.ready and not self._publisher.idle and time.monotonic() < deadline:
                self._publisher.send(self.durable.journal, self._clock())
                self.link.receive(0.02)
            self._recovery.commit()
            self._recovery.copy_alarms(self._clock(), at_once=True)
        self.link.close(quietly=self._publisher.idle)
        self._input.disconnect()
        self._recovery.close()

    def _take_messages(self, now: float) -> None:
        durable = self.durable
        for message in self._input.messages(now):
            if self._topics.is_output(message.topic):
                # While the disk fails, the alarms from before a restart are not known, and must not be withdrawn.
                if durable.database.on_disk:
                    self._publisher.correct(message)
            elif fault := self._take(message, now):
                durable.count_rejection()
                self._rejections.add(message.topic, fault, now)
        durable.remember("series", self._input.series.state, edition=self._input.series.changes)
        durable.check_readings()

    def _take(self, message: Message, now: float) -> str | None:
        """Gives the reason, if some or all of the message cannot be used."""
        durable = self.durable
        try:
            match self._input.decode(message, durable.site, durable.setup.zone):
                case ReadingBatch() as batch:
                    durable.accept(batch)
                    self._health.check_stamps(batch, durable, now)
                    if batch.fault or batch.collisions:
                        self._losses.check(message, batch, durable, now)
                    return batch.fault
                case Command() as command:
                    durable.command(command)
                case weather:
                    durable.weather(weather)
        except (PayloadError, InputError, msgspec.ValidationError) as error:
            return str(error).rstrip(".")
        return None

    def _commit_and_send(self, now: float) -> None:
        if self._input.needs_commit(now) or self.durable.needs_commit(now - self._committed_at):
            self._commit()
        self._publisher.send(self.durable.journal, now)
        if self._webhook:
            self._webhook.serve(self.durable.journal, now)

    def _commit(self, *, checkpoint: bool = False, upkeep: bool = False) -> None:
        committed = self._recovery.commit(checkpoint=checkpoint, upkeep=upkeep)
        self._committed_at = self._clock()
        self._input.committed(self._committed_at, stored=committed.stored)
        if committed.standing is not None:
            self._publisher.offer_alarms(committed.standing, self.durable.zone)

    def _forecast(self) -> None:
        durable = self.durable
        wanted = self._backlog.allows_forecast((durable.monitor, durable.monitor.origin))
        if wanted and (forecast := durable.forecast()) and durable.loaded:
            self._publisher.offer_forecast(forecast, durable.setup.units, durable.loaded.model.id, durable.zone)

    def _chores(self, now: float, *, busy: bool) -> None:
        self._chores_at = now
        self._recovery.check_file(now)
        if self._recovery.return_to_disk(now):
            self._input.disconnect()
        durable, connected = self.durable, self.link.ready
        if now - self._ticked_at >= TICK_S:
            # With no broker, every sensor would seem silent. That is one fault, and it has its own alarm.
            durable.tick(round((now - self._ticked_at) * SECOND), listening=connected)
            self._ticked_at, self._unsent = now, durable.journal.count_unsent()
        # A snapshot takes time, so alarms are sent first.
        if (self._publisher.idle or not connected) and durable.needs_checkpoint(now):
            self._commit(checkpoint=True)
        elif not busy and durable.needs_upkeep():
            self._commit(upkeep=True)
        self._recovery.copy_alarms(now)
        self._updates.follow_deployments(durable)
        self._take_weather(now)
        connections = self._health.faults(durable, now)
        for fault in chain(self._updates.faults(durable.loaded), connections, self._recovery.faults()):
            durable.system(*fault)
        answer_requests(durable.database, durable)
        if connected:
            counts = durable.arrivals.counts
            durable.remember("subscriptions", list(subscriptions(durable.site)))
            self._publisher.offer_status(Status.of(durable), now, sensors=counts.readings > counts.played)

    def _take_weather(self, now: float) -> None:
        durable, weather = self.durable, self._weather
        if weather and (forecast := weather.poll(durable.loaded.model if durable.loaded else None, now)):
            durable.weather(forecast)
        durable.system("weather", weather.fault if weather else None, 1)

    def _on_connected(self, session_kept: bool) -> None:
        self._queue.connected(session_kept=session_kept)
        self._publisher.start_over()
        self._chores_at = -float("inf")

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        """Holds the lock, and survives a fault of the disk, the database or the model."""
        with self._lock:
            try:
                yield
            except FAULTS as fault:
                self._recovery.replace_database(fault, self._clock())
            except Exception as error:
                if self.durable.loaded is None:
                    raise
                self._recovery.drop_model(error)
                self._input.disconnect()
