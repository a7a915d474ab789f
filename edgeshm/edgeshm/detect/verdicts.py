"""What the detectors have found so far. It is kept by channel name, so that it survives a change of model."""

import msgspec

from edgeshm.arrays import Floats
from edgeshm.detect import Finding
from edgeshm.model import TrainedModel

CHANGED = "changed"
CYCLE = "daily cycle"
DISAGREES = "disagrees"
# An alarm clears when less than this share of its change is left.
CLEARS_AT = 1 / 3


class KnownChange(msgspec.Struct):
    """A change, in units of `swing`. `size` is what its alarm last said, at `time`, and `peak` the most that was seen.
    `moved` is how far the channel lies from its baseline because of it. `was` holds the earlier residuals of the
    channel and of those that it is compared with, and `reference` its own earlier Position.
    A trend has neither. It `began` at one time, and its `latest` part at another."""

    time: int
    swing: float
    level: int
    size: float
    moved: float
    was: dict[str, float]
    began: int | None = None
    latest: int | None = None
    peak: float = 0
    reference: Floats | None = None

    @property
    def furthest(self) -> float:
        return max(self.size, self.peak, key=abs)


class Verdicts(msgspec.Struct):
    model: str = ""
    shift: dict[str, KnownChange] = {}
    drift: dict[str, KnownChange] = {}
    accepted: dict[str, KnownChange] = {}
    disagreeing: dict[str, KnownChange] = {}
    faults: dict[str, list[str]] = {}
    outside_until: int | None = None
    # When each changed daily cycle was last seen, and the accepted sizes of cycles as shares of the expected ones.
    cycles: dict[str, int] = {}
    accepted_cycles: dict[str, float] = {}
    # When each target's last movement ended.
    cleared: dict[str, int] = {}

    def holds(self, cause: Finding) -> bool:
        if cause.kind == "sensor":
            return cause.channel in (self.disagreeing if cause.rule == DISAGREES else self.faults)
        if cause.rule == CYCLE:
            return cause.channel in self.cycles
        return cause.channel in (self.shift if cause.kind == "shift" else self.drift)

    def under(self, model: TrainedModel) -> "Verdicts":
        """The same for another model. A change that it was trained on is part of its baseline, so only the daily
        means can show that change grow or end."""
        if model.id == self.model:
            return self
        fit, channels = model.manifest.detectors, model.manifest.channels
        swings = {
            one.name: float(swing) for one, swing in zip(channels, fit.swing, strict=True) if one.role == "target"
        }

        def rescaled(name: str, old: KnownChange) -> KnownChange:
            scale, unseen = old.swing / swings[name], (old.began or old.time) > fit.end
            was = {name: 0.0} if unseen and old.was else {}
            size, moved, peak = old.size * scale, old.moved * scale * unseen, old.peak * scale
            return KnownChange(old.time, swings[name], old.level, size, moved, was, old.began, old.latest, peak)

        shift, drift, accepted = (
            {name: rescaled(name, old) for name, old in known.items() if name in swings}
            for known in (self.shift, self.drift, self.accepted)
        )
        cycles = {name: seen for name, seen in self.cycles.items() if name in swings}
        return Verdicts(model.id, shift, drift, accepted, {}, self.faults, self.outside_until, cycles, {}, self.cleared)
