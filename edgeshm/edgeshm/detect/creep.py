"""What the daily means say of each target's slow movement. Training, `edgeshm trend` and the gateway all ask here."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgeshm.detect.grading import Grades, spreads_of_doubt
from edgeshm.detect.trend import FEWEST_DAYS, MONTH, YEAR, Estimate, Trend, best_drivers
from edgeshm.readings import Channel, Table
from edgeshm.readings.days import DailyMeans
from edgeshm.readings.time import DAY
from edgeshm.site import Site

RECENT_DAYS = 3 * MONTH
# A slow movement of less than this, in swings, is not worth an advisory.
LEAST_CREEP = 1
_FURTHEST_DAYS = 50 * YEAR

Verdict = Literal["moving", "slight", "no clear trend"]


@dataclass(frozen=True)
class Approach:
    """At its present rate, a target reaches this limit at `time`."""

    level: int
    limit: float
    time: int


@dataclass(frozen=True)
class Creep:
    """One target's trend. `reading` is its recent mean, on the scale of its limits. Other sizes are in swings."""

    column: int
    channel: Channel
    swing: float
    baseline: int
    driver: str | None
    reading: float
    trend: Trend
    origin: int
    site: Site
    spreads: tuple[float, float]

    @property
    def start(self) -> int:
        return self.origin + self.trend.first * DAY - DAY // 2

    @property
    def end(self) -> int:
        return self.origin + self.trend.last * DAY

    def day(self, time: int) -> float:
        return (time - self.origin) / DAY

    def movement(self, since: int) -> Estimate:
        return self.trend.movement(self.day(since))

    def surest(self, baseline: int) -> tuple[int, Estimate]:
        """The movement since the baseline, or the part of it since a later time. The seasons put less doubt on that."""
        whole = self.movement(baseline)
        found = [(baseline, whole)]
        for since in (self.end - round(days) * DAY for days in (RECENT_DAYS, MONTH)):
            if since > baseline and (part := self.movement(since)).value * whole.value > 0:
                found.append((since, Estimate(min(part.value, whole.value, key=abs), part.spread)))
        return max(found, key=lambda one: (one[1].graded(self.spreads[1]), one[1].sure(self.spreads[0])))

    def verdict(self) -> Verdict:
        """By the creep of the last year, or of the last months if that is clearer. Steps do not count."""
        creeps = [self.trend.creep(self.trend.last - days) for days in (YEAR, RECENT_DAYS)]
        grades = Grades.of(self.site.channel(self.channel.name), self.swing, self.swing)
        if max(creep.graded(self.spreads[1]) for creep in creeps) >= grades.page:
            return "moving"
        least = max(grades.advise, min(LEAST_CREEP, grades.page))
        return "slight" if max(creep.sure(self.spreads[0]) for creep in creeps) >= least else "no clear trend"

    def rate(self) -> float:
        """Swings a month: over the last year, quarter or month, whichever is surely fastest. 0 if none is sure."""
        rates = [self.trend.rate(days) for days in (YEAR, RECENT_DAYS, MONTH)]
        fastest = max(rates, key=lambda rate: rate.sure(self.spreads[0]))
        return fastest.value if fastest.sure(self.spreads[0]) else 0

    def approaches(self) -> list[Approach]:
        """The limits that lie ahead, the nearest first. The day's own peak meets a limit before its mean does."""
        daily, found = self.rate() * self.swing / MONTH, []
        for level, side, bound in self.site.channel(self.channel.name).bounds:
            sign = 1 if side == "above" else -1
            if (
                sign * daily > 0
                and (days := (sign * (bound - self.reading) - self.swing / 2) / abs(daily)) < _FURTHEST_DAYS
            ):
                found.append(Approach(level, bound, self.end + round(max(days, 0)) * DAY))
        return sorted(found, key=lambda approach: (approach.time, -approach.level))


def creeps(
    days: DailyMeans, site: Site, zone: str | None, columns: Iterable[int] | None = None, until: int | None = None
) -> Iterator[Creep]:
    """Of the targets, or of those in `columns`, that have enough days."""
    offsets = site.offsets(days.channels, zone)
    table = site.without_excluded(Table(days.ends, days.with_offsets(offsets), days.channels, zone), covering=DAY)
    table = table if until is None else table.until(until)
    if len(table.times) < FEWEST_DAYS:
        return
    origin, drivers = int(table.times[0]), table.columns("driver").astype(int)
    numbers, targets = (table.times - origin) // DAY, list(table.columns("target") if columns is None else columns)
    spreads = spreads_of_doubt(site.alarms, len(table.columns("target")))
    best = best_drivers(numbers, table.values[:, targets], table.values[:, drivers])
    for column, choice in zip(targets, best.tolist(), strict=True):
        means, driver = table.values[:, column], table.values[:, drivers[choice]] if choice >= 0 else None
        seen, swing = ~np.isnan(means if driver is None else means + driver), float(days.swings[column])
        if seen.sum() >= FEWEST_DAYS:
            yield Creep(
                column=int(column),
                channel=days.channels[column],
                swing=swing,
                baseline=int(days.baselines[column]),
                driver=None if driver is None else days.channels[drivers[choice]].name,
                reading=float(np.median(means[seen][-3:])),
                trend=Trend(numbers[seen], means[seen] / swing, None if driver is None else driver[seen]),
                origin=origin,
                site=site,
                spreads=spreads,
            )
