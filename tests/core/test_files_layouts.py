import gzip
from datetime import timedelta

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from edgeshm.errors import InputError
from edgeshm.files import limits
from edgeshm.files.formats import delimited
from logger_files import moments, noted_lines, read, readings, save, stamps

TIMES, VALUES = moments(), readings()
ROWS = [(time, *row) for time, row in zip(TIMES, VALUES.tolist(), strict=True)]


def body(template="{0},{1},{2}", rows=ROWS):
    return [template.format(*row, n=index + 1) for index, row in enumerate(rows)]


def assert_whole(table, names=("S1", "T1")):
    assert [stamp[:19] for stamp in stamps(table)] == [time.isoformat() for time in TIMES]
    assert np.array_equal(table.values[:, [table.names.index(name) for name in names]], VALUES)


LAYOUTS = {
    "tidy": ["time,S1,T1", *body()],
    "tabs": ["time\tS1\tT1", *body("{0}\t{1}\t{2}")],
    "pipes": ["time | S1 | T1", *body("{0} | {1} | {2}")],
    "aligned with spaces": ["time   S1   T1", *body("{0}  {1:9}  {2:9}")],
    "spaces, date and time named": ["# Date Time S1 T1", *body("{0} {1} {2}")],
    "decimal commas": ["Zeit;S1;T1", *(line.replace(".", ",") for line in body("{0};{1};{2}"))],
    "quoted decimal commas": ["time,S1,T1", *(line.replace(".", ",") for line in body('{0},"{1}","{2}"'))],
    "thousands": ["time,S1,T1", *body('{0},"{1:,}",{2}')],
    "units in cells": ["time,S1,T1", *body("{0},{1} mm,{2}°C")],
    "newest first": ["time,S1,T1", *body(rows=ROWS[::-1])],
    "time last": ["S1,T1,when", *body("{1},{2},{0}")],
    "unnamed time": [",S1,T1", *body()],
    "pandas index": [",time,S1,T1", *body("{n},{0},{1},{2}")],
    "spaces, AM and PM": ["Date Time S1 T1", *body("{0:%m/%d/%Y %I:%M %p} {1} {2}")],
    "long preamble": [*(f"channel {n},{n},0.5,mm" for n in range(700)), "time,S1,T1", *body()],
    "labelled rows": ["Sensor,S1,T1", "Location,north,deck", "Unit,mm,C", *body()],
    "R's row numbers": ["time,S1,T1", *body('"{n}",{0},{1},{2}')],
    "stamps guarded from Excel": ["time,S1,T1", *body('="{0}",{1},{2}')],
    "a time for each sensor": [
        "north time,S1,deck time,T1",
        *(f"{a[0]},{a[1]},{b[0]},{b[2]}" for a, b in zip(ROWS, ROWS[::-1], strict=True)),
    ],
    "title": ["North span", "", "when,S1,T1", *body()],
    "padded preamble": ["Site,North,", "Date,2025-04-01,", "Interval,60,min", ",,", "when,S1,T1", *body()],
    "dated preamble": ["2025-04-01 08:00,exported by,A", "time,S1,T1", *body()],
    "preamble over the time column": [
        "Start,2025-03-12 22:00",
        "End,2025-03-15 09:00",
        "No,time,S1,T1",
        *body("{n},{0},{1},{2}"),
    ],
    "comments": ["# logger 7", "# time in local time, see notes", "time,S1,T1", *body()],
    "units row": ["time,S1,T1", "yyyy-mm-dd,mm,°C", *body()],
    "units row, time unnamed": ["when,S1,T1", ",mm,°C", *body()],
    "description row": ["time,S1,T1", ",north web,deck", *body()],
    "group row": ["Details,Values,", "time,S1,T1", *body()],
    "time in the upper row": ["time,Span 1,", ",S1,T1", *body()],
    "footer": ["time,S1,T1", *body(), "", "Mean,1,2", "Max,3,4", "End of report"],
    "blank rows": ["time,S1,T1", "", *body()[:9], ",,", "  ", *body()[9:], ",,"],
    "trailing separators": ["time,S1,T1", *body("{0},{1},{2},")],
    "short rows": ["time,S1,T1,spare,", *body()],
    "header repeated": ["time,S1,T1", *body()[:30], "time,S1,T1", *body()[30:]],
    "remark over two lines": ["time,note,S1,T1", *body('{0},"a\nb",{1},{2}')],
    "upload time": ["uploaded,time,S1,T1", *body("2025-04-01 00:{n:02}:00,{0},{1},{2}")],
    "install date": ["since,when,S1,T1", *body("2020-01-15,{0},{1},{2}")],
    "side by side": [
        "time,S1,time,T1",
        *(f"{a[0]},{a[1]},{b[0]},{b[2]}" for a, b in zip(ROWS, ROWS[::-1], strict=True)),
    ],
    "long": ["time,sensor,value", *body("{0},S1,{1}"), *body("{0},T1,{2}")],
    "long, any label name": ["time,Messort,Wert,unit,status", *body("{0},S1,{1},mm,ok\n{0},T1,{2},°C,ok")],
    "long, Chinese": ["测点编号,采集时间,监测值", *body("S1,{0},{1}\nT1,{0},{2}")],
    "long epochs": [
        "site,sensor,ts,unit,value",
        *(
            f"A,{n},{int((r[0] - r[0].replace(1970, 1, 1, 0)).total_seconds())},mm,{v}"
            for r in ROWS
            for n, v in (("S1", r[1]), ("T1", r[2]))
        ),
    ],
    "TOA5": [
        '"TOA5","North","CR6","1","CR6.Std","CPU:a.CR6","1","Hourly"',
        '"TIMESTAMP","RECORD","S1","T1"',
        '"TS","RN","",""',
        '"","","Smp","Min"',
        *body('"{0}",{n},{1},{2}'),
    ],
    "RST": [
        "Model,VW logger",
        "Start Time,2025/03/12,22:00:00",
        "Number Of Records,60,USB",
        "",
        "TIMESTAMP,RECORD,S1,T1,,S1",
        ",,,,Offset,0",
        "UNITS->,,mm,deg C,,Digits",
        *body("{0:%Y/%m/%d %H:%M:%S},{n},{1},{2},,5000.5"),
    ],
    "catman": [
        "HBM_CATMAN_DATAFILE_40",
        "",
        "15.03.2025",
        "CHANNELS: 3",
        "Time  1 - default sample rate\tS1\tT1",
        "s\tmm\t°C",
        "\t".join(["15.03.2025-09:00"] * 3),
        "\t".join(["T0 =12.03.2025 22:00:00"] * 3),
        "\t".join(["dt =3600000 ms"] * 3),
        "",
        *(f"{3600 * index}\t{row[1]}\t{row[2]}\t".replace(".", ",") for index, row in enumerate(ROWS)),
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_readings(tmp_path, layout):
    assert_whole(read(save(tmp_path, LAYOUTS[layout])).table)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_read_in_many_stretches_keeps_its_line_numbers(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 50_000)
    lines = ["time,S1", *(f'"{time}",{index}.5' for index, time in enumerate(moments(6000)))]
    lines[2500], lines[4000], lines[5000] = lines[2500][:9], lines[4000] + "x", lines[5000] + ",7"
    record = read(save(tmp_path, ending.join(lines)))
    assert noted_lines(record, "not numbers") == [(4001, 4001)]
    assert noted_lines(record, "more cells") == [(5001, 5001)]
    assert noted_lines(record, "no readable time") == [(2501, 2501)]
    assert np.nansum(record.table.values) == sum(n + 0.5 for n in range(6000) if n not in (2499, 3999, 4999))


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("utf-8", ("p (ft H₂O)", "5R-1-微应变(με)")),
        ("utf-8-sig", ("4.pv0", "°F")),
        ("utf-16", ("应变", "T (°C)")),
        ("utf-16-le", ("S1", "T (°C)")),
        ("cp1252", ("S1", "Temp °C")),
        ("cp1252", ("Brücke (µm/m)", "Température")),
        ("gb18030", ("S1(με)", "T1(℃)")),
        ("gb18030", ("主梁挠度", "温度")),
        ("cp1252", ("T1 °C", "T2 °C")),
        ("utf-32-le", ("S1", "S2")),
        ("cp949", ("변형률(με)", "기온(℃)")),
        ("big5", ("應變", "溫度")),
        ("cp1251", ("Прогиб", "Температура")),
    ],
)
def test_names_survive_each_encoding(tmp_path, encoding, names):
    assert_whole(read(save(tmp_path, [f"time,{','.join(names)}", *body()], encoding=encoding)).table, names)


