"""Choosing a blend and calibrating its bands, from backtests."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from edgeshm.arrays import Floats
from edgeshm.forecasting import bands
from edgeshm.forecasting.prediction import Backtest
from edgeshm.forecasting.windows import mean

_QUARTERS = 4
# Backtests are noisy: over 9 days, moving a quarter of the weight must cut the error by about 1%.
_DOUBT = 0.25
_LEAD_GROUPS = (0, 1 / 24, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)


def blend_weights(backtests: Sequence[Backtest], usual: Sequence[float], days: float) -> tuple[float, ...]:
    """In quarters, for backtests of the same origins on `days` days. It takes evidence to leave the `usual` weights."""
    moved = backtests[0].moved()
    if not moved.any():
        return tuple(usual)
    misses = np.stack([(backtest.median - backtest.actual)[..., moved] for backtest in backtests])
    misses = misses.reshape(len(backtests), -1, misses.shape[-1])
    misses = misses[:, :: 1 + misses[0].size // 200_000]

    def cost(weights: tuple[float, ...]) -> float:
        errors = mean(np.abs(np.tensordot(weights, misses, 1)), 0)
        return (
            float(mean(np.log(errors[errors > 0])))
            + _DOUBT / np.sqrt(days) * np.square(np.subtract(weights, usual)).sum()
        )

    shares = product(range(_QUARTERS, -1, -1), repeat=len(backtests))
    return min((tuple(one / _QUARTERS for one in share) for share in shares if sum(share) == _QUARTERS), key=cost)


def calibrate(backtests: Sequence[Backtest], trust: float) -> tuple[Floats, Floats]:
    """Widths by lead and by target. With `trust` below 1, they stay nearer to the network's own band."""
    needed = np.concatenate(
        [bands.needed_widths(one.quantiles, np.where(one.moved(), one.actual, np.nan)) for one in backtests]
    )
    _, horizon, targets = needed.shape
    by_target = bands.conformal_widths(bands.tally(needed.reshape(-1, targets)))
    edges = np.unique(np.ceil(np.array(_LEAD_GROUPS) * horizon).astype(int))
    groups = np.split(needed / by_target, edges[1:-1], axis=1)
    by_group = [bands.conformal_widths(bands.tally(group.reshape(-1, 1)))[0] for group in groups]
    by_lead = np.interp(np.arange(horizon), (edges[:-1] + edges[1:] - 1) / 2, by_group)
    return by_lead**trust, by_target**trust
