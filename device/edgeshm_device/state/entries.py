"""The entries of the log: everything that the monitor was given, in order."""

import zlib
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from edgeshm.arrays import Floats, Ints

# `setup` and `forecast` are records for people; the others are inputs.
Kind = Literal["readings", "tick", "command", "weather", "system", "setup", "forecast"]

_READING_BYTES = 18


class Entry(NamedTuple):
    """`first` and `last` bound the times inside, so that a month is found without reading the rest."""

    kind: Kind
    body: bytes
    first: int | None = None
    last: int | None = None


class Readings(NamedTuple):
    """Readings in the order of their arrival. `numbers` are the store's own, and never change for a channel."""

    times: Ints
    numbers: Ints
    values: Floats

    def to_entry(self) -> Entry:
        columns = self.times.astype("<i8"), self.values.astype("<f8"), self.numbers.astype("<u2")
        body = zlib.compress(b"".join(column.tobytes() for column in columns), 1)
        return Entry("readings", body, int(self.times.min()), int(self.times.max()))

    @classmethod
    def from_entry(cls, entry: Entry) -> "Readings":
        packed = zlib.decompress(entry.body)
        count = len(packed) // _READING_BYTES
        return cls(
            times=np.frombuffer(packed, "<i8", count),
            values=np.frombuffer(packed, "<f8", count, 8 * count),
            numbers=np.frombuffer(packed, "<u2", count, 16 * count),
        )

    @classmethod
    def join(cls, parts: Sequence["Readings"]) -> "Readings":
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def between(self, start: int, end: int) -> "Readings":
        inside = (self.times >= start) & (self.times < end)
        return Readings(self.times[inside], self.numbers[inside], self.values[inside])