def test_the_encoding_can_be_set(tmp_path):
    path = save(tmp_path, ["time,Průhyb,Řez", *body()], encoding="cp1250")
    assert read(path, encoding="cp1250").table.names == ["Průhyb", "Řez"]


def test_content_decides_the_format_and_not_the_name(tmp_path):
    path = tmp_path / "log.xls"
    path.write_bytes(gzip.compress("\n".join(LAYOUTS["tabs"]).encode()))
    assert_whole(read(path).table)


def test_twin_names_stay_apart(tmp_path):
    twins = ["time,G,G,G", ",°C,°C,ohm", *body("{0},{1},{2},{n}")]
    assert read(save(tmp_path, twins)).table.names == ["G", "G #2", "G (ohm)"]
    grouped = ["time,P1,,P2,", ",strain,temp,strain,temp", *body("{0},{1},{2},{1},{2}")]
    assert read(save(tmp_path, grouped)).table.names == ["P1.strain", "P1.temp", "P2.strain", "P2.temp"]
    repeated = ["time,P1,P1", "time,strain,temp", *body()]
    assert read(save(tmp_path, repeated)).table.names == ["strain", "temp"]


def test_a_heading_or_a_units_row_gives_the_role(tmp_path):
    table = read(save(tmp_path, ["时间,挠度,结构温度", ",A,B", *body()])).table
    assert [channel.role for channel in table.channels] == ["target", "driver"]
    table = read(save(tmp_path, ["time,A,B", "-,mm,Deg C", *body()])).table
    assert [(channel.role, channel.unit) for channel in table.channels] == [("target", "mm"), ("driver", "Deg C")]


