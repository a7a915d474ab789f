"""Writing tables as tidy CSV."""

import csv
from pathlib import Path

import msgspec
import numpy as np

from edgeshm.atomic import replacing
from edgeshm.readings import Table
from edgeshm.readings.time import format_time
from edgeshm.text import safe_cell

_ROWS_AT_ONCE = 2048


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
