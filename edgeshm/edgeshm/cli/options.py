"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Logger files, folders or globs.")]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A folder written by `edgeshm train`.")]
Config = Annotated[Path | None, typer.Option("--config", metavar="site.toml", help="The site's settings.")]
Targets = Annotated[list[str] | None, typer.Option("--target", metavar="NAME", help="A channel or glob to forecast.")]
Drivers = Annotated[
    list[str] | None, typer.Option("--driver", metavar="NAME", help="A channel or glob that explains the targets.")
]
