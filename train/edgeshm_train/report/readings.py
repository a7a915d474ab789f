"""The readings themselves: coverage and gaps, what cleaning changed, and the thermal separation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from markupsafe import Markup

from edgeshm.arrays import mean
from edgeshm.forecast.cleaning import FILLED, GOOD, REPAIRED
from edgeshm.forecast.separation import thermal
from edgeshm.pages.charts import Line, strip, time_chart
from edgeshm.readings import Channel
from edgeshm_train.dataset import Dataset, read_rows
from edgeshm_train.separation import fit_separation

_REPAIR_CHARTS = 4
_SHOWN_DAYS, _MEASURED_DAYS = 3, 14


@dataclass(frozen=True)
class ChannelRecord:
    """`largest_repair` is in the channel's unit, and was made at `repair_row`. `longest_gap` is a duration."""

    column: int
    channel: Channel
    timeline: Markup
    coverage: float
    gaps: int
    longest_gap: int
    filled: int
    repaired: int
    largest_repair: float | None
    repair_row: int


@dataclass(frozen=True)
class ThermalPart:
    """The standard deviations of a target's two parts, in its unit."""

    channel: Channel
    thermal: float
    live_load: float
    chart: Markup

    @property
    def share(self) -> float:
        return self.thermal**2 / (self.thermal**2 + self.live_load**2 or np.nan)


def channel_records(dataset: Dataset) -> list[ChannelRecord]:
    """The least covered first."""
    records = []
    for column, flags in enumerate(np.ascontiguousarray(dataset.flags.T)):
        repaired = np.flatnonzero(flags == REPAIRED)
        present = (flags == GOOD) | (flags == REPAIRED)
        gaps = np.diff(np.flatnonzero(np.diff(present, prepend=True, append=True)).reshape(-1, 2))
        changes = np.abs(dataset.gridded.values[repaired, column] - dataset.cleaned[repaired, column])
        records.append(
            ChannelRecord(
                column=column,
                channel=dataset.gridded.channels[column],
                timeline=strip(present, cells=60),
                coverage=float(present.mean()),
                gaps=len(gaps),
                longest_gap=int(gaps.max(initial=0)) * dataset.grid.step,
                filled=int(np.count_nonzero(flags == FILLED)),
                repaired=len(repaired),
                largest_repair=float(changes.max()) if len(repaired) else None,
                repair_row=int(repaired[changes.argmax()]) if len(repaired) else 0,
            )
        )
    return sorted(records, key=lambda record: round(record.coverage, 2))


def repair_charts(dataset: Dataset, records: Sequence[ChannelRecord]) -> list[Markup]:
    """The days around the largest repair, for the channels with the most."""
    charts = []
    for record in sorted((one for one in records if one.repaired), key=lambda one: -one.repaired)[:_REPAIR_CHARTS]:
        rows = slice(max(record.repair_row - dataset.grid.per_day, 0), record.repair_row + dataset.grid.per_day)
        times = dataset.gridded.times[rows]
        raw, cleaned, flags = (
            values[rows, record.column] for values in (dataset.gridded.values, dataset.cleaned, dataset.flags)
        )
        lines = [
            Line("cleaned", times, cleaned),
            Line("taken out", times, np.where(flags == REPAIRED, raw, np.nan), "red", "dots"),
            Line("filled in", times, np.where(flags == FILLED, cleaned, np.nan), "amber", "dots"),
        ]
        charts.append(_chart(dataset, record.column, lines))
    return charts


def thermal_parts(dataset: Dataset, columns: Sequence[int]) -> list[ThermalPart]:
    """Of the last days. Only a model of thermal parts has a separation already."""
    fit, per_day = dataset.separation, dataset.grid.per_day
    if np.isnan(fit.centres).all():
        fit = fit_separation(replace(dataset.gridded, values=dataset.cleaned), dataset.grid, columns)
    stop = int(read_rows(dataset.gridded)[-1]) + 1
    start = max(stop - _MEASURED_DAYS * per_day, 0)
    settling, shown = max(start - fit.window, 0), slice(-_SHOWN_DAYS * per_day, None)
    slow = thermal(fit, dataset.cleaned[settling:stop])[start - settling :]
    times, parts = dataset.gridded.times[start:stop][shown], []
    for column in sorted(columns):
        cleaned, part = dataset.cleaned[start:stop, column], slow[:, column]
        lines = [Line("cleaned", times, cleaned[shown], "grey"), Line("thermal part", times, part[shown], "red")]
        whole, rest = (float(np.sqrt(mean((values - mean(values)) ** 2))) for values in (part, cleaned - part))
        parts.append(ThermalPart(dataset.gridded.channels[column], whole, rest, _chart(dataset, column, lines)))
    return parts


def _chart(dataset: Dataset, column: int, lines: Sequence[Line]) -> Markup:
    channel = dataset.gridded.channels[column]
    return time_chart(lines, dataset.gridded.zone, title=channel.name, unit=channel.unit, height=130)
