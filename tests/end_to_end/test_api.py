import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from edgeshm import api
from edgeshm.errors import InputError


@pytest.fixture
def readings(bridge_csv):
    return api.read(bridge_csv)


def test_the_manuals_example_runs(bridge_csv, tmp_path, monkeypatch):
    shutil.copy(bridge_csv, tmp_path / "bridge.csv")
    example = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/python.md").read_text(), re.S)[1]
    monkeypatch.chdir(tmp_path)
    made = {}
    exec(example, made)
    assert made["model"].scores.index.tolist() == ["strain-1"]
    assert len(made["tomorrow"]) == 48
    assert made["backtest"]["origin"].nunique() == 11
    assert made["events"].columns[:3].tolist() == ["id", "time", "site"]


def test_a_shuffled_frame_forecasts_as_the_command_does(edgeshm, model_folder, bridge_csv, readings, tmp_path):
    edgeshm("forecast", model_folder, bridge_csv, "--from", "2025-04-27", "--every", "1d", "-o", tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", parse_dates=["origin", "time"])
    shuffled = readings.sample(frac=1, random_state=0)
    given = api.load(model_folder).forecast(shuffled, start=pd.Timestamp("2025-04-27"), every="1d")
    pd.testing.assert_frame_equal(given, written, check_dtype=False, rtol=1e-8)


def test_replay_finds_a_limit(model_folder, readings, tmp_path):
    config = tmp_path / "site.toml"
    config.write_text('[channels."strain-1"]\nlimits = [{ level = 3, above = 5000 }]\n')
    readings = readings.copy()
    readings.loc["2025-04-28 12:00", "strain-1"] = 6000
    events = api.load(model_folder, config=config).replay(readings, start="2025-04-26")
    first = events[events["kind"] == "limit"].iloc[0]
    assert (first["time"], first["state"], first["value"]) == (pd.Timestamp("2025-04-28 12:00"), "raised", 6000)


@pytest.mark.parametrize("zone", ["Asia/Shanghai", "+05:30"])
def test_zones_survive(readings, tmp_path, zone):
    zoned = readings.iloc[:400].tz_localize(zone)
    forecast = api.train(zoned, tmp_path / "model", model="seasonal").forecast(zoned)
    assert forecast["origin"][0] == zoned.index[-1]
    assert forecast["origin"][0].utcoffset() == zoned.index[-1].utcoffset()
    assert np.isfinite(forecast["median"]).all()


def test_a_frames_zone_keeps_its_daylight_saving(readings, tmp_path):
    zoned = readings.iloc[:400].shift(-6, "D").tz_localize("UTC").tz_convert("Europe/Berlin")
    forecast = api.train(zoned, tmp_path / "model", model="seasonal").forecast(zoned, start="2025-04-02 12:00")
    assert forecast["origin"][0].isoformat() == "2025-04-02T12:00:00+02:00"


def test_faults_name_their_fix(readings, tmp_path):
    with pytest.raises(InputError, match="set_index"):
        api.train(readings.reset_index(), tmp_path / "model")
    with pytest.raises(InputError, match="Rename the columns"):
        api.train(pd.concat({"pier": readings}, axis=1), tmp_path / "model")
    with pytest.raises(InputError, match="Did you mean 'epochs'"):
        api.train(readings, tmp_path / "model", epoch=1)
    with pytest.raises(InputError, match="edgeshm train"):
        api.load(tmp_path / "nothing")


def test_a_frames_names_are_not_guessed_at(readings, tmp_path):
    frame = readings.iloc[:400, :3].set_axis(["time", "2026", "=a"], axis=1)
    model = api.train(frame, tmp_path / "model", targets=list(frame), model="seasonal")
    assert model.forecast(frame)["channel"].unique().tolist() == ["time", "2026", "=a"]


def test_a_raw_frame_replays_error_codes(model_folder, readings, tmp_path):
    readings = readings.copy()
    readings.loc["2025-04-28 12:00", "strain-1"] = -9999
    readings.to_csv(tmp_path / "codes.csv")
    events = api.load(model_folder).replay(api.read(tmp_path / "codes.csv", raw=True), start="2025-04-26")
    assert events[events["rule"] == "error code"]["state"].tolist() == ["raised", "cleared"]
