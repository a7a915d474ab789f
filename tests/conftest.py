import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from edgeshm.files.writing import write_table
from edgeshm.readings.time import MINUTE
from edgeshm_train.simulation import simulate
from weather_server import WeatherServer

pytest_plugins = ["brokers"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

TRAINED_DAYS = 24


def run_edgeshm(*arguments, expect=0):
    done = subprocess.run([sys.executable, "-m", "edgeshm", *map(str, arguments)], capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stderr
    return done


@pytest.fixture(scope="session")
def edgeshm():
    """Runs the command line and checks its exit status: `edgeshm("forecast", ..., expect=2).stderr`."""
    return run_edgeshm


@pytest.fixture(scope="session")
def bridge():
    """30 simulated days at 30 minutes: three targets and two temperatures."""
    return simulate(days=30, targets=3, step=30 * MINUTE, seed=1)


@pytest.fixture(scope="session")
def bridge_csv(bridge, tmp_path_factory):
    path = tmp_path_factory.mktemp("bridge") / "bridge.csv"
    write_table(bridge, path)
    return path


@pytest.fixture(scope="session")
def model_folder(bridge, tmp_path_factory):
    """The default model, trained on the first 24 days of `bridge` and exported. Copy it before changing it.

    EDGESHM_TEST_MODEL names a folder to keep it in, so that an install with no torch can use one made earlier.
    """
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder = Path(os.environ.get("EDGESHM_TEST_MODEL", shared / "model"))
    with FileLock(f"{folder}.lock"):
        if not (folder / "model.onnx").exists():
            past = tmp_path_factory.mktemp("past") / "past.csv"
            write_table(bridge.rows(stop=TRAINED_DAYS * 48), past)
            run_edgeshm("train", past, "-o", folder, "--epochs", 1)
            run_edgeshm("export", folder, "--precision", "fp32")
    return folder


@pytest.fixture
def weather_server(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with WeatherServer() as server:
        yield server
