"""Cutting windows out of gridded readings, and what a view makes of them."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgeshm.arrays import Floats, Ints

# Means of one repeated value differ by less than this share of it.
ROUNDING = 1e-12


class Series:
    """Gridded values (step, channel), addressed by row. Windows may reach `margin` rows past either end, into gaps."""

    def __init__(self, values: Floats, start: int, margin: int) -> None:
        """`start` is the time of row 0."""
        self.start, self._margin = start, margin
        if margin:
            self._padded = np.full((values.shape[1], len(values) + 2 * margin), np.nan)
            self._padded[:, margin : margin + len(values)] = values.T
        else:
            self._padded = values.T.astype(np.float64, copy=False)  # a copy would be 8 MB for 500 channels

    def past(self, origins: Ints, columns: Ints, length: int) -> Floats:
        """The `length` rows that end with each origin, on a new last axis."""
        return sliding_window_view(self._padded, length, axis=1)[columns, origins + self._margin - length + 1]

    def ahead(self, origins: Ints, columns: Ints, length: int) -> Floats:
        return self.past(origins + length, columns, length)


@dataclass(frozen=True)
class Encoded:
    """A network's inputs, and what turns its outputs back into readings: `base + scale * output + room`.

    `base` and `scale` are (row, lead or 1, target). `base` is NaN where a target has no reading in the window.
    `room` widens one side of the band, where a young jump leaves the level in doubt.
    """

    past: Floats
    future: Floats
    base: Floats
    scale: Floats
    room: Floats


def squash(scaled: Floats) -> Floats:
    """Nearly linear for ordinary values, and bounded, so that no reading can overflow a network. Gaps become 0."""
    bounded = np.clip(np.where(np.isnan(scaled), 0, scaled), -80, 80).astype(np.float32)
    return 3 * np.arcsinh(bounded / 3)


def interpolation(known: Floats, wanted: Floats, period: float | None = None) -> Floats:
    """The matrix that takes values at `known` places to values at `wanted` ones, by multiplying from the right."""
    return np.array([np.interp(wanted, known, one, period=period) for one in np.eye(len(known))])
