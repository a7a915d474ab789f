"""What the detectors have found so far. It is kept by channel name, so that it survives a change of model."""

import msgspec

from edgeshm.detect import Finding
from edgeshm.model import TrainedModel

CHANGED = "changed"
DISAGREES = "disagrees"
# An alarm clears when less than this share of its change is left.
CLEARS_AT = 1 / 3


class KnownChange(msgspec.Struct):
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
    shift: dict[str, KnownChange] = {}
    drift: dict[str, KnownChange] = {}
    accepted: dict[str, KnownChange] = {}
    disagreeing: dict[str, KnownChange] = {}
    faults: dict[str, list[str]] = {}
    outside_until: int | None = None

    def holds(self, cause: Finding) -> bool:
        if cause.kind == "sensor":
            return cause.channel in (self.disagreeing if cause.rule == DISAGREES else self.faults)
        return cause.channel in (self.shift if cause.kind == "shift" else self.drift)

    def under(self, model: TrainedModel) -> "Verdicts":
        """The same for another model. A change that it was trained on is part of its baseline, so the model cannot
        see that change end. Such an alarm stands until someone accepts it."""
        if model.id == self.model:
            return self
        fit, channels = model.manifest.detectors, model.manifest.channels
        swings = {
            one.name: float(swing) for one, swing in zip(channels, fit.swing, strict=True) if one.role == "target"
        }

        def rescaled(name: str, old: KnownChange) -> KnownChange:
            scale, unseen = old.swing / swings[name], old.time > fit.end
            was = {name: 0.0} if unseen else {}
            return KnownChange(old.time, swings[name], old.level, old.size * scale, old.moved * scale * unseen, was)

        shift, drift, accepted = (
            {name: rescaled(name, old) for name, old in known.items() if name in swings}
            for known in (self.shift, self.drift, self.accepted)
        )
        return Verdicts(model.id, shift, drift, accepted, {}, self.faults, self.outside_until)
