"""Stored readings and the journal as files."""

import csv
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from edgeshm.atomic import replacing
from edgeshm.errors import InputError
from edgeshm.files.formats import EXTRACT_COLUMNS
from edgeshm.text import safe_cell
from edgeshm_device.storage import Database
from edgeshm_device.storage.journal import Journal
from edgeshm_device.storage.log import Log
from edgeshm_device.storage.setup import stored_setup

_ALARM_COLUMNS = ("time", "channel", "kind", "level", "state", "value", "expected", "unit", "message")
_JOURNAL_COLUMNS = (*_ALARM_COLUMNS, "who", "why", "group", "id")


def write_readings(database: Database, path: Path, start: int, end: int) -> int:
    """One row a reading, in the order of arrival, so that any amount is written in constant memory."""
    if path.suffix not in (".csv", ".parquet"):
        raise InputError(f"{path} must end in .csv or .parquet.")
    setup, zone = stored_setup(database)
    parquet, count = path.suffix == ".parquet", 0
    text = str if parquet else safe_cell
    clock = pa.timestamp("us", zone)
    schema = pa.schema(zip(EXTRACT_COLUMNS, (clock, pa.string(), pa.float64(), pa.string()), strict=True))
    writer_type = pyarrow.parquet.ParquetWriter if parquet else pyarrow.csv.CSVWriter
    with replacing(path) as draft, writer_type(str(draft), schema) as writer:
        for times, numbers, values in Log(database).readings_between(start, end):
            names = database.channels()  # a running gateway may have added one
            channels = pa.array([text(name) for name in names]).take(numbers)
            units = pa.array([text(setup.units.get(name, "")) for name in names]).take(numbers)
            writer.write_table(
                pa.table([pa.array(times.astype(np.int64), clock), channels, values, units], schema=schema)
            )
            count += len(times)
        if not count:
            raise InputError("The store has no readings in that span. Check --state, --from and --until.")
    return count


def write_journal(database: Database, path: Path, start: int, end: int) -> int:
    """As `.jsonl` each line is the event as published; `.csv` leaves out the evidence."""
    if path.suffix not in (".csv", ".jsonl"):
        raise InputError(f"{path} must end in .csv or .jsonl.")
    events = [event for time, event in Journal(database).lines() if start <= time < end]
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(f"{event}\n" for event in events)
        else:
            writer = csv.writer(file)
            writer.writerow(_JOURNAL_COLUMNS)
            for event in map(msgspec.json.decode, events):
                cells = (event[column] for column in _JOURNAL_COLUMNS)
                writer.writerow(safe_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    return len(events)
