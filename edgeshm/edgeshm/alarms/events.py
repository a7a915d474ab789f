"""What passes between the checks, the alarm life cycle and the people who answer alarms."""

from typing import Any, Literal

import msgspec

from edgeshm.clock import format_time

Kind = Literal["limit", "forecast", "shift", "drift", "sensor", "system"]
State = Literal["raised", "cleared", "acknowledged", "shelved"]

ALL_CHANNELS = "all channels"


class Finding(msgspec.Struct, frozen=True):
    """One rule's verdict on one channel, given when it changes. Level 0 says that the condition has ended."""

    time: int
    channel: str
    kind: Kind
    rule: str
    level: int
    message: str
    value: float | None = None
    expected: float | None = None
    evidence: dict[str, Any] = {}


# A finding, after the place in its batch of the reading that brought it about.
Placed = tuple[int, Finding]


class Event(msgspec.Struct, frozen=True):
    """One line of the journal. `active`: the condition holds. `listed`: the alarm still stands after this event."""

    id: str
    time: int
    site: str
    channel: str
    kind: Kind
    level: int
    state: State
    value: float | None
    expected: float | None
    message: str
    unit: str = ""
    rule: str = ""
    group: str = ""
    active: bool = True
    listed: bool = True
    who: str = ""
    why: str = ""
    evidence: dict[str, Any] = {}

    def to_json(self, zone: str | None) -> bytes:
        return msgspec.json.encode(msgspec.structs.asdict(self) | {"time": format_time(self.time, zone)})


class Command(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An operator's act on a channel's alarm of one `kind`, or on all of them."""

    action: Literal["acknowledge", "shelve", "unshelve", "accept"]
    channel: str
    kind: Kind | None = None
    who: str = ""
    why: str = ""
    duration: int = 0
    time: int | None = None


class Alarm(msgspec.Struct):
    """An alarm stands while it is active, unacknowledged or shelved."""

    event: Event
    raised: int
    level: int
    causes: dict[str, Finding] = {}
    acknowledged: bool = False
    shelved_for: int = 0

    @property
    def active(self) -> bool:
        return bool(self.causes)


def amount(value: float, unit: str, *, resolution: float = 0) -> str:
    """A value and its unit for a message, with enough digits to show a difference of `resolution`."""
    digits = 4
    while resolution and digits < 12 and abs(value) > abs(resolution) * 10 ** (digits - 2):
        digits += 1
    return f"{float(f'{value:.{digits}g}'):.12g} {unit}".rstrip()
