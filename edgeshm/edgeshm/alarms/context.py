"""What the temperature and the other channels were doing when a limit was raised."""

from collections.abc import Iterable, Sequence
from math import isnan, nan

import msgspec
import numpy as np

from edgeshm.alarms import Alarm
from edgeshm.arrays import Floats, Ints
from edgeshm.detect import Finding, Steps, amount
from edgeshm.readings import Channel
from edgeshm.readings.quantities import is_temperature
from edgeshm.site import Site


class Context:
    """The temperature is that of the last closed step, so it does not depend on the order within a row."""

    def __init__(self, site: Site, channels: Sequence[Channel], temperature: float) -> None:
        self._thermometer = next(((i, channel) for i, channel in enumerate(channels) if is_temperature(channel)), None)
        self._has_others, self.temperature = sum(bool(own.limits) for own in site.channels.values()) > 1, temperature

    def keep(self, steps: Steps) -> tuple[Ints, Floats]:
        """The place and the temperature of each step."""
        if self._thermometer is None:
            return steps.places, np.full(len(steps.places), nan)
        return steps.places, steps.rows[:, self._thermometer[0]].copy()

    def temperatures(self, steps: Sequence[tuple[Ints, Floats]], places: Sequence[int]) -> list[float]:
        """At each of `places` in a batch that closed these steps."""
        if not steps:
            return [self.temperature] * len(places)
        known = np.concatenate([[self.temperature], *(temperatures for _, temperatures in steps)])
        self.temperature = float(known[-1])
        return known[np.concatenate([closers for closers, _ in steps]).searchsorted(places)].tolist()

    def add(self, finding: Finding, temperature: float, alarms: Iterable[Alarm]) -> Finding:
        # A late reading belongs to another time.
        if finding.kind not in ("limit", "forecast") or not finding.level or finding.rule.startswith("late"):
            return finding
        words = [finding.message.removesuffix(".")]
        if self._thermometer and not isnan(temperature) and self._thermometer[1].name != finding.channel:
            words.append(f"{self._thermometer[1].name} was {amount(temperature, self._thermometer[1].unit)}")
        if self._has_others:
            others = sum(a.event.kind == "limit" and a.active and a.event.channel != finding.channel for a in alarms)
            words.append(f"{others or 'no'} other channel{'s are' if others > 1 else ' is'} past a limit")
        return msgspec.structs.replace(finding, message="; ".join(words) + ".")
