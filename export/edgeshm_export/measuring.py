"""How fast a runner is, and how far its answers are from another's."""

import time
from collections.abc import Sequence

import numpy as np

from edgeshm.arrays import Floats
from edgeshm.runner import Runner

Window = tuple[Floats, Floats]


def difference(given: Floats, expected: Floats) -> float:
    """The mean difference, as a share of the mean size of `expected`. Infinite for an answer that is no answer."""
    if given.shape != expected.shape or not np.isfinite(given).all():
        return np.inf
    # Outputs are scaled to about 1. The floor is for networks that have learnt to correct next to nothing.
    return float(np.abs(given - expected).mean() / max(np.abs(expected).mean(), 0.01))


def differences(runner: Runner, reference: Runner, windows: Sequence[Window]) -> Floats:
    return np.array([difference(runner(*window), reference(*window)) for window in windows])


def timings(runner: Runner, window: Window, *, seconds: float) -> Floats:
    """The seconds that each call took, over about `seconds` and at least three calls."""
    runner(*window)
    taken: list[float] = []
    while len(taken) < 3 or sum(taken) < seconds:
        start = time.perf_counter()
        runner(*window)
        taken.append(time.perf_counter() - start)
    return np.array(taken)


def is_deterministic(runner: Runner, window: Window) -> bool:
    """Whether a row's answer is the same, to the bit, on a second call and beside different rows."""
    past, future = window
    first = runner(past, future)
    louder = past.copy()
    louder[1:] = 1 - 3 * louder[1:]
    return np.array_equal(runner(louder, future)[0], first[0]) and np.array_equal(runner(past, future), first)
