"""The messages that a gateway receives: readings, weather forecasts and commands."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from typing import Literal

import msgspec

from edgeshm.alarms import Command
from edgeshm.detect import Kind
from edgeshm.readings.time import parse_duration, wall_time
from edgeshm.site import Site
from edgeshm.text import one_line
from edgeshm_device.inputs import ReadingBatch
from edgeshm_device.inputs.formats import PayloadError, parse_json
from edgeshm_device.inputs.pacing import CommitPacing
from edgeshm_device.inputs.payloads import PayloadDecoder, reading_topics
from edgeshm_device.inputs.series import SeriesNames, SeriesState
from edgeshm_device.mqtt import Topics
from edgeshm_device.mqtt.link import Link, Message

log = logging.getLogger(__name__)

_LOGGED_A_MINUTE = 10
_BACKLOG_SPAN_S = 0.1
_BACKLOG_MESSAGES, _BACKLOG_BYTES = 100, 100_000
_SETTLED_S = 10


class RemoteCommand(msgspec.Struct, forbid_unknown_fields=True):
    """Accepting a baseline can hide damage for good, so that is never taken from the network."""

    action: Literal["acknowledge", "shelve", "unshelve"]
    channel: str
    who: str
    kind: Kind | None = None
    why: str = ""
    duration: str = "0s"


def subscriptions(site: Site) -> dict[str, int]:
    """Each topic filter with its QoS. The gateway reads its own retained alarms, to withdraw those that have ended."""
    topics = Topics(site.name)
    wanted = (
        reading_topics(site)
        + [topics.weather] * bool(site.weather and site.weather.driver)
        + [topics.commands] * site.mqtt.commands
    )
    return dict.fromkeys(wanted, 1) | {f"{topics.alarms}#": 0}


class MqttInput:
    """Holds each message until it has been taken, and acknowledges it only when told that it is stored."""

    def __init__(self, link: Link, site: Site) -> None:
        self._link, self._topics = link, Topics(site.name)
        self._pacing = CommitPacing(link, site.storage.commit_every)
        # While the disk fails, nothing is acknowledged and the session stalls. This second link still hears readings.
        self._spare = Link(site.mqtt, dict.fromkeys(reading_topics(site), 0))
        self._waiting: deque[Message] = deque()
        self._settings: tuple[Site, str | None] = site, None
        self.series = SeriesNames()
        self._decoder = PayloadDecoder(*self._settings, self.series)

    def restore(self, series: SeriesState | None) -> None:
        self.series = SeriesNames(series)
        self._decoder = PayloadDecoder(*self._settings, self.series)

    def receive(self, wait_s: float, *, storing: bool) -> None:
        if storing:
            self._waiting += self._link.receive(0 if self._waiting else wait_s)
        else:
            self._waiting += self._link.receive(0) + self._spare.receive(min(wait_s, 0.02))

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def in_backlog(self) -> bool:
        return (
            len(self._waiting) >= _BACKLOG_MESSAGES or sum(len(one.payload) for one in self._waiting) > _BACKLOG_BYTES
        )

    def messages(self, now: float) -> Iterator[Message]:
        """If the caller raises, the message that it was given comes again."""
        while self._waiting:
            yield self._waiting[0]
            self._waiting.popleft()
            self._pacing.taken(now)

    def decode(self, message: Message, site: Site, zone: str | None) -> ReadingBatch | Command | bytes:
        """Bytes are a weather forecast, as JSON."""
        if self._settings != (site, zone):
            self._decoder = PayloadDecoder(site, zone, self.series)
        self._settings = site, zone
        if message.topic == self._topics.commands:
            return _command(message, site)
        if message.topic != self._topics.weather:
            return self._decoder.decode(message, wall_time())
        if site.weather is None or site.weather.is_service:
            raise PayloadError("site.toml has no [weather] table with a `driver`")
        self._decoder.check_size(message)
        parse_json(message.payload)
        return message.payload

    def needs_commit(self, now: float) -> bool:
        return self._pacing.is_due(now)

    def committed(self, now: float, *, stored: bool) -> None:
        self._pacing.committed(now)
        if stored and not self._waiting:
            self._link.acknowledge()

    def disconnect(self) -> None:
        """The next connection brings again whatever was not acknowledged."""
        self._waiting.clear()
        self._link.close()
        self._spare.close()


def _command(message: Message, site: Site) -> Command:
    if not site.mqtt.commands:
        raise PayloadError("commands are off; set `commands = true` under [mqtt]")
    if message.retained:
        raise PayloadError("a retained command would be obeyed at every connection; send it without that flag")
    if len(message.payload) > 4096:
        raise PayloadError("a command is at most 4 KB")
    given = msgspec.convert(parse_json(message.payload), RemoteCommand)
    who = given.who.strip() and f"{given.who} (over MQTT)"
    return Command(given.action, given.channel, given.kind, who, given.why, parse_duration(given.duration), wall_time())


class RejectionLog:
    """Logs only a few rejections a minute, so that a faulty logger cannot fill the disk."""

    def __init__(self) -> None:
        self.last: str | None = None
        self._minute, self._count = 0.0, 0

    def add(self, topic: str, reason: str, now: float) -> None:
        self.last = f"{topic[:200]!r}: {reason[:400]}"
        if not 0 <= now - self._minute < 60:
            self._minute, self._count = now, 0
        self._count += 1
        if self._count <= _LOGGED_A_MINUTE:
            more = " More this minute are only counted." * (self._count == _LOGGED_A_MINUTE)
            log.warning("Rejected on %s.%s", one_line(self.last), more)


class BacklogWatch:
    """Forecasts wait until a backlog has passed. In a backlog the link never waits, and with live readings it does."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._span: tuple[float, float] | None = None
        self._newest: object = None
        self._done: object = None
        self._newest_since = 0.0

    def allows_forecast(self, origin: object) -> bool:
        """Ask on every turn. It is true at most once for each `origin`."""
        if origin == self._done:
            return False
        now = time.monotonic()
        if origin != self._newest:
            self._newest, self._newest_since = origin, now
        began, waited = self._span = self._span or (now, self._link.waited_s)
        if now - began < _BACKLOG_SPAN_S:
            return False
        self._span = None
        # A gateway that live readings keep busy still forecasts, once the origin has stayed the same for a while.
        if self._link.waited_s - waited > (now - began) / 2 or now - self._newest_since > _SETTLED_S:
            self._done = origin
        return origin == self._done
