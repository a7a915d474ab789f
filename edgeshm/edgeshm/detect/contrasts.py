"""The statistics behind `shift` and `drift`: recent medians of the residual against earlier ones.

A test has several such contrasts, and its statistic is the smallest, or zero if they disagree in sign. Weather moves
a residual gradually and traffic briefly, while a step shows at every scale at once.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from edgeshm.arrays import Floats, Ints, median
from edgeshm.detect.hours import Cadence, trailing_median
from edgeshm.model.manifest import BaselineFit, TestFit
from edgeshm.site.channels import AlarmSettings


class Contrast(NamedTuple):
    """The median of `recent` hours that ended `age` hours ago, less that of the `earlier` hours before the test's
    onset, times `gain`."""

    age: int
    recent: int
    earlier: int
    gain: float = 1


@dataclass(frozen=True)
class Test:
    """The change falls between `after` and `before` hours ago, and the first contrast gives its size. Each pair is for
    the view beside the neighbours and then by the drivers alone: `floor` is the least change, in swings, that is worth
    an alarm, and `share` the part of the false-alarm budget. `weather` is the error allowed in the explained change."""

    name: str
    kind: Literal["shift", "drift"]
    after: int
    before: int
    contrasts: tuple[Contrast, ...]
    floor: tuple[float, float]
    share: tuple[float, float]
    weather: tuple[float, float]


_SHARP = (Contrast(0, 18, 18), Contrast(12, 6, 6), Contrast(15, 3, 3), Contrast(17, 1, 1), Contrast(0, 6, 12, 1.5))
_LARGE = (Contrast(0, 6, 24), Contrast(3, 3, 6), Contrast(0, 2, 24, 1.5))
_WEEK = (Contrast(0, 24, 96), Contrast(0, 48, 96, 1.25))
STEP = Test("step", "shift", 18, 19, _SHARP, floor=(0.25, 0.5), share=(0.42, 0.04), weather=(0.02, 0.05))
LARGE_STEP = Test("large step", "shift", 6, 13, _LARGE, floor=(1.5, 2), share=(0.02, 0.02), weather=(0.1, 0.2))
WEEK = Test("week", "drift", 48, 144, _WEEK, floor=(0.55, 1), share=(0.44, 0.02), weather=(0.05, 0.2))
TESTS = (LARGE_STEP, STEP, WEEK)

# A target is blamed beside its neighbours only if at least this much of the difference is its own movement.
OWN_SHARE = 0.4
# The fewest targets whose median shows the weather and not of one damaged channel.
_CROWD = 5
_MOST_UNREST = 3


class TestSpans:
    """A test's spans in rows of one cadence."""

    def __init__(self, test: Test, cadence: Cadence) -> None:
        self.test = test
        self.after = max(cadence.rows(test.after), 2)
        self.before = self.after + cadence.rows(test.before - test.after)
        self.recent, self.earlier = [], []
        for contrast in test.contrasts:
            length = self.after if contrast.recent == test.after else cadence.rows(contrast.recent)
            self.recent.append((self.after - length if contrast.age else 0, length))
            self.earlier.append(cadence.rows(contrast.earlier))
        self.reach = self.before + max(self.earlier)
        self._gains = np.array([contrast.gain for contrast in test.contrasts], np.float32)[:, None, None]

    def earlier_level(self, series: Floats, at: Ints) -> Floats:
        return trailing_median(series, at - self.before, self.earlier[0])

    def recent_level(self, series: Floats, at: Ints) -> Floats:
        return trailing_median(series, at, self.recent[0][1])

    def changes(self, series: Floats, at: Ints) -> Floats:
        """(contrasts, rows `at`, channels)."""
        earlier = {length: trailing_median(series, at - self.before, length) for length in set(self.earlier)}
        pairs = zip(self.recent, self.earlier, strict=True)
        return self._gains * [trailing_median(series, at - age, length) - earlier[n] for (age, length), n in pairs]