def test_long_layouts_with_two_labels_numbered_sensors_and_staggered_times(tmp_path):
    two = ["time,pier,kind,value", *body("{0},P1,a,{1}\n{0},P1,b,{2}\n{0},P2,a,{2}")]
    assert_whole(read(save(tmp_path, two)).table, ("P1.a", "P2.a"))
    numbered = ["time,addr,strain", *body("{0},7,{1}\n{0},8,{2}")]
    assert_whole(read(save(tmp_path, numbered)).table, ("7.strain", "8.strain"))
    staggered = ["time,where,value", *(f"{t},S1,{a}\n{t + timedelta(seconds=9)},T1,{b}" for t, a, b in ROWS)]
    assert read(save(tmp_path, staggered)).table.names == ["S1", "T1"]


def test_whole_number_readings_at_repeated_times_are_no_labels(tmp_path):
    lines = ["time,a,b", *(f"{time},{(n * 7 + k) % 9},{k}.5" for n, time in enumerate(TIMES) for k in range(3))]
    record = read(save(tmp_path, lines))
    assert record.table.names == ["a", "b"]
    assert noted_lines(record, "came again")[0] == (3, 4)


def test_one_series_takes_its_label_only_when_asked(tmp_path):
    path = save(tmp_path, ["pier,time,S1,T1", *body("P1,{0},{1},{2}")])
    assert_whole(read(path).table)
    assert_whole(read(path, series="pier").table, ("P1.S1", "P1.T1"))


