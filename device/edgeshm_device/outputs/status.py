"""What the gateway says about itself: its status on MQTT, and a fuller picture for its pages."""

import copy
from typing import NamedTuple

import msgspec

from edgeshm.forecast import Forecast
from edgeshm.readings.time import format_time
from edgeshm_device.storage.durable import DurableMonitor
from edgeshm_device.storage.recent import LastDay
from edgeshm_device.storage.setup import Setup, StandingAlarm

OFFLINE = b'{"state":"offline"}'


def feed_payload(*, sensors: bool) -> bytes:
    """Whether this gateway has ever had readings that were not played from a file."""
    return msgspec.json.encode({"sensors": sensors})


class Status(msgspec.Struct):
    state: str
    readings: int
    rejected: int
    duplicates: int
    newest: str | None
    alarms: int
    level: int
    model: str | None
    storing: bool

    @classmethod
    def of(cls, durable: DurableMonitor, state: str = "online") -> "Status":
        counts, newest = durable.arrivals.counts, durable.monitor.time
        active = [alarm.level for alarm in durable.monitor.standing() if alarm.active]
        return cls(
            state=state,
            readings=durable.stored_readings,
            rejected=counts.rejected,
            duplicates=counts.duplicates,
            newest=None if newest is None else format_time(newest, durable.zone),
            alarms=len(active),
            level=max(active, default=0),
            model=durable.loaded.model.id if durable.loaded else None,
            storing=durable.database.on_disk,
        )


class GatewayView(NamedTuple):
    """A copy of the gateway's state, which another thread can read while the gateway continues."""

    status: Status
    setup: Setup
    zone: str | None
    newest: int | None
    alarms: list[StandingAlarm]
    numbers: dict[str, int]
    recent: LastDay
    forecast: Forecast | None
    stored_bytes: int
    connected: bool
    unsent: int
    last_rejection: str | None

    @classmethod
    def of(cls, durable: DurableMonitor, *, connected: bool, unsent: int, last_rejection: str | None) -> "GatewayView":
        return cls(
            status=Status.of(durable),
            setup=durable.setup,
            zone=durable.zone,
            newest=durable.monitor.time,
            alarms=[StandingAlarm.of(alarm) for alarm in durable.monitor.standing()],
            numbers=dict(durable.arrivals.numbers),
            recent=copy.deepcopy(durable.arrivals.recent),
            forecast=durable.newest_forecast,
            stored_bytes=durable.size,
            connected=connected,
            unsent=unsent,
            last_rejection=last_rejection,
        )

    def last(self, channel: str) -> tuple[int, float] | None:
        """The time and value of the reading that arrived last."""
        return self.recent.last(self.numbers[channel]) if channel in self.numbers else None
