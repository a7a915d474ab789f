"""What the gateway says about itself: its status on MQTT, and a fuller picture for its pages."""

import copy
from typing import NamedTuple

import msgspec
import numpy as np

from edgeshm.arrays import Floats, Ints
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

    def readings(self) -> dict[str, tuple[Ints, Floats]]:
        """Each channel's last day, and then the reading that arrived last. Unusable values are NaN."""
        validity, found = self.setup.validity(list(self.numbers)), {}
        for name, number in self.numbers.items():
            if last := self.recent.last(number):
                day = self.recent.day(number, self.newest or last[0])
                times, values = np.append(day[0], last[0]), np.append(day[1], last[1])
                found[name] = times, np.where(validity.is_unusable(number, times, values), np.nan, values)
        return found
