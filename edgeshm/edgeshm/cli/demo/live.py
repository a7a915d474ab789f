"""The demo's live part: a real gateway process, readings sent to it over MQTT, and what it sends back."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgeshm.cli.demo.scenario import Scenario
from edgeshm.errors import InputError
from edgeshm.pages import moment, number
from edgeshm.readings.stamps import parse_time
from edgeshm.readings.time import HOUR, SECOND, format_duration
from edgeshm.site import Site, load_site
from edgeshm.text import one_line
from edgeshm_device.admin.publish import play
from edgeshm_device.mqtt import Topics
from edgeshm_device.mqtt.link import Link, connected

_PATIENCE_S = 60
_BURSTS = 12
_SHOWN_LEAD = 6 * HOUR


@dataclass
class Watcher:
    """Prints alarms as they arrive, and keeps the newest forecast of the damaged channel."""

    scenario: Scenario
    topics: Topics
    link: Link
    gateway: "subprocess.Popen[bytes]"
    log: Path
    online: bool = False
    alarmed: bool = False
    origin: int | None = None
    unshown: str | None = None

    def listen(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            for message in self.link.receive(0.05):
                if message.payload:
                    self._take(message.topic, json.loads(message.payload))
            if self.gateway.poll() is not None:
                raise InputError(f"The gateway stopped. Its log is {self.log}.")
            if time.monotonic() >= deadline:
                return self._show_forecast()

    def wait(self, arrived: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not arrived():
            if time.monotonic() > deadline:
                raise InputError(f"The gateway sent no {what} in {_PATIENCE_S} s. Its log is {self.log}.")
            self.listen(0.1)

    def line(self, when: int, label: str, text: str) -> str:
        return one_line(f"{moment(when, self.scenario.stream.zone)}  {label:<9} {text}")

    def _take(self, topic: str, fields: dict[str, Any]) -> None:
        zone, channel = self.scenario.stream.zone, self.scenario.channel
        if topic == self.topics.status:
            self.online = fields["state"] == "online"
        elif topic == self.topics.events:
            raised = fields["state"] == "raised"
            self.alarmed |= raised and fields["kind"] == "limit"
            text = f"{fields['kind']}, level {fields['level']}: {fields['message']}"
            print(self.line(parse_time(fields["time"], zone), "ALARM" if raised else fields["state"], text), flush=True)
        else:
            step, self.origin = fields["step_s"] * SECOND, parse_time(fields["origin"], zone)
            lead = int(np.clip(_SHOWN_LEAD // step, 1, len(fields["median"])))
            lower, median, upper = (number(fields[part][lead - 1], 4) for part in ("lower", "median", "upper"))
            ahead = f"{channel.name} in {format_duration(lead * step)}: {median} {channel.unit}".rstrip()
            self.unshown = self.line(self.origin, "forecast", f"{ahead} (90% band {lower} to {upper})")

    def _show_forecast(self) -> None:
        if self.unshown:
            print(self.unshown, flush=True)
        self.unshown = None


@contextmanager
def gateway_running(model: Path, config: Path, scenario: Scenario) -> Iterator[Watcher]:
    """The gateway's state and log go beside `config`."""
    site, log = load_site(config), config.with_name("gateway.log")
    topics = Topics(site.name)
    command = [sys.executable, "-m", "edgeshm", "run", model, "--config", config, "--state", config.with_name("state")]
    with (
        connected(site.mqtt, topics.status, topics.events, topics.forecast(scenario.channel.name)) as link,
        log.open("wb") as output,
        subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output, stderr=output) as gateway,
    ):
        try:
            watcher = Watcher(scenario, topics, link, gateway, log)
            watcher.wait(lambda: watcher.online, "status")
            yield watcher
        finally:
            gateway.terminate()


def stream(watcher: Watcher, site: Site, seconds: float) -> None:
    """In bursts, because a gateway that is catching up sends only its newest forecast."""
    scenario, table = watcher.scenario, watcher.scenario.stream
    unit = f" {scenario.channel.unit}".rstrip()
    print(one_line(f"The demo gives {scenario.channel.name} a limit of {scenario.limit:.12g}{unit}."))
    for rows in filter(len, np.array_split(np.arange(len(table.times)), _BURSTS)):
        burst = table.rows(rows[0], rows[-1] + 1)
        if scenario.damaged_at in burst.times:
            text = (
                f"from here on the demo adds a simulated step of {scenario.step:.12g}{unit} to {scenario.channel.name}"
            )
            print(watcher.line(scenario.damaged_at, "DAMAGE", text), flush=True)
        play(burst, site, 0, force=True)
        watcher.listen(seconds / _BURSTS)
    watcher.wait(lambda: watcher.alarmed, "limit alarm")
    watcher.wait(lambda: watcher.origin is not None, "forecast")
