"""Forecasts that need no network. They are in every table, because a network must beat them to be worth its cost."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgeshm.arrays import Floats, Ints, fill
from edgeshm.forecast.scoring import same_as_yesterday
from edgeshm.readings.time import DAY
from edgeshm_train.compare.protocols import Split

# From origins to (origin, lead, target).
Forecaster = Callable[[Ints], Floats]
# From one target's pasts, and its futures less their pasts' means, to a function that gives the second from the first.
Learner = Callable[[Floats, Floats], Callable[[Floats], Floats]]

_MOST_EXAMPLES = 5000


@dataclass(frozen=True)
class Baseline:
    title: str
    fit: Callable[[Split], Forecaster]


def _yesterday(split: Split) -> Forecaster:
    # The first row stands in for the day before it, so that every test window is scored.
    per_day = DAY // split.step
    known = np.pad(fill(split.inputs.values[:, : split.targets].T).T, ((per_day, 0), (0, 0)), "edge")
    return lambda origins: same_as_yesterday(known, origins + per_day, np.arange(split.horizon), split.step)


def _last_reading(split: Split) -> Forecaster:
    known = fill(split.inputs.values[:, : split.targets].T).T
    return lambda origins: np.repeat(known[origins, None], split.horizon, 1)


def _per_target(learn: Learner, split: Split) -> Forecaster:
    inputs, actual = split.series()
    examples = split.training[:: -(-len(split.training) // _MOST_EXAMPLES)]

    def past(origins: Ints, column: int) -> Floats:
        return fill(inputs.past(origins, np.array(column), split.context))

    def learnt(column: int) -> Callable[[Floats], Floats]:
        before = past(examples, column)
        change = fill(actual.ahead(examples, np.array(column), split.horizon)) - _level(before)
        known = ~np.isnan(change[:, 0])
        return learn(before[known], change[known]) if known.any() else lambda _: np.zeros(split.horizon)

    changes = [learnt(column) for column in range(split.targets)]

    def forecast(origins: Ints) -> Floats:
        windows = (past(origins, column) for column in range(split.targets))
        return np.stack([_level(asked) + change(asked) for asked, change in zip(windows, changes, strict=True)], 2)

    return forecast


def _level(past: Floats) -> Floats:
    return past.mean(1, keepdims=True)


def _ridge(past: Floats, change: Floats) -> Callable[[Floats], Floats]:
    centred = past - _level(past)
    gram = centred.T @ centred
    penalty = 0.01 * gram.diagonal().mean() + 1e-30
    weights = np.linalg.solve(gram + penalty * np.eye(len(gram)), centred.T @ change)
    return lambda asked: (asked - _level(asked)) @ weights


def _nearest(past: Floats, change: Floats) -> Callable[[Floats], Floats]:
    """It only remembers, so a high score from it shows that test windows overlap training ones."""
    middle = past.mean()
    kept = past - middle
    lengths = (kept**2).sum(1) / 2
    return lambda asked: change[(lengths - (asked - middle) @ kept.T).argmin(1)]


YESTERDAY, NEAREST = "yesterday", "nearest-window"
BASELINES = {
    YESTERDAY: Baseline("Same as yesterday", _yesterday),
    "last-reading": Baseline("Last reading", _last_reading),
    "ridge": Baseline("Ridge on own past", partial(_per_target, _ridge)),
    NEAREST: Baseline("Nearest training window", partial(_per_target, _nearest)),
}
