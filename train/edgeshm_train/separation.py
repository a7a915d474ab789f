"""Finding each target's VMD modes, and which of them are thermal."""

from collections.abc import Sequence

import numpy as np
from vmdpy import VMD

from edgeshm.arrays import Floats
from edgeshm.forecast.separation import mode_gains
from edgeshm.model.manifest import SeparationFit
from edgeshm.readings import Table
from edgeshm.readings.grid import Grid

MODES = 4
# All in cycles a day. The seasons, the weather and the day with its first harmonics are thermal on any bridge. A faster
# mode is thermal only if it moves with a driver, and no structure follows its temperature faster than the last figure.
_BANDWIDTH = 3.0
_SURELY_THERMAL = 2.5
_NEVER_THERMAL = 24.0
_COHERENT = 0.5

_SPAN_DAYS = 14
_LONGEST_SPAN = 1008  # vmdpy keeps every iteration, so its time and memory grow quickly with the span
_SHORTEST_SPAN = 32


def fit_separation(cleaned: Table, grid: Grid, columns: Sequence[int]) -> SeparationFit:
    """VMD is slow, so only `columns` are fitted."""
    alpha = max(grid.per_day / _BANDWIDTH, 4.0) ** 2
    length = min(max(_SPAN_DAYS * grid.per_day, 2 * _SHORTEST_SPAN), _LONGEST_SPAN, len(cleaned.times)) // 2 * 2
    centres = np.full((len(cleaned.channels), MODES), np.nan)
    is_thermal = np.zeros(centres.shape)
    drivers = cleaned.columns("driver")
    for column in columns if length >= _SHORTEST_SPAN else ():
        span = _fullest_span(cleaned.values[:, column], length)
        signal = _standardised(cleaned.values[span, column])
        if not signal.any():
            continue
        # tau 0, the first mode held at zero frequency, the others started there, and a tolerance that settles them.
        found = np.sort(VMD(signal, alpha, 0, MODES, True, 0, 1e-6 * length)[2][-1])
        if np.isnan(found).any():
            continue
        causes = np.array([_standardised(driver) for driver in cleaned.values[span][:, drivers].T]).reshape(-1, length)
        per_day = found * grid.per_day
        coherent = _coherence(signal, causes, found, alpha) > _COHERENT
        centres[column] = found
        is_thermal[column] = (per_day < _SURELY_THERMAL) | (coherent & (per_day < _NEVER_THERMAL))
    return SeparationFit(window=max(grid.per_day, 16), alpha=alpha, centres=centres, is_thermal=is_thermal)


def _fullest_span(readings: Floats, length: int) -> slice:
    """The latest of the spans with the fewest gaps."""
    seen = np.concatenate([[0], np.cumsum(~np.isnan(readings))])
    stop = len(readings) - int(np.argmax((seen[length:] - seen[:-length])[::-1]))
    return slice(stop - length, stop)


def _standardised(readings: Floats) -> Floats:
    """With gaps bridged by straight lines; all zero where nothing varies."""
    seen = np.flatnonzero(~np.isnan(readings))
    if len(seen) < _SHORTEST_SPAN // 2 or np.ptp(readings[seen]) == 0:
        return np.zeros(len(readings))
    bridged = np.interp(np.arange(len(readings)), seen, readings[seen])
    return (bridged - bridged.mean()) / bridged.std()


def _coherence(signal: Floats, drivers: Floats, centres: Floats, alpha: float) -> Floats:
    """For each mode, the highest squared coherence with any driver over that mode's band."""
    # Differences whiten the spectra. Otherwise the daily peak would leak into every band and make all coherent.
    taper = np.hanning(len(signal) - 1)
    own, others = np.fft.rfft(np.diff(signal) * taper), np.fft.rfft(np.diff(drivers) * taper)
    bands = mode_gains(centres, alpha, np.fft.rfftfreq(len(taper))).T ** 2
    shared = np.abs((own * others.conj()) @ bands) ** 2
    powers = (np.abs(own) ** 2 @ bands) * (np.abs(others) ** 2 @ bands)
    return (shared / np.maximum(powers, 1e-30)).max(axis=0, initial=0)
