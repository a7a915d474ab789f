"""`edgeshm alarms`: answering a gateway's alarms."""

import getpass
import os
from pathlib import Path
from typing import Annotated

import typer

from edgeshm.cli.options import UnusedConfig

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
    context: typer.Context, state: State = SERVICE_STATE, as_json: AsJson = False, config: UnusedConfig = None
) -> None:
    """List, acknowledge and shelve a gateway's alarms, or accept a new baseline."""
    if context.invoked_subcommand is None:
        list_alarms(state, as_json)
    else:
        # So that --state means the same before the action as after it.
        context.default_map = {context.invoked_subcommand: {"state": state, "as_json": as_json}}


@app.command("list")
def list_alarms(state: State = SERVICE_STATE, as_json: AsJson = False, config: UnusedConfig = None) -> None:
    """The alarms that are active, unacknowledged or shelved, the most urgent first."""
    from edgeshm_device.admin.alarms import standing_lines

    for line in standing_lines(state, as_json=as_json):
        print(line)


@app.command("journal")
def journal(state: State = SERVICE_STATE, as_json: AsJson = False, config: UnusedConfig = None) -> None:
    """Every event so far, with who did what and why."""
    from edgeshm_device.admin.alarms import journal_lines

    for line in journal_lines(state, as_json=as_json):
        print(line)


@app.command("acknowledge")
def acknowledge(
    channel: ChannelName,
    kind: AlarmKind = None,
    who: Who = None,
    why: Why = "",
    state: State = SERVICE_STATE,
    config: UnusedConfig = None,
) -> None:
    """Say that you have seen a channel's alarms."""
    _give(state, who, action="acknowledge", channel=channel, kind=kind, why=why)


@app.command("shelve")
def shelve(
    channel: ChannelName,
    duration: Annotated[str, typer.Option("--for", metavar="8h", help="How long to shelve for.")],
    why: Why,
    kind: AlarmKind = None,
    who: Who = None,
    state: State = SERVICE_STATE,
    config: UnusedConfig = None,
) -> None:
    """Silence a channel's alarms for a while. A higher level still gets through."""
    from edgeshm.readings.time import parse_duration

    _give(state, who, action="shelve", channel=channel, kind=kind, why=why, duration=parse_duration(duration))


@app.command("unshelve")
def unshelve(
    channel: ChannelName,
    kind: AlarmKind = None,
    who: Who = None,
    why: Why = "",
    state: State = SERVICE_STATE,
    config: UnusedConfig = None,
) -> None:
    """Unshelve a channel's alarms before their time is up."""
    _give(state, who, action="unshelve", channel=channel, kind=kind, why=why)


@app.command("accept")
def accept(
    channel: ChannelName, why: Why, who: Who = None, state: State = SERVICE_STATE, config: UnusedConfig = None
) -> None:
    """Take what a channel reads now as its new baseline. This ends its shift and drift alarms."""
    _give(state, who, action="accept", channel=channel, why=why)


def _give(state: Path, who: str | None, **fields: object) -> None:
    from edgeshm_device.storage.requests import Request, ask, make_command

    print(ask(state, Request(make_command(fields | {"who": who or current_user()}))))
