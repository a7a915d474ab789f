"""The backtest: each target's score, forecasts beside readings, and error and band coverage by lead time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from edgeshm.arrays import Floats, Ints, fill, mean
from edgeshm.forecast.bands import COVERAGE
from edgeshm.forecast.cleaning import REPAIRED
from edgeshm.model.manifest import Manifest, TargetScore
from edgeshm.pages.charts import Band, Colour, Layer, Level, Line, Room, chart, time_chart
from edgeshm.readings.time import HOUR
from edgeshm_train.outcome import Outcome

_FEATURED = 6
_FEATURED_DAYS, _OTHER_DAYS = 6, 2
# The other targets' plots are coarser, so that 500 of them stay light.
_OTHER_POINTS = 48
_IN_A_GROUP = 20
_LEAD_POINTS = 24


@dataclass(frozen=True)
class Target:
    column: int
    unit: str
    score: TargetScore


def ranked_targets(manifest: Manifest) -> list[Target]:
    """The worst first."""
    targets = [
        Target(column, channel.unit, score)
        for column, (channel, score) in enumerate(zip(manifest.channels, manifest.scores.targets, strict=False))
    ]
    return sorted(targets, key=lambda target: -np.nan_to_num(target.score.ratio))


def featured(ranked: Sequence[Target]) -> list[Target]:
    """Spread evenly from the worst to the best, so that the plots are a fair sample."""
    scored = [target for target in ranked if target.score.error is not None] or ranked
    return [scored[place] for place in np.unique(np.linspace(0, len(scored) - 1, _FEATURED).round().astype(int))]


def backtest_charts(outcome: Outcome, targets: Sequence[Target]) -> list[Markup]:
    rows, quantiles = _stitched(outcome, _FEATURED_DAYS)
    return [_backtest_chart(outcome, target, rows, quantiles, height=150) for target in targets]


def other_backtest_charts(
    outcome: Outcome, ranked: Sequence[Target], shown: Sequence[Target]
) -> list[list[tuple[str, Markup]]]:
    """Names and charts, in groups and in the file's order."""
    rows, quantiles = _stitched(outcome, _OTHER_DAYS)
    stride = -(-len(rows) // _OTHER_POINTS)
    others = sorted((target for target in ranked if target not in shown), key=lambda target: target.column)
    charts = [
        (target.score.name, _backtest_chart(outcome, target, rows[::stride], quantiles[::stride], height=100))
        for target in others
    ]
    return [charts[start : start + _IN_A_GROUP] for start in range(0, len(charts), _IN_A_GROUP)]


def error_by_lead(outcome: Outcome) -> Markup:
    backtest, dataset = outcome.backtest, outcome.dataset
    last_day = backtest.origins[:, None] + np.arange(1 - dataset.grid.per_day, 1)
    last = fill(dataset.actual[np.maximum(last_day, 0), : dataset.targets].transpose(0, 2, 1))[:, None, :, -1]
    guesses: tuple[tuple[str, Floats, Colour], ...] = (
        ("last reading", last, "grey"),
        ("same as yesterday", backtest.yesterday, "amber"),
        ("this model", backtest.median, "blue"),
    )
    usual = backtest.errors()[1]
    usual = np.where(usual > 0, usual, np.nan)
    lines = [
        _by_lead(outcome, label, np.abs(guess - backtest.actual) / usual, colour) for label, guess, colour in guesses
    ]
    return chart([Room(0, 1), *lines], title="Error by lead time", x_unit="h", height=170)


def coverage_by_lead(outcome: Outcome) -> Markup:
    layers: list[Layer] = [Room(70, 100), Level("promised", 100 * COVERAGE, "green")]
    layers.append(_by_lead(outcome, "inside the band", 100 * outcome.backtest.inside, "blue"))
    return chart(layers, title="Band coverage by lead time", unit="%", x_unit="h", height=170)


def _by_lead(outcome: Outcome, label: str, values: Floats, colour: Colour) -> Line:
    scored = outcome.backtest.where_scored(values)
    by_step, hours = mean(mean(scored, 0)), np.arange(1, scored.shape[1] + 1) * outcome.dataset.grid.step / HOUR
    # Origins are hours apart, so neighbouring leads meet different readings. Their means are steadier.
    parts = np.array_split(np.arange(len(hours)), min(len(hours), _LEAD_POINTS))
    x, y = ([mean(values[part]) for part in parts] for values in (hours, by_step))
    return Line(label, x, y, colour, "line" if len(parts) > 1 else "dots")


def _stitched(outcome: Outcome, days: int) -> tuple[Ints, Floats]:
    """The last days' rows, and for each the earliest forecast made of it once the one before had run out."""
    backtest, dataset = outcome.backtest, outcome.dataset
    origins, horizon = backtest.origins, backtest.quantiles.shape[1]
    stop = min(origins[-1] + horizon + 1, len(dataset.actual))
    rows = np.arange(max(origins[0] + 1, stop - days * dataset.grid.per_day), stop)
    quantiles = np.full((len(rows), dataset.targets, 3), np.nan)
    made = 0
    for place, row in enumerate(rows):
        if row - origins[made] > horizon:
            made = int(np.searchsorted(origins, row)) - 1
        if (lead := row - origins[made]) <= horizon:
            quantiles[place] = backtest.quantiles[made, lead - 1]
    return rows, quantiles


def _backtest_chart(outcome: Outcome, target: Target, rows: Ints, quantiles: Floats, height: int) -> Markup:
    gridded = outcome.dataset.gridded
    times, (lower, median, upper) = gridded.times[rows], quantiles[:, target.column].T
    spikes = outcome.dataset.flags[rows, target.column] == REPAIRED
    layers: list[Layer] = [
        Band("90% band", times, lower, upper),
        Line("read", times, np.where(spikes, np.nan, outcome.dataset.actual[rows, target.column])),
        Line("forecast", times, median, "blue"),
    ]
    return time_chart(layers, gridded.zone, title=target.score.name, unit=target.unit, height=height)
