"""What each input contributes: a permutation test, and the network's SE weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from edgeshm.arrays import Floats, Ints, mean
from edgeshm.forecast.tokens import widths
from edgeshm.forecast.views import ChannelView, View, encode_sites, predict
from edgeshm.forecast.weather import WeatherForecasts
from edgeshm.forecast.windows import Series
from edgeshm_train.fitting import TorchRunner, best_device
from edgeshm_train.networks import input_weights
from edgeshm_train.outcome import Outcome

# About three seconds of one core. It is counted in multiplications, not timed, so that the report is reproducible.
_WORK = 3e11
_WORK_TO_ENCODE_A_VALUE = 8000
_FEWEST_ORIGINS, _MOST_ORIGINS = 6, 48
_FURTHEST_DAYS = 7
_TITLES = {
    "departures": "The target's last 14 days",
    "explained departures": "The part of those days that the driver explains",
    "driver's departures": "The driver's last 14 days",
    "gaps": "The target's gaps",
    "cycle strength": "The size of each day's movement",
    "driver's gaps": "The driver's gaps",
    "last hours": "The target's last 24 hours",
    "driver's last hours": "The driver's last 24 hours",
    "neighbours' last hours": "The neighbours' last 24 hours",
}


@dataclass(frozen=True)
class Contribution:
    """How much the error rises without an input, as a share: over all targets, and for the one most affected."""

    name: str
    rise: float
    most_affected: str
    largest_rise: float


class _Permuted(Series):
    """Some channels' windows are taken from the same hours of another day."""

    def __init__(self, series: Series, columns: Ints, stand_ins: Ints) -> None:
        self.start, self._series, self._columns, self._stand_ins = series.start, series, columns, stand_ins

    def past(self, origins: Ints, columns: Ints, length: int) -> Floats:
        moved = np.where(np.isin(columns, self._columns), self._stand_ins[origins], origins)
        return self._series.past(moved, columns, length)


def permutation_test(outcome: Outcome) -> list[Contribution]:
    """The largest first. Where there are too many inputs to try one at a time, several are tried together."""
    windows, backtest, names = outcome.windows, outcome.backtest, outcome.dataset.gridded.names
    groups = _groups(outcome)
    chosen = _spread(len(backtest.origins), max(_affordable(outcome) // (len(groups) + 1), _FEWEST_ORIGINS))
    runner, actual = TorchRunner(outcome.network), backtest.actual[chosen]

    def misses(series: Series, weather: WeatherForecasts | None, view: View = windows.view) -> Floats:
        together = int(np.clip(256 // actual.shape[2], 1, 16))
        median = predict(view, runner, series, backtest.origins[chosen], weather, together=together)[..., 1]
        return np.abs(median - actual).reshape(-1, actual.shape[2])

    usual = misses(windows.inputs, windows.weather)

    def contribution(name: str, without: Floats) -> Contribution:
        before = mean(np.where(np.isnan(without), np.nan, usual), 0)
        ratios = mean(without, 0) / np.where(before > 0, before, np.nan)
        most = int(np.nan_to_num(ratios).argmax())
        return Contribution(name, float(mean(ratios)) - 1, names[most], float(ratios[most]) - 1)

    stand_ins = _stand_ins(len(outcome.dataset.actual), outcome.dataset.grid.per_day)
    found = [
        contribution(name, misses(_Permuted(windows.inputs, columns, stand_ins), windows.weather))
        for name, columns in groups
    ]
    if isinstance(windows.view, ChannelView) and np.max(windows.view.neighbours) >= 0:
        alone = windows.view.model_copy(update={"neighbours": np.full_like(windows.view.neighbours, -1)})
        found.append(contribution("Each target's neighbours", misses(windows.inputs, windows.weather, alone)))
    if windows.weather:
        found.append(contribution("The weather forecast", misses(windows.inputs, None)))
    return sorted(found, key=lambda one: -np.nan_to_num(one.rise))


def se_weights(outcome: Outcome) -> list[tuple[str, float]]:
    """The mean weight that the SE block gives each input, the largest first. Empty for a network without one."""
    windows = outcome.windows
    origins = windows.origins[_spread(len(windows.origins), _FEWEST_ORIGINS)]
    past = encode_sites(windows.view, windows.inputs, origins, windows.weather).past
    weights = input_weights(outcome.network, torch.from_numpy(past).to(best_device()))
    if weights is None:
        return []
    parts = [(name, 1) for name in outcome.dataset.gridded.names]
    if isinstance(view := windows.view, ChannelView):
        absent = ("driver",) * (max(view.drivers) < 0) + ("neighbours",) * int(np.max(view.neighbours) < 0)
        titled = ((_TITLES[name], width) for name, width in widths(view.names, "day", "hour").items())
        parts = [("" if any(word in title for word in absent) else title, width) for title, width in titled]
    pieces = np.split(weights.mean(0), np.cumsum([width for _, width in parts]))
    found = [(name, float(piece.mean())) for (name, _), piece in zip(parts, pieces, strict=False) if name]
    return sorted(found, key=lambda one: -one[1])


def _groups(outcome: Outcome) -> list[tuple[str, Ints]]:
    gridded = outcome.dataset.gridded
    targets, drivers = gridded.columns("target"), gridded.columns("driver")
    groups = [("All drivers together", drivers)] if len(drivers) > 1 else []
    if isinstance(outcome.windows.view, ChannelView):
        groups.append(("All targets together", targets))
        apart = [drivers]
    else:
        apart = [targets, drivers]
    passes = _affordable(outcome) // _FEWEST_ORIGINS - len(groups) - 1
    for columns in filter(len, apart):
        count = int(np.clip(passes * len(columns) // sum(map(len, apart)), 1, len(columns)))
        if count > 1 or columns is targets or len(columns) == 1:
            groups += [(_label(gridded.names, part), part) for part in np.array_split(columns, count)]
    return groups


def _affordable(outcome: Outcome) -> int:
    """How many whole-site forecasts the test may make."""
    shape = outcome.windows.view.shape
    weights = sum(parameter.numel() for parameter in outcome.network.parameters())
    values = shape.past_length * shape.past_features + shape.future_length * shape.future_features
    # The compact network's weights are nearly all in its decoder.
    tokens = shape.future_length + (1 if isinstance(outcome.windows.view, ChannelView) else shape.past_length)
    work = weights * tokens + _WORK_TO_ENCODE_A_VALUE * values
    return int(_WORK / (work * shape.batch))


def _spread(count: int, wanted: int) -> Ints:
    return np.unique(np.linspace(0, count - 1, min(wanted, _MOST_ORIGINS)).astype(int))


def _stand_ins(rows: int, per_day: int) -> Ints:
    """For each row, the row at the same hour of one of the days before."""
    own = np.arange(rows)
    days = np.random.default_rng(0).integers(1, np.clip(own // per_day - 1, 1, _FURTHEST_DAYS) + 1)
    return np.maximum(own - days * per_day, 0)


def _label(names: Sequence[str], columns: Ints) -> str:
    first, last = names[columns[0]], names[columns[-1]]
    return first if len(columns) == 1 else f"{len(columns)} channels, {first} to {last}"
