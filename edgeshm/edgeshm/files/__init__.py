"""Reading logger files."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeshm.clock import parse_time
from edgeshm.quantities import unit_in
from edgeshm.roles import choose_channels, infer_roles
from edgeshm.site import Site
from edgeshm.table import Channel, Table


def read_files(paths: Sequence[Path], site: Site, *, keep_strays: bool = False) -> Table:
    with Path(paths[0]).open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    zone = site.timezone or ("UTC" if rows[0][0].endswith(("Z", "+00:00")) else None)
    times = np.array([parse_time(row[0], zone) for row in rows])
    values = np.array([[float(cell or "nan") for cell in row[1:]] for row in rows])
    channels = [Channel(name, unit=unit_in(name)) for name in header[1:]]
    roles = infer_roles(channels, [""] * len(channels))
    return Table(times, values, tuple(replace(c, role=r) for c, (r, _) in zip(channels, roles, strict=True)), zone)


def read_chosen(
    paths: Sequence[Path], site: Site, targets: Sequence[str] | None, drivers: Sequence[str] | None
) -> Table:
    return choose_channels(read_files(paths, site), targets, drivers)
