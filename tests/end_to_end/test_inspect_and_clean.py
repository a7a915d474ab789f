import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from edgeshm.files import read_files
from edgeshm.files.writing import write_table
from edgeshm.site import load_site
from logger_files import moments, read, save


@pytest.fixture
def export(tmp_path):
    rows = [f"{time},{n},{n % 7}.5,{'-9999' if n < 2 else n % 5}," for n, time in enumerate(moments(100))]
    return save(tmp_path, ['time,RECORD,"=S\\""1 (με)",温度,spare', *rows, "mean,1,1,1,"])


def test_inspect_gives_json(edgeshm, export):
    found = json.loads(edgeshm("inspect", export, "--json").stdout)
    assert (found["rows"], found["start"], found["interval_s"]) == (100, "2025-03-12T22:00:00", 3600)
    assert [[channel[key] for key in ("name", "role", "unit", "count", "first")] for channel in found["channels"]] == [
        ["RECORD", "ignored", "", 100, 0],
        ['=S\\"1 (με)', "target", "με", 100, 0.5],
        ["温度", "driver", "", 98, 2],
        ["spare", "target", "", 0, None],
    ]
    assert [note["lines"] for note in found["notes"] if "dropped" in note["message"]] == [[[102, 102]]]


def test_init_writes_a_site_that_reads_the_same_and_is_never_overwritten(edgeshm, export, tmp_path):
    config, written = (
        save(tmp_path, ['timezone = "Asia/Shanghai"', "files.missing = 4"], "old.toml"),
        tmp_path / "site.toml",
    )
    shown = edgeshm("inspect", export, "--config", config, "--init", written).stdout
    assert "dead: no readings (training leaves it out)" in shown and "▁" in shown
    before, after = (read_files([export], load_site(path)) for path in (config, written))
    assert (before.channels, before.zone) == (after.channels, after.zone)
    assert np.array_equal(before.values, after.values, equal_nan=True)

    edited = written.read_text("utf-8")
    for key in ("limits", "step", "broker", "date_order", "decimal", "time", "timezone", "series", "unit"):
        assert f"\n# {key} =" in edited
        edited = edited.replace(f"\n# {key} =", f"\n{key} =")
    written.write_text(edited, "utf-8")
    assert load_site(written).channels[before.names[1]].limits
    assert "already exists" in edgeshm("inspect", export, "--init", written, expect=2).stderr
    assert written.read_text("utf-8") == edited


def test_inspect_prints_to_a_terminal_that_has_only_ascii(edgeshm, export, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "100 rows" in edgeshm("inspect", export).stdout
    assert json.loads(edgeshm("inspect", export, "--json").stdout)["channels"][2]["name"] == "温度"


def test_clean_repairs_fills_separates_and_lists_its_changes(edgeshm, bridge, tmp_path):
    values = bridge.values.copy()
    values[200, 0], values[300:320, 1] = 5000, np.nan
    source, output, changes = (tmp_path / name for name in ("raw.csv", "cleaned.csv", "changes.csv"))
    write_table(replace(bridge, values=values), source)
    edgeshm("clean", source, "-o", output, "--separate", "--changes", changes)

    cleaned = read(output).table
    assert cleaned.names[:5] == bridge.names and np.array_equal(cleaned.times, bridge.times)
    assert abs(cleaned.values[200, 0] - bridge.values[200, 0]) < np.std(bridge.values[:, 0])
    assert np.isnan(cleaned.values[:, 1]).sum() == 18
    assert np.allclose(cleaned.values[:, 5:8] + cleaned.values[:, 8:], cleaned.values[:, :3], equal_nan=True)
    listed = [row[1:4] for row in csv.reader(changes.read_text("utf-8").splitlines())]
    assert [bridge.names[0], "repaired", "5000"] in listed and listed.count([bridge.names[1], "filled", ""]) == 2


def test_clean_never_overwrites_its_input(edgeshm, export):
    before = export.read_bytes()
    assert "would be overwritten" in edgeshm("clean", export, "-o", export, expect=2).stderr
    assert export.read_bytes() == before


def test_clean_judges_a_temperature_with_its_offset_and_writes_it_without(edgeshm, tmp_path):
    values = [-273 if 50 <= hour < 60 else -80 + hour % 24 / 4 for hour in range(96)]
    rows = [f"2026-03-{1 + hour // 24:02} {hour % 24:02}:00,{hour % 24},{value}" for hour, value in enumerate(values)]
    (tmp_path / "log.csv").write_text("\n".join(["time,S1,deck (°C)", *rows]), "utf-8")
    config = tmp_path / "site.toml"
    config.write_text('[channels."deck (°C)"]\noffsets = [{ time = 2026-01-01, offset = 100 }]', "utf-8")
    edgeshm("clean", tmp_path / "log.csv", "-o", tmp_path / "out.csv", "--config", config)
    cells = [line.split(",")[2] for line in (tmp_path / "out.csv").read_text("utf-8").splitlines()[1:]]
    assert (cells[4], cells[55]) == ("-79.0", "")
