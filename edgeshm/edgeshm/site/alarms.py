"""The site.toml keys for limits and detectors."""

from datetime import datetime
from math import inf

from pydantic import Field, model_validator

from edgeshm.clock import DAY, HOUR, MINUTE, format_duration
from edgeshm.site.section import Duration, Section


class Escalation(Section):
    """A limit passed `count` times `within` a span is raised one level higher."""

    count: int = Field(ge=2, le=10_000)
    within: Duration = Field(gt=0)


class Limit(Section):
    level: int = Field(1, ge=1, le=3)
    above: float | None = None
    below: float | None = None
    change: float | None = Field(None, gt=0)
    per: Duration | None = Field(None, gt=0)
    deadband: float = Field(0, ge=0)
    on_delay: Duration = 0
    off_delay: Duration | None = None
    escalate: Escalation | None = None

    @model_validator(mode="after")
    def _check(self) -> "Limit":
        if (self.change is None) == (self.above is None and self.below is None):
            raise ValueError("a limit needs `above`, `below` or both, or else `change` with `per`.")
        if (self.change is None) != (self.per is None):
            raise ValueError('`change` and `per` go together, as in { change = 5, per = "10min" }.')
        upper, lower = (self.change, 0) if self.change else (self.above, self.below)
        if upper is not None and lower is not None and upper - lower <= self.deadband * (1 if self.change else 2):
            raise ValueError("no reading could clear this limit. Check `above`, `below`, `change` and `deadband`.")
        if self.escalate and self.level == 3:
            raise ValueError("level 3 is the highest, so it cannot escalate.")
        return self

    @property
    def name(self) -> str:
        bounds = {"above": self.above, "below": self.below, "change": self.change}
        words = " or ".join(f"{word} {bound:.12g}" for word, bound in bounds.items() if bound is not None)
        return f"level {self.level} {words}" + (f" per {format_duration(self.per)}" if self.per else "")


class Offset(Section):
    """From `time` on, `offset` is added to the readings of a replaced or re-zeroed gauge."""

    time: datetime
    offset: float
    reason: str = ""


class ChannelAlarms(Section):
    """The alarm keys of one `[channels."name"]` table."""

    limits: tuple[Limit, ...] = Field((), max_length=24)
    valid: tuple[float, float] | None = None
    silent_after: Duration | None = Field(None, gt=0)
    offsets: tuple[Offset, ...] = ()

    @model_validator(mode="after")
    def _check_alarm_keys(self) -> "ChannelAlarms":
        if self.valid and self.valid[0] >= self.valid[1]:
            raise ValueError("`valid` is [lowest, highest].")
        lowest, highest = self.valid or (-inf, inf)
        for limit in self.limits:
            if not all(lowest < bound < highest for bound in (limit.above, limit.below) if bound is not None):
                raise ValueError(f"the limit '{limit.name}' must lie inside `valid`, or it could be missed.")
        if len({limit.name for limit in self.limits}) < len(self.limits):
            raise ValueError("the same limit is given twice. Remove one, or give it another level.")
        return self


class AlarmSettings(Section):
    """The `[alarms]` table."""

    advisories_per_channel_year: float = Field(2, gt=0, le=100)
    incidents_per_site_year: float = Field(1, gt=0, le=100)
    silent_after: Duration = Field(2 * HOUR, gt=0)
    grace: Duration | None = Field(None, gt=0, le=6 * HOUR)
    forecast_every: Duration = Field(3 * HOUR, ge=MINUTE, le=DAY)
    forecast_probability: float = Field(0.5, ge=0.1, lt=1)
