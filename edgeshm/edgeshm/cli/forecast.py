"""`edgeshm forecast`."""

from pathlib import Path
from typing import Annotated

import typer

from edgeshm.cli import options

app = typer.Typer()


@app.command("forecast")
def forecast(
    model: options.ModelPath,
    files: options.Files,
    out: Annotated[Path | None, typer.Option("-o", "--out", metavar="forecast.csv", help="Or standard output.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="The first origin.")] = None,
    every: Annotated[str | None, typer.Option(metavar="7h", help="The time between origins.")] = None,
    config: options.Config = None,
) -> None:
    """Forecast from the files' last time, or from each of many origins."""
    import sys

    from edgeshm.atomic import replacing
    from edgeshm.files import read_files
    from edgeshm.files.paths import refuse_overwriting
    from edgeshm.folder import open_model
    from edgeshm.forecasting.offline import forecast_table, write_forecasts
    from edgeshm.site import load_site
    from edgeshm_export import open_runner

    refuse_overwriting(files, out)
    site, trained = load_site(config), open_model(model)
    runner = open_runner(trained, lambda fault: print(fault, file=sys.stderr))
    table = read_files(files, site)
    forecasts = forecast_table(site, trained, runner, table, start, every)
    if out is None:
        write_forecasts(forecasts, table.zone, sys.stdout)
        return
    with replacing(out) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        write_forecasts(forecasts, table.zone, file)
