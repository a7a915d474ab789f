"""`edgeshm demo`. It drives every stage, so it belongs to the command line."""

from pathlib import Path
from typing import Annotated

import typer

from edgeshm.cli import options

app = typer.Typer()


@app.command("demo")
def demo(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="Your logger files. Without, a simulated bridge.")
    ] = None,
    target: options.Targets = None,
    driver: options.Drivers = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FOLDER", help="A new folder. By default a temporary one.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(min=0, max=3600, help="How long the stream lasts: 20 at a terminal, else 6.")
    ] = None,
    config: options.Config = None,
) -> None:
    """Train, export, start a broker and a gateway on this machine, and watch forecasts and an alarm arrive."""
    # Imported now, so that a missing extra is reported before the training and not after it.
    import amqtt  # noqa: F401

    from edgeshm.cli.demo.steps import walk_through
    from edgeshm.site import load_site

    walk_through(files, load_site(config), target, driver, output, seconds)
