"""Sensors that report, but wrongly: impossible, stuck, spiking or noisy. Training runs the same rules."""

import msgspec
import numpy as np

from edgeshm.alarms.calibration import HealthFit
from edgeshm.alarms.hours import Cadence
from edgeshm.arrays import Bools, Floats
from edgeshm.forecasting.windows import fill, mean

FAULTS = ("impossible", "stuck", "spiking", "noisy")
# What loggers write when they have no reading.
ERROR_CODES = np.array([-99999, -9999, -7999, -6999, -999.9, -999, 6999, 7999, 9999, 32767, 65535, 99999])

_SPIKES_A_DAY = 3
# A leap is this many times a jump. Two up and two down within two spells are a gauge that flips between two levels.
_LEAP = 2.5
_SPELL_HOURS = 7 * 24
_IMPOSSIBLE, _UP, _DOWN, _ROUGH, _SEEN = range(5)


class Symptoms(msgspec.Struct):
    """`last` and `move` are each channel's latest value and change, `flat` the hours for which it has kept that
    value, and `absurd` its latest impossible one. `day` counts each symptom in each of the last day's hours, and
    `leaps` the hours since the last two up and the last two down. The rest have a row for each of FAULTS: whether it
    is present, the hours since it was, and whether it has come back."""

    last: Floats
    move: Floats
    flat: Floats
    absurd: Floats
    day: Floats
    leaps: Floats
    faults: Bools
    since: Floats
    recurring: Bools


class Health:
    def __init__(self, fit: HealthFit, cadence: Cadence) -> None:
        self._fit, width = fit, len(fit.jump)
        self._day, self._spell = max(cadence.rows(24), 2 * _SPIKES_A_DAY), cadence.rows(_SPELL_HOURS)
        self._flat_rows = np.maximum(fit.flat * cadence.rows(24) / 24, 4)
        # A channel that really works near an error code may read it.
        middle, reach = (fit.lowest + fit.highest) / 2, (fit.highest - fit.lowest) / 50
        self._codes = np.where(np.abs(ERROR_CODES[:, None] - middle) > reach, ERROR_CODES[:, None], np.nan)[:, None]
        self.state = Symptoms(
            last=np.full(width, np.nan),
            move=np.full(width, np.nan),
            flat=np.zeros(width),
            absurd=np.full(width, np.nan),
            day=np.zeros((self._day, 5, width), np.float32),
            leaps=np.full((2, 2, width), np.inf),
            faults=np.zeros((len(FAULTS), width), bool),
            since=np.full((len(FAULTS), width), np.inf),
            recurring=np.zeros((len(FAULTS), width), bool),
        )

    def take(self, steps: Floats, passed: int = 1) -> tuple[Floats, Floats]:
        """One hour's steps, `passed` hours after the last. Gives each channel's mean, and for how many hours back its
        readings are now known to be bad."""
        state, was = self.state, self.state.faults
        impossible = (steps < self._fit.lowest) | (steps > self._fit.highest)
        if (np.abs(steps) >= np.abs(ERROR_CODES).min()).any():
            impossible |= (steps == self._codes).any(axis=0)
        if impossible.any():
            state.absurd = np.where(impossible.any(axis=0), mean(np.where(impossible, steps, np.nan), 0), state.absurd)
            steps = np.where(impossible, np.nan, steps)
        self._count(steps, impossible, passed)
        state.faults = self._diagnose()
        state.since += passed
        if not state.faults.any():
            return mean(steps, 0), np.zeros(steps.shape[1])
        begun = state.faults & ~was
        state.recurring = np.where(begun, state.since < 2 * self._spell, state.recurring)
        state.since[state.faults] = 0
        erratic = np.where(begun[2:].any(axis=0), self._day, state.faults[2:].any(axis=0))
        # Between many impossible readings, the possible ones are wrong too.
        erratic = np.maximum(erratic, state.day[:, _IMPOSSIBLE].sum(axis=0) >= _SPIKES_A_DAY)
        return mean(steps, 0), np.maximum(erratic, state.faults[1] * (state.flat + 1))

    def alarming(self) -> Bools:
        """A fault that has come back keeps its alarm for a week after it ends, so that it raises one and not many."""
        return self.state.faults | (self.state.recurring & (self.state.since < self._spell))

    def doubtful(self, hours: int) -> Bools:
        """Channels whose last `hours` show the first signs of a fault, so that a change is not taken for damage."""
        recent = self.state.day[-hours:].sum(axis=0)
        erratic = (np.minimum(recent[_UP], recent[_DOWN]) >= 2) | (recent[_ROUGH] >= np.maximum(recent[_SEEN] / 3, 2))
        erratic |= self.alarming()[2:].any(axis=0)
        return erratic | (self.state.flat >= max(hours / 2, 2)) | (recent[_IMPOSSIBLE] > 1)

    def _count(self, steps: Floats, impossible: Bools, passed: int) -> None:
        state, jump = self.state, self._fit.jump
        filled = fill(np.concatenate((state.last[None], steps)).T).T
        moves, state.last = steps - filled[:-1], filled[-1]
        # Only movement that turns back counts as noise, so neither a step nor a warm morning does.
        before, sizes = np.concatenate((state.move[None], moves[:-1])), np.abs(moves)
        roughness = mean(np.where(moves * before < 0, np.minimum(sizes, np.abs(before)), 0 * moves), 0)
        seen, state.move = roughness >= 0, moves[-1]
        state.flat = np.where((sizes > 0).any(axis=0), 0, state.flat + seen)
        state.day[:-passed] = state.day[passed:]
        state.day[-passed:] = 0
        today = state.day[-1]
        today[_IMPOSSIBLE], today[_ROUGH], today[_SEEN] = impossible.any(axis=0), roughness > self._fit.rough, seen
        state.leaps += passed
        if (sizes > jump).any():
            for symptom, ages, signed in zip((_UP, _DOWN), state.leaps, (moves, -moves), strict=True):
                today[symptom], leapt = (signed > jump).sum(axis=0), (signed > _LEAP * jump).any(axis=0)
                ages[1, leapt], ages[0, leapt] = ages[0, leapt], 0

    def _diagnose(self) -> Bools:
        state, day = self.state, self._day
        totals, was = state.day.sum(axis=0), state.faults
        spikes, rough = np.minimum(totals[_UP], totals[_DOWN]), totals[_ROUGH]
        just_leapt = state.leaps[:, 0].min(axis=0) < 2 * day
        flipping = just_leapt & (state.leaps[:, 1].max(axis=0) < 2 * self._spell)
        faults = np.array(
            [
                totals[_IMPOSSIBLE] > 0,
                state.flat >= self._flat_rows,
                (spikes >= _SPIKES_A_DAY) | flipping,
                rough >= np.maximum(totals[_SEEN] / 3, day / 4),
            ]
        )
        if was.any():
            # A fault ends only when the sensor is seen to work, not when it falls silent.
            faults[[0, 2, 3]] |= was[[0, 2, 3]] & (totals[_SEEN] < day / 3)
            faults[2] |= was[2] & ((spikes > 0) | just_leapt)
            faults[3] |= was[3] & (rough > day / 12)
        return faults
