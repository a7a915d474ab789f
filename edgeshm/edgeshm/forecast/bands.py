"""Conformal bands: the network's band is widened or narrowed until it holds 90% of the readings."""

import numpy as np

from edgeshm.arrays import Floats

COVERAGE = 0.9
_WIDTHS = np.geomspace(0.1, 100, 61)


def widen(quantiles: Floats, widths: Floats) -> Floats:
    """`quantiles` ends (lead, target, 3), and `widths` fits (lead, target)."""
    middle = quantiles[..., 1:2]
    return middle + (quantiles - middle) * widths[..., None]


def needed_widths(quantiles: Floats, actual: Floats) -> Floats:
    """How far the band would have had to widen to hold each reading. NaN where there is none."""
    miss = actual - quantiles[..., 1]
    room = np.where(miss < 0, quantiles[..., 0], quantiles[..., 2]) - quantiles[..., 1]
    return np.abs(miss) / np.maximum(np.abs(room), 1e-300)


def tally(needed: Floats) -> Floats:
    """(point, target) to a histogram (target, width). Histograms add up, so each forecast is counted only once."""
    points, targets = np.nonzero(~np.isnan(needed))
    bins = np.minimum(np.searchsorted(_WIDTHS, needed[points, targets]), len(_WIDTHS) - 1)
    counts = np.bincount(targets * len(_WIDTHS) + bins, minlength=needed.shape[1] * len(_WIDTHS))
    return counts.reshape(-1, len(_WIDTHS)).astype(np.float64)


def conformal_widths(tallies: Floats) -> Floats:
    """The width that holds 90%. One target's few days are noisy, so it is averaged with the site's typical width."""
    counted = tallies.sum(1) > 0
    if not counted.any():
        return np.ones(len(tallies))
    held = tallies[counted].cumsum(1) / tallies[counted].sum(1, keepdims=True)
    own = np.array([np.interp(COVERAGE, shares, np.log(_WIDTHS)) for shares in held])
    widths = np.full(len(tallies), np.median(own))
    widths[counted] = (widths[counted] + own) / 2
    return np.exp(widths)
