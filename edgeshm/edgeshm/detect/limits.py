"""The engineer's limits, checked on every reading at its own rate. Nothing here needs a model."""

from bisect import bisect_right, insort
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf

import msgspec
import numpy as np

from edgeshm.arrays import Bools
from edgeshm.detect import Finding, Kind, Placed, Readings, amount
from edgeshm.readings import Channel
from edgeshm.readings.time import HOUR, MINUTE, format_duration
from edgeshm.readings.validity import Validity
from edgeshm.site import Site
from edgeshm.site.channels import Limit

OUTSIDE_VALID = "outside valid range"
# With no `off_delay`, a limit raised this often within CHATTER must then stay quiet for CHATTER before it clears.
CHATTER_RAISES = 3
CHATTER = 10 * MINUTE
# Late readings past one limit are reported again after this long, in reading time or in ticks.
LATE_EVERY = HOUR

_EXCURSIONS_KEPT = 64
_RATE_BUCKETS = 16


class LimitState(msgspec.Struct):
    """What one limit remembers."""

    level: int = 0
    run: tuple[int, int] | None = None
    counted: bool = False
    inside_since: int | None = None
    raises: list[int] = []
    passes: list[int] = []
    excursions: list[tuple[int, int]] = []
    late_reported: int | None = None
    late_quiet_for: int = 0
    # For a rate limit: the first time, last time, least and greatest reading of each recent slice of `per`.
    buckets: list[tuple[int, int, float, float]] = []
    last: tuple[int, float] | None = None


