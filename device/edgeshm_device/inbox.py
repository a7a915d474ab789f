"""What each arriving message means for the ledger."""

import logging
from typing import Literal

import msgspec

from edgeshm.alarms.events import Command, Kind
from edgeshm.clock import parse_duration
from edgeshm.errors import InputError
from edgeshm.text import one_line
from edgeshm_device.mqtt.link import Message
from edgeshm_device.mqtt.topics import Topics
from edgeshm_device.payloads.decoder import Decoder
from edgeshm_device.payloads.formats import PayloadError, parse_json
from edgeshm_device.payloads.stamps import wall_time
from edgeshm_device.state.ledger import Ledger

log = logging.getLogger(__name__)

_LOGGED_A_MINUTE = 10


class RemoteCommand(msgspec.Struct, forbid_unknown_fields=True):
    """Accepting a baseline can hide damage for good, so that is never taken from the network."""

    action: Literal["acknowledge", "shelve", "unshelve"]
    channel: str
    who: str
    kind: Kind | None = None
    why: str = ""
    duration: str = "0s"


class Inbox:
    def __init__(self, ledger: Ledger) -> None:
        self.last_rejection: str | None = None
        self.mixed_clocks_at: float | None = None
        self._topics = Topics(ledger.site.name)
        self._minute, self._rejected_this_minute = 0.0, 0
        self.follow(ledger)

    def follow(self, ledger: Ledger) -> None:
        """Call again whenever the ledger, its site or its model changes."""
        self._ledger, self._decoder = ledger, Decoder(ledger.site, ledger.monitor.zone)

    def take(self, message: Message, now: float) -> None:
        """Whatever cannot be used is counted and logged, and the message is done with all the same."""
        try:
            if message.topic == self._topics.weather:
                self._weather(message)
            elif message.topic == self._topics.commands:
                self._command(message)
            else:
                self._readings(message, now)
        except (PayloadError, InputError, msgspec.ValidationError) as error:
            self._reject(message.topic, str(error).rstrip("."), now)

    def _readings(self, message: Message, now: float) -> None:
        ledger = self._ledger
        decoded = self._decoder.decode(message, wall_time())
        ledger.arrivals.accept(decoded, ledger.store)
        if ledger.site.timezone is None:
            usual = ("zoned" if ledger.monitor.zone else "local") if ledger.loaded else ledger.arrivals.counts.clock
            if usual and any(row.stamp.clock != usual for row in decoded.rows):
                self.mixed_clocks_at = now
        if decoded.fault:
            self._reject(message.topic, decoded.fault, now)

    def _weather(self, message: Message) -> None:
        if self._ledger.site.weather is None:
            raise PayloadError("site.toml has no [weather] table")
        self._decoder.check_size(message)
        self._ledger.weather(message.payload)

    def _command(self, message: Message) -> None:
        if not self._ledger.site.mqtt.commands:
            raise PayloadError("commands are off; set `commands = true` under [mqtt]")
        if message.retained:
            raise PayloadError("a retained command would be obeyed at every connection; send it without that flag")
        if len(message.payload) > 4096:
            raise PayloadError("a command is at most 4 KB")
        given = msgspec.convert(parse_json(message.payload), RemoteCommand)
        who = given.who.strip() and f"{given.who} (over MQTT)"
        duration = parse_duration(given.duration)
        self._ledger.command(Command(given.action, given.channel, given.kind, who, given.why, duration, wall_time()))

    def _reject(self, topic: str, reason: str, now: float) -> None:
        self._ledger.arrivals.counts.rejected += 1
        self.last_rejection = f"{topic[:200]!r}: {reason[:400]}"
        if not 0 <= now - self._minute < 60:
            self._minute, self._rejected_this_minute = now, 0
        self._rejected_this_minute += 1
        if self._rejected_this_minute <= _LOGGED_A_MINUTE:
            more = " More this minute are only counted." * (self._rejected_this_minute == _LOGGED_A_MINUTE)
            log.warning("Rejected on %s.%s", one_line(self.last_rejection), more)
