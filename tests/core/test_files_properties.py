"""Whatever is written is read back, and whatever is damaged is read or refused but never crashes."""

import csv
import gzip
import io
import json
import random
import subprocess
import sys
import unicodedata
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeshm.errors import InputError
from edgeshm.files.numerals import Notation
from edgeshm.files.overview import as_json, as_text, overview
from edgeshm.files.writing import write_table
from edgeshm.readings import Channel, Table
from edgeshm.readings.time import HOUR
from edgeshm.site import Site
from logger_files import moments, read, readings, save, stamps

numbers = st.floats(-5000, 5000).map(lambda value: round(value, 4)).filter(lambda value: not 880 < abs(value) < 1001)
names = st.text('abcxyzT019 .,;-=@"()微应变με°', min_size=1, max_size=12).map(lambda name: f"{name.strip()}q")


@given(st.lists(names, min_size=1, max_size=4, unique=True), st.sampled_from([None, "UTC", "Europe/Berlin"]), st.data())
@settings(max_examples=100)
def test_a_written_table_reads_back(tmp_path, names, zone, data):
    cells = st.lists(numbers | st.just(np.nan), min_size=len(names), max_size=len(names))
    values = np.array([*data.draw(st.lists(cells, max_size=30)), [0.5] * len(names)])
    start = data.draw(st.integers(400_000, 500_000))
    table = Table((start + np.arange(len(values))) * HOUR, values, tuple(map(Channel, names)), zone)
    write_table(table, tmp_path / "table.csv")
    back = read(tmp_path / "table.csv").table
    assert back.names == [unicodedata.normalize("NFC", name) for name in names]
    assert np.array_equal(back.times, table.times)
    assert np.array_equal(back.values, values, equal_nan=True)
    header = next(csv.reader((tmp_path / "table.csv").read_text("utf-8").splitlines()))
    assert not any(cell.startswith(("=", "-", "@")) for cell in header)


@given(
    start=st.datetimes(datetime(2001, 1, 1), datetime(2040, 1, 1)).map(lambda time: time.replace(microsecond=0)),
    minutes=st.sampled_from([1, 10, 70, 480, 1440, 10080]),
    values=st.lists(numbers, min_size=2, max_size=60),
    pattern=st.sampled_from(["%F %T", "%d/%m/%Y %T", "%m/%d/%Y %r", "%d/%m/%y %T", "%m/%d/%y %T", "%d %b %Y %T"]),
    separator=st.sampled_from(",;\t|"),
    mark=st.sampled_from(".,"),
    order=st.sampled_from([1, -1]),
)
@settings(max_examples=250)
def test_a_file_is_read_rightly_or_refused_with_the_key(
    tmp_path, start, minutes, values, pattern, separator, mark, order
):
    times = moments(len(values), start, timedelta(minutes=minutes))
    text = io.StringIO()
    rows = [(time.strftime(pattern), str(value).replace(".", mark)) for time, value in zip(times, values, strict=True)]
    csv.writer(text, delimiter=separator).writerows([("time", "S1"), *rows[::order]])
    try:
        table = read(save(tmp_path, text.getvalue())).table
    except InputError as refusal:
        assert "`date_order" in str(refusal) or "`decimal" in str(refusal)
    else:
        assert stamps(table) == [time.isoformat() for time in times]
        assert table.values[:, 0].tolist() == values


@given(st.lists(st.text("0123456789.,-+eE '_()−１nafm", max_size=8), max_size=4), st.sampled_from(".,"), st.booleans())
@settings(max_examples=300)
def test_the_quick_and_the_careful_way_read_numbers_alike(cells, mark, grouped):
    notation = Notation(mark, grouped)
    careful = np.array([notation.read(cell) for cell in cells], float)
    quick = notation.read_column(cells, "")[0]
    sound = np.abs(quick) < 1e30
    assert np.array_equal(quick[sound & (quick != 0)], careful[sound & (quick != 0)])


def specimens():
    rows = [(time, *row) for time, row in zip(moments(30), readings(30).tolist(), strict=True)]
    templates = {
        '"TOA5","a"\n"TIMESTAMP","S","T"\n"TS","mm","C"\n"","Smp","Avg"': '"{0}",{1},{2}',
        "Timezone;Europe/Berlin\nDate;Time;S;T": "{0:%d/%m/%y;%r};{1};{2}",
        "time,sensor,value,unit": "{0:%FT%T}+01:00,a,{1},mm\n{0:%FT%T}+01:00,b,{2},C",
        "": "101,{0:%Y,%j,%H%M},{1},{2}",
        "T0 =12.03.2025 22:00\ntime\tS\tT\ns\tmm\t°C": "{0:%d%H}\t{1}\t{2}",
        "date time S T": "{0}  {1}  {2}",
        "ts,S": "174{0:%d%H}000,{1}",
    }
    files = ["\n".join([head, *(form.format(*row) for row in rows)]).encode() for head, form in templates.items()]
    book, saved, parquet = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in [("time", "S", "T"), *rows]:
        book.active.append(row)
    book.save(saved)
    pyarrow.parquet.write_table(pa.table(dict(zip("tST", zip(*rows, strict=True), strict=True))), parquet)
    return [*files, gzip.compress(files[0], mtime=0), saved.getvalue(), parquet.getvalue()]


SPLINTERS = [
    *(bytes([byte]) for byte in b'\n\r\0",;\t .:-/09e\xff'),
    b"9" * 25,
    b"1e308",
    b"NAN",
    b"time",
    b"\n\n",
    b"",
]


def damaged(content, chance):
    for _ in range(chance.choice([1, 2, 5, 20])):
        at = chance.randrange(min(len(content), chance.choice([60, 200, 10_000])) + 1)
        removed = chance.choice([0, 0, 1, 1, 3, 20, 20, 10_000])
        content = content[:at] + chance.choice(SPLINTERS) + content[at + removed :]
    return content


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("specimen", range(10))
def test_a_damaged_file_is_read_or_refused(tmp_path, specimen):
    chance, content, path = random.Random(specimen), specimens()[specimen], tmp_path / "log"
    path.write_bytes(content)
    assert len(read(path).table.times) == 30
    for _ in range(120):
        path.write_bytes(damaged(content, chance))
        try:
            record = read(path, timezone=chance.choice([None, "Europe/Berlin"]))
        except InputError:
            continue
        table, channels = record.table, overview(record, Site())
        assert np.all(np.diff(table.times) > 0) and not np.isinf(table.values).any()
        assert table.values.shape == (len(table.times), len(set(table.names)))
        assert as_text(record, channels) and json.dumps(as_json(record, channels), allow_nan=False)


def test_reading_loads_no_pandas(tmp_path):
    for number, content in enumerate(specimens()):
        (tmp_path / str(number)).write_bytes(content)
    program = """
import pathlib, sys, edgeshm.files, edgeshm.site
for path in pathlib.Path(sys.argv[1]).iterdir():
    edgeshm.files.read_files([path], edgeshm.site.Site())
assert "pandas" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
