"""What the detectors hold to be wrong, kept by channel name so that it outlives a change of model."""

from collections.abc import Sequence

import msgspec

from edgeshm.alarms.calibration import DetectorFit
from edgeshm.alarms.events import Finding
from edgeshm.table import Channel

CHANGED = "changed"
DISAGREES = "disagrees"


class Held(msgspec.Struct):
    """A change, in units of `swing`. `size` is what raised the alarm, and `moved` how far the channel lies from its
    baseline because of it. `was` holds the earlier levels of the channel and of those that it is compared with."""

    time: int
    swing: float
    level: int
    size: float
    moved: float
    was: dict[str, float]


class Verdicts(msgspec.Struct):
    model: str = ""
    shift: dict[str, Held] = {}
    drift: dict[str, Held] = {}
    accepted: dict[str, Held] = {}
    disagreeing: dict[str, Held] = {}
    faults: dict[str, list[str]] = {}
    outside_until: int | None = None

    def holds(self, cause: Finding) -> bool:
        if cause.kind == "sensor":
            return cause.channel in (self.disagreeing if cause.rule == DISAGREES else self.faults)
        return cause.channel in (self.shift if cause.kind == "shift" else self.drift)

    def adopt(self, model: str, fit: DetectorFit, channels: Sequence[Channel]) -> None:
        """Carry on under another model. A change that it was trained on is part of its baseline and can no longer
        be seen to end, so that alarm stands until someone accepts it."""
        if model == self.model:
            return
        self.model = model
        swings = {channel.name: float(swing) for channel, swing in zip(channels, fit.swing, strict=True)}
        targets = {channel.name for channel in channels if channel.role == "target"}
        for standing in (self.shift, self.drift, self.accepted):
            for name, held in list(standing.items()):
                if name not in targets:
                    del standing[name]
                    continue
                scale, unseen = held.swing / swings[name], held.time > fit.end
                was = {name: 0.0} if unseen else {}
                standing[name] = Held(
                    held.time, swings[name], held.level, held.size * scale, held.moved * scale * unseen, was
                )
        self.disagreeing = {}
        self.faults = {name: faults for name, faults in self.faults.items() if name in swings}
