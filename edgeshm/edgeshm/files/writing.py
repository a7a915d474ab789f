"""Writing tables as tidy CSV."""

import csv
from pathlib import Path

import numpy as np

from edgeshm.atomic import replacing
from edgeshm.clock import format_time
from edgeshm.table import Table

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ROWS_AT_ONCE = 2048


def safe_cell(text: str) -> str:
    """A user's text for a CSV cell. A leading apostrophe stops a spreadsheet from running it as a formula."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def write_table(table: Table, path: Path) -> None:
    """A `time` column, then one for each channel, with empty cells for gaps."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerow(["time", *map(safe_cell, table.names)])
        row_format = ",%.12g" * len(table.channels) + "\n"
        for start in range(0, len(table.times), _ROWS_AT_ONCE):
            block = table.rows(start, start + _ROWS_AT_ONCE)
            for time, row in zip(block.times.tolist(), np.asarray(block.values).tolist(), strict=True):
                file.write(format_time(time, table.zone) + (row_format % tuple(row)).replace("nan", ""))
