"""The thermal part of each target, by variational mode decomposition (Dragomiretskiy and Zosso, 2014).

With its centre frequencies frozen, VMD is a linear filter bank on the mirrored window. The newest sample of that bank's
output is a weighted sum of the trailing window, which makes the separation causal and the same on host and gateway.
"""

from dataclasses import replace

import numpy as np

from edgeshm.arrays import Floats
from edgeshm.model.manifest import SeparationFit
from edgeshm.readings import Table


def mode_gains(centres: Floats, alpha: float, frequencies: Floats) -> Floats:
    """Each mode's share of each frequency, as (..., mode, frequency)."""
    pull = 1 / np.maximum(alpha * (frequencies - centres[..., None]) ** 2, 1e-12)
    return pull / (1 + pull.sum(axis=-2, keepdims=True))


def thermal_gains(fit: SeparationFit, length: int) -> Floats:
    """(channel, frequency): the thermal share of each `rfft` frequency of a mirrored span of `length` steps."""
    gains = mode_gains(fit.centres, fit.alpha, np.fft.rfftfreq(2 * length))
    return np.nan_to_num((gains * fit.is_thermal[..., None]).sum(axis=1), nan=1.0)


def thermal(fit: SeparationFit, rows: Floats) -> Floats:
    """The thermal part of cleaned grid rows, each from the `fit.window` rows that end with it. The rest is live load.

    A gap stays a gap. Within a window, gaps and rows before the first count as equal to the newest reading.
    """
    response = np.fft.irfft(thermal_gains(fit, fit.window))
    # Mirroring puts a second copy of each reading one step beyond the window's end.
    weights = response[:, : fit.window] + response[:, 1 : fit.window + 1]
    result = np.array(rows, np.float64)
    for column in np.flatnonzero(~np.isnan(fit.centres[:, 0])) if len(rows) else ():
        readings = rows[:, column]
        seen = ~np.isnan(readings)
        weighted = np.convolve(np.where(seen, readings, 0), weights[column])[: len(rows)]
        share = np.convolve(seen, weights[column])[: len(rows)]
        result[:, column] = weighted + (1 - share) * readings
    return result


def with_parts(cleaned: Table, fit: SeparationFit) -> Table:
    """The table, followed by each target's thermal part and then each target's live-load part."""
    targets = cleaned.columns("target")
    slow = thermal(fit, cleaned.values)[:, targets]
    parts = [
        replace(cleaned.channels[column], name=f"{cleaned.channels[column].name} {part}")
        for part in ("thermal", "live load")
        for column in targets
    ]
    values = np.hstack([cleaned.values, slow, cleaned.values[:, targets] - slow])
    return replace(cleaned, values=values, channels=(*cleaned.channels, *parts))