class Neighbours:
    def __init__(self, columns: Ints, weights: Floats) -> None:
        """Both are (targets, neighbours)."""
        self.columns, self.weights = columns, weights
        self._shares = np.abs(weights) / np.maximum(np.abs(weights).sum(axis=1, keepdims=True), 1e-9)

    @classmethod
    def of(cls, fit: BaselineFit) -> "Neighbours":
        return cls(np.array(fit.neighbours, int), fit.neighbour_weights)

    def explain(self, changes: Floats, ordinary: Floats) -> tuple[Floats, Floats]:
        """What each target's neighbours say of its changes, and the share of them that could not be asked.

        A neighbour that is missing, or has itself moved by more than is `ordinary`, is replaced by what its own
        neighbours say of it.
        """
        missing = np.isnan(changes)
        known = np.where(missing, 0, changes)
        said = self._sum(known)
        absent = missing | (np.abs(own_part(known - said, known)) > ordinary)
        if not absent.any():
            return said, np.zeros(changes.shape[1:])
        known = np.where(absent, self._sum(np.where(absent, 0, known)), known)
        return self._sum(known), (absent[0][..., self.columns] * self._shares).sum(axis=-1)

    def _sum(self, changes: Floats) -> Floats:
        return np.einsum("...tn,tn->...t", changes[..., self.columns], self.weights)


def agreed(changes: Floats) -> Floats:
    """The smallest along the first axis if all agree in sign, else 0. One may be missing, but not the first."""
    smallest = np.maximum(np.fmin.reduce(changes), 0) + np.minimum(np.fmax.reduce(changes), 0)
    missing = np.isnan(changes)
    return np.where(missing[0] | (missing.sum(axis=0) > 1), np.nan, smallest) if missing.any() else smallest


def own_part(difference: Floats, own: Floats) -> Floats:
    bound = own / OWN_SHARE
    return np.minimum(np.maximum(difference, np.minimum(bound, 0)), np.maximum(bound, 0))


def statistics(test: Test, changes: Floats, said: Floats, explained: Floats, doubt: float = 0) -> Floats:
    """(2, rows, targets), unsigned, less the allowance for error in the `explained` change, and `doubt` more of it."""
    both = np.array([own_part(agreed(changes - said), changes[0]), agreed(changes)])
    allowance = (np.array(test.weather)[:, None, None] + doubt) * np.nan_to_num(explained)
    return np.sqrt(np.maximum(both**2 - allowance**2, 0))


def unrest(differences: Floats, usual: Floats) -> Floats:
    """(2, rows, 1): how far to widen each view. In a storm, most targets differ from their neighbours at once."""
    ratios = np.abs(differences) / usual
    # Leave the largest out, or a damaged target raises the threshold that it is judged by.
    others = np.where(ratios == np.fmax.reduce(ratios, axis=-1, keepdims=True), np.nan, ratios)
    count = (ratios >= 0).sum(axis=-1)
    # The median of a few is often high by chance, so only its sure part counts.
    crowd = np.where(count >= _CROWD, np.nan_to_num(median(others)), 0) * (1 - 0.5 / np.sqrt(count.clip(1)))
    widening = np.sqrt(0.5 + 1.2 * crowd**2).clip(1, _MOST_UNREST)
    return np.array([widening, np.ones_like(widening)])[..., None]


def thresholds(test: Test, fit: TestFit, settings: AlarmSettings) -> Floats:
    """(2 views, targets): what a statistic must pass for its change to count as real."""
    views = zip(fit.spread, fit.tails, test.floor, test.share, strict=True)
    budget = settings.advisories_per_channel_year
    return np.array([tail.thresholds(spread, floor, share * budget) for spread, tail, floor, share in views])


def with_fewer_neighbours(limits: Floats, lost: Floats) -> Floats:
    """The `limits` (2, targets) for each row of `lost`. With no neighbours left, the two views are the same."""
    beside, alone = limits[0], np.maximum(limits[0], limits[1])
    return np.array([beside + lost**2 * (alone - beside), limits[1] + 0 * lost])
