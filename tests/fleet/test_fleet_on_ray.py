"""A real two-node Ray cluster on loopback."""

import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec

import pytest

from edgeshm.model import open_model
from edgeshm_export import open_runner
from fleet_rig import readings, two_nodes, until, write_site

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs Ray: pip install '.[fleet]'")
psutil = pytest.importorskip("psutil")


def is_working(raylet):
    """Ray puts a worker's task in its process title."""
    with suppress(psutil.Error):
        return any("ray::_attempt" in " ".join(child.cmdline()) for child in psutil.Process(raylet).children(True))


def test_a_fleet_survives_the_loss_of_a_node_and_compare_uses_the_same_cluster(tmp_path):
    fleet = tmp_path / "fleet"
    for seed, name in enumerate(("east", "west")):
        write_site(fleet / name, readings(seed), 8)
    write_site(fleet / "short", readings(), 2)
    write_site(tmp_path / "hurried" / "site", readings(), 30, '[fleet]\ntimeout = "1s"\n')
    (tmp_path / "recipe.toml").write_text('title = "Own"\nmodels = ["linear"]\nprotocols = "time"\n')

    with two_nodes() as cluster:

        def start(*words):
            command = [sys.executable, "-m", "edgeshm", *map(str, words), "--ray", cluster.address]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            return subprocess.Popen(command, env=cluster.environment, **pipes)

        with start("fleet", "train", fleet) as training:
            try:
                # Only the second node has a GPU, so the first job must go there, and its retry cannot.
                until(lambda: is_working(cluster.second_raylet) or training.poll() is not None)
                cluster.kill_second_node()
                table, log = training.communicate(timeout=200)
            finally:
                training.kill()
        with start("fleet", "train", tmp_path / "hurried") as hurried:
            assert "did not finish in 1 s" in hurried.communicate(timeout=100)[0]
        data = fleet / "east" / "data"
        with start("compare", data, "-o", tmp_path / "out", "--recipe", tmp_path / "recipe.toml") as comparing:
            scores, compare_log = comparing.communicate()

    assert training.returncode == 1, log
    assert "A worker was lost" in log
    assert "1 failed, 2 trained" in table
    assert "short: failed. Too little data" in table
    assert "A worker was lost, so it took" in (fleet / "fleet.html").read_text("utf-8")
    for name in ("east", "west"):
        model = open_model(fleet / name / "model")
        assert model.id in table
        open_runner(model, pytest.fail)
    assert comparing.returncode == 0, compare_log
    assert "linear" in scores.lower()
