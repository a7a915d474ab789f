"""A comparison as a page to read, and as a table for the terminal."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Literal

import numpy as np
from markupsafe import Markup

from edgeshm import pages
from edgeshm.arrays import mean
from edgeshm.pages.charts import Colour, Line, chart
from edgeshm.readings.time import HOUR, format_duration
from edgeshm.text import terminal_table
from edgeshm_train.compare.baselines import NEAREST
from edgeshm_train.compare.metrics import SHARES
from edgeshm_train.compare.recipe import Recipe
from edgeshm_train.compare.summary import ResultRow, Setting

PROTOCOLS = {"time": "Split in time", "paper": "Paper's protocol (leaks)"}
_COLOURS: tuple[Colour, ...] = ("blue", "red", "green", "amber", "purple", "teal", "ink", "grey")
_BINS = 30


@dataclass(frozen=True)
class ResultGroup:
    """The rows of one setting and kind of target, by protocol."""

    setting: Setting
    kind: str
    rows: dict[str, list[ResultRow]]

    @property
    def heading(self) -> str:
        step, context, horizon = self.setting.step, self.setting.context, self.setting.horizon
        channels = self.rows["time"][0].channels
        targets = channels[0].name if len(channels) == 1 else f"{len(channels)} targets"
        kind = f" ({self.kind})" if self.kind else ""
        return f"{targets}{kind}: {context} points in and {horizon} out, {format_duration(step)} apart"

    @property
    def best(self) -> ResultRow:
        return min(self.rows["time"], key=lambda row: np.nan_to_num(row.over_yesterday, nan=np.inf))


def blocks(rows: Sequence[ResultRow]) -> list[ResultGroup]:
    grouped: dict[tuple[Setting, str], dict[str, list[ResultRow]]] = defaultdict(dict)
    for row in rows:
        grouped[row.setting, row.kind].setdefault(row.protocol, []).append(row)
    return [ResultGroup(setting, kind, by_protocol) for (setting, kind), by_protocol in grouped.items()]


def verdict(rows: Sequence[ResultRow]) -> list[str]:
    """Only the split in time ranks the models."""
    honest = [row for row in rows if row.protocol == "time"]
    ratios = {
        row.model: float(np.exp(mean(np.log([other.over_yesterday for other in honest if other.model == row.model]))))
        for row in honest
    }
    ranked = sorted(honest, key=lambda row: np.nan_to_num(ratios[row.model], nan=np.inf))
    network, baseline = (next(row for row in ranked if row.is_baseline == simple) for simple in (False, True))
    ours, theirs = ratios[network.model], ratios[baseline.model]
    if np.isnan(ours + theirs):
        return ["The readings did not move in the test period, so the models cannot be ranked."]
    sentences = [
        f"Split in time, the best trained model is {network.title}, with {ours:.2f} of the error of "
        f"“same as yesterday”. It {'beats' if ours < theirs else 'does not beat'} the best simple baseline, "
        f"“{baseline.title.lower()}”, which has {theirs:.2f}."
    ]
    if len(honest) < len(rows):
        fair, leaking = (
            mean(np.array([row.figure("r2").mean for row in rows if (row.model, row.protocol) == (NEAREST, protocol)]))
            for protocol in PROTOCOLS
        )
        sentences.append(
            "Do not choose a model by the paper's protocol: its test windows overlap its training windows. Simply "
            f"looking up the nearest training window scores an R² of {leaking:.2f} there, and {fair:.2f} split in time."
        )
    return sentences


def render(name: str, recipe: Recipe, rows: Sequence[ResultRow]) -> bytes:
    return pages.render(
        Path(__file__).with_name("comparison.html"),
        name=name,
        recipe=recipe,
        verdict=verdict(rows),
        blocks=blocks(rows),
        protocols={protocol: PROTOCOLS[protocol] for protocol in recipe.protocols},
        studies=_studies(rows),
        distribution=_distribution,
        mean=mean,
    ).encode()


def to_text(rows: Sequence[ResultRow]) -> str:
    lines, columns = [], {"MAE": ".3g", "RMSE": ".3g", "R²": ".3f"}
    for block in blocks(rows):
        lines.append(block.heading)
        for protocol, own in block.rows.items():
            cells = [(row.title, *(row.figure(name).mean for name in ("mae", "rmse", "r2"))) for row in own]
            lines += [terminal_table({PROTOCOLS[protocol]: ""} | columns, cells), ""]
    return "\n".join(lines + verdict(rows))


def _distribution(rows: Sequence[ResultRow], title: str) -> Markup:
    """The trained models, beside the best baseline."""
    baseline = min((row for row in rows if row.is_baseline), key=lambda row: row.figure("mae").mean)
    shown = [row for row in rows if not row.is_baseline] + [baseline]
    edges = np.linspace(-1.2, 1.2, _BINS + 1) * np.median([np.abs(row.interval).max() for row in shown])
    middles = (edges[1:] + edges[:-1]) / 2
    lines = [
        Line(row.title, middles, 100 * np.diff(np.interp(edges, row.quantiles, SHARES)), colour, _style(row))
        for row, colour in zip(shown, cycle(_COLOURS))
    ]
    return chart(lines, title=title, unit="% of errors", x_unit=baseline.unit, height=180)


def _studies(rows: Sequence[ResultRow]) -> list[Markup]:
    """RMSE against the one part of the setting that a study varies."""
    axes = {"horizon": ("Points predicted", 1, ""), "context": ("Points read", 1, ""), "step": ("Interval", HOUR, "h")}
    varied = [part for part in axes if len({getattr(row.setting, part) for row in rows}) > 1]
    if len(varied) != 1:
        return []
    title, divisor, x_unit = axes[varied[0]]
    curves: dict[str, dict[str, list[ResultRow]]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: getattr(row.setting, varied[0])):
        if row.protocol == "time":
            curves[row.kind].setdefault(row.model, []).append(row)

    def line(points: list[ResultRow], colour: Colour) -> Line:
        x = [getattr(row.setting, varied[0]) / divisor for row in points]
        return Line(points[0].title, x, [row.figure("rmse").mean for row in points], colour, _style(points[0]))

    return [
        chart(
            list(map(line, models.values(), cycle(_COLOURS))),
            title=title,
            unit=f"RMSE {kind}",
            x_unit=x_unit,
            height=240,
        )
        for kind, models in curves.items()
    ]


def _style(row: ResultRow) -> Literal["dashed", "line"]:
    return "dashed" if row.is_baseline else "line"
