"""`--precision auto`: the fastest precision whose forecasts are as good as fp32's."""

import logging
from collections.abc import Callable, Mapping

from edgeshm.folder import Model
from edgeshm.forecasting.scoring import Skill, score
from edgeshm.runner import Runner
from edgeshm_export.measuring import Window, is_deterministic, timings
from edgeshm_export.record import Precision

log = logging.getLogger(__name__)

# A smaller saving is timing noise, which would make the same model export differently each time.
LEAST_SAVING_S = 0.0005
LEAST_SAVING_SHARE = 0.15


def keeps_skill(lower: Skill, fp32: Skill) -> bool:
    """Error within 1%, and the bands' coverage within one point."""
    return lower.error <= 1.01 * fp32.error and lower.coverage >= fp32.coverage - 0.01


def choose_precision(
    model: Model, window: Window, fp32: Runner, lower: Mapping[Precision, Callable[[], Runner | None]]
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
