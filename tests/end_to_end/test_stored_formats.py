"""What each release stored still opens, and gives what it gave. `tests/stored/record.py` made the archives."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from edgeshm import api
from edgeshm.files import read_files
from edgeshm.forecast.scoring import sample_inputs
from edgeshm.model import GRAPH, open_model
from edgeshm.model.runner import OnnxRunner
from edgeshm.site import load_site
from edgeshm_train.fitting import TorchRunner
from edgeshm_train.networks import load_network
from gateway_rig import Rig


@pytest.fixture(params=["0.1.0"])
def stored(request, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / f"{request.param}.zip", tmp_path)
    return tmp_path


def assert_as_recorded(forecast, stored):
    expected = json.loads((stored / "expected.json").read_text())["forecast"]
    width = np.subtract(expected["upper"], expected["lower"]).min()
    for part in ("lower", "median", "upper"):
        np.testing.assert_allclose(forecast[part], expected[part], rtol=0, atol=width / 100)


def test_the_model_and_site_file_forecast_as_they_did(stored):
    model = api.load(stored / "model", config=stored / "site.toml")
    forecast = model.forecast(api.read(stored / "readings.csv"))
    assert_as_recorded(forecast[forecast["channel"] == "deflection-2"], stored)


def test_the_weights_still_build_the_exported_network(stored):
    model = open_model(stored / "model")
    (window,) = sample_inputs(model, 1)
    np.testing.assert_allclose(
        TorchRunner(load_network(model))(*window), OnnxRunner(model.read(GRAPH))(*window), atol=1e-4
    )


def test_the_gateway_goes_on_where_it_stopped(stored, broker):
    expected, config = json.loads((stored / "expected.json").read_text()), (stored / "site.toml").read_text()
    table = read_files([stored / "readings.csv"], load_site(stored / "site.toml"))
    with Rig(stored, broker, config[config.index("[train]") :]) as rig:
        rig.start().send_rows(table.rows(-2))
        rig.await_stored(expected["readings"])
        rig.until(lambda: rig.retained.get("forecast/deflection-2", {}).get("origin") == "2025-04-14T23:00:00")
        assert_as_recorded(rig.retained["forecast/deflection-2"], stored)
        assert rig.command("alarms", "journal", "--json").startswith(expected["journal"])
        assert "shelved" in rig.command("alarms")
