"""Everything that the gateway publishes, most urgent first: events, alarms, status, then forecasts."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from edgeshm_device import forecasts
from edgeshm_device.mqtt.link import Link, Message
from edgeshm_device.mqtt.topics import Topics
from edgeshm_device.state.ledger import Ledger

if TYPE_CHECKING:
    from edgeshm.forecasting.forecaster import Forecast


class Courier:
    """Events come from the outbox. Retained topics are a picture of the present: each holds only its newest value
    while it waits, and all are sent afresh on every connection, in case the broker has lost them."""

    def __init__(self, link: Link, topics: Topics) -> None:
        self._link, self._topics = link, topics
        self._round: object = None
        self._revision = -1
        self._sent_line = 0
        self._outbox_empty = False
        self._alarm_ids: dict[str, str] = {}
        self._retained: dict[str, bytes] = {}
        self._forecasts: dict[str, Callable[[], bytes]] = {}
        self._unsent_forecasts: list[str] = []

    @property
    def idle(self) -> bool:
        return self._outbox_empty and not (self._retained or self._link.in_flight)

    def retain(self, topic: str, payload: bytes) -> None:
        self._retained[topic] = payload

    def offer_forecast(self, forecast: "Forecast", units: Mapping[str, str], model: str, zone: str | None) -> None:
        made = {
            self._topics.forecast(name): partial(forecasts.to_payload, forecast, column, units[name], model, zone)
            for column, name in enumerate(channel.name for channel in forecast.channels)
        }
        self._retained |= dict.fromkeys(self._forecasts.keys() - made.keys(), b"")
        # Those still waiting keep their turn, so that on a slow link every channel is reached.
        waiting = [topic for topic in self._unsent_forecasts if topic in made]
        self._forecasts, self._unsent_forecasts = dict(made), list(dict.fromkeys([*waiting, *made]))

    def withdraw_unless_standing(self, topic: str) -> None:
        """The broker retains this alarm, perhaps from before a crash."""
        self._alarm_ids.setdefault(topic, "")
        self._revision = -1

    def start_over(self) -> None:
        self._round = None

    def send(self, ledger: Ledger) -> None:
        link = self._link
        if not link.ready:
            return
        if self._round != (link.connections, ledger.store):
            self._round, self._revision, self._sent_line = (link.connections, ledger.store), -1, 0
            self._alarm_ids, self._unsent_forecasts = dict.fromkeys(self._alarm_ids, ""), list(self._forecasts)
        if self._revision != ledger.revision and not ledger.urgent:
            self._revision, self._outbox_empty = ledger.revision, False
            self._compare_alarms(ledger)
        if link.room and not self._outbox_empty:
            unsent = ledger.store.unsent("mqtt", self._sent_line, link.room)
            self._outbox_empty = len(unsent) < link.room
            for line, event in unsent:
                link.publish(
                    Message(self._topics.events, event.encode()), partial(ledger.store.delivered, "mqtt", line)
                )
                self._sent_line = line
        while link.room and self._retained:
            topic = next(iter(self._retained))
            link.publish(Message(topic, self._retained.pop(topic), retained=True))
        # Forecasts leave some room, so that an alarm need not wait for one of them to be confirmed.
        while link.room > link.in_flight // 2 and self._unsent_forecasts:
            topic = self._unsent_forecasts.pop(0)
            link.publish(Message(topic, self._forecasts[topic](), retained=True))

    def _compare_alarms(self, ledger: Ledger) -> None:
        events = (alarm.event for alarm in ledger.monitor.standing())
        standing = {self._topics.alarm(event.kind, event.channel): event for event in events}
        self._retained |= dict.fromkeys(self._alarm_ids.keys() - standing.keys(), b"")
        for topic, event in standing.items():
            if self._alarm_ids.get(topic) != event.id:
                self._retained[topic] = event.to_json(ledger.zone)
        self._alarm_ids = {topic: event.id for topic, event in standing.items()}
