"""Records what this release stores, from simulated readings: `PYTHONPATH=tests python tests/stored/record.py`.

Run it once for each release. The archives of earlier releases are never changed.
"""

import json
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from edgeshm.files.writing import write_table
from edgeshm.readings.time import HOUR
from edgeshm_device.mqtt.embedded import embedded_broker
from edgeshm_export.graphs import export_graphs
from edgeshm_train.simulation import simulate
from edgeshm_train.training import train
from gateway_rig import Rig

SETTINGS = """
[train]
model = "compact"
sizes = { width = 8, feed_forward = 8 }

[storage]
reserve_mb = 0

[channels."strain-1"]
limits = [{ level = 2, above = 5000 }]
"""


def record(folder, broker):
    table = simulate(days=14, targets=2, drivers=1, step=HOUR, seed=7)
    table.values[12 * 24 + 5, 0] = 6000
    write_table(table, folder / "readings.csv")
    with Rig(folder, broker, SETTINGS, mqtt='protocol = "3.1.1"') as rig:
        model = train(table.rows(stop=12 * 24), rig.site, folder / "model")
        export_graphs(model, "fp32")
        rig.start(model.folder).send_rows(table.rows(12 * 24, 13 * 24))
        rig.await_stored(3 * 24)
        rig.command("alarms", "shelve", "strain-1", "--for", "7d", "--why", "a test", "--who", "tester")
        journal = rig.command("alarms", "journal", "--json")
        rig.send_rows(table.rows(13 * 24, 14 * 24 - 1))
        rig.await_stored(3 * 47)
        # The state is kept as it is one row before the end, and the forecast as it is at the end.
        rig.stop()
        shutil.copytree(rig.state, folder / "kept")
        rig.start(model.folder).send_rows(table.rows(14 * 24 - 1))
        rig.until(lambda: rig.retained.get("forecast/deflection-2", {}).get("origin") == "2025-04-14T23:00:00")
        expected = {"journal": journal, "readings": 3 * 48, "forecast": rig.retained["forecast/deflection-2"]}
    shutil.rmtree(rig.state)
    (folder / "kept").rename(rig.state)
    (folder / "expected.json").write_text(json.dumps(expected))
    rig.config.write_text(rig.config.read_text().replace(broker, "mqtt://BROKER"))
    for report in folder.rglob("report.html"):
        report.unlink()


with tempfile.TemporaryDirectory() as scratch, embedded_broker() as url:
    record(Path(scratch), url)
    shutil.make_archive(str(Path(__file__).with_name(version("edgeshm"))), "zip", scratch)
