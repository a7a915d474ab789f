"""Time and memory to bring a large CSV of simulated 1-second readings onto the grid, beside pandas merely parsing it.

python benchmarks/reading.py FOLDER [--gigabytes 1] [--channels 10] [--style iso|us]
"""

import argparse
import os
import subprocess
import sys
import time
from datetime import date, timedelta
from pathlib import Path

import numpy as np

PROGRAMS = {
    "pandas.read_csv, pyarrow engine": "import sys, pandas; pandas.read_csv(sys.argv[1], engine='pyarrow')",
    "edgeshm, read and gridded": """
import sys
from edgeshm.files import read_files
from edgeshm.readings.grid import choose_grid, to_grid
from edgeshm.site import Site
table = read_files([sys.argv[1]], Site())
to_grid(table, choose_grid(table))
""",
}
DATE_STYLES = {"iso": "%Y-%m-%d", "us": "%m/%d/%Y"}


def write_csv(path: Path, size: float, channels: int, style: str) -> None:
    """One simulated day, written again under each following date."""
    seconds = np.arange(86_400)
    noise = np.random.default_rng(0).normal(size=(len(seconds), channels))
    readings = 80 * np.sin(2 * np.pi * seconds / len(seconds))[:, None] + noise
    row = "@ %02d:%02d:%02d" + ",%.3f" * channels + "\n"
    day = "".join(row % (s // 3600, s // 60 % 60, s % 60, *r) for s, r in enumerate(readings.tolist())).encode()
    with path.open("wb") as file:
        file.write(",".join(["time", *(f"S{number}" for number in range(channels))]).encode() + b"\n")
        today = date(2025, 1, 1)
        while file.tell() < size:
            file.write(day.replace(b"@", today.strftime(DATE_STYLES[style]).encode()))
            today += timedelta(days=1)


def measure(program: str, path: Path) -> tuple[float, float, float]:
    """Seconds of wall and processor time, and peak gigabytes, with start-up included."""
    # Arrow sizes its thread pool by OMP_NUM_THREADS, and both sides should have every core.
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-c", program, path], env=environment)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("The reader failed.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to keep the generated file")
    parser.add_argument("--gigabytes", type=float, default=1)
    parser.add_argument("--channels", type=int, default=10)
    parser.add_argument("--style", choices=DATE_STYLES, default="iso")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    path = given.folder / f"readings-{given.gigabytes:g}GB-{given.channels}-{given.style}.csv"
    if not path.exists():
        write_csv(path, given.gigabytes * 1e9, given.channels, given.style)
    for name, program in PROGRAMS.items():
        wall, processor, memory = np.median([measure(program, path) for _ in range(given.repeats)], axis=0)
        print(f"{name:32} {wall:6.2f} s  {processor:6.2f} s of processor  {memory:5.2f} GB")


if __name__ == "__main__":
    main()
