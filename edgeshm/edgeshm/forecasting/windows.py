"""Cutting windows out of gridded readings, and what a view makes of them."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgeshm.arrays import Floats, Ints, Stored

# Means of one repeated value differ by less than this share of it.
ROUNDING = 1e-12


class Shape(Stored):
    """A network maps `past` (batch, past_length, past_features) and `future` (batch, future_length, future_features)
    to (batch, future_length, outputs). `future` holds what is known ahead, such as the hour. One forecast of the
    whole site takes `batch` rows."""

    batch: int
    past_length: int
    past_features: int
    future_length: int
    future_features: int
    outputs: int


class Series:
    """Gridded values (step, channel), addressed by row. Windows may reach `margin` rows past either end, into gaps."""

    def __init__(self, values: Floats, start: int, margin: int) -> None:
        """`start` is the time of row 0."""
        self.start, self._margin = start, margin
        self._padded = np.full((values.shape[1], len(values) + 2 * margin), np.nan)
        self._padded[:, margin : margin + len(values)] = values.T

    def past(self, origins: Ints, columns: Ints, length: int) -> Floats:
        """The `length` rows that end with each origin, on a new last axis."""
        return sliding_window_view(self._padded, length, axis=1)[columns, origins + self._margin - length + 1]

    def ahead(self, origins: Ints, columns: Ints, length: int) -> Floats:
        return self.past(origins + length, columns, length)


@dataclass(frozen=True)
class Encoded:
    """A network's inputs, and what turns its outputs back into readings: `base + scale * output`.

    `base` and `scale` are (row, lead or 1, target). `base` is NaN where a target has no reading in the window.
    """

    past: Floats
    future: Floats
    base: Floats
    scale: Floats


def squash(scaled: Floats) -> Floats:
    """Nearly linear for ordinary values, and bounded, so that no reading can overflow a network. Gaps become 0."""
    bounded = np.clip(np.where(np.isnan(scaled), 0, scaled), -80, 80).astype(np.float32)
    return 3 * np.arcsinh(bounded / 3)


def mean(values: Floats, axis: int = -1) -> Floats:
    """The mean of what is there; NaN, with no warning, where nothing is."""
    seen = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(seen, values, 0).sum(axis) / seen.sum(axis, dtype=values.dtype)


def median(values: Floats, axis: int = -1) -> Floats:
    """As `mean`. Many times faster than numpy's nanmedian on short axes."""
    ordered = np.sort(values, axis)
    count = (~np.isnan(values)).sum(axis, keepdims=True)
    low, high = (np.take_along_axis(ordered, middle, axis) for middle in ((count - 1) // 2, count // 2))
    return ((low + high) / 2).squeeze(axis)


def fill(values: Floats) -> Floats:
    """Along the last axis, a gap takes the value before it, or at the start the one after it."""
    seen = ~np.isnan(values)
    if seen.all():
        return values
    source = np.maximum.accumulate(np.where(seen, np.arange(values.shape[-1]), 0), -1)
    return np.take_along_axis(values, np.maximum(source, seen.argmax(-1)[..., None]), -1)


def interpolation(known: Floats, wanted: Floats, period: float | None = None) -> Floats:
    """The matrix that takes values at `known` places to values at `wanted` ones, by multiplying from the right."""
    return np.array([np.interp(wanted, known, one, period=period) for one in np.eye(len(known))])
