"""What a target's neighbours say of its next hours. A cloud or a cold front reaches a thin member before a thick one.

Each relation is fitted inside the window, so it needs no tuning and follows the seasons.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgeshm.arrays import Floats, fill, median
from edgeshm.forecast.features import DAYS, HOURS, Days, overlap
from edgeshm.forecast.windows import interpolation

NEIGHBOURS = 5
SLOTS_AN_HOUR = 6
# A pull is how far the mean of the last hours lies from that of a longer span. The first is the last step's.
_PULL_HOURS = (1, 2, 6, 24)
PULLS = len(_PULL_HOURS)
_EVERY = 2
_ORIGINS = slice(23 + _EVERY, None, _EVERY)
_A_DAY = 24 // _EVERY
# In usual pulls. Beyond the second, a gauge has jumped or failed, and says nothing of the weather.
_LARGEST_PULL, _WILD = 4, 14
_STUCK_HOURS = 5


@dataclass(frozen=True)
class Movement:
    """How one channel moved in each window. `pulls` (window, pull, origin) are in units of `usual` (window, pull), and
    the last origin is the present. `last_day` has the changes of its departure in each ten minutes, in usual pulls.
    A channel that is not `working` is silent, stuck or wild."""

    pulls: Floats
    usual: Floats
    last_day: Floats
    working: Floats


@cache
def _to_slots(per_day: int) -> Floats:
    slots = 24 * SLOTS_AN_HOUR
    if per_day >= slots:
        return overlap(per_day, slots)
    return interpolation(np.arange(1, per_day + 1) / per_day, np.arange(1, slots + 1) / slots).astype(np.float32)


def in_slots(steps: Floats, per_day: int) -> Floats:
    """Whole days of steps in slots of ten minutes, with no gaps."""
    days = np.nan_to_num(fill(steps)).clip(-1e15, 1e15).astype(np.float32).reshape(-1, per_day)
    return (days if per_day == 24 * SLOTS_AN_HOUR else days @ _to_slots(per_day)).reshape(len(steps), -1)


def describe_movement(steps: Floats, days: Days, last_day: Floats) -> Movement:
    """`last_day` is the departure at each step of the last day."""
    count, per_day = len(steps), steps.shape[1] // DAYS
    departure = np.nan_to_num(days.departure)
    total = np.pad(departure.cumsum(1), ((0, 0), (1, 0)))
    ends = np.arange(1, HOURS + 1)[_ORIGINS]
    means = [(total[:, ends] - total[:, ends - hours]) / hours for hours in _PULL_HOURS]
    within = np.zeros_like(means[0])
    if per_day > 24:
        newest = np.clip(steps[:, (ends * per_day - 1) // 24] - days.level[:, None], -1e15, 1e15).astype(np.float32)
        by_day = (newest - means[0]).reshape(count, DAYS - 1, _A_DAY)
        within = np.nan_to_num(by_day - median(by_day, 1)[:, None]).reshape(count, -1)
    pulls = np.stack([within, *(-np.diff(means, axis=0))], 1) * days.seen[:, None, _ORIGINS]

    sizes, read = np.abs(pulls), days.seen[:, None, _ORIGINS].sum(2, keepdims=True, dtype=np.float32) + 1
    # Capped twice, so that a burst of junk does not set the unit.
    usual = sizes.sum(2, keepdims=True) / read
    for _ in range(2):
        usual = np.minimum(sizes, 4 * usual).sum(2, keepdims=True) / read
    usual = 1.3 * usual + 1e-20
    pulls /= usual
    lately = steps[:, -max(per_day * _STUCK_HOURS // 24, 2) :]
    working = (np.abs(pulls[:, 1:, -1]).max(1) < _WILD) & (np.fmax.reduce(lately, 1) > np.fmin.reduce(lately, 1))
    slots = in_slots(last_day, per_day)
    changes = np.clip(np.diff(slots, prepend=slots[:, :1]) / usual[:, 1], -_LARGEST_PULL, _LARGEST_PULL)
    return Movement(pulls.clip(-_LARGEST_PULL, _LARGEST_PULL), usual[:, :, 0], changes, working.astype(np.float32))


@dataclass(frozen=True)
class Advice:
    """Three forecasts (window, 0 to 24 hours) of the target's change: by regression on all pulls, by the same at
    this time of day, and from the days that were most like today. `skill` is how much of the past each regression
    explained. For each neighbour, `likeness` is how it moves with the target, and `lead` how it moves before it."""

    regression: Floats
    same_hours: Floats
    analogues: Floats
    skill: Floats
    likeness: Floats
    lead: Floats


# In origins' worth of evidence, for the target's own pulls and for its neighbours'.
_RIDGE, _RIDGE_AT_SAME_HOURS = np.array([(5, 12), (4, 14)], np.float32)


def advise(departure: Floats, seen: Floats, own: Floats, others: Floats) -> Advice:
    """`departure` is the target's, in its scale. `own` are its pulls, and `others` (window, neighbour, pull, origin)
    those of its neighbours, with zeros for any that are not working."""
    count, neighbours = others.shape[:2]
    pulls = np.concatenate([own, others.reshape(count, neighbours * PULLS, -1)], 1)
    followed = sliding_window_view(departure, 25, axis=1)[:, _ORIGINS]
    changes = np.clip(followed - followed[:, :, :1], -5, 5)
    read, origins = seen[:, _ORIGINS], changes.shape[1]
    past, now, weight = pulls[:, :, :origins], pulls[:, :, -1:], read[:, :origins] * read[:, _A_DAY:]

    ages = np.arange(origins, dtype=np.float32)[::-1]
    near = np.exp(2 * np.cos(2 * np.pi * ages / _A_DAY) - 2)
    forecasts, skills = [], []
    for weights, ridge in ((weight, _RIDGE), (weight * near, _RIDGE_AT_SAME_HOURS)):
        weighted = past * weights[:, None]
        gram = weighted @ past.transpose(0, 2, 1) + np.diag(np.repeat(ridge, (PULLS, neighbours * PULLS)))
        moments = weighted @ changes
        solved = np.linalg.solve(gram, np.concatenate([now, moments[:, :, 3:4]], 2))
        forecasts.append((solved[:, None, :, 0] @ moments)[:, 0])
        skills.append((solved[:, :, 1] * moments[:, :, 3]).sum(1) / ((weights * changes[:, :, 3] ** 2).sum(1) + 1e-6))

    same = slice(origins - 1, None, -_A_DAY)
    apart = (past[:, :, same] - now) ** 2
    apart = apart.mean(1) + apart[:, :PULLS].mean(1)
    alike = np.exp(-2 * np.minimum(apart / (median(apart)[:, None] + 1e-6), 20)) * weight[:, same]
    analogues = (alike[:, None] @ changes[:, same])[:, 0] / (alike.sum(1, keepdims=True) + 1e-6)

    quick, theirs = own[:, 1] + own[:, 2], others[:, :, 1] + others[:, :, 2]
    likeness = _correlation(theirs, quick)
    lead = _correlation(theirs[:, :, :origins], changes[:, :, 3]) - likeness * _correlation(
        quick[:, None, :origins], changes[:, :, 3]
    )
    return Advice(forecasts[0], forecasts[1], analogues, np.stack(skills, 1), likeness, lead)


def _correlation(several: Floats, one: Floats) -> Floats:
    sizes = np.einsum("wnt,wnt->wn", several, several) * np.einsum("wt,wt->w", one, one)[:, None]
    return (several @ one[:, :, None])[:, :, 0] / np.sqrt(sizes + 1e-6)
