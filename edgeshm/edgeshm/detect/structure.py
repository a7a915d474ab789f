"""`shift` and `drift` alarms. A target has one movement at a time, which is judged again for as long as it stands."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgeshm.arrays import Bools, Floats, Ints, median
from edgeshm.detect import Finding, Kind
from edgeshm.detect.changes import LargeChanges
from edgeshm.detect.creep import LEAST_CREEP, Creep
from edgeshm.detect.grading import Grades
from edgeshm.detect.movement_messages import MovementMessages
from edgeshm.detect.residuals import Position, Residuals
from edgeshm.detect.sightings import Doubt, Sighting, compare, last_rows
from edgeshm.detect.verdicts import CLEARS_AT, KnownChange, Verdicts
from edgeshm.readings.time import DAY, HOUR, NEVER

# For this long after an alarm, more movement in the same direction is part of it.
_SETTLING = 2 * DAY
# Movements that begin this close together are taken to be one. The start of a slow one is less well known.
_TOGETHER = {"shift": 6 * HOUR, "drift": 3 * DAY}
# A trend pages if it will reach a limit of level 2 or 3 within this time.
_SOON = 30 * DAY
_FEWEST_ROWS = 3
_CLEARLY = 1.15
# After this long, only the daily means can tell growth from the seasons.
_FRESH = 14 * DAY


class StructuralChanges:
    """The changes that are known: standing alarms, and the baselines that people accepted. A step that comes on top
    of a `drift` raises `shift` too. Only that one is then judged again, and the two clear together."""

    def __init__(
        self,
        residuals: Residuals,
        names: Sequence[str],
        grades: Sequence[Grades],
        large: LargeChanges,
        messages: MovementMessages,
        saved: Verdicts,
    ) -> None:
        self._residuals, self._grades, self._large, self._messages = residuals, grades, large, messages
        self.shift, self.drift, self.accepted, self.cleared = saved.shift, saved.drift, saved.accepted, saved.cleared
        self._names = [names[column] for column in residuals.targets.tolist()]
        self.targets = {name: target for target, name in enumerate(self._names)}

    def standing(self, target: int) -> KnownChange | None:
        return self.shift.get(self._names[target]) or self.drift.get(self._names[target])

    def is_news(self, time: int, seen: Sighting) -> bool:
        level, known = self._level(time, seen), self.standing(seen.target)
        if not known:
            return level > 0
        if seen.size * known.size < 0:
            # A slow advisory does not go back in one large step.
            sudden = seen.kind == "shift" and level > known.level
            return sudden or (level >= min(known.level, 2) and not self._is_return(seen, known))
        if self._is_further(seen, known) and time - known.time > _SETTLING:
            return level > 1 or (level == known.level and seen.size / known.size > 1.5)
        size = abs(self._total(seen, known)) if self._is_further(seen, known) else seen.sure
        if known.level == 2 and size < _CLEARLY * min(abs(known.size), self._grades[seen.target].urgent):
            # It has paged, and lies at the edge of the next level without having grown.
            return False
        return level > known.level or (level > 1 and size >= 2 * abs(known.size))

    def raise_alarms(self, time: int, sightings: Sequence[Sighting]) -> list[Finding]:
        """All are recorded first, so that each message can name the others."""
        recorded = [self._record(time, seen) for seen in sightings]
        findings = [
            self._messages.movement(time, seen, kind, known, before, self._moved_with(seen))
            for seen, (kind, known, before) in zip(sightings, recorded, strict=True)
        ]
        for seen in sightings:
            if seen.kind == "shift":
                self._large.start_from(seen.target, seen.rows)
        return findings

    def judge_again(self, time: int, among: Bools, more: Doubt) -> Iterator[Finding]:
        """Each standing movement's last day, against its level before it began."""
        if not (self.shift or self.drift):
            return
        residuals, day = self._residuals, max(self._residuals.cadence.rows(24), 3)
        now = residuals.from_baseline()
        for target in sorted({self.targets[name] for name in (*self.shift, *self.drift)}):
            known = self.standing(target)
            if not (known and among[target] and time >= known.time):
                continue
            doubt, rows = 0.0, last_rows(residuals, target, day, 2 * day)
            began = known.latest or known.time
            rows = rows[time + rows * residuals.cadence.length >= began]
            if known.reference is not None and 2 * len(rows) >= day:
                size, sure, doubt, explained = compare(residuals, target, rows, known.reference, more)
                seen = Sighting(target, "drift", "again", size, sure, began, rows, explained, known.reference)
                since = Position(*known.reference[:, residuals.state.using]).hour * residuals.cadence.length
                is_fresh = time - since <= _FRESH
                if is_fresh and sure > abs(known.furthest):
                    known.peak = size
                if is_fresh and sure >= self._grades[target].page and self.is_news(time, seen):
                    yield from self.raise_alarms(time, [seen])
                    continue
            # The seasons can cancel an old movement in the residual. That is no evidence that it has gone.
            if known.level == 1 or not doubt > abs(known.furthest) / 2:
                yield from self._clear_if_back(time, target, known, now)

    def review(self, time: int, target: int, creep: Creep, more: Doubt) -> Iterator[Finding]:
        """The whole movement since the baseline, from the daily means."""
        known, baseline = self.standing(target), self.baseline_of(target, creep)
        rows = last_rows(self._residuals, target, self._residuals.cadence.rows(72))
        # The daily means show a return some days late.
        just_back = creep.end - self.cleared.get(self._names[target], NEVER) < 2 * _SETTLING
        if creep.end <= baseline or time - creep.end > 7 * DAY or not len(rows) or just_back:
            return
        since, moved = creep.surest(baseline)
        seen = Sighting(target, "drift", "trend", moved.value, moved.graded(creep.spreads[1]), since, rows, creep=creep)
        is_real = moved.sure(creep.spreads[0]) >= min(LEAST_CREEP, self._grades[target].page)
        if is_real and self.is_news(time, seen):
            yield from self.raise_alarms(time, [seen])
        elif known and is_real and moved.value / known.furthest > (1.5 if known.was else 1):
            # The hourly residuals saw only the latest part of it, so they cannot show that it has ended.
            known.peak, known.was, known.began = moved.value, {}, min(known.began or since, since)
        elif known and (not known.was or known.level > 1) and creep.end - known.time > 2 * _SETTLING:
            left = creep.movement((known.began or known.time - 7 * DAY) - _SETTLING)
            if known.reference is not None and compare(self._residuals, target, rows, known.reference, more).sure:
                return
            # An advisory may end when it is likely to have gone, and a page only when that is sure.
            most = abs(left.value) + left.spread * (2 if known.level > 1 else 1)
            if most < min(max(CLEARS_AT * abs(known.furthest), LEAST_CREEP), self._grades[target].page):
                yield from self._clear(time, target, left.value)

    def baseline_of(self, target: int, creep: Creep) -> int:
        """A step shows in the daily means for two days, so an accepted baseline starts after those."""
        accepted = self.accepted.get(self._names[target])
        return max(creep.baseline, accepted.time + _SETTLING) if accepted else creep.baseline

    def accept(self, name: str, time: int) -> float:
        """Take a target's present level as its baseline. Gives how far that moves the baseline, in its unit."""
        residuals, target = self._residuals, self.targets[name]
        known, swing = self.standing(target), float(residuals.fit.swing[residuals.targets[target]])
        before, rows = self.accepted[name].moved if name in self.accepted else 0, self._rows_since(target, known)
        now = before + (known.size if known else 0)
        if len(rows) and not np.isnan(level := residuals.baseline.level[target]):
            now = float(np.median(residuals.unmasked[rows, target]) - level)
        for standing in (self.shift, self.drift):
            standing.pop(name, None)
        self.accepted[name] = KnownChange(time, swing, 0, now, now, {})
        self._large.start_from(target, rows)
        return (now - before) * swing

    def _level(self, time: int, seen: Sighting) -> int:
        grades, known = self._grades[seen.target], self.standing(seen.target)
        level = grades.level(seen.size, seen.sure)
        if level and seen.creep and any(one.level > 1 and one.time - time <= _SOON for one in seen.creep.approaches()):
            level = max(level, 2)
        if known and known.level > 1 and seen.size * known.size > 0 and time - known.time <= DAY:
            # Within a day of a page, it has grown by enough to page again.
            growth = seen.sure if self._is_further(seen, known) else seen.sure - abs(known.size)
            level = 3 if growth >= grades.page else level
        return level

    def _is_further(self, seen: Sighting, known: KnownChange) -> bool:
        """Whether this is a new step on top of the known movement."""
        return seen.kind == "shift" and seen.began >= known.time

    def _total(self, seen: Sighting, known: KnownChange) -> float:
        """With a further step. The windows of two steps can overlap, so it is measured afresh where that is sure."""
        residuals = self._residuals
        if known.reference is None or seen.began - known.time > _SETTLING:
            return known.size + seen.size
        earlier = Position(*known.reference[:, residuals.state.using]).residual
        return float(np.nan_to_num(median(residuals.unmasked[seen.rows, seen.target]) - earlier, nan=known.size))

    def _is_return(self, seen: Sighting, known: KnownChange) -> bool:
        """For a change in the other direction. What is measured from before the movement has gone past its start."""
        page, past = self._grades[seen.target].page, abs(seen.size) - abs(known.furthest)
        if seen.test in ("again", "trend"):
            return seen.sure < page
        return past <= min(abs(known.furthest) * (1 if known.level == 1 else CLEARS_AT), page)

    def _record(self, time: int, seen: Sighting) -> tuple[Kind, KnownChange, KnownChange | None]:
        """Gives the alarm's kind, its movement, and the movement as it was before."""
        residuals, name, before = self._residuals, self._names[seen.target], self.standing(seen.target)
        level, swing = self._level(time, seen), float(residuals.fit.swing[residuals.targets[seen.target]])
        is_own_alarm = seen.kind == "shift" and (not before or time - before.time > _SETTLING)
        kind: Kind = "shift" if name in self.shift or is_own_alarm else "drift"
        known = KnownChange(time, swing, level, seen.size, seen.size, self._earlier(seen))
        known.began, known.latest, known.reference = seen.last_seen or seen.began, seen.began, seen.reference
        if before and seen.size * before.size > 0:
            if self._is_further(seen, before):
                known.size, known.reference = self._total(seen, before), before.reference
                known.level = self._grades[seen.target].level(
                    known.size, abs(known.size) if before.level > 1 else seen.sure
                )
            if not seen.creep:
                # It has ended only when the target is back where it first was.
                known.was, known.began = before.was, before.began
            known.peak = max(before.furthest, known.size, key=abs)
        elif before and before.level > 1 and not seen.creep:
            # It has swung past where it first was.
            known.size += before.furthest * (seen.test != "again")
            known.was, known.began, known.reference = before.was, before.began, before.reference
        known.level = max(known.level, level, before.level if before else 0)
        (self.shift if kind == "shift" else self.drift)[name] = known
        return kind, known, before

    def _earlier(self, seen: Sighting) -> dict[str, float]:
        """The residuals before the change, of the target and of the neighbours that it was measured against."""
        if seen.reference is None:
            return {}
        residuals, level = self._residuals, self._residuals.baseline.level
        was = {seen.target: float(Position(*seen.reference[:, residuals.state.using]).residual)}
        if seen.beside_neighbours and seen.others is not None:
            others = residuals.neighbours.columns[seen.target]
            now = median(residuals.state.residuals[seen.rows][:, others], 0)
            was |= dict(zip(others.tolist(), (now - seen.others[others]).tolist(), strict=True))
        return {self._names[target]: float(residual - level[target]) for target, residual in was.items()}

    def _moved_with(self, seen: Sighting) -> list[str]:
        """The other targets whose movements began at about the same time."""
        return [
            name
            for name, other in (self.drift | self.shift).items()
            if name != self._names[seen.target]
            and other.latest
            and abs(other.latest - seen.began) <= _TOGETHER["shift" if seen.kind == "shift" else "drift"]
        ]

    def _clear_if_back(self, time: int, target: int, known: KnownChange, now: Floats) -> Iterator[Finding]:
        """It must be back both alone and compared with its neighbours."""
        neighbours, size = self._residuals.neighbours, known.furthest
        own = float(now[target]) - known.was.get(self._names[target], np.nan)
        if not (-1 < own / size < 2 * CLEARS_AT and abs(own) < max(CLEARS_AT * abs(size), LEAST_CREEP)):
            return
        others = neighbours.columns[target]
        steady = [None if self.standing(other) else known.was.get(self._names[other]) for other in others.tolist()]
        left = own - np.nan_to_num(now[others] - np.array(steady, float)) @ neighbours.weights[target]
        if left / size < CLEARS_AT and abs(own) < self._grades[target].page:
            yield from self._clear(time, target, float(left))

    def _clear(self, time: int, target: int, left: float) -> Iterator[Finding]:
        rows, self.cleared[self._names[target]] = self._residuals.cadence.rows(12), time
        self._large.start_from(target, last_rows(self._residuals, target, rows, rows))
        if self.shift.pop(self._names[target], None):
            yield self._messages.returned(time, target, "shift", left)
        if self.drift.pop(self._names[target], None):
            yield self._messages.returned(time, target, "drift", left)

    def _rows_since(self, target: int, known: KnownChange | None) -> Ints:
        """The target's last day, or its hours since its movement was last told of."""
        cadence, hour = self._residuals.cadence, self._residuals.state.hour or 0
        since = (cadence.time(hour) - known.time) // cadence.length + _FEWEST_ROWS if known else self._residuals.reach
        return last_rows(self._residuals, target, max(min(since, cadence.rows(24)), _FEWEST_ROWS))
