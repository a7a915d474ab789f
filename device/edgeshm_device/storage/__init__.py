"""What a gateway stores. This module opens its SQLite database, where writes gather until `commit`."""

import sqlite3
import zlib
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from edgeshm.errors import InputError

FORMAT = 1
DATABASE = "gateway.db"
FOREVER = 2**62
MEGABYTE = 1_000_000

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


def is_damage(fault: Exception) -> bool:
    """A full, locked or failing disk is an OperationalError, and does not damage the file."""
    garbled = str(fault).startswith(("Could not decode", "unsupported file format"))
    return garbled or not isinstance(fault, sqlite3.OperationalError | OSError)


class Database(sqlite3.Connection):
    """With no `folder` it is in memory. A gateway uses that while its disk fails."""

    def __init__(self, folder: Path | None) -> None:
        super().__init__(folder / DATABASE if folder else ":memory:", timeout=5, isolation_level="IMMEDIATE")
        self.on_disk = folder is not None
        try:
            version = self.one("PRAGMA user_version")
            if version > FORMAT:
                raise InputError(f"{folder} has format {version}, from a newer edgeshm. Upgrade edgeshm.")
            # Each commit rewrites a few whole pages, so small pages spare the flash. FULL survives a power cut.
            self.executescript(
                "PRAGMA page_size = 1024; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 8000000; PRAGMA secure_delete = OFF;"
            )
            if version == 0:
                self.executescript(_SCHEMA)
            self._check()
        except Exception:
            self.close()
            raise

    def one(self, query: str, *values: object) -> Any:
        """The first value of the first row, or None."""
        row = self.execute(query, values).fetchone()
        return row and row[0]

    def size(self) -> int:
        """Bytes in use. The file does not shrink, but its free pages are used again."""
        return (self.one("PRAGMA page_count") - self.one("PRAGMA freelist_count")) * self.one("PRAGMA page_size")

    def is_sound(self) -> bool:
        return self.one("PRAGMA quick_check(1)") == "ok"

    def fact(self, name: str, shape: type[Fact]) -> Fact | None:
        body = self.one("SELECT body FROM facts WHERE name = ?", name)
        try:
            return body and msgspec.msgpack.decode(body, type=shape)
        except msgspec.DecodeError:
            raise sqlite3.DatabaseError(f"the stored {name} cannot be read") from None

    def set_fact(self, name: str, value: object) -> None:
        self.execute(
            "INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET body = excluded.body",
            (name, msgspec.msgpack.encode(value)),
        )

    def channels(self) -> list[str]:
        """Names, each at its number."""
        return [name for (name,) in self.execute("SELECT name FROM channels ORDER BY number")]

    def _check(self) -> None:
        """Checks only the tables that alarms need, because reading gigabytes would delay the start."""
        with closing(sqlite3.connect(":memory:")) as fresh:
            fresh.executescript(_SCHEMA)
            query = "SELECT name, sql FROM sqlite_master"
            intact = set(fresh.execute(query)) <= set(self.execute(query))
        if not intact or self.one("PRAGMA integrity_check(outbox)") != "ok":
            raise sqlite3.DatabaseError("its tables are not as they were made")
