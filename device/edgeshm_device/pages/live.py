"""The status page: standing alarms, the last day of each channel with its forecast and limits, and sensor health."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgeshm import pages
from edgeshm.alarms.offsets import declared_offsets, offset_at
from edgeshm.pages.charts import Band, Layer, Level, Line, time_chart
from edgeshm_device.gateway import Gateway
from edgeshm_device.state.summary import Setup, Standing
from edgeshm_device.status import Status

CHARTS_ON_A_PAGE = 24


class Sensor(NamedTuple):
    name: str
    unit: str
    last: tuple[int, float] | None
    trouble: str | None


def _limit_lines(setup: Setup, channel: str, offset: float) -> list[Layer]:
    """Limits apply after a declared offset, and the chart shows readings before it."""
    return [
        Level(f"level {level}", value - offset, "amber" if level == 1 else "red")
        for level, _, value in setup.levels(channel)
    ]


def live_page(gateway: Gateway, page: int) -> str:
    # Only copying happens under the lock, since the gateway waits for it.
    with gateway.lock:
        ledger, numbers = gateway.ledger, gateway.ledger.arrivals.numbers
        setup, zone, status = ledger.setup, ledger.zone, Status.of(ledger)
        alarms = [Standing.of(alarm) for alarm in ledger.monitor.standing()]
        names = _most_urgent_first(alarms, [*setup.units, *numbers])
        last = {name: ledger.arrivals.recent.last(numbers[name]) for name in numbers}
        page_count = max(1, -(-len(names) // CHARTS_ON_A_PAGE))
        page = min(max(page, 1), page_count)
        shown = names[(page - 1) * CHARTS_ON_A_PAGE : page * CHARTS_ON_A_PAGE]
        layers = {name: _layers(gateway, name, last) for name in shown}
        offsets = declared_offsets(ledger.site, shown, ledger.monitor.zone or "UTC")
        connected, newest, rejection = gateway.link.ready, ledger.monitor.time, gateway.inbox.last_rejection
    for column, name in enumerate(shown):
        layers[name] += _limit_lines(setup, name, offset_at(offsets, column, newest or 0))
    troubles = {alarm.channel: alarm.message for alarm in alarms if alarm.kind == "sensor" and alarm.active}
    sensors = [Sensor(name, setup.units.get(name, ""), last.get(name), troubles.get(name)) for name in names]
    return pages.render(
        Path(__file__).with_name("live.html"),
        name=setup.name,
        zone=zone,
        status=status,
        connected=connected,
        newest=newest,
        rejection=rejection,
        alarms=alarms,
        charts=[time_chart(layers[name], zone, title=name, unit=setup.units.get(name, "")) for name in shown],
        page=page,
        page_count=page_count,
        sensors=sensors,
        all_silent=next((message for channel, message in troubles.items() if channel not in names), None),
    )


def _most_urgent_first(alarms: list[Standing], names: list[str]) -> list[str]:
    known = set(names)
    alarmed = [alarm.channel for alarm in alarms if alarm.kind != "system" and alarm.channel in known]
    return list(dict.fromkeys([*alarmed, *names]))


def _layers(gateway: Gateway, name: str, last: Mapping[str, tuple[int, float] | None]) -> list[Layer]:
    ledger, forecast = gateway.ledger, gateway.forecast
    layers: list[Layer] = []
    if reading := last.get(name):
        times, values = ledger.arrivals.recent.day(ledger.arrivals.numbers[name], ledger.monitor.time or reading[0])
        layers += [Line("read", times, values), Line("", times[-1:], values[-1:], style="dots")]
    for column, channel in enumerate(forecast.channels if forecast else ()):
        if forecast and channel.name == name:
            ahead = forecast.origin + forecast.step * np.arange(1, len(forecast.median) + 1)
            layers.append(Band("90% band", ahead, forecast.lower[:, column], forecast.upper[:, column]))
            layers.append(Line("forecast", ahead, forecast.median[:, column], "blue"))
    return layers
