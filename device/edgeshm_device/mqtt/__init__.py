"""Talking to a broker. This module names a site's topics."""

import re
from urllib.parse import quote

# What MQTT reserves, what brokers refuse (controls and non-characters), and a '%' that would read as an escape.
_NONCHARACTERS = "".join(chr(plane << 16 | low) for plane in range(17) for low in (0xFFFE, 0xFFFF))
_NEEDS_ESCAPE = re.compile(f"[/+#\x00-\x1f\x7f-\x9f\ufdd0-\ufdef{_NONCHARACTERS}]|%(?=[0-9a-fA-F]{{2}})")


def level(name: str) -> str:
    """A name as one topic level. `urllib.parse.unquote` gives the name back."""
    return _NEEDS_ESCAPE.sub(lambda found: quote(found[0], safe=""), name)


class Topics:
    def __init__(self, site_name: str) -> None:
        self.root = f"edgeshm/{level(site_name)}/"
        self.readings = f"{self.root}readings"
        self.weather = f"{self.root}weather"
        self.commands = f"{self.root}commands"
        self.events = f"{self.root}events"
        self.alarms = f"{self.root}alarms/"
        self.status = f"{self.root}status"
        self.feed = f"{self.root}feed"
        self._outputs = self.events, self.status, self.feed
        self._output_folders = self.alarms, f"{self.root}forecast/"

    def is_output(self, topic: str) -> bool:
        return topic in self._outputs or topic.startswith(self._output_folders)

    def forecast(self, channel: str) -> str:
        return f"{self.root}forecast/{level(channel)}"

    def alarm(self, kind: str, channel: str) -> str:
        return f"{self.alarms}{kind}/{level(channel)}"
