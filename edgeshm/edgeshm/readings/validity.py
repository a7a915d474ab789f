"""The one rule for what a usable reading is. Files, the gateway, training and reports all use it.

1. An *error code* is not a reading at all. It is judged on the raw value.
2. The declared offsets are added.
3. A reading outside the channel's `valid` range is left out of limits, models and reports.
4. Without `valid`, an *impossible* reading is left out of models. It may raise a limit, but it never clears one.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgeshm.arrays import Bools, Floats, Ints
from edgeshm.readings import Channel, Table
from edgeshm.readings.quantities import is_temperature, standard_unit
from edgeshm.text import one_line

log = logging.getLogger(__name__)

# For each column that has any: the times from which offsets are added, and the offsets.
Offsets = dict[int, list[tuple[int, float]]]

# Rows of nines, Campbell's 6999 and 7999, catman's -1000000, and a full 16-bit converter. A positive 999 or 9999 is not
# here: it may be a real overload, which limits must see.
_NINES = (999, 999.9, 999.99, 999.999, 9999, 9999.9, 9999.99, 9999.999)
_EITHER_SIGN = (6999, 7999, 99999, 99999.9, 999999, 9999999)
_USUAL_CODES = (*_EITHER_SIGN, *(-code for code in (*_NINES, *_EITHER_SIGN, 888.88, 1e6, 32768)), 32767, 65535)
_OVERFLOW = 1e30
# Just enough to differ from a code in single precision, and far below any sensor's resolution.
_NUDGE = 2e-7
# No sensor reads this much, and sums of squares must not overflow.
UNBOUNDED = (-1e15, 1e15)
# An open thermistor reads about -70 °C. Kelvin is also the unit of a difference, so it gets the widest range.
_TEMPERATURES = {"°c": (-65, 100), "°f": (-85, 212), "k": (-65, 373)}


class ErrorCodes:
    """What loggers write when they have no reading. `missing` is the site's own list, which replaces the usual one."""

    def __init__(self, missing: Sequence[float] | None) -> None:
        codes, self._listed = _USUAL_CODES if missing is None else missing, missing is not None
        self._codes = np.clip(codes, -_OVERFLOW, _OVERFLOW).astype(np.float32)
        self._rounded = {round(code) for code in codes}

    def might_be(self, value: float) -> bool:
        """A quick test of one value, which is false for nearly all readings."""
        return not abs(value) < _OVERFLOW or round(value) in self._rounded

    def suspects(self, values: Floats) -> Bools:
        """The values that equal a code. Many loggers round their own codes to single precision."""
        single = np.clip(values, -_OVERFLOW, _OVERFLOW).astype(np.float32)
        low, high = np.fmin.reduce(single, initial=np.inf), np.fmax.reduce(single, initial=-np.inf)
        found: Bools = np.abs(single) >= np.float32(_OVERFLOW)
        for code in self._codes[(self._codes >= low) & (self._codes <= high)]:
            found |= single == code
        return found

    def find(self, values: Floats, before: float = np.nan) -> Bools:
        """Among one channel's values, which follow the reading `before`. A gauge can really pass through -999, so a
        usual code counts as a reading where the reading before it is within 10%."""
        codes = self.suspects(values)
        if codes.any() and not self._listed:
            places, readings = np.flatnonzero(codes), np.flatnonzero(~codes & ~np.isnan(values))
            previous = np.append(before, values[readings])[readings.searchsorted(places)]
            codes[places] = ~(np.abs(previous - values[places]) < 0.1 * np.abs(values[places]))
        return codes

    def scaled(self, raw: float, before: float, scale: float, offset: float) -> tuple[float, bool]:
        """`raw * scale + offset`, and whether `raw` is a reading. `before` is the last raw reading.

        The result is judged again wherever it is read, so it is chosen to get the same verdict there.
        """
        if self.might_be(raw) and self.find(np.array([raw]), before)[0]:
            still_a_code = self.find(np.array([raw]), before * scale + offset)[0]
            return (raw if still_a_code else math.copysign(_OVERFLOW, raw)), False
        value = raw * scale + offset
        if self.might_be(value) and self.suspects(np.array([value]))[0]:
            value = value * (1 - _NUDGE) or 1 / _OVERFLOW
        return value, True

    def find_in_batch(self, columns: Ints, values: Floats, latest: Floats) -> Bools:
        """Among many channels' values, in order of arrival. `latest` is each channel's last reading, and is updated."""
        codes = self.suspects(values)
        readings = ~codes & ~np.isnan(values)
        for column in set(columns[codes].tolist()):
            codes[columns == column] = self.find(values[columns == column], latest[column])
        latest[columns[readings]] = values[readings]
        return codes


