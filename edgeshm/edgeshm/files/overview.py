"""What `edgeshm inspect` says about a set of files."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeshm.arrays import Floats, Ints
from edgeshm.files import ReadResult
from edgeshm.files.diagnostics import Diagnostic, diagnose
from edgeshm.readings import Channel, Table
from edgeshm.readings.time import MINUTE, SECOND, format_duration, format_time
from edgeshm.readings.validity import Validity
from edgeshm.site import Site
from edgeshm.text import terminal_table

_BARS, _GAP = "▁▂▃▄▅▆▇█", "·"
_SPARKLINE_WIDTH = 24
_MOST_ROWS_JUDGED = 250_000


@dataclass(frozen=True)
class ChannelOverview:
    """`coverage` is the share of the whole span in which the channel reported at its usual rate."""

    channel: Channel
    reason: str
    count: int
    first: float | None
    low: float | None
    high: float | None
    coverage: float
    sparkline: str
    diagnostics: list[Diagnostic]

    @property
    def hopeless(self) -> bool:
        return any(diagnostic.hopeless for diagnostic in self.diagnostics)


def usual_interval(times: Ints) -> int:
    return int(np.median(np.diff(times))) if len(times) > 1 else 0


def overview(record: ReadResult, site: Site) -> list[ChannelOverview]:
    validity = site.validity(record.table.channels, record.table.zone)
    table = validity.screened(record.table)
    return [_overview(table, validity, at, record.reasons[name]) for at, name in enumerate(table.names)]


def _overview(table: Table, validity: Validity, at: int, reason: str) -> ChannelOverview:
    channel, column = table.channels[at], table.values[:, at]
    impossible = validity.is_impossible(at, column)
    seen = np.flatnonzero(~np.isnan(column))
    if not len(seen):
        diagnostics = diagnose(table.times, column, impossible, table.zone)
        return ChannelOverview(channel, reason, 0, None, None, None, 0.0, _GAP * _SPARKLINE_WIDTH, diagnostics)
    judged = seen[:: len(seen) // _MOST_ROWS_JUDGED + 1]
    times = table.times[judged]
    usual = usual_interval(times)
    gaps = np.diff(times)
    covered = (np.where(gaps > 1.5 * usual, usual, gaps).sum() + usual) / max(np.ptp(table.times) + usual, 1)
    rows = np.union1d(judged, [0, len(column) - 1]) if len(judged) < len(seen) else slice(None)
    ignored = channel.role == "ignored"
    return ChannelOverview(
        channel=channel,
        reason=reason,
        count=len(seen),
        first=float(column[seen[0]]),
        low=float(np.nanmin(column)),
        high=float(np.nanmax(column)),
        coverage=float(covered) if len(column) > 1 else 1.0,
        sparkline=_sparkline((times - table.times[0]) / (np.ptp(table.times) + 1), column[judged]),
        diagnostics=[] if ignored else diagnose(table.times[rows], column[rows], impossible[rows], table.zone),
    )


def _sparkline(positions: Floats, readings: Floats) -> str:
    """The median of each stretch of the span, and a dot where there is none."""
    stretches = np.split(readings, np.searchsorted(positions, np.arange(1, _SPARKLINE_WIDTH) / _SPARKLINE_WIDTH))
    levels = np.array([np.sort(stretch)[len(stretch) // 2] if len(stretch) else np.nan for stretch in stretches])
    heights = (levels - np.nanmin(levels)) / (np.nanmax(levels) - np.nanmin(levels) or 1) * (len(_BARS) - 1)
    return "".join(_GAP if np.isnan(height) else _BARS[round(height)] for height in heights)


def as_json(record: ReadResult, channels: list[ChannelOverview]) -> dict[str, Any]:
    table = record.table
    return {
        "rows": len(table.times),
        "start": format_time(table.times[0], table.zone),
        "end": format_time(table.times[-1], table.zone),
        "timezone": table.zone,
        "interval_s": usual_interval(table.times) / SECOND or None,
        "channels": [
            {
                "name": one.channel.name,
                "role": one.channel.role,
                "unit": one.channel.unit,
                "count": one.count,
                "first": one.first,
                "min": one.low,
                "max": one.high,
                "coverage": round(one.coverage, 4),
                "reason": one.reason,
                "troubles": [str(diagnostic) for diagnostic in one.diagnostics],
                "usable": not one.hopeless,
            }
            for one in channels
        ],
        "notes": record.notes.entries(),
    }


def span_sentence(table: Table) -> str:
    interval = usual_interval(table.times)
    every = f", usually every {format_duration(round(interval, -6) if interval > MINUTE else interval)}"
    start, end = (format_time(time, table.zone) for time in table.times[[0, -1]])
    return f"{len(table.times):,} rows from {start} to {end}{every if interval else ''}."


def as_text(record: ReadResult, channels: list[ChannelOverview]) -> str:
    columns = {"channel": "", "role": "", "unit": "", "coverage": ".0%", "range": "", "start to end": "", "remarks": ""}
    rows = []
    for one in channels:
        extent = "" if one.low is None else f"{one.low:.5g} to {one.high:.5g}"
        remarks = one.reason if one.channel.role == "ignored" else "; ".join(map(str, one.diagnostics))
        remarks += " (training leaves it out)" * (one.hopeless and one.channel.role != "ignored")
        channel = one.channel
        rows.append((channel.name, channel.role, channel.unit, one.coverage, extent, one.sparkline, remarks))
    table = record.table
    targets, drivers, ignored = (len(table.columns(role)) for role in ("target", "driver", "ignored"))
    zone = f"Times are in {table.zone}." if table.zone else "The times have no zone; `timezone` in site.toml gives one."
    counts = f"Targets: {targets}. Drivers: {drivers}. Ignored: {ignored}."
    return "\n".join([span_sentence(table), zone, counts, "", terminal_table(columns, rows)])
