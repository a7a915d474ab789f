"""A failing gauge may read far off for some hours and then come back. Such readings are kept out of a window."""

import numpy as np

from edgeshm.arrays import Bools, Floats, median
from edgeshm.forecast.features import DAYS

# In the window's usual daily ranges. No weather makes such a jump from one reading to the next.
_JUMP = 4
# Cleaning has already repaired anything shorter.
_LEAST_BURST = 3


def mask_bursts(steps: Floats) -> None:
    """Turns the bursts in each window (window, step) into gaps."""
    if (per_day := steps.shape[1] // DAYS) < 4:
        return
    days = steps.reshape(len(steps), DAYS, per_day)
    highest, lowest = np.fmax.reduce(days, 2), np.fmin.reduce(days, 2)
    jumps = _JUMP * median(np.where(highest > lowest, highest - lowest, np.nan))
    for window in np.flatnonzero(np.fmax.reduce(highest, 1) - np.fmin.reduce(lowest, 1) > jumps):
        seen = np.flatnonzero(~np.isnan(steps[window]))
        steps[window, seen[_in_bursts(steps[window, seen], jumps[window], per_day)]] = np.nan


def _in_bursts(readings: Floats, jump: float, per_day: int) -> Bools:
    """The readings are cut into stretches at each jump. A burst is a short one, far from the lasting ones around it."""
    starts = np.flatnonzero(np.abs(np.diff(readings, prepend=np.inf)) > jump)
    counts = np.diff(starts, append=len(readings))
    levels, lasting = np.add.reduceat(readings, starts) / counts, np.flatnonzero(counts >= min(per_day, counts.max()))
    after = lasting.searchsorted(np.arange(len(starts)))
    earlier = np.append(np.inf, readings[starts + counts - 1][lasting])[after]
    later = np.append(readings[starts][lasting], np.inf)[after]
    is_burst = np.minimum(np.abs(levels - earlier), np.abs(levels - later)) > jump
    is_burst[lasting] = False
    # The newest may be a real step. It is followed at once, unless this gauge has jumped and come back before.
    came_back = is_burst & (np.arange(len(starts)) < np.flatnonzero(~is_burst)[-1])
    is_burst[-1] &= counts[came_back].sum() >= _LEAST_BURST
    return np.repeat(is_burst, counts)
