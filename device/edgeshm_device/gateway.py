"""The working loop: receive, check, commit, acknowledge, publish."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from edgeshm.clock import SECOND
from edgeshm.site import Site
from edgeshm_device import forecasts
from edgeshm_device.health import Health
from edgeshm_device.inbox import Inbox
from edgeshm_device.mqtt.backlog import BacklogWatch
from edgeshm_device.mqtt.courier import Courier
from edgeshm_device.mqtt.link import Link, Message, Session
from edgeshm_device.mqtt.topics import Topics
from edgeshm_device.payloads.decoder import reading_topics
from edgeshm_device.requests import answer_requests
from edgeshm_device.state.folder import MEGABYTE, StateFolder
from edgeshm_device.state.keeper import Keeper
from edgeshm_device.state.ledger import Ledger
from edgeshm_device.state.store import FAULTS
from edgeshm_device.status import OFFLINE, Status, StatusSchedule, feed_payload
from edgeshm_device.updates import Updates
from edgeshm_device.webhook import Webhook

if TYPE_CHECKING:
    from edgeshm.forecasting.forecaster import Forecast

log = logging.getLogger(__name__)

CHORES_S = 0.5
TICK_S = 10
RECOVERY_S = 10
_SNAPSHOT_S_PER_MB = 60
_IDLE_COMMIT_S = 300  # ticks alone are not worth wearing the flash for


class Gateway:
    """Other threads may look at it while they hold `lock`. `clock` is monotonic, in seconds."""

    def __init__(
        self, site: Site, model: Path | None, state: Path, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.lock = threading.Lock()
        self.forecast: Forecast | None = None
        self.unsent = 0
        self._clock, self._topics = clock, Topics(site.name)
        self._subscriptions = _subscriptions(site, self._topics)
        will = Message(self._topics.status, OFFLINE, retained=True)
        self.link = Link(site.mqtt, self._subscriptions, Session(site.mqtt.client_id or f"edgeshm-{site.name}", will))
        # Once its window is full of unacknowledged messages the session hears nothing, so a failing disk needs this.
        self._lookout = Link(site.mqtt, dict.fromkeys(reading_topics(site), 0))
        self._webhook = Webhook(site.webhook) if site.webhook else None
        self._keeper = Keeper(StateFolder(state, site.storage.reserve_mb))
        self.updates = Updates(self._keeper, model)
        self.updates.start(site)
        self.inbox, self._courier = Inbox(self.ledger), Courier(self.link, self._topics)
        self._backlog, self._schedule, self._health = BacklogWatch(self.link), StatusSchedule(), Health(clock())
        self._waiting: deque[Message] = deque()
        self._oldest_uncommitted: float | None = None
        self._chores_at = self._save_at = -float("inf")
        self._ticked_at = self._committed_at = self._recovery_at = self._resent_at = clock()
        self._connections = 0
        self._forecast_of: object = None
        self._kept_origin: int | None = None
        self._monitor: object = None
        self._sensors_seen: bool | None = None
        self._guarded(self._recall_subscriptions)

    @property
    def ledger(self) -> Ledger:
        return self._keeper.ledger

    def turn(self, wait_s: float = 0.1) -> None:
        """One pass of the loop, waiting at most `wait_s` for a message."""
        if self.ledger.store.durable:
            self._waiting += self.link.receive(0 if self._waiting else wait_s)
        else:
            self._waiting += self.link.receive(0) + self._lookout.receive(min(wait_s, 0.02))
        with self.lock:
            self._guarded(self._work)

    def reload(self, config: Path | None) -> None:
        with self.lock:
            self._guarded(lambda: self.updates.reload(config))

    def close(self) -> None:
        """Store, acknowledge and send what can be in a few seconds. The rest waits in the session and the outbox."""
        with self.lock:
            self._guarded(lambda: self._commit(checkpoint=True))
            self._courier.retain(self._topics.status, msgspec.json.encode(Status.of(self.ledger, "offline")))
            deadline = time.monotonic() + 3
            self._guarded(lambda: self._courier.send(self.ledger))
            while self.link.ready and not self._courier.idle and time.monotonic() < deadline:
                self.link.receive(0.02)
                self._guarded(lambda: self._courier.send(self.ledger))
            self._guarded(self.ledger.store.commit)
            self.link.close(quietly=self._courier.idle)
            self._lookout.close()
            self.ledger.store.close()
            self._keeper.folder.close()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except FAULTS as fault:
            self._keeper.survive(fault)
            self._recovery_at = self._clock()
        except Exception as error:
            if self.ledger.loaded is None:
                raise
            self._keeper.drop_model(error)
            self._hear_again()

    def _work(self) -> None:
        now = self._clock()
        self._take_messages(now)
        if self.link.connections != self._connections:
            self._connections, self._chores_at, self._sensors_seen = self.link.connections, -float("inf"), None
            self._schedule.forget()
            self.ledger.store.set_fact("subscriptions", list(self._subscriptions))
            self.ledger.urgent = True
        if self._commit_is_due(now):
            self._commit()
        self._courier.send(self.ledger)
        self._forecast()
        if now - self._chores_at >= CHORES_S:
            self._chores_at = now
            self._chores(now)
        if self.ledger.urgent:
            self._commit()
        self._courier.send(self.ledger)
        if self._webhook:
            self._webhook.serve(self.ledger.store, now)

    def _take_messages(self, now: float) -> None:
        if self._monitor is not self.ledger.monitor:
            self._monitor = self.ledger.monitor
            self.inbox.follow(self.ledger)
        while self._waiting:
            message = self._waiting[0]
            if not self._topics.is_output(message.topic):
                self.inbox.take(message, now)
            elif message.retained and message.topic.startswith(self._topics.alarms) and self.ledger.store.durable:
                self._courier.withdraw_unless_standing(message.topic)
            self._waiting.popleft()
            if self._oldest_uncommitted is None:
                self._oldest_uncommitted = now
        self.ledger.check_readings()

    def _commit_is_due(self, now: float) -> bool:
        if self._oldest_uncommitted is None:
            patience_s = 1 if self.ledger.store.has_deliveries else _IDLE_COMMIT_S
            return self.ledger.urgent or now - self._committed_at >= patience_s
        overdue = now - self._oldest_uncommitted >= self.ledger.site.storage.commit_every / SECOND
        return self.ledger.urgent or overdue or self.link.may_be_stalled

    def _commit(self, *, checkpoint: bool = False) -> None:
        self._keeper.commit(checkpoint=checkpoint)
        self._oldest_uncommitted, self._committed_at = None, self._clock()
        if self.ledger.store.durable and not self._waiting:
            self.link.acknowledge()

    def _forecast(self) -> None:
        ledger, monitor = self.ledger, self.ledger.monitor
        if self._forecast_of == (monitor, monitor.origin) or not self._backlog.has_passed(monitor.origin):
            return
        self._forecast_of, self.forecast = (monitor, monitor.origin), monitor.forecast()
        ledger.system("forecasts", monitor.forecast_fault)
        if self.forecast and ledger.loaded:
            self._courier.offer_forecast(self.forecast, ledger.setup.units, ledger.loaded.model.id, ledger.zone)
            if self._kept_origin is None or abs(self.forecast.origin - self._kept_origin) >= forecasts.KEEP_EVERY:
                self._kept_origin = self.forecast.origin
                ledger.keep(forecasts.to_entry(self.forecast))

    def _chores(self, now: float) -> None:
        if not self.ledger.store.durable and now - self._recovery_at >= RECOVERY_S:
            self._recovery_at = now
            if self._keeper.recover():
                self._hear_again()
        if now - self._ticked_at >= TICK_S:
            # With no broker every sensor would seem silent. That is one fault, and has its own alarm.
            if self.link.ready:
                self.ledger.tick(round((now - self._ticked_at) * SECOND))
            self._ticked_at, self.unsent = now, self.ledger.store.count_unsent()
        if self.link.refusal and self.link.ready and now - self._resent_at >= 600:
            self._resent_at = now
            self._courier.start_over()
        self._save_alarms(now)
        self.updates.check()
        self._health.check(self._keeper, self.link, self.inbox, self._webhook, now)
        answer_requests(self.ledger)
        if self.link.ready:
            self._announce(now)

    def _save_alarms(self, now: float) -> None:
        """After a kill the log may be replayed under other limits or no model, and would then not raise the same
        alarms. So a snapshot follows each change, once it has been sent, but large ones seldom."""
        if self.ledger.alarms_unsaved and now >= self._save_at and (self._courier.idle or not self.link.ready):
            self._commit(checkpoint=True)
            self._save_at = now + _SNAPSHOT_S_PER_MB * self.ledger.snapshot_bytes / MEGABYTE

    def _announce(self, now: float) -> None:
        if self._schedule.due(status := Status.of(self.ledger), now):
            self._courier.retain(self._topics.status, msgspec.json.encode(status))
        counts = self.ledger.arrivals.counts
        if self._sensors_seen != (sensors := counts.readings > counts.played):
            self._sensors_seen = sensors
            self._courier.retain(self._topics.feed, feed_payload(sensors=sensors))

    def _recall_subscriptions(self) -> None:
        """The broker's stored session still has the topics of an earlier site.toml."""
        before = self.ledger.store.fact("subscriptions", list[str]) or []
        self.link.stale_topics = [topic for topic in before if topic not in self._subscriptions]

    def _hear_again(self) -> None:
        """The ledger is back at its last commit. A new connection brings whatever was not acknowledged."""
        self._waiting.clear()
        self.link.close()
        self._lookout.close()


def _subscriptions(site: Site, topics: Topics) -> dict[str, int]:
    wanted = reading_topics(site) + [topics.weather] * bool(site.weather) + [topics.commands] * site.mqtt.commands
    return dict.fromkeys(wanted, 1) | {f"{topics.alarms}#": 0}
