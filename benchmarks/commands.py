"""The time and peak memory of every command and API call, on fresh simulated sites read every 10 minutes. Linux only.

    python benchmarks/commands.py [small] [medium] [large]

Each runs once in a new process, so start-up counts. `demo` and `compare` run on the small site only.
It needs Mosquitto and its clients.
"""

import getpass
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path

from tabulate import tabulate

from edgeshm_device.mqtt.embedded import free_port

SITES = {"small": (5, 30), "medium": (100, 365), "large": (500, 730)}
EDGESHM = [sys.executable, "-m", "edgeshm"]

# In its own process, because a child's peak memory starts from its parent's.
SIMULATE = """
import sys; from pathlib import Path
from edgeshm.files.writing import write_table
from edgeshm_train.simulation import simulate
channels, days, seed = map(int, sys.argv[1:])
table = simulate(days=days + 1, targets=channels - channels // 5, drivers=channels // 5, seed=seed, faults=True)
table.values.round(4, out=table.values)
write_table(table.rows(stop=-144), Path("readings.csv"))
write_table(table.rows(start=-144), Path("next-day.csv"))
"""
API = """
import sys, time
from edgeshm import api
readings = None if sys.argv[1].startswith(("read", "load")) else api.read("readings.csv")
model = api.load("model") if sys.argv[1].startswith("Model") else None
began = time.perf_counter()
eval(sys.argv[1].replace("Model", "model"), vars(api) | globals())
print(time.perf_counter() - began)
"""


def timed(command: list, *, own_time: bool = False, allowed: tuple = (0,)) -> str:
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=errors, stdin=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        out.seek(0), errors.seek(0)
        if process.returncode not in allowed:
            sys.exit(f"{command} failed: {errors.read().decode()[-2000:]}")
        return figure(float(out.read().split()[-1]) if own_time else seconds, usage.ru_maxrss)


def figure(seconds: float, kilobytes: int) -> str:
    return f"{seconds:.{1 if seconds >= 10 else 2}f} s, {kilobytes / 1024:.0f} MB"


def command(words: str, **options: object) -> tuple[str, str]:
    name = words.split()[:2] if words.startswith(("fleet", "alarms a")) else words.split()[:1]
    return " ".join(name), timed([*EDGESHM, *words.split()], **options)


def host_commands(site: str) -> Iterator[tuple[str, str]]:
    yield command("--help")
    yield command("inspect readings.csv")
    yield command("clean readings.csv -o cleaned.csv")
    yield command("trend readings.csv")
    yield command("train readings.csv -o model")
    yield command("export model")
    yield command("bench model --seconds 0")
    yield command("forecast model readings.csv -o forecast.csv")
    yield command("replay model readings.csv -o events.jsonl")
    calls = ["read('readings.csv')", "load('model')", "Model.forecast(readings)", "Model.replay(readings)"]
    if site == "small":
        yield command("compare readings.csv -o compared --model informer-senet --epochs 1")
        yield command("demo")
        Path("fleet/one/data").mkdir(parents=True)
        Path("fleet/one/site.toml").write_text('name = "one"\n')
        shutil.copy("readings.csv", "fleet/one/data")
        yield command("fleet train fleet")
        calls.append("train(readings, 'other-model')")
    for call in calls:
        yield f"api.{call.partition('(')[0]}", timed([sys.executable, "-c", API, call], own_time=True)


def gateway_commands(days: int) -> Iterator[tuple[str, str]]:
    port, both = free_port(), "--config site.toml --state state"
    lines = f"listener {port} 127.0.0.1", "allow_anonymous true", "max_queued_messages 0", f"user {getpass.getuser()}"
    Path("mosquitto.conf").write_text("\n".join(lines) + "\n")
    limit = '[channels."strain-1"]\nlimits = [{ below = 1e6 }]\n'
    Path("site.toml").write_text(f'name = "bench"\n[mqtt]\nbroker = "mqtt://127.0.0.1:{port}"\n{limit}')
    with ExitStack() as running:

        def spawn(*words: str) -> subprocess.Popen:
            process = running.enter_context(subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
            running.callback(process.terminate)
            return process

        spawn(shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", "mosquitto.conf")
        time.sleep(0.5)
        statuses = spawn("mosquitto_sub", "-h", "127.0.0.1", "-p", str(port), "-t", "edgeshm/bench/status", "-W", "300")
        began = time.perf_counter()
        gateway = spawn(*EDGESHM, "run", "model", *both.split())
        statuses.stdout.readline()
        online = time.perf_counter() - began
        yield command("publish next-day.csv --speed 0 --config site.toml")
        while not json.loads(statuses.stdout.readline())["readings"]:
            pass
        peak = int(Path(f"/proc/{gateway.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        yield "run (until online)", figure(online, peak)
        yield command(f"alarms {both}")
        yield command(f"alarms acknowledge strain-1 {both}")
        yield command(f"doctor --listen 0 {both}", allowed=(0, 1))
        yield command(f"extract -o stored.parquet {both}")
        yield command(f"report -o month.html --month {datetime(2025, 4, 1) + timedelta(days):%Y-%m} {both}")
        yield command("fleet status --config site.toml", allowed=(0, 1))
        # `auto` never chooses int8 for the default model, so this is always a new edition.
        subprocess.run([*EDGESHM, "export", "model", "--precision", "int8"], check=True, capture_output=True)
        yield command(f"deploy model {both}")
        yield command(f"rollback {both}")
    yield command("service model --config site.toml")
    Path("login.toml").write_text('[mqtt]\nusername = "gateway"\n')
    yield command("broker-config -o broker --config login.toml")


def main() -> None:
    sites, rows = sys.argv[1:] or list(SITES), {}
    for site in sites:
        channels, days = SITES[site]
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            subprocess.run(
                [sys.executable, "-c", SIMULATE, *map(str, (channels, days, random.getrandbits(31)))], check=True
            )
            for commands in (host_commands(site), gateway_commands(days)):
                for name, measured in commands:
                    print(site, name, measured, file=sys.stderr, flush=True)
                    rows.setdefault(name, {})[site] = measured
    headers = ["", *("{} channels, {} days".format(*SITES[site]) for site in sites)]
    print(tabulate([[f"`{name}`", *map(row.get, sites)] for name, row in rows.items()], headers, "github"))


if __name__ == "__main__":
    main()
