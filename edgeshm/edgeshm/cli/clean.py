"""`edgeshm clean`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from edgeshm.cli.options import Config, Drivers, Files, Targets

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command("clean")
def clean(
    files: Files,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="cleaned.csv", help="The cleaned readings.")],
    target: Targets = None,
    driver: Drivers = None,
    separate: Annotated[
        bool, typer.Option("--separate", help="Add each target's thermal and live-load parts.")
    ] = False,
    changes: Annotated[Path | None, typer.Option(metavar="changes.csv", help="List every repair and fill.")] = None,
    config: Config = None,
) -> None:
    """Put readings on a regular grid, repair spikes and fill short gaps."""
    import numpy as np

    from edgeshm.cleaning import FILLED, MASKED, REPAIRED, Cleaner
    from edgeshm.clock import format_duration
    from edgeshm.errors import InputError
    from edgeshm.files.paths import refuse_overwriting
    from edgeshm.files.reader import read_record
    from edgeshm.files.writing import write_changes, write_table
    from edgeshm.grid import choose_grid, to_grid
    from edgeshm.roles import chosen
    from edgeshm.separation import with_parts
    from edgeshm.site import load_site

    refuse_overwriting(files, output, changes)
    site = load_site(config)
    table = read_record(files, site, lambda channels: chosen(channels, target, driver)).table
    if not table.channels:
        raise InputError("Every channel is ignored. Name some with --target; `edgeshm inspect` lists them.")
    grid = choose_grid(table, site.step)
    table = to_grid(table, grid)

    from edgeshm_train.cleaning import fit_cleaning
    from edgeshm_train.separation import fit_separation

    values, flags = Cleaner(fit_cleaning(table, grid)).run(table.values)
    cleaned = replace(table, values=values)
    write_table(with_parts(cleaned, fit_separation(cleaned, grid)) if separate else cleaned, output)
    if changes is not None:
        write_changes(table, values, flags, changes)
    repaired, filled, masked = (np.count_nonzero(flags == flag) for flag in (REPAIRED, FILLED, MASKED))
    log.info(
        f"Wrote {len(values):,} steps of {format_duration(grid.step)} to {output}. "
        f"Readings repaired: {repaired:,}. Gaps filled: {filled:,}. Left empty: {masked:,}."
    )
