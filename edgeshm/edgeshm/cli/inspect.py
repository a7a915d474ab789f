"""`edgeshm inspect`."""

import json
import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from edgeshm.cli.options import Config, Files

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command("inspect")
def inspect(
    files: Files,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    init: Annotated[Path | None, typer.Option(metavar="site.toml", help="Write a commented site.toml to edit.")] = None,
    config: Config = None,
) -> None:
    """Show how logger files are understood: channels, roles, units, coverage and troubles."""
    from edgeshm.atomic import write_atomically
    from edgeshm.errors import InputError
    from edgeshm.files import overview
    from edgeshm.files.reader import read_record
    from edgeshm.files.starter import starter_site
    from edgeshm.site import load_site

    if init is not None and init.is_file():
        raise InputError(f"{init} already exists and may hold your limits. Give --init a new name.")
    site = load_site(config)
    record = read_record(files, site)
    channels = overview.overview(record)
    if init is not None:
        write_atomically(init, starter_site(record.table, channels, site).encode())
        log.info("Wrote %s. Check its roles, add limits, and pass it with --config.", init)
    # A terminal or pipe in an older encoding has no sparklines or Chinese, and that must not stop the command.
    encoding = sys.stdout.encoding or "utf-8"
    if as_json:
        print(json.dumps(overview.as_json(record, channels), ensure_ascii=encoding != "utf-8", indent=2))
    else:
        print(overview.as_text(record, channels).encode(encoding, "replace").decode(encoding))
