"""Sorting arriving readings into new ones, duplicates and those of unknown channels."""

from collections.abc import Collection

import msgspec
import numpy as np

from edgeshm_device.inputs import LONGEST_NAME, ClockKind, ReadingBatch, Row
from edgeshm_device.storage import Database
from edgeshm_device.storage.log import Log, StoredReadings
from edgeshm_device.storage.recent import LastDay

MOST_CHANNELS = 2000


class Counts(msgspec.Struct):
    """Since the state folder was made. `played` readings came from `edgeshm publish`; `rejected` counts messages.
    `age` is the time spent running, and `clock` the kind of the first stamp."""

    readings: int = 0
    played: int = 0
    duplicates: int = 0
    rejected: int = 0
    age: int = 0
    clock: ClockKind | None = None


class Arrivals:
    def __init__(self, database: Database) -> None:
        self.counts = database.fact("counts", Counts) or Counts()
        self.names = database.channels()
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.recent = LastDay.from_log(Log(database))
        self._stored_names = len(self.names)
        self._expected: Collection[str] = ()
        self._takes_any = True
        self._seen: dict[int, int] = {}
        self._times: list[int] = []
        self._numbers: list[int] = []
        self._values: list[float] = []
        self._in_recent = 0

    def expect(self, names: Collection[str], *, and_any_other: bool) -> None:
        """A channel that has been stored once is always taken."""
        self._expected, self._takes_any = names, and_any_other

    def accept(self, batch: ReadingBatch, database: Database) -> None:
        """Keeps the new readings for `take`. An unknown channel becomes the message's fault."""
        for row in batch.rows:
            time = row.stamp.time if row.stamp.time == row.stamp.repeat else self._in_repeated_hour(row)
            seen = before = self._seen.get(time) or _stored_bits(database, time)
            count = len(self._values)
            for name, value in row.values.items():
                number = self.numbers.get(name)
                if number is None and (number := self._admit(name, batch)) is None:
                    continue
                if seen >> number & 1:
                    self.counts.duplicates += 1
                else:
                    seen |= 1 << number
                    self._numbers.append(number)
                    self._values.append(value)
            if seen != before:
                added = len(self._values) - count
                self._seen[time] = seen
                self._times += [time] * added
                self.counts.readings += added
                self.counts.played += added * batch.played
                self.counts.clock = self.counts.clock or row.stamp.clock

    def count_rejection(self) -> None:
        self.counts.rejected += 1

    def tick(self, elapsed: int) -> None:
        self.counts.age += elapsed

    def take(self) -> StoredReadings | None:
        """The readings accepted since the last call."""
        if not self._times:
            return None
        readings = self._since(0)
        self.recent.add(readings)
        self._times, self._numbers, self._values, self._in_recent = [], [], [], 0
        return readings

    def write(self, database: Database, *, everything: bool) -> None:
        if everything or len(self.names) > self._stored_names:
            database.executemany("INSERT OR IGNORE INTO channels VALUES (?, ?)", enumerate(self.names))
        seen = ((time, bits.to_bytes(-(-bits.bit_length() // 8), "little")) for time, bits in self._seen.items())
        database.executemany("INSERT OR REPLACE INTO seen VALUES (?, ?)", seen)
        database.set_fact("counts", self.counts)

    def committed(self) -> None:
        self._seen, self._stored_names = {}, len(self.names)

    def _since(self, start: int) -> StoredReadings:
        return StoredReadings(*(np.array(column[start:]) for column in (self._times, self._numbers, self._values)))

    def _admit(self, name: str, batch: ReadingBatch) -> int | None:
        room = len(self.names) < MOST_CHANNELS and 0 < len(name) <= LONGEST_NAME and name.isprintable()
        if name in self._expected or (self._takes_any and room):
            self.numbers[name] = len(self.names)
            self.names.append(name)
            return self.numbers[name]
        batch.refuse(f"{name[:LONGEST_NAME]!r} is an unknown channel; to store it, list it under [channels]")
        return None

    def _in_repeated_hour(self, row: Row) -> int:
        """When daylight saving ends, a local stamp has two meanings: take the one nearer its channel's last reading.
        An hourly logger gives the very same stamp twice, and only its values tell that from a duplicate."""
        if self._in_recent < len(self._times):
            self.recent.add(self._since(self._in_recent))
            self._in_recent = len(self._times)
        first, second, _ = row.stamp
        known = [
            (self.recent.last(self.numbers[name]), value) for name, value in row.values.items() if name in self.numbers
        ]
        before = [(*last, value) for last, value in known if last and abs(last[0] - first) < 3 * (second - first)]
        if any(time == first and old != new for time, old, new in before):
            return second
        newest = max((time for time, _, _ in before), default=first)
        return second if second - newest <= newest - first else first


def _stored_bits(database: Database, time: int) -> int:
    return int.from_bytes(database.one("SELECT channels FROM seen WHERE time = ?", time) or b"", "little")
