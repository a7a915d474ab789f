"""Writing tables as tidy CSV."""

import csv
from pathlib import Path

import msgspec
import numpy as np

from edgeshm.arrays import Floats, Ints
from edgeshm.atomic import replacing
from edgeshm.cleaning import FILLED, REPAIRED
from edgeshm.clock import format_time
from edgeshm.table import Table

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ROWS_AT_ONCE = 2048


def safe_cell(text: str) -> str:
    """A user's text for a CSV cell. A leading apostrophe stops a spreadsheet from running it as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def plain_cell(text: str) -> str:
    """The text that `safe_cell` was given."""
    return text[1:] if text[:1] == "'" and text[1:].startswith(_FORMULA_STARTS) else text


def write_table(table: Table, path: Path) -> None:
    """A `time` column, then one for each channel, with empty cells for gaps."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerow(["time", *map(safe_cell, table.names)])
        for start in range(0, len(table.times), _ROWS_AT_ONCE):
            block = table.rows(start, start + _ROWS_AT_ONCE)
            for time, row in zip(block.times.tolist(), np.asarray(block.values).tolist(), strict=True):
                # The JSON encoder gives each number's shortest exact digits, several times faster than Python does.
                cells = msgspec.json.encode(row)[1:-1].replace(b"null", b"").decode()
                file.write(f"{format_time(time, table.zone)},{cells}\n")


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
