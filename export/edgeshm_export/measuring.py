"""Comparing runners by speed and by their answers, and choosing the best one for `--precision auto`."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from edgeshm.arrays import Floats
from edgeshm.forecast.scoring import Backtest, score
from edgeshm.model import TrainedModel
from edgeshm.model.runner import Runner
from edgeshm_export.record import Precision

log = logging.getLogger(__name__)

Window = tuple[Floats, Floats]

# A smaller saving is timing noise, which would make the same model export differently each time.
LEAST_SAVING_S = 0.0005
LEAST_SAVING_SHARE = 0.15


def difference(given: Floats, expected: Floats) -> float:
    """The mean difference, as a share of the mean size of `expected`. Infinite for a malformed answer."""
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


def keeps_skill(lower: Backtest, fp32: Backtest) -> bool:
    """Error within 1%, and the bands' coverage within one point."""
    return lower.error <= 1.01 * fp32.error and lower.coverage >= fp32.coverage - 0.01


def choose_precision(
    model: TrainedModel, window: Window, fp32: Runner, lower: Mapping[Precision, Callable[[], Runner | None]]
) -> Precision:
    """`lower` makes each other runner when it is needed, or gives None where that cannot be done."""

    def latency(runner: Runner) -> float:
        return float(timings(runner, window, seconds=0.15).min())

    slowest = latency(fp32)
    slowest -= max(LEAST_SAVING_S, LEAST_SAVING_SHARE * slowest)
    if slowest <= 0:
        return "fp32"
    faster = []
    for precision, make in lower.items():
        runner = make()
        if runner is not None and is_deterministic(runner, window) and (seconds := latency(runner)) < slowest:
            faster.append((seconds, precision, runner))
    if faster:
        skill = score(model, fp32)
        for _, precision, runner in sorted(faster):
            if keeps_skill(score(model, runner), skill):
                return precision
            log.info("%s is faster than fp32, but its forecasts are worse.", precision)
    return "fp32"