@dataclass(frozen=True)
class Validity:
    """The rule for one list of channels. `valid` and `possible` are (2, channel): the lowest and the highest value."""

    codes: ErrorCodes
    offsets: Offsets
    valid: Floats
    possible: Floats

    @classmethod
    def of(
        cls,
        channels: Sequence[Channel],
        valid: Sequence[tuple[float, float] | None],
        offsets: Offsets,
        missing: Sequence[float] | None,
    ) -> "Validity":
        possible = [UNBOUNDED if given else _possible(channel) for channel, given in zip(channels, valid, strict=True)]
        ranges = np.reshape([given or UNBOUNDED for given in valid], (-1, 2)).T
        return cls(ErrorCodes(missing), offsets, ranges, np.reshape(possible, (-1, 2)).T)

    def is_valid(self, columns: Ints | int, values: Floats) -> Bools:
        """`values` have their offsets added."""
        return (values >= self.valid[0, columns]) & (values <= self.valid[1, columns])

    def is_impossible(self, columns: Ints | int, values: Floats) -> Bools:
        return (values < self.possible[0, columns]) | (values > self.possible[1, columns])

    def is_unusable(self, column: int, times: Ints, raw: Floats) -> Bools:
        """Which of one channel's raw values are error codes, or outside `valid`."""
        valid = self.is_valid(column, raw + offset_at(self.offsets, column, times))
        return self.codes.find(raw) | ~(valid | np.isnan(raw))

    def screened(self, table: Table) -> Table:
        """Raw readings, with gaps in place of the error codes and of the readings outside `valid`."""
        values = table.values
        for column, name in enumerate(table.names):
            if (unusable := self.is_unusable(column, table.times, table.values[:, column])).any():
                log.warning("note: '%s': readings left out as not valid: %d.", one_line(name), unusable.sum())
                values = values.copy(order="K") if values is table.values else values
                values[unusable, column] = np.nan
        return replace(table, values=values)

    def usable(self, table: Table) -> Table:
        """What models work on: the screened readings, with their offsets added."""
        return offset_table(self.screened(table), self.offsets)

    def possible_only(self, rows: Floats) -> Floats:
        """`rows` is (row, channel), with offsets added. Impossible readings become gaps."""
        impossible = self.is_impossible(np.arange(rows.shape[1]), rows)
        return np.where(impossible, np.nan, rows) if impossible.any() else rows


def offset_at(offsets: Offsets, column: int, times: Ints | int) -> Any:
    """The sum of the column's offsets at one time, or at each of many."""
    return sum(offset * (times >= start) for start, offset in offsets.get(column, ()))


def offset_readings(offsets: Offsets, times: Ints, columns: Ints, values: Floats) -> Floats:
    for column, entries in offsets.items():
        for start, offset in entries:
            values = values + offset * ((columns == column) & (times >= start))
    return values


def offset_table(table: Table, offsets: Offsets) -> Table:
    if not offsets:
        return table
    values = table.values.copy()
    for column, entries in offsets.items():
        for start, offset in entries:
            values[table.times >= start, column] += offset
    return replace(table, values=values)


def _possible(channel: Channel) -> tuple[float, float]:
    """A name alone is weak evidence: a target called "T1" may be a tiltmeter."""
    if not channel.unit and channel.role == "driver" and is_temperature(channel):
        return _TEMPERATURES["k"]
    return _TEMPERATURES.get(standard_unit(channel.unit) or "", UNBOUNDED)
