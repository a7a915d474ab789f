"""Sensors that report, but wrongly: impossible, stuck, spiking or noisy. Training runs the same rules."""

import msgspec
import numpy as np

from edgeshm.alarms.calibration import HealthFit
from edgeshm.alarms.hours import Cadence, mean
from edgeshm.arrays import Bools, Floats

FAULTS = ("impossible", "stuck", "spiking", "noisy")
SPIKES = 3
# What loggers write when they have no reading.
ERROR_CODES = np.array([-99999, -9999, -7999, -6999, -999.9, -999, 6999, 7999, 9999, 32767, 65535, 99999])

_IMPOSSIBLE, _UP, _DOWN, _ROUGH, _SEEN = range(5)


class Symptoms(msgspec.Struct):
    """`day` counts each symptom in each of the last day's hours. `flat` is the hours for which a channel has kept
    its `last` value, and `faults` has a row for each of FAULTS."""

    last: Floats
    flat: Floats
    absurd: Floats
    day: Floats
    faults: Bools


class Health:
    def __init__(self, fit: HealthFit, cadence: Cadence) -> None:
        self._fit, self._cadence = fit, cadence
        width, self.day = len(fit.jump), max(cadence.rows(24), 2 * SPIKES)
        # A channel that really works near an error code may read it.
        middle, reach = (fit.lowest + fit.highest) / 2, (fit.highest - fit.lowest) / 20
        self._codes = np.where(np.abs(ERROR_CODES[:, None] - middle) > reach, ERROR_CODES[:, None], np.nan)[:, None]
        self._flat_rows = np.maximum(fit.flat * cadence.rows(24) / 24, 4)
        blank = np.full(width, np.nan)
        faults = np.zeros((len(FAULTS), width), bool)
        self.state = Symptoms(blank, np.zeros(width), blank.copy(), np.zeros((self.day, 5, width), np.float32), faults)

    def take(self, steps: Floats, skipped: int) -> tuple[Floats, Floats]:
        """One hour's steps, after `skipped` hours with none. Gives each channel's mean, and for how many hours back
        its readings are now known to be bad."""
        state, fit = self.state, self._fit
        impossible = (steps < fit.lowest) | (steps > fit.highest)
        if (np.abs(steps) >= 999).any():
            impossible |= (steps == self._codes).any(axis=0)
        if impossible.any():
            state.absurd = np.where(impossible.any(axis=0), mean(np.where(impossible, steps, np.nan)), state.absurd)
            steps = np.where(impossible, np.nan, steps)
        filled = np.concatenate((state.last[None], steps))
        if np.isnan(steps).any():
            latest = np.maximum.accumulate(~np.isnan(filled) * np.arange(len(filled))[:, None])
            filled = np.take_along_axis(filled, latest, axis=0)
        moves, state.last = steps - filled[:-1], filled[-1]
        roughness = mean(np.abs(moves))
        seen = roughness >= 0
        state.flat = np.where(roughness > 0, 0, state.flat + seen)

        passed = min(skipped + 1, self.day)
        state.day[:-passed] = state.day[passed:]
        state.day[-passed:] = 0
        up, down = (moves > fit.jump).sum(axis=0), (moves < -fit.jump).sum(axis=0)
        state.day[-1] = impossible.any(axis=0), up, down, roughness > fit.rough, seen
        totals, was = state.day.sum(axis=0), state.faults
        spikes, rough = np.minimum(totals[_UP], totals[_DOWN]), totals[_ROUGH]
        # A fault ends only when the sensor is seen to work, not when it falls silent.
        unproven = totals[_SEEN] < self.day / 3
        state.faults = np.array(
            [
                (totals[_IMPOSSIBLE] > 0) | (was[0] & unproven),
                state.flat >= self._flat_rows,
                (spikes >= SPIKES) | (was[2] & (unproven | (spikes > 0))),
                (rough >= np.maximum(totals[_SEEN] / 2, self.day / 3)) | (was[3] & (unproven | (rough > self.day / 8))),
            ]
        )
        if not state.faults[1:].any():
            return mean(steps), np.zeros(len(seen))
        erratic = np.where((state.faults[2:] & ~was[2:]).any(axis=0), self.day, state.faults[2:].any(axis=0))
        return mean(steps), np.maximum(erratic, state.faults[1] * (state.flat + 1))

    def doubtful(self) -> Bools:
        """Channels with the first signs of a fault, whose changes are not yet to be taken for damage."""
        recent = self.state.day[-max(self._cadence.rows(6), 3) :].sum(axis=0)
        erratic = (np.minimum(recent[_UP], recent[_DOWN]) >= 2) | (recent[_ROUGH] > np.maximum(recent[_SEEN] / 2, 2))
        return erratic | (self.state.flat >= np.fmax(self._flat_rows / 2, 2)) | (recent[_IMPOSSIBLE] > 1)
