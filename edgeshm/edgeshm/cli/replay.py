"""`edgeshm forecast` and `edgeshm replay`, which run a model over files."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgeshm.cli import options

if TYPE_CHECKING:
    from edgeshm.model import TrainedModel
    from edgeshm.model.runner import Runner
    from edgeshm.readings import Table
    from edgeshm.site import Site

app = typer.Typer()


@app.command("forecast")
def forecast(
    model: options.ModelPath,
    files: options.Files,
    out: Annotated[Path | None, typer.Option("-o", "--out", metavar="forecast.csv", help="Or standard output.")] = None,
    start: options.Start = None,
    every: Annotated[str | None, typer.Option(metavar="7h", help="The time between origins.")] = None,
    config: options.Config = None,
) -> None:
    """Forecast from the files' last time, or from each of many origins."""
    from edgeshm.atomic import replacing
    from edgeshm.forecast.output import write_forecasts
    from edgeshm.monitor.replay import forecast_table

    site, trained, runner, table = _open(config, model, files, out)
    forecasts = forecast_table(site, trained, runner, table, start, every)
    if out is None:
        write_forecasts(forecasts, table.zone, sys.stdout)
        return
    with replacing(out) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        write_forecasts(forecasts, table.zone, file)


@app.command("replay")
def replay(
    model: options.ModelPath,
    files: options.Files,
    out: Annotated[Path | None, typer.Option("-o", "--out", metavar="events.jsonl", help="Or standard output.")] = None,
    start: options.Start = None,
    timeline: Annotated[Path | None, typer.Option(metavar="page.html", help="Also write a timeline page.")] = None,
    config: options.Config = None,
) -> None:
    """Write the events that a gateway would publish for these readings."""
    from edgeshm.alarms.episodes import review, summary
    from edgeshm.atomic import write_atomically
    from edgeshm.monitor.replay import replay as replay_table
    from edgeshm.readings.stamps import parse_time

    site, trained, runner, table = _open(config, model, files, out, timeline, raw=True)
    first = parse_time(start, table.zone) if start else None
    events = list(replay_table(site, trained, runner, table, first))
    lines = b"".join(event.to_json(table.zone) + b"\n" for event in events)
    if out:
        write_atomically(out, lines)
    else:
        sys.stdout.buffer.write(lines)
    reviewed = review(site, trained, table, first, events)
    if timeline:
        from edgeshm.pages.timeline import timeline_page

        write_atomically(timeline, timeline_page(reviewed).encode())
    print(summary(reviewed), file=sys.stdout if out else sys.stderr)


def _open(
    config: Path | None, model: Path, files: list[Path], *outputs: Path | None, raw: bool = False
) -> "tuple[Site, TrainedModel, Runner, Table]":
    from edgeshm.files import read_files
    from edgeshm.files.paths import refuse_overwriting
    from edgeshm.model import open_model
    from edgeshm.site import load_site
    from edgeshm_export import open_runner

    refuse_overwriting(files, *outputs)
    site, trained = load_site(config), open_model(model)
    runner = open_runner(trained, lambda fault: print(fault, file=sys.stderr))
    return site, trained, runner, read_files(files, site, raw=raw)