@pytest.mark.parametrize(
    "sentinel", ["-9999", "-6999", "7999", "-1000000", "-999.9", "NAN", '"NAN"', "INF", "3.4e38", "--"]
)
def test_a_sentinel_is_a_gap(tmp_path, sentinel):
    lines = ["time,S1,T1", *body()]
    lines[5] = f"{TIMES[4]},{sentinel},1"
    assert np.flatnonzero(np.isnan(read(save(tmp_path, lines)).table.values[:, 0])).tolist() == [4]


def test_a_reading_that_passes_through_a_sentinel_is_kept(tmp_path):
    path = save(tmp_path, ["time,S1", *(f"{time},{-980 - n}" for n, time in enumerate(TIMES))])
    assert not np.isnan(read(path).table.values).any()
    assert np.isnan(read(path, missing=[-999, -1000]).table.values).sum() == 2


@pytest.mark.parametrize(
    "lines", [["time\tS1", "{0}\t1,2{n:02}"], ["time;S1", "{0};1.2{n:02}"], ["time,S1", '{0},"1,2{n:02}"']]
)
def test_a_doubtful_decimal_mark_stops_the_reading_until_it_is_set(tmp_path, lines):
    path = save(tmp_path, [lines[0], *body(lines[1])])
    with pytest.raises(InputError, match="`decimal"):
        read(path)
    assert {read(path, decimal=mark).table.values[0, 0] for mark in ".,"} == {1.201, 1201}


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_sheets_may_split_the_channels_or_the_months(tmp_path):
    by_quantity = workbook(
        tmp_path / "a.xlsx",
        notes=[["Exported", TIMES[0]], ["Sensors", 2]],
        strain=[["Report"], ["date", "time", "S1"], *([t.date(), t.time(), a] for t, a, _ in ROWS), ["max", "", 1]],
        温度=[[None, 11], *([time, b] for time, _, b in ROWS)],
    )
    table = read(by_quantity).table
    assert_whole(table, ("S1", "温度11"))
    assert [channel.role for channel in table.channels] == ["target", "driver"]
    assert read(by_quantity, sheets="strain").table.names == ["S1"]
    header = ("time", "S1", "T1")
    assert_whole(read(workbook(tmp_path / "b.xlsx", one=[header, *ROWS[:35]], two=[header, *ROWS[30:]])).table)


def test_like_named_columns_over_the_same_days_are_different_sensors(tmp_path):
    one, other = ([("time", "value"), *((row[0], row[column]) for row in ROWS)] for column in (1, 2))
    assert_whole(read(workbook(tmp_path / "a.xlsx", S1=one, T1=other)).table, ("S1.value", "T1.value"))
    for name, rows in (("S1", one), ("T1", other)):
        save(tmp_path, body("{0},{1}", rows[:31]), f"{name}_2025-03.csv")
        save(tmp_path, body("{0},{1}", rows[:1] + rows[31:]), f"{name}_2025-04.csv")
    assert_whole(read(tmp_path / "*.csv").table, ("S1.value", "T1.value"))
    assert read(tmp_path / "*.csv", name_by="column").table.names == ["value"]


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_parquet(tmp_path, zone):
    columns = {"S1": VALUES[:, 0], "T1": list(map(str, VALUES[:, 1])), "ok": [True] * 60, "n": [[1]] * 60}
    pyarrow.parquet.write_table(pa.table(columns | {"at": pa.array(TIMES, pa.timestamp("ns", zone))}), tmp_path / "a")
    table = read(tmp_path / "a").table
    assert_whole(table)
    assert table.zone == zone


