"""How fast the monitor is, on a simulated year of 10-minute readings from 100 channels.

python benchmarks/alarm_speed.py FOLDER

The first run trains a model in FOLDER. Where River is installed, its online regression on the temperatures, with a
Page-Hinkley test on the residual, takes the first month of the same readings.
"""

import argparse
import importlib.util
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from edgeshm.files.writing import write_table
from edgeshm.model import open_model
from edgeshm.monitor import Monitor
from edgeshm.monitor.replay import replay
from edgeshm.readings import Table
from edgeshm.readings.time import SECOND
from edgeshm.site import Site
from edgeshm_train.simulation import simulate

TRAINED, MONTH, TARGETS = 40 * 144, 30 * 144, 96


def edgeshm(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "edgeshm", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def river_seconds(table: Table) -> float:
    from river import drift, linear_model

    pairs = [(linear_model.LinearRegression(), drift.PageHinkley()) for _ in range(TARGETS)]
    rows = np.nan_to_num((table.values - np.nanmean(table.values, axis=0)) / np.nanstd(table.values, axis=0)).tolist()
    start = time.perf_counter()
    for row in rows:
        drivers = dict(enumerate(row[TARGETS:]))
        for reading, (regression, test) in zip(row, pairs, strict=False):
            test.update(reading - regression.predict_one(drivers))
            regression.learn_one(drivers, reading)
    return time.perf_counter() - start


def intake(limit: float, batch: int, count: int) -> float:
    """Readings a second, from 500 channels of unit noise that each have a limit and report every second."""
    monitor = Monitor(Site.model_validate({"channels": {f"S{n}": {"limits": [{"above": limit}]} for n in range(500)}}))
    seconds, columns = np.divmod(np.arange(count), 500)
    times, values = seconds * SECOND, np.random.default_rng(0).normal(size=count)
    start = time.perf_counter()
    for at in range(0, count, batch):
        monitor.read(times[at : at + batch], columns[at : at + batch], values[at : at + batch])
    return count / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    table = simulate(days=40 + 365, targets=TARGETS, drivers=4, seed=5, faults=True)
    model, year, config = folder / "model", folder / "year.csv", folder / "site.toml"
    if not (model / "model.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_table(table.rows(stop=TRAINED), folder / "past.csv")
        write_table(table.rows(start=TRAINED), year)
        edgeshm("train", folder / "past.csv", "-o", model, "--epochs", 1)
        edgeshm("export", model)
    low, high = np.nanquantile(table.values, (0.002, 0.998), axis=0)
    limits = (
        f"[channels.{table.names[n]}]\nlimits = [{{ below = {low[n]}, above = {high[n]} }}]\n" for n in range(TARGETS)
    )
    config.write_text("".join(limits))

    command = ("replay", model, year, "-o", folder / "events.jsonl")
    print(f"edgeshm replay, a year: {edgeshm(*command):.1f} s")
    print(f"the same, with limits within reach of every target: {edgeshm(*command, '--config', config):.1f} s")
    month, opened, start = table.rows(TRAINED, TRAINED + MONTH), open_model(model), time.perf_counter()
    list(replay(Site(), opened, None, month))
    print(f"a month in memory: {time.perf_counter() - start:.2f} s")
    if importlib.util.find_spec("river"):
        print(f"River, the same month: {river_seconds(month):.2f} s")
    print(f"readings a second, in batches of 5,000: {intake(9, 5000, 2_000_000):,.0f}")
    print(f"the same, all past their limits: {intake(-9, 5000, 500_000):,.0f}")
    print(f"one at a time: {intake(9, 1, 10_000):,.0f}")


if __name__ == "__main__":
    main()
