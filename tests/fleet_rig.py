"""Simulated fleets, jobs that workers can import, and a Ray cluster that never leaves loopback."""

import logging
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from edgeshm.errors import InputError
from edgeshm.readings.time import HOUR

QUICK = '[train]\nmodel = "seasonal"\n[fleet]\nprecision = "fp32"\n'


def readings(seed=3, targets=2):
    from edgeshm_train.simulation import simulate

    return simulate(days=30, targets=targets, drivers=1, step=HOUR, seed=seed)


def write_site(folder, table, days, settings=QUICK):
    from edgeshm.files.writing import write_table

    write_table(table.rows(stop=round(days * 24)), folder / "data" / "logger.csv")
    (folder / "site.toml").write_text(settings, "utf-8")
    return folder


def obey(order):
    """A job that does as it is told."""
    match order:
        case ("die once", marker) if not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
        case "pid":
            return os.getpid()
        case "refuse":
            raise InputError("No good.")
        case "break":
            return {}["key"]
        case "warn":
            logging.getLogger("edgeshm.files").warning("Mind the gap.")
        case ("environment", name):
            return os.environ[name]
    return "done"


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


class TwoNodes:
    """`environment` lets a command join the cluster."""

    def __init__(self, process, environment):
        self._process, self.environment = process, environment
        self.address, raylet = process.stdout.readline().split()
        self.second_raylet = int(raylet)

    def kill_second_node(self):
        print("kill", file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "killed\n"


@contextmanager
def two_nodes():
    """A head with one core, and a second node with one core and a pretended GPU."""
    # Ray's socket paths must be shorter than pytest's folders are.
    with tempfile.TemporaryDirectory(prefix="ray") as scratch:
        joining = os.environ | {"RAY_TMPDIR": scratch, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        # With the first, Ray binds to 127.0.0.1, and does not find its address by aiming a socket at a public server.
        own = joining | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
        own.pop("CUDA_VISIBLE_DEVICES", None)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, Path(__file__)], env=own, **pipes) as process:
            yield TwoNodes(process, joining)


def _serve_two_nodes():
    from unittest.mock import patch

    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    node = {
        "node_ip_address": "127.0.0.1",
        "num_cpus": 1,
        "object_store_memory": 80 << 20,
        "include_log_monitor": False,
    }
    node["resources"] = {"TPU": 0}  # finding a TPU makes Ray ask the cloud's metadata server about it
    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300, "health_check_failure_threshold": 3}
    cluster = Cluster()
    try:
        # Even with the dashboard and usage statistics off, Ray's API server probes cloud metadata addresses and
        # reports that statistics are off. Jobs do not need it, so it is never started.
        with patch.object(Node, "start_api_server"):
            cluster.add_node(**node, include_dashboard=False, no_monitor=True, _system_config=quick)
        second = cluster.add_node(**node, num_gpus=1)
        print(cluster.address, second.all_processes["raylet"][0].process.pid, flush=True)
        for _ in sys.stdin:
            cluster.remove_node(second, allow_graceful=False)
            print("killed", flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _serve_two_nodes()