def test_a_folder_of_overlapping_files_whose_columns_come_and_go(tmp_path):
    save(tmp_path, ["time,S1,T1", *body()[:40]], "1.csv")
    later = save(tmp_path, ["T1,time,S2,S1", *body("{2},{0},5,{1}")[30:], f"0.5,{TIMES[3]},5,0.5"], "2.CSV")
    save(tmp_path, ["Notes on the export"], "readme.txt")
    save(tmp_path, "", "3.csv")
    save(tmp_path, "junk", "~$lock.xlsx")
    record = read(tmp_path)
    assert_whole(record.table)
    assert (~np.isnan(record.table.values[:, 2])).sum() == 31
    assert [(n["file"], n["lines"]) for n in record.notes.entries() if n["lines"]] == [(str(later), [(32, 32)])]
    assert sum(note["file"] == "skipped" for note in record.notes.entries()) == 2


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "is empty"),
        (["time,S1"], "no rows of readings"),
        (["a,b", *body("{1},{2}")], "no time column"),
        (["time,S1", *body("{n},{1}")], "`start"),
        (["time,S1,T1", *(line.replace(".", ",") for line in body())], "more numbers than the header"),
        (["time,S1,T1", *body()[:30], "time,T1,S1", *body()[30:]], "line 32: a second header"),
        (["time;S1;T1", *(line.replace(".", ",", 1) for line in body("{0};{1};{2}"))], "both decimal points and"),
        (["time,S1", *body("{0:%F},{1}")], "no time of day"),
        ("x" * 2_000_000, "past the limit"),
        ([",".join("1" * 10_001)], "past the limit of 10,000"),
        ("PK\x03\x04junk", "cannot be opened as a workbook"),
        ("<html><table>", "web page"),
        ("PAR1junk", "damaged Parquet"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_give_the_cause(tmp_path, text, said):
    with pytest.raises(InputError, match=said) as refusal:
        read(save(tmp_path, text))
    assert "log.csv" in str(refusal.value)


def test_other_refusals(tmp_path, monkeypatch):
    path = save(tmp_path, LAYOUTS["tidy"])
    with pytest.raises(InputError, match=r"Did you mean 'log\.csv'"):
        read(tmp_path / "logs.csv")
    with pytest.raises(InputError, match="Did you mean 'time'"):
        read(path, time="tme")
    with pytest.raises(InputError, match="no time column"):
        read(path, save(tmp_path, ["a,b", *body("{1},{2}")], "other.csv"))
    with pytest.raises(InputError, match=r"in °C in .* but in °F"):
        read(*(save(tmp_path, ["time,S1,T1", f",mm,{unit}", *body()], f"{unit}.csv") for unit in ("°C", "°F")))
    (tmp_path / "cut.gz").write_bytes(gzip.compress(path.read_bytes())[:-20])
    with pytest.raises(InputError, match="damaged gzip"):
        read(tmp_path / "cut.gz")
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "corner.xlsx")
    with pytest.raises(InputError, match="stray cells"):
        read(tmp_path / "corner.xlsx")
    monkeypatch.setattr(limits, "READINGS", 100)
    with pytest.raises(InputError, match="past the limit of 100"):
        read(path)


def test_site_toml_overrides_the_header_roles_and_units(tmp_path):
    path = save(tmp_path, ["time,north,south", "when,S1,T1", *body()])
    table = read(path, header_line=2, channels={"T1": {"role": "ignored", "unit": "K"}}).table
    assert_whole(table)
    assert (table.channels[1].role, table.channels[1].unit) == ("ignored", "K")
    assert_whole(read(save(tmp_path, body()), header_line=0).table, ("column 2", "column 3"))


@pytest.mark.parametrize(
    ("header", "row", "names"),
    [
        ("unit,Value,Channel,time", "mm,{value},S1,{time}", ["S1"]),
        (",time,channel,value,unit", "7,{time},S1,{value},mm", ["S1"]),
        ("time,channel,value,unit,remark,", "{time},S1,{value},mm,checked,", ["S1"]),
        ("time,pier,channel,value,unit", "{time},P1,S1,{value},mm\n{time},P2,S1,1{value},mm", ["P1.S1", "P2.S1"]),
    ],
)
def test_an_extract_that_was_rearranged_keeps_its_channels_names(tmp_path, header, row, names):
    rows = [row.format(time=f"2026-03-01 {hour:02}:00", value=hour + 0.5) for hour in range(20)]
    table = read(save(tmp_path, [header, *rows])).table
    assert (table.names, table.values[3, 0], table.channels[0].unit) == (names, 3.5, "mm")
