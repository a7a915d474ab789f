"""From a site's readings to gridded, cleaned and separated rows, ready to cut into windows."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from edgeshm.alarms.offsets import apply_offsets
from edgeshm.arrays import Floats, Ints
from edgeshm.cleaning import Cleaner, CleaningFit
from edgeshm.clock import DAY, MINUTE, format_duration
from edgeshm.errors import InputError
from edgeshm.grid import Grid, choose_grid, to_grid
from edgeshm.roles import usable
from edgeshm.separation import SeparationFit, thermal
from edgeshm.site import Site
from edgeshm.table import Table
from edgeshm_train.cleaning import fit_cleaning
from edgeshm_train.separation import fit_separation

log = logging.getLogger(__name__)

FEWEST_DAYS = 4
_FINEST_STEP, _COARSEST_STEP = MINUTE, DAY // 2
_MOST_CELLS = 200_000_000


@dataclass(frozen=True)
class Dataset:
    """`inputs` is what a network reads and `actual` what it should forecast: the cleaned and the raw readings,
    or both the thermal part."""

    gridded: Table
    grid: Grid
    left_out: dict[str, str]
    cleaning: CleaningFit
    separation: SeparationFit
    cleaned: Floats
    flags: Ints
    inputs: Floats
    actual: Floats

    @property
    def targets(self) -> int:
        return len(self.gridded.columns("target"))


def read_rows(gridded: Table) -> Ints:
    """The rows in which some target has a reading."""
    return np.flatnonzero(~np.isnan(gridded.values[:, : len(gridded.columns("target"))]).all(1))


def cut_at(gridded: Table, share: float) -> int:
    """The row before which `share` of the readings lie. Outages count for nothing."""
    rows = read_rows(gridded)
    return int(rows[int(share * len(rows))]) if share < 1 else len(gridded.times)


def prepare(table: Table, site: Site, fitted_share: float) -> Dataset:
    """`table` has its targets first. Cleaning and separation are fitted on its first `fitted_share`."""
    grid = choose_grid(table, site.step)
    _check_size(table, grid)
    gridded = to_grid(apply_offsets(table, site), grid)
    _check_length(len(read_rows(gridded)), grid)
    kept, left_out = usable(gridded)
    for name, why in left_out.items():
        log.warning("Leaving out '%s': %s.", name, why)
    if left_out:
        slack = dict(zip(gridded.names, grid.slack, strict=True))
        grid = grid.model_copy(update={"slack": tuple(slack[channel.name] for channel in kept)})
        gridded = gridded.select(kept)
        _check_length(len(read_rows(gridded)), grid)

    cut = cut_at(gridded, fitted_share)
    cleaning = fit_cleaning(gridded.rows(stop=cut), grid)
    cleaned, flags = Cleaner(cleaning).run(gridded.values)
    separation = fit_separation(replace(gridded, values=cleaned).rows(stop=cut), grid)
    inputs, actual = cleaned, gridded.values
    if site.train.predict == "thermal":
        inputs = thermal(separation, cleaned)
        actual = np.where(np.isnan(gridded.values), np.nan, inputs)
    return Dataset(gridded, grid, left_out, cleaning, separation, cleaned, flags, inputs, actual)


def _check_size(table: Table, grid: Grid) -> None:
    if not _FINEST_STEP <= grid.step <= _COARSEST_STEP:
        raise InputError(
            f"The time step is {format_duration(grid.step)}, and forecasts need one from 1min to 12h. "
            "Set `step` in site.toml, or give readings taken more often."
        )
    span = int(table.times[-1] - table.times[0])
    if span // grid.step * len(table.channels) > _MOST_CELLS:
        raise InputError(
            f"{span // DAY} days of {len(table.channels)} channels at {format_duration(grid.step)} is more than "
            f"{_MOST_CELLS:,} grid values. Give the recent files only, or set a longer `step` in site.toml."
        )


def _check_length(rows: int, grid: Grid) -> None:
    if rows < FEWEST_DAYS * grid.per_day:
        raise InputError(
            f"Too little data: the targets have {rows / grid.per_day:.1f} days of readings, and training needs "
            f"{FEWEST_DAYS}. Give more files. A few weeks is best."
        )
