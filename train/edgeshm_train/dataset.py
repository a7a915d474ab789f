"""From a site's readings to gridded, cleaned and separated rows, ready to cut into windows."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgeshm.arrays import Floats, Ints
from edgeshm.errors import InputError
from edgeshm.files.diagnostics import diagnose
from edgeshm.files.screening import EXCLUDED, screened
from edgeshm.forecast.cleaning import Cleaner
from edgeshm.forecast.jumps import JUMP, find_bursts
from edgeshm.forecast.separation import thermal
from edgeshm.model.manifest import CleaningFit, SeparationFit
from edgeshm.readings import Channel, Table
from edgeshm.readings.disturbances import Disturbances
from edgeshm.readings.grid import Grid, choose_grid, to_grid
from edgeshm.readings.swing import daily_ranges
from edgeshm.readings.time import DAY, MINUTE, format_duration
from edgeshm.site import Site
from edgeshm_train.cleaning import fit_cleaning
from edgeshm_train.separation import fit_separation

log = logging.getLogger(__name__)

FEWEST_DAYS = 4
_FINEST_STEP, _COARSEST_STEP = MINUTE, DAY // 2
_FEWEST_STILL, _FEWEST_BURST_DAYS = 24, 3
_MOST_CELLS = 200_000_000


@dataclass(frozen=True)
class Dataset:
    """`inputs` is what a network reads and `actual` what it should forecast: the cleaned and the raw readings,
    or both the thermal part. The `disturbances` have been taken out of all of them."""

    gridded: Table
    grid: Grid
    left_out: dict[str, str]
    cleaning: CleaningFit
    separation: SeparationFit
    cleaned: Floats
    flags: Ints
    inputs: Floats
    actual: Floats
    still: dict[str, float]
    disturbances: Disturbances

    @property
    def targets(self) -> int:
        return len(self.gridded.columns("target"))


def read_rows(gridded: Table) -> Ints:
    """The rows in which some target has a reading."""
    return np.flatnonzero(~np.isnan(gridded.values[:, : len(gridded.columns("target"))]).all(1))


def cut_at(gridded: Table, share: float) -> int:
    """The row before which `share` of the readings lie. Outages are not counted."""
    rows = read_rows(gridded)
    return int(rows[int(share * len(rows))]) if share < 1 else len(gridded.times)


def prepare(table: Table, site: Site, fitted_share: float, *, screen: bool = False) -> Dataset:
    """`table` has its targets first. Cleaning and separation are fitted on its first `fitted_share`.
    To `screen` it for junk and steps takes the whole record, so experiments that must be causal do not."""
    grid = choose_grid(table, site.step)
    _check_size(table, grid)
    if screen:
        gridded, disturbances = screened(table, site, grid)
    else:
        gridded, disturbances = to_grid(site.without_excluded(site.usable(table)), grid), Disturbances()
    _check_length(len(read_rows(gridded)), grid, site)
    gridded = disturbances.without_steps(gridded)
    kept, left_out = worth_training(gridded, site)
    for name, why in left_out.items():
        log.warning("Leaving out '%s': %s.", name, why)
    still = _still_gauges(gridded, left_out)
    if left_out:
        slack = dict(zip(gridded.names, grid.slack, strict=True))
        grid = grid.model_copy(update={"slack": tuple(slack[channel.name] for channel in kept)})
        gridded = gridded.select(kept)
        _check_length(len(read_rows(gridded)), grid, site)

    cut = cut_at(gridded, fitted_share)
    possible = replace(gridded, values=site.validity(kept, table.zone).possible_only(gridded.values))
    cleaning = fit_cleaning(possible.rows(stop=cut), grid)
    cleaned, flags = Cleaner(cleaning).run(possible.values)
    separated = gridded.columns("target").tolist() if site.train.predict == "thermal" else []
    separation = fit_separation(replace(gridded, values=cleaned).rows(stop=cut), grid, separated)
    inputs, actual = cleaned, possible.values
    if site.train.predict == "thermal":
        inputs = thermal(separation, cleaned)
        actual = np.where(np.isnan(actual), np.nan, inputs)
    return Dataset(
        gridded,
        grid,
        left_out,
        cleaning,
        separation,
        cleaned,
        flags,
        inputs,
        actual,
        still,
        disturbances.of([one.name for one in kept]),
    )


def describe_bursts(dataset: Dataset) -> Iterator[str]:
    """A sentence for each target whose bursts come so often that screening took them for its habit."""
    per_day = dataset.grid.per_day
    for name, values in zip(dataset.gridded.names[: dataset.targets], dataset.cleaned.T, strict=False):
        rows = np.flatnonzero(~np.isnan(values))
        ranges = daily_ranges(values[rows], per_day) if per_day >= 4 else ()
        if len(ranges) and (swing := float(np.median(ranges))):
            is_burst, _ = find_bursts(values[rows], rows, JUMP * swing, per_day)
            if (days := len(np.unique(dataset.gridded.times[rows[is_burst]] // DAY))) > _FEWEST_BURST_DAYS:
                yield (
                    f"'{name}' jumped far and came back on {days} days. Forecasts leave such bursts out, but its "
                    "scores count them. Check the gauge."
                )


def _still_gauges(gridded: Table, left_out: Collection[str]) -> dict[str, float]:
    """The value of each left-out target that kept it for most of training, and to the end."""
    still = {}
    for channel, values in zip(gridded.channels, gridded.values.T, strict=True):
        if channel.name in left_out and channel.role == "target":
            seen = values[~np.isnan(values)]
            if len(seen) >= _FEWEST_STILL and np.isclose(seen, seen[-1], rtol=1e-9, atol=0).mean() > 0.7:
                still[channel.name] = float(f"{seen[-1]:.12g}")
    return still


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


def _check_length(rows: int, grid: Grid, site: Site) -> None:
    if rows < FEWEST_DAYS * grid.per_day:
        raise InputError(
            f"Too little data: the targets have {rows / grid.per_day:.1f} days of readings, and training needs "
            f"{FEWEST_DAYS}. Give more files{EXCLUDED * bool(site.exclude)}. A few weeks is best."
        )


def worth_training(gridded: Table, site: Site) -> tuple[tuple[Channel, ...], dict[str, str]]:
    """The channels to train on, and why each of the others is left out."""
    left_out, validity = {}, site.validity(gridded.channels, gridded.zone)
    for column, (channel, values) in enumerate(zip(gridded.channels, gridded.values.T, strict=True)):
        found = diagnose(gridded.times, values, validity.is_impossible(column, values), gridded.zone)
        if hopeless := [str(diagnostic) for diagnostic in found if diagnostic.hopeless]:
            left_out[channel.name] = "; ".join(hopeless)
    kept = tuple(channel for channel in gridded.channels if channel.name not in left_out)
    if left_out and not any(channel.role == "target" for channel in kept):
        reasons = "; ".join(f"'{name}' is {why}" for name, why in list(left_out.items())[:5])
        raise InputError(f"No target has usable readings: {reasons}. Give other files, or name another with --target.")
    return kept, left_out
