"""What the gateway says about itself."""

import msgspec

from edgeshm.clock import format_time
from edgeshm_device.state.ledger import Ledger

OFFLINE = b'{"state":"offline"}'

_SOONEST_S = 8
_LATEST_S = 55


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
    def of(cls, ledger: Ledger, state: str = "online") -> "Status":
        counts, newest = ledger.arrivals.counts, ledger.monitor.time
        active = [alarm.level for alarm in ledger.monitor.standing() if alarm.active]
        return cls(
            state=state,
            readings=ledger.stored_readings,
            rejected=counts.rejected,
            duplicates=counts.duplicates,
            newest=None if newest is None else format_time(newest, ledger.zone),
            alarms=len(active),
            level=max(active, default=0),
            model=ledger.loaded.model.id if ledger.loaded else None,
            storing=ledger.store.durable,
        )


class StatusSchedule:
    """Often enough to be trusted, and seldom enough for a metered uplink."""

    def __init__(self) -> None:
        self._last: Status | None = None
        self._sent_at = 0.0

    def forget(self) -> None:
        self._last = None

    def due(self, status: Status, now: float) -> bool:
        last = self._last
        routine = last and (last.model, last.storing) == (status.model, status.storing)
        if routine and now - self._sent_at < (_LATEST_S if last == status else _SOONEST_S):
            return False
        self._last, self._sent_at = status, now
        return True
