"""From a message on one of a site's input topics to rows of readings."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import isfinite
from typing import Any, NamedTuple
from urllib.parse import unquote

from paho.mqtt.client import topic_matches_sub

from edgeshm.site import Site
from edgeshm.site.gateway import Source
from edgeshm_device.mqtt.link import Message
from edgeshm_device.mqtt.topics import Topics
from edgeshm_device.payloads.formats import LONGEST_NAME, READERS, PayloadError, Record, follow, parse_json, read_own
from edgeshm_device.payloads.stamps import Stamp, StampRule

_READINGS_PER_KB = 100  # denser messages would take far more memory than their size suggests
_DEFAULT_UNITS = {"influx": "ns", "senml": "s"}


class Row(NamedTuple):
    stamp: Stamp
    values: dict[str, float]


@dataclass
class Decoded:
    """What could be read, and the first reason for which anything could not. `played` is from `edgeshm publish`."""

    rows: list[Row] = field(default_factory=list)
    fault: str | None = None
    played: bool = False

    def refuse(self, reason: str) -> None:
        self.fault = self.fault or reason


def reading_topics(site: Site) -> list[str]:
    return list(dict.fromkeys([f"{Topics(site.name).readings}/#", *(source.topic for source in site.sources)]))


class Decoder:
    def __init__(self, site: Site, zone: str | None) -> None:
        """`zone` is for stamps that have none."""
        self._own_topic = Topics(site.name).readings
        self._own_rule = StampRule(zone, may_stamp=site.mqtt.stamp)
        self._max_payload_kb = site.mqtt.max_payload_kb
        self._sources = [
            (
                one,
                StampRule(
                    one.timezone or zone, one.time_unit or _DEFAULT_UNITS.get(one.format), one.ignore_zone, one.stamp
                ),
            )
            for one in site.sources
        ]

    def check_size(self, message: Message) -> None:
        if len(message.payload) > self._max_payload_kb * 1024:
            raise PayloadError(f"it is over {self._max_payload_kb} KB; send less at once, or raise `max_payload_kb`")

    def decode(self, message: Message, now: int) -> Decoded:
        """Never raises. A bad time costs its row and a bad value only itself."""
        decoded = Decoded()
        try:
            self.check_size(message)
            source, rule, records = self._records(message, decoded)
            most = room = self._max_payload_kb * _READINGS_PER_KB
            for record in records:
                room -= max(2, len(record.fields))
                if room < 0:
                    raise PayloadError(f"it has over {most} readings; send less at once, or raise `max_payload_kb`")
                try:
                    fields = _mapped(record, source, message.topic) if source else record.fields
                    stamp = rule.read(record.stamp, None if message.retained else now)
                except PayloadError as error:
                    decoded.refuse(str(error))
                    continue
                if source and source.timezone:
                    stamp = stamp._replace(clock="zoned")
                decoded.rows.append(Row(stamp, _finite(fields, decoded)))
            if source and not any(row.values for row in decoded.rows):
                decoded.refuse("none of its fields is a number that [[sources]] asks for")
        except PayloadError as error:
            decoded.refuse(str(error))
        return decoded

    def _records(self, message: Message, decoded: Decoded) -> tuple[Source | None, StampRule, Iterator[Record]]:
        for source, rule in self._sources:
            if topic_matches_sub(source.topic, message.topic):
                return source, rule, READERS[source.format](message.payload, source, message.topic)
        if message.topic == self._own_topic:
            channel = None
        elif message.topic.startswith(f"{self._own_topic}/"):
            channel = unquote(message.topic[len(self._own_topic) + 1 :])
        else:
            raise PayloadError("no [[sources]] table has this topic")
        document = parse_json(message.payload)
        decoded.played = channel is None and follow(document, "played") is True
        return None, self._own_rule, read_own(document, channel)


def _number(value: object) -> float | None:
    """Loggers often quote their numbers."""
    try:
        return float(value) if isinstance(value, int | float | str) and not isinstance(value, bool) else None
    except (ValueError, OverflowError):
        return None


def _finite(fields: dict[str, Any], decoded: Decoded) -> dict[str, float]:
    values = {}
    for name, given in fields.items():
        value = given if type(given) is float else _number(given)
        if value is not None and isfinite(value):
            values[name] = value
        elif given is not None and decoded.fault is None:
            decoded.refuse(f"the value of {name[:LONGEST_NAME]!r} is not a finite number")
    return values


def _mapped(record: Record, source: Source, topic: str) -> dict[str, Any]:
    """A source's fields under their channels' names, in their channels' units."""
    device = record.device
    if source.device_level:
        device = follow(topic.split("/"), str(source.device_level - 1))
    if (source.device or source.device_level) and not isinstance(device, str | int):
        raise PayloadError("it names no device where [[sources]] says")
    prefix = "" if device is None else f"{device}/"
    if len(prefix) > LONGEST_NAME:
        raise PayloadError("its device's name is too long")
    mapped = {}
    for name, given in record.fields.items():
        value = _number(given)
        if not source.fields:
            # With no list of fields, text and flags are the logger's own business.
            if value is not None:
                mapped[prefix + name] = value
        elif into := source.fields.get(prefix + name):
            mapped[into.channel] = given if value is None else value * into.scale + into.offset
    return mapped
