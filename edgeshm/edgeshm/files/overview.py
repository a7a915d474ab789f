"""What `edgeshm inspect` says about a set of files."""

import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeshm.arrays import Floats, Ints
from edgeshm.clock import MINUTE, SECOND, format_duration, format_time
from edgeshm.files.reader import Record
from edgeshm.table import Channel, Table
from edgeshm.troubles import Trouble, find_troubles

_BARS = "▁▂▃▄▅▆▇█"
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
    troubles: list[Trouble]

    @property
    def hopeless(self) -> bool:
        return any(trouble.hopeless for trouble in self.troubles)


def usual_interval(times: Ints) -> int:
    return int(np.median(np.diff(times))) if len(times) > 1 else 0


def overview(record: Record) -> list[ChannelOverview]:
    table = record.table
    return [
        _overview(table, channel, column, record.reasons[channel.name])
        for channel, column in zip(table.channels, table.values.T, strict=True)
    ]


def _overview(table: Table, channel: Channel, column: Floats, reason: str) -> ChannelOverview:
    seen = np.flatnonzero(~np.isnan(column))
    if not len(seen):
        troubles = find_troubles(channel, table.times, column, table.zone)
        return ChannelOverview(channel, reason, 0, None, None, None, 0.0, " " * _SPARKLINE_WIDTH, troubles)
    judged = seen[:: len(seen) // _MOST_ROWS_JUDGED + 1]
    times = table.times[judged]
    usual = usual_interval(times)
    gaps = np.diff(times)
    covered = (np.where(gaps > 1.5 * usual, usual, gaps).sum() + usual) / max(np.ptp(table.times) + usual, 1)
    rows = np.union1d(judged, [0, len(column) - 1]) if len(judged) < len(seen) else slice(None)
    return ChannelOverview(
        channel=channel,
        reason=reason,
        count=len(seen),
        first=float(column[seen[0]]),
        low=float(np.nanmin(column)),
        high=float(np.nanmax(column)),
        coverage=float(covered) if len(column) > 1 else 1.0,
        sparkline=_sparkline((times - table.times[0]) / (np.ptp(table.times) + 1), column[judged]),
        troubles=[]
        if channel.role == "ignored"
        else find_troubles(channel, table.times[rows], column[rows], table.zone),
    )


def _sparkline(positions: Floats, readings: Floats) -> str:
    """The median of each stretch of the span, and a space where there is none."""
    stretches = np.split(readings, np.searchsorted(positions, np.arange(1, _SPARKLINE_WIDTH) / _SPARKLINE_WIDTH))
    levels = np.array([np.sort(stretch)[len(stretch) // 2] if len(stretch) else np.nan for stretch in stretches])
    heights = (levels - np.nanmin(levels)) / (np.nanmax(levels) - np.nanmin(levels) or 1) * (len(_BARS) - 1)
    return "".join(" " if np.isnan(height) else _BARS[round(height)] for height in heights)


def as_json(record: Record, channels: list[ChannelOverview]) -> dict[str, Any]:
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
                "troubles": [str(trouble) for trouble in one.troubles],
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


def as_text(record: Record, channels: list[ChannelOverview]) -> str:
    rows = [("channel", "role", "unit", "coverage", "range", "start to end", "remarks")]
    for one in channels:
        extent = "" if one.low is None else f"{one.low:.5g} to {one.high:.5g}"
        remarks = one.reason if one.channel.role == "ignored" else "; ".join(map(str, one.troubles))
        remarks += " (training leaves it out)" * (one.hopeless and one.channel.role != "ignored")
        channel = one.channel
        rows.append((channel.name, channel.role, channel.unit, f"{one.coverage:.0%}", extent, one.sparkline, remarks))
    cells = [["".join(letter if letter.isprintable() else " " for letter in cell) for cell in row] for row in rows]
    widths = [min(max(map(_shown_width, column)), 48) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(cell + " " * (width - _shown_width(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]
    table = record.table
    targets, drivers, ignored = (len(table.columns(role)) for role in ("target", "driver", "ignored"))
    zone = f"Times are in {table.zone}." if table.zone else "The times have no zone; `timezone` in site.toml gives one."
    counts = f"Targets: {targets}. Drivers: {drivers}. Ignored: {ignored}."
    return "\n".join([span_sentence(table), zone, counts, "", *lines])


def _shown_width(text: str) -> int:
    """Chinese characters take two places on a terminal."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)
