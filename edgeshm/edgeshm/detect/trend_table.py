"""Each target's trend in its own unit, for `edgeshm trend`."""

import logging
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any, Literal

from edgeshm.detect.creep import RECENT_DAYS, Creep, Verdict, creeps
from edgeshm.detect.grading import PAGE_SWINGS
from edgeshm.detect.trend import FEWEST_DAYS, YEAR
from edgeshm.errors import InputError
from edgeshm.files.screening import EXCLUDED, describe_disturbances, screened
from edgeshm.readings import Table
from edgeshm.readings.days import DailyMeans
from edgeshm.readings.grid import choose_grid
from edgeshm.readings.swing import daily_swing
from edgeshm.readings.time import format_time
from edgeshm.site import Site
from edgeshm.text import listed, one_line, terminal_table

log = logging.getLogger(__name__)

_95_PERCENT = 1.96
_ORDER = ("moving", "slight", "no clear trend", "too few days")
_COLUMNS = {"target": "", "unit": "", "verdict": "", "a month": "+.3g", "95% interval": "", "last 3 months": "+.3g"}
_COLUMNS |= {"in all": "+.3g", "in steps": "+.3g", "reaches a limit": ""}


@dataclass(frozen=True)
class TargetTrend:
    """Rates are for a month: `rate` over the last year, and `recent_rate` over the last three months. `low` and `high`
    are their 95% intervals. `total` is the movement from `start` to `end`, of which `steps` came suddenly."""

    channel: str
    unit: str
    verdict: Verdict | Literal["too few days"]
    swing: float
    start: str | None = None
    end: str | None = None
    driver: str | None = None
    rate: float | None = None
    low: float | None = None
    high: float | None = None
    recent_rate: float | None = None
    recent_low: float | None = None
    recent_high: float | None = None
    total: float | None = None
    steps: float | None = None
    limit: float | None = None
    limit_level: int | None = None
    limit_date: str | None = None


def target_trends(days: DailyMeans, site: Site, zone: str | None) -> list[TargetTrend]:
    """Those that move most come first."""
    found = {creep.column: _in_units(creep, zone) for creep in creeps(days, site, zone)}
    trends = [
        found.get(column) or TargetTrend(channel.name, channel.unit, "too few days", _rounded(days.swings[column]))
        for column, channel in enumerate(days.channels)
        if channel.role == "target"
    ]
    if not found:
        advice = f"Give more days{EXCLUDED * bool(site.exclude)}."
        raise InputError(f"A trend needs {FEWEST_DAYS} whole days of readings, and no target has them. {advice}")
    return sorted(trends, key=lambda one: (_ORDER.index(one.verdict), -abs(one.rate or 0) / one.swing))


def trends_of_table(table: Table, site: Site) -> list[TargetTrend]:
    grid = choose_grid(table, site.step)
    gridded, disturbances = screened(table, site, grid)
    for sentence in describe_disturbances(disturbances, table.zone):
        log.warning("note: %s", one_line(sentence))
    offsets, swings = site.offsets(table.channels, table.zone), daily_swing(gridded.values, grid.per_day)
    return target_trends(DailyMeans.of(gridded, grid.per_day, offsets, swings), site, table.zone)


def as_records(trends: list[TargetTrend]) -> list[dict[str, Any]]:
    return [asdict(one) for one in trends]


def trend_text(trends: list[TargetTrend]) -> str:
    rows = [
        (
            *(one.channel, one.unit, one.verdict, one.rate),
            None if one.rate is None else f"{one.low:+.3g} to {one.high:+.3g}",
            *(one.recent_rate, one.total, one.steps or None),
            one.limit_date and f"{one.limit_date} (level {one.limit_level}, {one.limit:g})",
        )
        for one in trends
    ]
    start, end = min(one.start for one in trends if one.start), max(one.end for one in trends if one.end)
    moving = [one.channel for one in trends if one.verdict == "moving"]
    stepped = [one.channel for one in trends if abs(one.steps or 0) >= PAGE_SWINGS * one.swing]
    lines = [
        f"Trends from {start} to {end}, with temperature and seasons allowed for. A rate is that of the last year.",
        "",
        terminal_table(_COLUMNS, rows),
        "",
        one_line(f"Moving: {listed(moving, 10)}.") if moving else "No target is surely creeping by enough to page.",
    ]
    if stepped:
        lines.append(one_line(f"Moved in large steps, or was re-zeroed: {listed(stepped, 10)}."))
    if bare := [one.channel for one in trends if one.start and not one.driver]:
        lines.append(one_line(f"No temperature was available for {listed(bare)}, so the intervals are wider."))
    if (date.fromisoformat(end) - date.fromisoformat(start)).days < YEAR - 15:
        lines.append("In less than a year, a season can look like creep. The intervals allow for that.")
    return "\n".join(lines)


def _in_units(creep: Creep, zone: str | None) -> TargetTrend:
    def interval(days: float) -> list[float]:
        rate = creep.trend.rate(days)
        return [_rounded(creep.swing * (rate.value + side * _95_PERCENT * rate.spread)) for side in (0, -1, 1)]

    (rate, low, high), (recent_rate, recent_low, recent_high) = interval(YEAR), interval(RECENT_DAYS)
    nearest = next(iter(creep.approaches()), None)
    return TargetTrend(
        channel=creep.channel.name,
        unit=creep.channel.unit,
        verdict=creep.verdict(),
        swing=_rounded(creep.swing),
        start=format_time(creep.start, zone)[:10],
        end=format_time(creep.end, zone)[:10],
        driver=creep.driver,
        rate=rate,
        low=low,
        high=high,
        recent_rate=recent_rate,
        recent_low=recent_low,
        recent_high=recent_high,
        total=_rounded(creep.swing * creep.movement(creep.start).value),
        steps=_rounded(creep.swing * round(creep.trend.steps(creep.trend.first), 6)),
        limit=nearest.limit if nearest else None,
        limit_level=nearest.level if nearest else None,
        limit_date=format_time(nearest.time, zone)[:10] if nearest else None,
    )


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
