import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeshm.cli.demo.scenario import add_damage, divide
from edgeshm.files.writing import write_table
from edgeshm.readings import Channel
from edgeshm.readings.time import HOUR
from edgeshm.site import Site, load_site
from edgeshm_train.simulation import simulate

pytest.importorskip("amqtt")
pty = pytest.importorskip("pty")


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """The file in which a stand-in for the desktop's browser saves the page that it is sent to."""
    page, script = tmp_path / "opened.html", tmp_path / "save_page.py"
    script.write_text(f"import sys, urllib.request\nurllib.request.urlretrieve(sys.argv[1], {str(page)!r})\n")
    monkeypatch.setenv("BROWSER", f"{sys.executable} {script} %s")
    return page


def test_the_demo_shows_forecasts_then_damage_then_its_alarm(edgeshm, tmp_path, opened):
    (tmp_path / "quick.toml").write_text('step = "30min"\n[train]\nmodel = "compact"\nepochs = 1\n')
    done = edgeshm("demo", "-o", tmp_path / "demo", "--config", tmp_path / "quick.toml", "--seconds", 1)
    assert "90% band" in done.stdout
    assert 0 < done.stdout.index("DAMAGE") < done.stdout.index("limit, level 2")
    assert "Stopped with" in (tmp_path / "demo" / "gateway.log").read_text("utf-8")
    assert (tmp_path / "demo" / "model" / "report.html").stat().st_size > 10_000
    assert not opened.exists()


def test_at_a_terminal_with_ones_own_file_it_opens_the_status_page_and_leaves_the_real_site_alone(tmp_path, opened):
    table = simulate(days=12, targets=1, drivers=1, step=HOUR, faults=True)
    write_table(replace(table, channels=(Channel('应变 "A"/1'), table.channels[1])), tmp_path / "own.csv")
    (tmp_path / "site.toml").write_text(
        'timezone = "Asia/Shanghai"\n[train]\nmodel = "seasonal"\n'
        '[mqtt]\nusername = "real"\npassword_file = "absent"\n[webhook]\nurl_file = "absent"\n'
    )
    options = ["--config", tmp_path / "site.toml", "-o", tmp_path / "demo", "--seconds", "1"]
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "edgeshm", "demo", tmp_path / "own.csv", *options]
    done = subprocess.run(command, stdin=terminal, stdout=terminal, stderr=subprocess.PIPE, text=True)
    shown = os.read(screen, 100_000).decode(errors="replace")
    os.close(screen)
    os.close(terminal)
    assert done.returncode == 0, done.stderr
    assert 'limit, level 2: 应变 "A"/1' in shown
    assert "应变" in opened.read_text("utf-8")
    used = load_site(tmp_path / "demo" / "site.toml")
    assert (used.mqtt.address.hostname, used.mqtt.username, used.webhook) == ("127.0.0.1", None, None)


def test_a_folder_with_files_in_it_is_left_alone(edgeshm, tmp_path):
    (tmp_path / "site.toml").write_text("mine")
    assert "not empty" in edgeshm("demo", "-o", tmp_path, expect=2).stderr
    assert (tmp_path / "site.toml").read_text() == "mine"


@given(st.integers(0, 1000), st.integers(5, 90), st.floats(1e-6, 1e6))
def test_the_simulated_step_always_passes_the_limit(seed, days, scale):
    table = simulate(days=days, targets=2, step=HOUR, seed=seed, faults=True)
    past, coming = divide(replace(table, values=scale * table.values), Site())
    scenario = add_damage(coming)
    readings = scenario.stream.values[:, coming.names.index(scenario.channel.name)]
    damaged = coming.times >= scenario.damaged_at
    assert past.times[-1] < coming.times[0]
    assert np.nanmedian(readings[~damaged]) < scenario.limit < np.nanmedian(readings[damaged])
