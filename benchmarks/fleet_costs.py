"""What one simulated site costs `edgeshm fleet train` on one core, and what a fleet of unchanged ones costs.

python benchmarks/fleet_costs.py 20x365 100x365 --unchanged 1000
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from edgeshm.files.writing import write_table
from edgeshm.readings.time import DAY
from edgeshm_train.simulation import simulate

NEW_DAYS = 14
ONE_CORE = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def measure(what: str, fleet: Path) -> None:
    """The CPU time includes the worker's. The memory is that of the largest process."""
    command, began = [sys.executable, "-m", "edgeshm", "fleet", "train", str(fleet)], time.perf_counter()
    with subprocess.Popen(command, env=ONE_CORE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as run:
        assert run.stdout is not None
        printed = run.stdout.read()
        _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit(printed)
    outcome = next(line for line in printed.splitlines() if "Errors are" in line).partition(".")[0]
    cpu, wall = usage.ru_utime + usage.ru_stime, time.perf_counter() - began
    print(f"{what}: {outcome}, {cpu:.1f} CPU s, {wall:.1f} s, {usage.ru_maxrss / 1024:.0f} MB", flush=True)


def megabytes(folder: Path) -> str:
    return f"{sum(path.stat().st_size for path in folder.iterdir()) / 1e6:.1f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", nargs="+", metavar="CHANNELSxDAYS")
    parser.add_argument("--unchanged", type=int, default=0, metavar="N", help="Copies of each site to skip.")
    arguments = parser.parse_args()
    for size in arguments.sites:
        channels, days = map(int, size.split("x"))
        table = simulate(days=days, targets=channels - 2, drivers=2, faults=True, seed=channels)
        older = table.until(int(table.times[-1]) - NEW_DAYS * DAY)
        with tempfile.TemporaryDirectory() as fleet:
            site = Path(fleet, "site")
            write_table(older, site / "data" / "older.csv")
            (site / "site.toml").touch()
            measure(f"{size}, first training", site.parent)
            write_table(table.rows(start=len(older.times)), site / "data" / "newer.csv")
            measure(f"{size}, retraining with a trial", site.parent)
            print(f"{size}: logger files {megabytes(site / 'data')}, model {megabytes(site / 'model')}")
            for copy in range(1, arguments.unchanged):
                shutil.copytree(site, site.with_name(f"copy-{copy}"), copy_function=os.link)
            measure(f"{size}, nothing new", site.parent)


if __name__ == "__main__":
    main()
