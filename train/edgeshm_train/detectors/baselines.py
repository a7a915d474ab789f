"""Robust ridge regression of each target on lagged drivers, and of its residual on its neighbours'.

Both are fitted to departures from a moving weekly mean, so that creep and old steps do not bend them. Every stretch
of training is then explained by a fit that has not seen it.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.ndimage import uniform_filter1d

from edgeshm.arrays import Floats, Ints
from edgeshm.detect.contrasts import LARGE_STEP, Neighbours, TestSpans, agreed
from edgeshm.detect.hours import Cadence
from edgeshm.detect.residuals import features, lag_rows

FOLDS = 4
_MOST_DRIVERS = 8
_MOST_NEIGHBOURS = 10
_MOST_FITTED_ROWS = 5000
_RIDGE = 1e-3
_NEIGHBOUR_RIDGE = 0.3


@dataclass(frozen=True)
class Hourly:
    """Every channel's hourly means, in swings."""

    cadence: Cadence
    hours: Ints
    scaled: Floats
    targets: Ints


@dataclass(frozen=True)
class Fold:
    """`residuals` and `explained` cover all of training, by a fit that left out rows `start` to `stop`."""

    start: int
    stop: int
    residuals: Floats
    explained: Floats
    neighbours: Neighbours


@dataclass(frozen=True)
class HeldOut:
    """`whole` is the fit to everything, with its old steps left in."""

    cadence: Cadence
    drivers: tuple[int, ...]
    weights: Floats
    whole: Fold
    folds: list[Fold]


def choose_drivers(hourly: Hourly, drivers: Ints) -> list[int]:
    """Those that add most to what the others say of the targets, among those that worked for most of training."""
    wanted = ~np.isnan(hourly.scaled[:, hourly.targets]).all(axis=1)
    there = (~np.isnan(hourly.scaled[wanted][:, drivers])).mean(axis=0)
    drivers = drivers[there >= max(0.5, 0.8 * there.max(initial=0))]
    week = hourly.cadence.rows(168)
    left, targets = (_standard(_detrended(hourly.scaled[:, c], week))[0] for c in (drivers, hourly.targets))
    chosen: list[int] = []
    while len(chosen) < min(_MOST_DRIVERS, len(drivers)):
        power = (left**2).mean(axis=0)
        gain = ((left.T @ targets) ** 2).sum(axis=1) / (power + 0.01)
        gain[chosen] = -1
        best = left[:, int(gain.argmax())]
        chosen.append(int(gain.argmax()))
        left = left - np.outer(best, best @ left / (best @ best + 1e-9))
    return drivers[chosen].tolist()


def fit_baseline(hourly: Hourly, drivers: tuple[int, ...]) -> HeldOut:
    cadence, targets = hourly.cadence, hourly.scaled[:, hourly.targets]
    inputs = features(hourly.scaled[:, list(drivers)], hourly.hours, lag_rows(cadence), cadence.rows(24))
    edges = np.linspace(0, len(targets), FOLDS + 1).astype(int)
    weights = _regress(inputs, targets, edges, cadence)
    steps = _old_steps(targets - inputs @ weights[-1], cadence)
    if steps.any():
        weights = _regress(inputs, targets - steps, edges, cadence)
    folds = []
    for start, stop, fitted in zip([*edges[:-1], 0], [*edges[1:], 0], weights, strict=True):
        explained = (inputs @ fitted).astype(np.float32)
        residuals = (targets - steps - explained).astype(np.float32)
        seen = residuals.copy()
        seen[start:stop] = np.nan
        kept = residuals if stop else (targets - explained).astype(np.float32)
        folds.append(Fold(int(start), int(stop), kept, explained, _neighbours(seen, cadence)))
    return HeldOut(cadence, drivers, weights[-1], folds[-1], folds[:-1])


