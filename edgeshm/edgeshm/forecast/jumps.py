"""Jumps say nothing of the coming day, so they are kept out of a window. A burst comes back, and a step stays."""

import numpy as np

from edgeshm.arrays import Bools, Floats, Ints, median
from edgeshm.forecast.features import DAYS

# In the window's usual daily ranges. No weather makes such a jump from one reading to the next.
JUMP = 4
# In readings. Cleaning has already repaired anything shorter.
_SHORTEST = 3
# With fewer days, one burst may set the usual range.
_FEW_DAYS = 5


def remove_jumps(steps: Floats, is_target: Bools, widest_range: Floats) -> Floats:
    """In each window (window, step), turns bursts into gaps, and moves what came before a step to the present level.
    A driver loses what came before, because a thermometer that jumps has often changed its unit too.

    The last jump may be too young to tell. For each window, gives how far away its level may then really lie.
    `widest_range` limits the usual daily range of a window with few days."""
    doubts = np.zeros(len(steps))
    if (per_day := steps.shape[1] // DAYS) < 4:
        return doubts
    days = steps.reshape(len(steps), DAYS, per_day)
    highest, lowest = np.fmax.reduce(days, 2), np.fmin.reduce(days, 2)
    ranges = median(np.where(highest > lowest, highest - lowest, np.nan))
    jumps = JUMP * np.where((highest > lowest).sum(1) < _FEW_DAYS, np.fmin(ranges, widest_range), ranges)
    for window in np.flatnonzero(np.fmax.reduce(highest, 1) - np.fmin.reduce(lowest, 1) > jumps):
        seen = np.flatnonzero(~np.isnan(steps[window]))
        readings = steps[window, seen]
        if (np.abs(np.diff(readings)) > jumps[window]).any():
            is_burst, doubts[window] = find_bursts(readings, seen, jumps[window], per_day)
            steps[window] = np.nan
            steps[window, seen[~is_burst]] = _levelled(readings[~is_burst], jumps[window], per_day, is_target[window])
    return doubts


def find_bursts(readings: Floats, rows: Ints, jump: float, per_day: int) -> tuple[Bools, float]:
    """The readings are cut into stretches at each jump. A burst is a short one, far from the lasting ones around it.
    Also gives the way from the last level that is kept to the other, while the last jump is under a day old."""
    starts = np.flatnonzero(np.abs(np.diff(readings, prepend=np.inf)) > jump)
    counts = np.diff(starts, append=len(readings))
    spans = np.where(counts < _SHORTEST, counts, rows[starts + counts - 1] - rows[starts] + 1)
    levels, lasting = np.add.reduceat(readings, starts) / counts, np.flatnonzero(spans >= min(per_day, spans.max()))
    # A whole day gives the level, because a gauge may slide away and then jump back.
    stretches = [readings[starts[one] : starts[one] + counts[one]] for one in lasting]
    after = lasting.searchsorted(np.arange(len(starts)))
    earlier = np.array([np.inf, *(np.median(one[-per_day:]) for one in stretches)])[after]
    later = np.array([*(np.median(one[:per_day]) for one in stretches), np.inf])[after]
    is_burst = np.minimum(np.abs(levels - earlier), np.abs(levels - later)) > 0.75 * jump
    is_burst[lasting] = False
    doubt = float(levels[-1] - earlier[-1]) if is_burst[-1] else 0
    # The newest may be a real step. It is followed at once, unless this gauge has jumped and come back before.
    came_back = is_burst & (np.arange(len(starts)) < np.flatnonzero(~is_burst)[-1])
    is_burst[-1] &= counts[came_back].sum() >= _SHORTEST
    return np.repeat(is_burst, counts), doubt if is_burst[-1] else -doubt


def _levelled(readings: Floats, jump: float, per_day: int, keep_past: bool) -> Floats:
    """A step is a jump that also parts the day before it from the day after."""
    changes, levelled = np.diff(readings[: 1 - _SHORTEST], prepend=readings[0]), readings.copy()
    for at in np.flatnonzero(np.abs(changes) > jump):
        lasting = np.median(readings[at : at + per_day]) - np.median(readings[max(at - per_day, 0) : at])
        if lasting / changes[at] > 0.5:
            levelled[:at] += changes[at] if keep_past else np.nan
    return levelled
