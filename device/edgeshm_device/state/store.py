"""The gateway's SQLite database. Writes gather in one transaction until `commit`."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np

from edgeshm.errors import InputError
from edgeshm_device.state.entries import Entry, Kind, Readings

FORMAT = 1
DATABASE = "gateway.db"
FOREVER = 2**62

Route = Literal["mqtt", "webhook"]
Fact = TypeVar("Fact")

# What a failing disk or a damaged file makes the store raise. The last is from a message that quotes the damage.
FAULTS = (sqlite3.DatabaseError, zlib.error, UnicodeDecodeError)

# `seen` has a bit for each channel that has a reading at that time. `age` is how long the gateway had run in all.
# A database whose tables differ from this text counts as damaged, so any edit to it needs a new FORMAT.
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE channels (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE log (
    place INTEGER PRIMARY KEY, age INTEGER NOT NULL, kind TEXT NOT NULL, first INTEGER, last INTEGER, body BLOB NOT NULL
);
CREATE TABLE snapshot (part INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE seen (time INTEGER PRIMARY KEY, channels BLOB NOT NULL);
CREATE TABLE journal (line INTEGER PRIMARY KEY, id TEXT NOT NULL, time INTEGER NOT NULL, event TEXT NOT NULL);
CREATE TRIGGER never_changed BEFORE UPDATE ON journal BEGIN SELECT RAISE(ABORT, 'the journal is append-only'); END;
CREATE TRIGGER never_removed BEFORE DELETE ON journal BEGIN SELECT RAISE(ABORT, 'the journal is append-only'); END;
CREATE TABLE outbox (route TEXT NOT NULL, line INTEGER NOT NULL, PRIMARY KEY (route, line)) WITHOUT ROWID;
CREATE TABLE requests (number INTEGER PRIMARY KEY AUTOINCREMENT, body BLOB NOT NULL, answer TEXT);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_PART_BYTES = 1 << 18
_ENTRY = "kind, body, first, last"


def is_damage(fault: Exception) -> bool:
    """A full, locked or failing disk is an OperationalError, and leaves the file sound."""
    garbled = str(fault).startswith(("Could not decode", "unsupported file format"))
    return garbled or not isinstance(fault, sqlite3.OperationalError | OSError)


class Store:
    """With no `folder` it lives in memory, and is what a gateway uses while its disk fails."""

    def __init__(self, folder: Path | None) -> None:
        self.durable = folder is not None
        self._delivered: set[tuple[Route, int]] = set()
        self._db = sqlite3.connect(folder / DATABASE if folder else ":memory:", timeout=5, isolation_level="IMMEDIATE")
        try:
            version = self._one("PRAGMA user_version")
            if version > FORMAT:
                raise InputError(f"{folder} has format {version}, from a newer edgeshm. Upgrade edgeshm.")
            # Each commit rewrites a few whole pages, so small pages spare the flash. FULL survives a power cut.
            self._db.executescript(
                "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 8000000; PRAGMA secure_delete = OFF;"
            )
            if version == 0:
                self._db.executescript(_SCHEMA)
            self._check()
        except Exception:
            self._db.close()
            raise

    @property
    def has_deliveries(self) -> bool:
        return bool(self._delivered)

    def commit(self) -> None:
        if self._delivered:
            self._db.executemany("DELETE FROM outbox WHERE route = ? AND line = ?", self._delivered)
        self._db.commit()
        self._delivered.clear()

    def roll_back(self) -> None:
        self._db.rollback()

    def close(self) -> None:
        self._db.close()

    def size(self) -> int:
        """Bytes in use. The file does not shrink, but its free pages are used again."""
        return (self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count")) * self._one("PRAGMA page_size")

    def is_sound(self) -> bool:
        return self._one("PRAGMA quick_check(1)") == "ok"

    def fact(self, name: str, shape: type[Fact]) -> Fact | None:
        body = self._one("SELECT body FROM facts WHERE name = ?", name)
        try:
            return body and msgspec.msgpack.decode(body, type=shape)
        except msgspec.DecodeError:
            raise sqlite3.DatabaseError(f"the stored {name} cannot be read") from None

    def set_fact(self, name: str, value: object) -> None:
        self._db.execute(
            "INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET body = excluded.body",
            (name, msgspec.msgpack.encode(value)),
        )

    def snapshot(self) -> bytes:
        return b"".join(part for (part,) in self._db.execute("SELECT body FROM snapshot ORDER BY part"))

    def set_snapshot(self, content: bytes | bytearray) -> None:
        """In parts, because SQLite copies a value twice on its way in, and a large site's is tens of megabytes."""
        parts = (content[start : start + _PART_BYTES] for start in range(0, len(content), _PART_BYTES))
        self._db.execute("DELETE FROM snapshot")
        self._db.executemany("INSERT INTO snapshot VALUES (?, ?)", enumerate(parts))

    def channels(self) -> list[str]:
        """Names, each at its number."""
        return [name for (name,) in self._db.execute("SELECT name FROM channels ORDER BY number")]

    def set_channels(self, names: Sequence[str]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO channels VALUES (?, ?)", enumerate(names))

    def seen(self, time: int) -> int:
        return int.from_bytes(self._one("SELECT channels FROM seen WHERE time = ?", time) or b"", "little")

    def set_seen(self, bits_by_time: Mapping[int, int]) -> None:
        rows = ((time, bits.to_bytes(-(-bits.bit_length() // 8), "little")) for time, bits in bits_by_time.items())
        self._db.executemany("INSERT OR REPLACE INTO seen VALUES (?, ?)", rows)

    def append(self, entries: Iterable[Entry], age: int) -> None:
        self._db.executemany(f"INSERT INTO log (age, {_ENTRY}) VALUES (?, ?, ?, ?, ?)", ((age, *e) for e in entries))

    def start(self) -> int:
        return self._one("SELECT min(place) FROM log") or 0

    def end(self) -> tuple[int, int]:
        """The last place in the log and the last line of the journal."""
        return self._one("SELECT max(place) FROM log") or 0, self._one("SELECT max(line) FROM journal") or 0

    def entries_after(self, place: int) -> Iterator[Entry]:
        return map(Entry._make, self._db.execute(f"SELECT {_ENTRY} FROM log WHERE place > ? ORDER BY place", (place,)))

    def newest_readings(self, *, among: int = FOREVER) -> Iterator[Readings]:
        """The readings `among` the last so many entries, newest first."""
        query = f"SELECT {_ENTRY} FROM log WHERE place > ? AND kind = 'readings' ORDER BY place DESC"
        return (Readings.from_entry(Entry(*row)) for row in self._db.execute(query, (self.end()[0] - among,)))

    def entries_between(self, kind: Kind, start: int, end: int) -> Iterator[Entry]:
        """In short queries, because one long one would keep a running gateway's write-ahead log growing."""
        query = (
            f"SELECT place, {_ENTRY} FROM log WHERE place > ? AND kind = ? AND last >= ? AND first < ? "
            "ORDER BY place LIMIT 64"
        )
        place = 0
        while rows := self._db.execute(query, (place, kind, start, end)).fetchall():
            place = rows[-1][0]
            yield from (Entry(*row[1:]) for row in rows)

    def readings_between(self, start: int, end: int) -> Iterator[Readings]:
        """In the order of arrival, in blocks large enough for array work."""
        parts, count = [], 0
        for entry in self.entries_between("readings", start, end):
            parts.append(Readings.from_entry(entry))
            count += len(parts[-1].times)
            if count > 500_000 or len(parts) > 10_000:
                yield Readings.join(parts).between(start, end)
                parts, count = [], 0
        if parts:
            yield Readings.join(parts).between(start, end)

    def prune(self, *, before_place: int, before_age: int, most_bytes: int) -> None:
        """Drop the oldest entries while they are too old or the store too large, but only so many in one call."""
        for _ in range(200):
            oldest = self._db.execute("SELECT place, age < ? FROM log ORDER BY place LIMIT 1", (before_age,)).fetchone()
            if not oldest or oldest[0] >= before_place or not (oldest[1] or self.size() > most_bytes):
                return
            entry = Entry(*self._db.execute(f"SELECT {_ENTRY} FROM log WHERE place = ?", oldest[:1]).fetchone())
            if entry.kind == "readings":
                times = np.unique(Readings.from_entry(entry).times)
                self._db.executemany("DELETE FROM seen WHERE time = ?", times[:, None].tolist())
            self._db.execute("DELETE FROM log WHERE place = ?", oldest[:1])

    def record(self, event_id: str, time: int, event: str, routes: Iterable[Route]) -> None:
        line = self._db.execute("INSERT INTO journal VALUES (NULL, ?, ?, ?)", (event_id, time, event)).lastrowid
        self._db.executemany("INSERT INTO outbox VALUES (?, ?)", [(route, line) for route in routes])

    def journal(self) -> Iterator[tuple[int, str]]:
        """Each event's time and JSON."""
        return iter(self._db.execute("SELECT time, event FROM journal ORDER BY line"))

    def event_ids(self, after_line: int) -> set[str]:
        return {found for (found,) in self._db.execute("SELECT id FROM journal WHERE line > ?", (after_line,))}

    def adopt_journal(self, other: "Store") -> None:
        """Append another store's events, with whichever of them it had still to send."""
        other.commit()
        for line, event_id, time, event in other._db.execute("SELECT * FROM journal ORDER BY line"):
            routes = other._db.execute(
                "SELECT route FROM outbox WHERE route IN ('mqtt', 'webhook') AND line = ?", (line,)
            )
            self.record(event_id, time, event, [route for (route,) in routes])

    def unsent(self, route: Route, after_line: int, most: int) -> list[tuple[int, str]]:
        query = "SELECT line, event FROM outbox JOIN journal USING (line) WHERE route = ? AND line > ? ORDER BY line"
        found: list[tuple[int, str]] = []
        for line, event in self._db.execute(f"{query} LIMIT ?", (route, after_line, most + len(self._delivered))):
            if (route, line) not in self._delivered and len(found) < most:
                found.append((line, event))
        return found

    def count_unsent(self) -> int:
        return self._one("SELECT count(*) FROM outbox") - len(self._delivered)

    def delivered(self, route: Route, line: int) -> None:
        """Noted at the next commit. A crash before that sends the event again, under the same id."""
        self._delivered.add((route, line))

    def request(self, body: bytes) -> int:
        return self._db.execute("INSERT INTO requests (body) VALUES (?)", (body,)).lastrowid or 0

    def open_requests(self) -> list[tuple[int, bytes]]:
        return self._db.execute("SELECT number, body FROM requests WHERE answer IS NULL ORDER BY number").fetchall()

    def set_answer(self, number: int, answer: str) -> None:
        self._db.execute("UPDATE requests SET answer = ? WHERE number = ?", (answer, number))
        self._db.execute("DELETE FROM requests WHERE number < ? - 1000", (number,))

    def answer(self, number: int) -> str | None:
        return self._one("SELECT answer FROM requests WHERE number = ?", number)

    def _check(self) -> None:
        """Only what every alarm must pass through, since reading gigabytes would hold up the start."""
        with closing(sqlite3.connect(":memory:")) as fresh:
            fresh.executescript(_SCHEMA)
            query = "SELECT name, sql FROM sqlite_master"
            intact = set(fresh.execute(query)) <= set(self._db.execute(query))
        if not intact or self._one("PRAGMA integrity_check(outbox)") != "ok":
            raise sqlite3.DatabaseError("its tables are not as they were made")

    def _one(self, query: str, *values: object) -> Any:
        row = self._db.execute(query, values).fetchone()
        return row and row[0]
