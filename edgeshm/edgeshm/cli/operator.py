"""`edgeshm alarms`: answering a gateway's alarms."""

import getpass
import os
from pathlib import Path
from typing import Annotated

import typer

from edgeshm.cli.options import Config

app = typer.Typer(rich_markup_mode=None)

SERVICE_STATE = Path("/var/lib/edgeshm")

State = Annotated[Path, typer.Option("--state", metavar="FOLDER", help="The gateway's state folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="One JSON object a line.")]
ChannelName = Annotated[str, typer.Argument(metavar="CHANNEL")]
AlarmKind = Annotated[str | None, typer.Option("--kind", help="Only this kind, such as limit or sensor.")]
Who = Annotated[str | None, typer.Option("--who", help="Your name for the journal. By default, your login.")]
Why = Annotated[str, typer.Option("--why", help="Your reason, for the journal.")]


def current_user() -> str:
    return os.environ.get("SUDO_USER") or getpass.getuser()


@app.callback(invoke_without_command=True)
def alarms(
    context: typer.Context, state: State = SERVICE_STATE, as_json: AsJson = False, config: Config = None
) -> None:
    """List, acknowledge and shelve a gateway's alarms, or accept a new baseline."""
    if context.invoked_subcommand is None:
        list_alarms(state, as_json, config)
    else:
        # So that --state means the same before the action as after it.
        context.default_map = {context.invoked_subcommand: {"state": state, "config": config, "as_json": as_json}}


@app.command("list")
def list_alarms(state: State = SERVICE_STATE, as_json: AsJson = False, config: Config = None) -> None:
    """The alarms that are active, unacknowledged or shelved, the most urgent first."""
    from edgeshm.site import load_site
    from edgeshm_device.listing import standing_lines

    load_site(config)
    for line in standing_lines(state, as_json=as_json):
        print(line)


@app.command("journal")
def journal(state: State = SERVICE_STATE, as_json: AsJson = False, config: Config = None) -> None:
    """Every event so far, with who did what and why."""
    from edgeshm.site import load_site
    from edgeshm_device.listing import journal_lines

    load_site(config)
    for line in journal_lines(state, as_json=as_json):
        print(line)


@app.command("acknowledge")
def acknowledge(
    channel: ChannelName,
    kind: AlarmKind = None,
    who: Who = None,
    why: Why = "",
    state: State = SERVICE_STATE,
    config: Config = None,
) -> None:
    """Say that you have seen a channel's alarms."""
    _give(state, config, who, action="acknowledge", channel=channel, kind=kind, why=why)


@app.command("shelve")
def shelve(
    channel: ChannelName,
    duration: Annotated[str, typer.Option("--for", metavar="8h", help="When the shelf expires.")],
    why: Why,
    kind: AlarmKind = None,
    who: Who = None,
    state: State = SERVICE_STATE,
    config: Config = None,
) -> None:
    """Silence a channel's alarms for a while. A higher level still gets through."""
    from edgeshm.clock import parse_duration

    _give(state, config, who, action="shelve", channel=channel, kind=kind, why=why, duration=parse_duration(duration))


@app.command("unshelve")
def unshelve(
    channel: ChannelName,
    kind: AlarmKind = None,
    who: Who = None,
    why: Why = "",
    state: State = SERVICE_STATE,
    config: Config = None,
) -> None:
    """End a shelf early."""
    _give(state, config, who, action="unshelve", channel=channel, kind=kind, why=why)


@app.command("accept")
def accept(
    channel: ChannelName, why: Why, who: Who = None, state: State = SERVICE_STATE, config: Config = None
) -> None:
    """Take what a channel reads now as its new baseline. This ends its shift and drift alarms."""
    _give(state, config, who, action="accept", channel=channel, why=why)


def _give(state: Path, config: Path | None, who: str | None, **fields: object) -> None:
    from edgeshm.site import load_site
    from edgeshm_device.requests import Request, ask, make_command

    load_site(config)
    print(ask(state, Request(make_command(fields | {"who": who or current_user()}))))
