"""Writing small logger files, and reading them back."""

from datetime import datetime, timedelta

import numpy as np

from edgeshm.files import read_record
from edgeshm.readings.time import format_time
from edgeshm.site import Site

START = datetime(2025, 3, 12, 22)


def moments(count=60, start=START, step=timedelta(hours=1)):
    return [start + index * step for index in range(count)]


def readings(count=60):
    """Two channels of made-up readings with two decimals."""
    return np.round(np.random.default_rng(0).normal([1200, 3], [300, 5], (count, 2)), 2)


def save(folder, text, name="log.csv", encoding="utf-8"):
    path = folder / name
    path.write_bytes(("\n".join(text) + "\n" if isinstance(text, list) else text).encode(encoding))
    return path


def read(*paths, timezone=None, channels=None, **files):
    return read_record(paths, Site(timezone=timezone, files=files, channels=channels or {}))


def stamps(table):
    return [format_time(time, table.zone) for time in table.times]


def noted_lines(record, words):
    return [lines for note in record.notes.entries() if words in note["message"] for lines in note["lines"]]
