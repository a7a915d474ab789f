"""From a message on one of a site's input topics to rows of readings."""

from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from math import isfinite, nan
from typing import Any, NamedTuple
from urllib.parse import unquote

from paho.mqtt.client import topic_matches_sub

from edgeshm.errors import InputError
from edgeshm.readings.stamps import parse_moment
from edgeshm.readings.time import SECOND, from_datetime
from edgeshm.readings.validity import ErrorCodes
from edgeshm.site import Site
from edgeshm.site.gateway import Source, SourceField
from edgeshm_device.inputs import LONGEST_NAME, ReadingBatch, Row, Stamp
from edgeshm_device.inputs.formats import READERS, PayloadError, Record, Relative, follow, parse_json, read_own
from edgeshm_device.mqtt import Topics
from edgeshm_device.mqtt.link import Message

_READINGS_PER_KB = 100  # denser messages would take far more memory than their size suggests
_DEFAULT_UNITS = {"influx": "ns", "senml": "s"}
_EARLIEST, _LATEST = (from_datetime(datetime(year, 1, 1), None) for year in (3, 9998))


class StampRule(NamedTuple):
    """How one topic's times are read. `zone` is for stamps that have none, or for all of them with `ignore_zone`."""

    zone: str | None
    unit: str | None = None
    ignore_zone: bool = False
    may_stamp: bool = False

    def read(self, given: object, now: int | None = None) -> Stamp:
        """`now` is the gateway's time. It is None for a retained message, whose age nobody knows."""
        if given is None or isinstance(given, Relative):
            if not self.may_stamp:
                raise PayloadError("it has no time of its own; send one, or set `stamp = true` to use the gateway's")
            if now is None:
                raise PayloadError("it is retained and has no time of its own")
            if not _EARLIEST < now + (offset := (given or 0) * SECOND) < _LATEST:
                raise PayloadError("its time is out of range")
            return Stamp(now + round(offset), now + round(offset), "zoned")
        if not isinstance(given, str | int | float) or (isinstance(given, str) and len(given) > 60):
            raise PayloadError("its time is neither ISO 8601 text nor an epoch number")
        return _stamp(given, self)


@lru_cache(maxsize=256, typed=True)
def _stamp(given: str | float, rule: StampRule) -> Stamp:
    try:
        moment = parse_moment(given, rule.unit)
    except InputError as error:
        raise PayloadError(str(error).rstrip(".")) from None
    if moment.tzinfo and not rule.ignore_zone:
        time = from_datetime(moment, None)
        stamp = Stamp(time, time, "zoned")
    else:
        first, second = (from_datetime(moment.replace(tzinfo=None, fold=fold), rule.zone) for fold in (0, 1))
        stamp = Stamp(first, max(first, second), "local")
    if not _EARLIEST < stamp.time < _LATEST:
        raise PayloadError("its time is out of range")
    return stamp


def reading_topics(site: Site) -> list[str]:
    return list(dict.fromkeys([f"{Topics(site.name).readings}/#", *(source.topic for source in site.sources)]))


class PayloadDecoder:
    def __init__(self, site: Site, zone: str | None) -> None:
        """`zone` is for stamps that have none."""
        self._own_topic = Topics(site.name).readings
        self._own_rule = StampRule(zone, may_stamp=site.mqtt.stamp)
        self._max_payload_kb = site.mqtt.max_payload_kb
        self._codes, self._last_raw = ErrorCodes(site.files.missing), dict[str, float]()
        self._sources = []
        for source in site.sources:
            unit = source.time_unit or _DEFAULT_UNITS.get(source.format)
            self._sources.append((source, StampRule(source.timezone or zone, unit, source.ignore_zone, source.stamp)))

    def check_size(self, message: Message) -> None:
        if len(message.payload) > self._max_payload_kb * 1024:
            raise PayloadError(f"it is over {self._max_payload_kb} KB; send less at once, or raise `max_payload_kb`")

    def decode(self, message: Message, now: int) -> ReadingBatch:
        """Never raises. A bad time costs its row and a bad value only itself."""
        decoded = ReadingBatch()
        try:
            self.check_size(message)
            source, rule, records = self._records(message, decoded)
            most = room = self._max_payload_kb * _READINGS_PER_KB
            for record in records:
                room -= max(2, len(record.fields))
                if room < 0:
                    raise PayloadError(f"it has over {most} readings; send less at once, or raise `max_payload_kb`")
                try:
                    fields = self._mapped(record, source, message.topic) if source else record.fields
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

    def _records(self, message: Message, decoded: ReadingBatch) -> tuple[Source | None, StampRule, Iterator[Record]]:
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

    def _mapped(self, record: Record, source: Source, topic: str) -> dict[str, Any]:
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
                mapped[into.channel] = given if value is None else self._scaled(value, into)
        return mapped

    def _scaled(self, raw: float, into: SourceField) -> float:
        if (into.scale, into.offset) == (1, 0) or not isfinite(raw):
            return raw
        value, is_reading = self._codes.scaled(raw, self._last_raw.get(into.channel, nan), into.scale, into.offset)
        if is_reading:
            self._last_raw[into.channel] = raw
        return value


def _number(value: object) -> float | None:
    """Loggers often quote their numbers."""
    try:
        return float(value) if isinstance(value, int | float | str) and not isinstance(value, bool) else None
    except (ValueError, OverflowError):
        return None


def _finite(fields: dict[str, Any], decoded: ReadingBatch) -> dict[str, float]:
    values = {}
    for name, given in fields.items():
        value = given if type(given) is float else _number(given)
        if value is not None and isfinite(value):
            values[name] = value
        elif given is not None and decoded.fault is None:
            decoded.refuse(f"the value of {name[:LONGEST_NAME]!r} is not a finite number")
    return values
