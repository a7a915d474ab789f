"""ARIMA cleaning as a causal filter: spikes repaired, short gaps filled, long gaps masked and lasting steps kept."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeshm.arrays import Floats, Ints
from edgeshm.atomic import replacing
from edgeshm.model.manifest import CleaningFit
from edgeshm.readings import Table
from edgeshm.readings.time import format_time
from edgeshm.text import safe_cell

# What became of each reading.
GOOD, REPAIRED, FILLED, MASKED = range(4)

ORDER = 5
MEMORY = ORDER + 1
# A departure that outlasts this many readings is a step of the structure or the gauge, and passes unchanged.
LONGEST_SPIKE = 2
_CELLS_AT_ONCE = 16_384  # keeps the working arrays in the processor's cache


class Cleaner:
    """An output depends only on its reading and the last MEMORY outputs, so a new cleaner soon matches an old one."""

    def __init__(self, fit: CleaningFit) -> None:
        self._fit = fit
        self._width = len(fit.tolerance)
        self._cleaned: Floats = np.full((MEMORY, self._width), np.nan)
        self._flags: Ints = np.full((MEMORY, self._width), MASKED, np.int8)

    def run(self, rows: Floats) -> tuple[Floats, Ints]:
        """The cleaned values and the flags of the next grid rows, which are (step, channel) with NaN for a gap."""
        cleaned, flags = np.empty(rows.shape), np.empty(rows.shape, np.int8)
        length = max(1, 16 * _CELLS_AT_ONCE // self._width)
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(rows), length):
                block = slice(start, start + length)
                cleaned[block], flags[block] = self._run_block(rows[block])
        return cleaned, flags

    def state(self) -> dict[str, NDArray[Any]]:
        return {"cleaned": self._cleaned.copy(), "flags": self._flags.copy()}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._cleaned, self._flags = np.array(state["cleaned"], np.float64), np.array(state["flags"], np.int8)

    def _run_block(self, rows: Floats) -> tuple[Floats, Ints]:
        """Judges every cell as if the ones before it were good, then again those that follow a changed cell.

        Few cells change, so this reaches exactly the result of a step-by-step loop in a few array passes.
        """
        raw = np.concatenate([self._cleaned, np.where(np.isfinite(rows), rows, np.nan)]).ravel()
        cleaned = raw.copy()
        flags = np.concatenate([self._flags, np.where(np.isfinite(rows), GOOD, MASKED)], dtype=np.int8).ravel()
        lags = self._width * np.arange(1, MEMORY + 1)[:, None]
        pending = np.arange(MEMORY * self._width, len(raw))
        while len(pending):
            followers = []
            for start in range(0, len(pending), _CELLS_AT_ONCE):
                cells = pending[start : start + _CELLS_AT_ONCE]
                before = cells - lags
                value, flag = self._judge(raw[cells], cleaned[before], flags[before], cells % self._width)
                changed = (flag != flags[cells]) | (value > cleaned[cells]) | (value < cleaned[cells])
                cleaned[cells], flags[cells] = value, flag
                followers.append((cells[changed] + lags).ravel())
            again = np.concatenate(followers)
            due = np.zeros(len(raw), bool)
            due[again[again < len(raw)]] = True
            pending = np.flatnonzero(due)
        cleaned_rows, flag_rows = cleaned.reshape(-1, self._width), flags.reshape(-1, self._width)
        self._cleaned, self._flags = cleaned_rows[-MEMORY:].copy(), flag_rows[-MEMORY:].copy()
        return cleaned_rows[MEMORY:], flag_rows[MEMORY:]

    def _judge(self, reading: Floats, past: Floats, past_flags: Ints, channel: Ints) -> tuple[Floats, Ints]:
        """`past` and `past_flags` are (MEMORY, cell), newest first."""
        tolerance = self._fit.tolerance[channel]
        changes = past[:-1] - past[1:]
        # A jump must not be continued as a trend.
        changes = np.where(np.isnan(changes) | (np.abs(changes) > tolerance), 0, changes)
        expected = past[0].copy()
        for coefficient, change in zip(self._fit.coefficients, changes, strict=True):
            expected += coefficient[channel] * change

        good = past_flags == GOOD
        since_good = np.zeros(len(reading), np.int8)
        repairs = np.zeros(len(reading), np.int8)
        unbroken = np.ones(len(reading), bool)
        for was_good, flag in zip(good, past_flags, strict=True):
            unbroken &= ~was_good
            since_good += unbroken
            repairs += unbroken & (flag == REPAIRED)

        # A return to any recent level is accepted, and a channel that is already moving gets more room.
        low, high = np.fmin(np.fmin.reduce(past), expected), np.fmax(np.fmax.reduce(past), expected)
        room = tolerance * np.sqrt(since_good + 1.0) + (high - low) / 2
        outlying = (reading < low - room) | (reading > high + room)
        known = np.isfinite(expected)
        repair = outlying & known & (repairs < LONGEST_SPIKE) & (good.sum(axis=0, dtype=np.int8) >= 2)
        missing = np.isnan(reading)
        fill = missing & known & (since_good < self._fit.longest_fill)
        flag = np.where(missing, np.where(fill, FILLED, MASKED), np.where(repair, REPAIRED, GOOD))
        return np.where(repair | fill, expected, reading), flag


def write_changes(raw: Table, cleaned: Floats, flags: Ints, path: Path) -> None:
    """One row for each reading that cleaning repaired and each gap that it filled."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["time", "channel", "change", "reading", "cleaned"])
        for row, column in np.argwhere((flags == REPAIRED) | (flags == FILLED)):
            change = (
                ("repaired", f"{raw.values[row, column]:.12g}") if flags[row, column] == REPAIRED else ("filled", "")
            )
            time, name = format_time(raw.times[row], raw.zone), safe_cell(raw.channels[column].name)
            writer.writerow([time, name, *change, f"{cleaned[row, column]:.12g}"])