def _regress(inputs: Floats, targets: Floats, edges: Ints, cadence: Cadence) -> Floats:
    """(folds and then the whole, features, targets). Huber weights keep spikes and traffic out of the fit."""
    week, width = cadence.rows(168), inputs.shape[1]
    # An odd stride still visits every hour of the day.
    stride = next(n for n in (1, 5, 7, 11, 13, 23, 97) if len(inputs) / n <= _MOST_FITTED_ROWS or n == 97)
    rows = np.flatnonzero(~np.isnan(inputs).any(axis=1))[::stride]
    inputs, targets = _detrended(inputs, week)[rows], _detrended(targets, week)[rows]
    bounds = np.searchsorted(rows, edges)
    weights = np.full((len(edges), width, targets.shape[1]), np.nan)
    for index, target in enumerate(targets.T):
        seen = ~np.isnan(target)
        if seen.sum() * stride < cadence.rows(24):
            continue  # it never worked for a day, so nothing can be expected of it
        target, count = np.where(seen, target, 0), seen.sum()
        # With few rows, the penalty is larger.
        ridge = (_RIDGE * count + 0.02 * width) * np.eye(width)
        errors = np.abs(target)
        for _ in range(3):
            trust = seen * np.minimum(1, (3 * np.median(errors[seen]) + 1e-9) / (errors + 1e-9))
            weighted = inputs.T * trust
            parts = [slice(start, stop) for start, stop in pairwise(bounds)]
            grams = np.array([weighted[:, part] @ inputs[part] for part in parts])
            sums = np.array([weighted[:, part] @ target[part] for part in parts])
            weights[-1, :, index] = np.linalg.solve(grams.sum(axis=0) + ridge, sums.sum(axis=0))
            errors = np.abs(target - inputs @ weights[-1, :, index])
        others = (sums.sum(axis=0) - sums)[..., None]
        weights[:-1, :, index] = np.linalg.solve(grams.sum(axis=0) - grams + ridge, others)[..., 0]
    return weights


def _old_steps(residuals: Floats, cadence: Cadence) -> Floats:
    """The few outstanding steps in each residual, such as an undeclared re-zero. A channel that steps often keeps the
    rest, and so gets thresholds to match."""
    windows, steps = TestSpans(LARGE_STEP, cadence), np.zeros_like(residuals)
    allowed = 2 + len(residuals) // cadence.rows(24 * 90)
    for column, residual in enumerate(residuals.T):
        # Gaps are closed up, because gauges are often re-zeroed during an outage.
        rows = np.flatnonzero(~np.isnan(residual))
        series, at = residual[rows, None], np.arange(windows.reach, len(rows))
        if not len(at):
            continue
        changes = windows.changes(series, at)
        sharp = np.abs(agreed(changes)[:, 0])
        least = max(1, 6 * np.quantile(sharp, 0.95))
        for _ in range(allowed):
            if sharp[peak := int(sharp.argmax())] <= least:
                break
            around = series[at[peak] - windows.before - 1 : at[peak] + 1, 0]
            onset = at[peak] - windows.before + int((np.diff(around) * changes[0, peak, 0]).argmax())
            day = cadence.rows(24)
            size = np.median(series[onset : onset + day]) - np.median(series[max(onset - day, 0) : onset])
            steps[rows[onset] :, column] += size
            sharp[max(0, peak - windows.before) : peak + windows.before] = 0
    return steps


def _neighbours(residuals: Floats, cadence: Cadence) -> Neighbours:
    smooth = _moving_mean(residuals, cadence.rows(4))
    standard, spread = _standard(_detrended(np.where(np.isnan(residuals), np.nan, smooth), cadence.rows(168)))
    products = standard.T @ standard
    norms = np.sqrt(np.maximum(np.diag(products), 1e-9))
    likeness = products / np.outer(norms, norms)
    ranked = np.argsort(np.eye(len(spread)) * 2 - np.abs(likeness), axis=1, kind="stable")
    columns = ranked[:, : min(_MOST_NEIGHBOURS, len(spread) - 1)]
    among = likeness[columns[:, :, None], columns[:, None, :]] + _NEIGHBOUR_RIDGE * np.eye(columns.shape[1])
    weights = np.linalg.solve(among, np.take_along_axis(likeness, columns, axis=1)[..., None])[..., 0]
    return Neighbours(columns, weights * spread[:, None] / spread[columns])


def _standard(values: Floats) -> tuple[Floats, Floats]:
    """Scaled to a robust spread of one, with gaps as zero and outliers cut back."""
    sample = np.abs(values[:: 1 + len(values) // 2000])
    spread = np.fmax(np.nanquantile(sample, 0.9, axis=0) / 1.64, 1e-6) if values.size else np.ones(values.shape[1])
    return np.nan_to_num(values / spread).clip(-4, 4), spread


def _moving_mean(values: Floats, length: int) -> Floats:
    seen = ~np.isnan(values)
    sums, counts = (
        uniform_filter1d(part, length, axis=0, mode="constant") for part in (np.where(seen, values, 0), 1.0 * seen)
    )
    return sums / np.where(counts > 0.5 / length, counts, np.nan)


def _detrended(values: Floats, length: int) -> Floats:
    return values - _moving_mean(values, length)
