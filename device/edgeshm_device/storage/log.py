"""The log: everything that the monitor was given, in order."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from edgeshm.arrays import Bools, Floats, Ints
from edgeshm.forecast import Forecast
from edgeshm_device.storage import FOREVER, Database

# `setup` and `forecast` are records for people; the others are inputs.
EntryKind = Literal["readings", "tick", "command", "weather", "system", "setup", "forecast"]

_READING_BYTES = 18
_KEPT_LEADS = 24
_ENTRY = "kind, body, first, last"


class LogEntry(NamedTuple):
    """`first` and `last` bound the times inside, so that a month is found without reading the rest."""

    kind: EntryKind
    body: bytes
    first: int | None = None
    last: int | None = None


class StoredReadings(NamedTuple):
    """Readings in the order of their arrival. `numbers` are the store's own, and never change for a channel."""

    times: Ints
    numbers: Ints
    values: Floats

    def to_entry(self) -> LogEntry:
        columns = self.times.astype("<i8"), self.values.astype("<f8"), self.numbers.astype("<u2")
        body = zlib.compress(b"".join(column.tobytes() for column in columns), 1)
        return LogEntry("readings", body, int(self.times.min()), int(self.times.max()))

    @classmethod
    def from_entry(cls, entry: LogEntry) -> "StoredReadings":
        packed = zlib.decompress(entry.body)
        count = len(packed) // _READING_BYTES
        return cls(
            times=np.frombuffer(packed, "<i8", count),
            values=np.frombuffer(packed, "<f8", count, 8 * count),
            numbers=np.frombuffer(packed, "<u2", count, 16 * count),
        )

    @classmethod
    def join(cls, parts: Sequence["StoredReadings"]) -> "StoredReadings":
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def between(self, start: int, end: int) -> "StoredReadings":
        return self.where((self.times >= start) & (self.times < end))

    def where(self, kept: Bools) -> "StoredReadings":
        return StoredReadings(self.times[kept], self.numbers[kept], self.values[kept])


class KeptForecast(msgspec.Struct):
    """`packed` holds lower, median and upper at `times`, for each of `channels`."""

    origin: int
    step: int
    times: list[int]
    channels: list[str]
    packed: bytes

    @property
    def bands(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self.packed), "<f8").reshape(3, len(self.times), len(self.channels))

    @classmethod
    def of(cls, forecast: Forecast) -> "KeptForecast":
        stride = -(-len(forecast.median) // _KEPT_LEADS)
        leads = np.arange(stride - 1, len(forecast.median), stride)
        bands = np.stack([forecast.lower[leads], forecast.median[leads], forecast.upper[leads]]).astype("<f8")
        times = (forecast.origin + (leads + 1) * forecast.step).tolist()
        names = [channel.name for channel in forecast.channels]
        return cls(forecast.origin, forecast.step, times, names, zlib.compress(bands.tobytes(), 1))

    def to_entry(self) -> LogEntry:
        return LogEntry("forecast", msgspec.msgpack.encode(self), self.times[0], self.times[-1])


class Log:
    def __init__(self, database: Database) -> None:
        self._db = database

    def end(self) -> int:
        return self._db.one("SELECT max(place) FROM log") or 0

    def forecasts_between(self, start: int, end: int) -> list[KeptForecast]:
        entries = self.entries_between("forecast", start, end)
        return [msgspec.msgpack.decode(entry.body, type=KeptForecast) for entry in entries]

    def append(self, entries: Iterable[LogEntry], age: int) -> None:
        self._db.executemany(f"INSERT INTO log (age, {_ENTRY}) VALUES (?, ?, ?, ?, ?)", ((age, *e) for e in entries))

    def start(self) -> int:
        return self._db.one("SELECT min(place) FROM log") or 0

    def entries_after(self, place: int) -> Iterator[LogEntry]:
        return map(
            LogEntry._make, self._db.execute(f"SELECT {_ENTRY} FROM log WHERE place > ? ORDER BY place", (place,))
        )

    def newest_readings(self, *, among: int = FOREVER) -> Iterator[StoredReadings]:
        """The readings `among` the last so many entries, newest first."""
        query = f"SELECT {_ENTRY} FROM log WHERE place > ? AND kind = 'readings' ORDER BY place DESC"
        return (StoredReadings.from_entry(LogEntry(*row)) for row in self._db.execute(query, (self.end() - among,)))

    def entries_between(self, kind: EntryKind, start: int, end: int) -> Iterator[LogEntry]:
        """In short queries, because one long one would keep a running gateway's write-ahead log growing."""
        query = (
            f"SELECT place, {_ENTRY} FROM log WHERE place > ? AND kind = ? AND last >= ? AND first < ? "
            "ORDER BY place LIMIT 64"
        )
        place = 0
        while rows := self._db.execute(query, (place, kind, start, end)).fetchall():
            place = rows[-1][0]
            yield from (LogEntry(*row[1:]) for row in rows)

    def readings_between(self, start: int, end: int) -> Iterator[StoredReadings]:
        """In the order of arrival, in blocks large enough for array work."""
        parts, count = [], 0
        for entry in self.entries_between("readings", start, end):
            parts.append(StoredReadings.from_entry(entry))
            count += len(parts[-1].times)
            if count > 500_000 or len(parts) > 10_000:
                yield StoredReadings.join(parts).between(start, end)
                parts, count = [], 0
        if parts:
            yield StoredReadings.join(parts).between(start, end)

    def prune(self, *, before_place: int, before_age: int, most_bytes: int) -> None:
        """Drop the oldest entries while they are too old or the store too large, but only so many in one call."""
        for _ in range(200):
            oldest = self._db.execute("SELECT place, age < ? FROM log ORDER BY place LIMIT 1", (before_age,)).fetchone()
            if not oldest or oldest[0] >= before_place or not (oldest[1] or self._db.size() > most_bytes):
                return
            entry = LogEntry(*self._db.execute(f"SELECT {_ENTRY} FROM log WHERE place = ?", oldest[:1]).fetchone())
            if entry.kind == "readings":
                times = np.unique(StoredReadings.from_entry(entry).times)
                self._db.executemany("DELETE FROM seen WHERE time = ?", times[:, None].tolist())
            self._db.execute("DELETE FROM log WHERE place = ?", oldest[:1])
