"""Every gateway's status and alarms, as a central broker retains them. All of it is untrusted text."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal, TypeVar
from urllib.parse import unquote

import msgspec

from edgeshm.errors import InputError
from edgeshm.site.gateway import MqttSettings
from edgeshm.text import one_line, terminal_table
from edgeshm_device.mqtt.link import Link

# At QoS 1, Mosquitto drops the retained messages that overflow its queue of 1,000, and says nothing.
_TOPICS = dict.fromkeys(("edgeshm/+/status", "edgeshm/+/uplink", "edgeshm/+/alarms/+/+"), 0)
_LONGEST_S = 120
_MOST_TOPICS, _MOST_BYTES = 500_000, 512 << 20
_LONGEST_TEXT = 500
_COLUMNS = {"state": "", "level": "d", "alarms": "d", "newest reading": "", "model": ""}

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]
_Level = Annotated[int, msgspec.Meta(ge=0, le=3)]


class _Status(msgspec.Struct):
    """A last will has only `state`."""

    state: Literal["online", "offline"]
    newest: str | None = None
    readings: _Count | None = None
    rejected: _Count | None = None
    alarms: _Count = 0
    model: str | None = None
    storing: bool = True


class _Event(msgspec.Struct):
    level: _Level
    state: str
    time: str
    message: str
    active: bool = True


class RetainedAlarm(msgspec.Struct):
    """`level` is None for one whose payload cannot be read."""

    kind: str
    channel: str
    level: int | None = None
    state: str = "unreadable"
    active: bool = True
    time: str = ""
    message: str = ""


class GatewayStatus(msgspec.Struct):
    """`trained` is the model in the fleet's folder. `unlisted` counts active alarms that the status has and we lack."""

    site: str
    state: Literal["online", "offline", "unreachable", "unreadable", "missing"] = "missing"
    newest: str | None = None
    readings: int | None = None
    rejected: int | None = None
    storing: bool = True
    model: str | None = None
    trained: str | None = None
    alarms: list[RetainedAlarm] = []
    unlisted: int = 0

    @property
    def level(self) -> int:
        return max((alarm.level or 0 for alarm in self.alarms if alarm.active), default=0)


def retained_messages(settings: MqttSettings, quiet_s: float) -> dict[str, bytes]:
    """MQTT does not mark the last retained message, so listening ends when none has come for `quiet_s`."""
    link, payloads, size = Link(settings, _TOPICS), dict[str, bytes](), 0
    began = heard = time.monotonic()
    try:
        while not link.ready or time.monotonic() - heard < quiet_s:
            was_ready, messages = link.ready, link.receive(0.05)
            if link.fault or (link.ready and link.refusal):
                raise InputError(link.fault or link.refusal)
            for message in messages:
                size += len(message.topic) + len(message.payload)
                payloads[message.topic] = message.payload
            if not was_ready or any(message.retained for message in messages):
                heard = time.monotonic()
            if len(payloads) > _MOST_TOPICS or size > _MOST_BYTES or heard - began > _LONGEST_S:
                raise InputError(
                    f"{settings.broker} retains more than {_MOST_TOPICS:,} topics, {_MOST_BYTES >> 20} MB or "
                    f"{_LONGEST_S} seconds' worth under edgeshm/. Find the client that floods it."
                )
    finally:
        link.close()
    return {topic: payload for topic, payload in payloads.items() if payload}


def gateways(payloads: Mapping[str, bytes], trained: Mapping[str, str | None]) -> list[GatewayStatus]:
    """The worst first. `trained` has the sites that should be there, each with its newest model.

    Names come from topics and never from payloads, because a broker's access list guards only the topics.
    """
    found = {name: GatewayStatus(name, trained=model) for name, model in trained.items()}
    cut_off = set()
    for topic, payload in sorted(payloads.items()):
        match [unquote(level) for level in topic.split("/")]:
            case ["edgeshm", name, "status"]:
                _take_status(found.setdefault(name, GatewayStatus(name)), _decode(payload, _Status))
            case ["edgeshm", name, "uplink"] if payload == b"0":
                cut_off.add(found.setdefault(name, GatewayStatus(name)).site)
            case ["edgeshm", name, "alarms", kind, channel]:
                event = _decode(payload, _Event)
                fields = msgspec.structs.asdict(event) if event else {}
                found.setdefault(name, GatewayStatus(name)).alarms.append(RetainedAlarm(kind, channel, **fields))
    for gateway in found.values():
        # A gateway's last will stays on its own broker when the uplink is down, so its status here still says online.
        if gateway.site in cut_off:
            gateway.state = "unreachable"
        gateway.alarms.sort(key=lambda alarm: (not alarm.active, -(alarm.level or 0)))
        gateway.unlisted = max(gateway.unlisted - sum(alarm.active for alarm in gateway.alarms), 0)
    return sorted(found.values(), key=lambda one: (-one.level, one.state == "online", not one.alarms, one.site))


def status_lines(fleet: Sequence[GatewayStatus]) -> Iterator[str]:
    """The site's name comes last, so that no name can push or imitate another column."""
    rows = (
        (one.state, one.level or None, len(one.alarms), _text(one.newest or "-", 25), _text(one.model or "-", 12))
        for one in fleet
    )
    heading, rule, *lines = terminal_table(_COLUMNS, rows).split("\n")
    yield f"{heading:<{len(rule)}}  site"
    for gateway, line in zip(fleet, lines, strict=True):
        yield f"{line:<{len(rule)}}  {_text(gateway.site)}"
        yield from (f"    {remark}" for remark in _remarks(gateway))
    online, alarmed = sum(one.state == "online" for one in fleet), sum(bool(one.alarms) for one in fleet)
    yield f"\n{online} of {len(fleet)} online, {alarmed} with alarms standing."


def status_json(fleet: Sequence[GatewayStatus]) -> Iterator[str]:
    """The standard library's encoder, because it escapes every character that could drive a terminal."""
    return (json.dumps(msgspec.to_builtins(gateway) | {"level": gateway.level}) for gateway in fleet)


def _remarks(gateway: GatewayStatus) -> Iterator[str]:
    for alarm in gateway.alarms:
        what = f"{_text(alarm.kind)} alarm on {_text(alarm.channel)}"
        if alarm.level is None:
            yield f"{what}: its payload cannot be read."
        else:
            yield f"level {alarm.level} {what}, {_text(alarm.state)} {_text(alarm.time)}. {_text(alarm.message)}"
    if gateway.unlisted:
        yield f"Its status counts {gateway.unlisted} more active alarms than the broker gave us."
    if not gateway.storing:
        yield "It cannot store readings."
    if gateway.state == "online" and gateway.trained not in (None, gateway.model):
        yield f"Model {gateway.trained} is trained, but not deployed."


def _take_status(gateway: GatewayStatus, status: _Status | None) -> None:
    if status is None:
        gateway.state = "unreadable"
        return
    gateway.state, gateway.newest, gateway.model = status.state, status.newest, status.model
    gateway.readings, gateway.rejected = status.readings, status.rejected
    gateway.storing, gateway.unlisted = status.storing, status.alarms


Payload = TypeVar("Payload")


def _decode(payload: bytes, kind: type[Payload]) -> Payload | None:
    try:
        return msgspec.json.decode(payload, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def _text(untrusted: str, most: int = _LONGEST_TEXT) -> str:
    return one_line(untrusted if len(untrusted) <= most else f"{untrusted[: most - 1]}…")
