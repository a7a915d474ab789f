"""`edgeshm replay`."""

from pathlib import Path
from typing import Annotated

import typer

from edgeshm.cli import options

app = typer.Typer()


@app.command("replay")
def replay(
    model: options.ModelPath,
    files: options.Files,
    out: Annotated[Path | None, typer.Option("-o", "--out", metavar="events.jsonl", help="Or standard output.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Earlier rows are history.")] = None,
    timeline: Annotated[Path | None, typer.Option(metavar="page.html", help="Also write a timeline page.")] = None,
    config: options.Config = None,
) -> None:
    """Write the events that a gateway would publish for these readings."""
    import sys

    from edgeshm.alarms.review import review, summary
    from edgeshm.atomic import write_atomically
    from edgeshm.clock import parse_time
    from edgeshm.files import read_files
    from edgeshm.files.paths import refuse_overwriting
    from edgeshm.folder import open_model
    from edgeshm.forecasting.archive import archived_weather
    from edgeshm.monitor import playback
    from edgeshm.site import load_site
    from edgeshm_export import open_runner

    refuse_overwriting(files, out, timeline)
    site, trained = load_site(config), open_model(model)
    runner = open_runner(trained, lambda fault: print(fault, file=sys.stderr))
    table = read_files(files, site, keep_strays=True)
    first = parse_time(start, table.zone) if start else None
    events = list(playback.replay(site, trained, runner, table, first, archived_weather(site, table.zone)))
    lines = b"".join(event.to_json(table.zone) + b"\n" for event in events)
    if out:
        write_atomically(out, lines)
    else:
        sys.stdout.buffer.write(lines)
    reviewed = review(site, trained, table, first, events)
    if timeline:
        from edgeshm.alarms.timeline import timeline_page

        write_atomically(timeline, timeline_page(reviewed).encode())
    print(summary(reviewed), file=sys.stdout if out else sys.stderr)