class LimitWatch:
    """One limit on one channel, with the deadband and delays of ISA-18.2. `valid` is watched the same way."""

    def __init__(self, channel: Channel, limit: Limit, kind: Kind, kept: dict[str, LimitState]) -> None:
        self.channel, self.limit, self.kind = channel, limit, kind
        self.rule = limit.name if kind == "limit" else OUTSIDE_VALID
        self.key = f"{kind}/{channel.name}/{self.rule}"
        self.state = kept.get(self.key) or LimitState()
        self.upper = limit.change or (inf if limit.above is None else limit.above)
        self.lower = -inf if limit.below is None else limit.below

    @property
    def busy(self) -> bool:
        """Whether a reading inside the limit could change anything."""
        return bool(self.state.level or self.state.run or self.limit.per)

    def fresh(self, time: int, value: float, impossible: bool) -> Finding | None:
        """The channel's newest reading. An impossible one may raise the alarm, but it cannot clear it."""
        state, limit = self.state, self.limit
        measure = self._change(time, value, limit.per) if limit.per else value
        if not self.lower <= measure <= self.upper:
            # After reading time has gone back, the remembered start may be in the future.
            state.run, state.inside_since = (min(state.run[0], time) if state.run else time, time), None
            if state.counted or time - state.run[0] < limit.on_delay:
                return None
            state.counted = True
            return self._passed(time, value, measure)
        if impossible:
            return None
        if state.run:
            self._remember(*state.run)
            state.run, state.counted = None, False
        if not state.level or not self.lower + limit.deadband <= measure <= self.upper - limit.deadband:
            state.inside_since = None
            return None
        if state.inside_since is None or time < state.inside_since:
            state.inside_since = time
        if time - state.inside_since < self._off_delay():
            return None
        state.level, state.inside_since = 0, None
        return self._finding(time, value, 0, f"back inside its {self._title()}")

    def ahead(self, time: int, value: float) -> Finding | None:
        """A stamp that may be wrong can raise the alarm, but never clears it."""
        if self.limit.on_delay or not self._is_new_excursion(time, value) or self.state.level:
            return None
        self.state.level = self.limit.level
        return self._finding(time, value, self.limit.level, self._past(value))

    def late(self, time: int, value: float, clock: int, live_level: int) -> list[Finding]:
        """A reading older than the channel's newest is raised and cleared at once, beside any live alarm."""
        reported = self.state.late_reported
        if not self._is_new_excursion(time, value) or (reported is not None and 0 <= clock - reported < LATE_EVERY):
            return []
        self.state.late_reported, self.state.late_quiet_for = clock, LATE_EVERY
        if live_level >= self.limit.level:
            return []
        past = self._finding(time, value, self.limit.level, f"{self._past(value)}, in a reading that arrived late")
        past = msgspec.structs.replace(past, rule=f"late, {self.rule}")
        return [past, msgspec.structs.replace(past, level=0, message=f"{past.message} Newer readings are inside it.")]

    def _passed(self, time: int, value: float, measure: float) -> Finding | None:
        state, level, words = self.state, self.limit.level, self._past(measure)
        if escalate := self.limit.escalate:
            state.passes = [*state.passes[1 - escalate.count :], time]
            if len(state.passes) == escalate.count and 0 <= time - state.passes[0] <= escalate.within:
                level, words = level + 1, f"{words}, {escalate.count} times in {format_duration(escalate.within)}"
        if level <= state.level:
            return None
        state.level, state.raises = level, [*state.raises[1 - CHATTER_RAISES :], time]
        return self._finding(time, value, level, words)

    def _off_delay(self) -> int:
        if self.limit.off_delay is not None:
            return self.limit.off_delay
        raises = self.state.raises
        return CHATTER if len(raises) == CHATTER_RAISES and raises[-1] - raises[0] <= CHATTER else 0

    def _change(self, time: int, value: float, per: int) -> float:
        """The most that the reading has moved within `per`. Across a longer gap it is taken to move evenly."""
        state = self.state
        if state.last and not 0 < time - state.last[0] <= per:
            change = abs(value - state.last[1]) * per / (time - state.last[0]) if time > state.last[0] else 0
            state.buckets.clear()
        else:
            while state.buckets and time - state.buckets[0][1] > per:
                del state.buckets[0]
            change = max([max(value - least, most - value) for _, _, least, most in state.buckets], default=0)
        if state.buckets and time - state.buckets[-1][0] < per // _RATE_BUCKETS:
            first, _, least, most = state.buckets[-1]
            state.buckets[-1] = (first, time, min(least, value), max(most, value))
        else:
            state.buckets.append((time, time, value, value))
        state.last = (time, value)
        return change

    def _is_new_excursion(self, time: int, value: float) -> bool:
        """Whether an out-of-order reading is past the limit, at a time for which that is not known yet."""
        if self.limit.per or self.lower <= value <= self.upper:
            return False
        run, excursions = self.state.run, self.state.excursions
        before = bisect_right(excursions, time, key=lambda span: span[0])
        if (run and run[0] <= time <= run[1]) or (before and time <= excursions[before - 1][1]):
            return False
        self._remember(time, time)
        return True

    def _remember(self, start: int, end: int) -> None:
        excursions = self.state.excursions
        excursions[:] = [span for span in excursions if not start <= span[0] <= span[1] <= end]
        insort(excursions, (start, end))
        if len(excursions) > _EXCURSIONS_KEPT:
            # Joining the closest ones limits the memory, and a repeated reading is still never reported twice.
            gaps = [after[0] - before[1] for before, after in pairwise(excursions)]
            for at in sorted(np.argsort(gaps, kind="stable")[: _EXCURSIONS_KEPT // 4], reverse=True):
                excursions[at : at + 2] = [(excursions[at][0], max(excursions[at][1], excursions[at + 1][1]))]

    def _title(self) -> str:
        return "valid range" if self.kind == "sensor" else f"level {self.limit.level} limit"

    def _past(self, measure: float) -> str:
        unit = self.channel.unit
        if self.limit.per:
            moved = f"a change of {amount(measure, unit)} in {format_duration(self.limit.per)}"
            return f"{moved}, past its {self._title()} of {amount(self.upper, unit)}"
        side, bound = ("above", self.upper) if measure > self.upper else ("below", self.lower)
        ends = "which ends at" if self.kind == "sensor" else "of"
        return f"{side} its {self._title()} {ends} {bound:.12g} {unit}".rstrip()

    def _finding(self, time: int, value: float, level: int, words: str) -> Finding:
        bound = min(self.upper, self.lower, key=lambda side: abs(value - side))
        message = f"{self.channel.name} read {amount(value, self.channel.unit, resolution=value - bound)}, {words}."
        evidence = {"limit": self.limit.model_dump(exclude_defaults=True)} if level else {}
        expected = None if self.limit.per else bound
        return Finding(time, self.channel.name, self.kind, self.rule, level, message, value, expected, evidence)


class Limits:
    def __init__(
        self, site: Site, channels: Sequence[Channel], validity: Validity, kept: dict[str, LimitState]
    ) -> None:
        self._validity = validity
        self._watches: dict[int, list[LimitWatch]] = {}
        self._inside = np.tile([[-inf], [inf]], len(channels))
        self._busy = np.zeros(len(channels), bool)
        for column, channel in enumerate(channels):
            settings = site.channel(channel.name)
            limits = sorted(settings.limits, key=lambda limit: -limit.level)
            watches = [LimitWatch(channel, limit, "limit", kept) for limit in limits]
            if settings.valid:
                watches.append(
                    LimitWatch(channel, Limit(below=settings.valid[0], above=settings.valid[1]), "sensor", kept)
                )
            if watches:
                self._watches[column] = watches
                self._inside[:, column] = max(w.lower for w in watches), min(w.upper for w in watches)
                self._busy[column] = any(watch.busy for watch in watches)

    def state(self) -> dict[str, LimitState]:
        return {watch.key: watch.state for watches in self._watches.values() for watch in watches}

    def tick(self, elapsed: int) -> None:
        """Ticks also end the pause between late reports, because reading time stops after a clock is set back."""
        for state in self.state().values():
            if state.late_reported is not None:
                state.late_quiet_for -= elapsed
                if state.late_quiet_for <= 0:
                    state.late_reported, state.late_quiet_for = None, 0

    def check(self, readings: Readings) -> Iterator[Placed]:
        """Only channels that are near an alarm are taken one reading at a time."""
        if not self._watches:
            return
        columns, values = readings.columns, readings.values
        outside = (values < self._inside[0, columns]) | (values > self._inside[1, columns])
        chosen = self._busy.copy()
        chosen[columns[outside]] = True
        picked: Bools = outside | (chosen[columns] & readings.fresh)
        if not picked.any():
            return
        impossible = self._validity.is_impossible(columns, values)
        fields = (
            readings.places,
            readings.times,
            columns,
            values,
            readings.fresh,
            readings.clocks,
            outside,
            impossible,
        )
        busy = self._busy.tolist()
        rows = zip(*(field[picked].tolist() for field in fields), strict=True)
        for place, time, column, value, fresh, clock, past, doubtful in rows:
            if past or busy[column]:
                watches = self._watches[column]
                if watches[-1].kind == "sensor" and not watches[-1].lower <= value <= watches[-1].upper:
                    watches = watches[-1:]  # a reading outside `valid` says nothing about the structure
                for finding in _judge(watches, time, value, clock, fresh, doubtful):
                    yield place, finding
                busy[column] = past or any(watch.busy for watch in watches)
        for column in np.unique(columns[picked]).tolist():
            self._busy[column] = any(watch.busy for watch in self._watches[column])


def _judge(
    watches: list[LimitWatch], time: int, value: float, clock: int, fresh: bool, impossible: bool
) -> list[Finding]:
    """Endings come first, then the highest level, so that one reading gives one event."""
    if fresh or time > clock:
        findings = (w.fresh(time, value, impossible) if fresh else w.ahead(time, value) for w in watches)
        found = list(filter(None, findings))
        return sorted(found, key=lambda finding: (finding.level > 0, -finding.level)) if len(found) > 1 else found
    found = []
    for watch in watches:
        live = max(other.state.level for other in watches if other.kind == watch.kind)
        found += watch.late(time, value, clock, 3 if found else live)
    return found
