"""Commands given on the gateway's own machine. They pass through its database, so only its user and root can give
them, and no port is opened."""

import time
from pathlib import Path
from typing import get_args

import msgspec

from edgeshm.alarms.events import Command, Kind
from edgeshm.errors import InputError, suggest
from edgeshm_device.payloads.stamps import wall_time
from edgeshm_device.state.folder import is_running, visiting
from edgeshm_device.state.ledger import Ledger
from edgeshm_device.state.summary import stored_setup
from edgeshm_device.wording import describe

_REFUSED = "refused: "
_PATIENCE_S = 20


class Request(msgspec.Struct):
    """A `command`, or else a test alarm at `test_level`."""

    command: Command | None = None
    test_level: int = 1
    who: str = ""


def make_command(fields: dict[str, object]) -> Command:
    if fields.get("kind") not in (None, *get_args(Kind)):
        raise InputError(f"'{fields['kind']}' is no kind of alarm.{suggest(str(fields['kind']), get_args(Kind))}")
    return msgspec.convert(fields | {"time": wall_time()}, Command)


def await_model(state: Path, edition: str) -> str:
    """After `deploy` or `rollback`: wait until the gateway has taken the model up."""
    model = edition.partition("-")[0]
    if not is_running(state):
        return f"Model {model} will run when the gateway starts."
    deadline = time.monotonic() + 3 * _PATIENCE_S
    with visiting(state) as store:
        while stored_setup(store)[0].model != edition:
            if time.monotonic() > deadline:
                raise InputError(f"The gateway has not taken up model {model}. `edgeshm alarms` shows why.")
            time.sleep(0.1)
    return f"Model {model} is running."


def ask(state: Path, request: Request) -> str:
    """What the gateway did, once it is on the disk. Raises InputError if it refuses or is not running."""
    with visiting(state) as store:
        if not is_running(state):
            raise InputError(f"No gateway is running on {state}. Start it, then give the command again.")
        number = store.request(msgspec.json.encode(request))
        store.commit()
        deadline = time.monotonic() + _PATIENCE_S
        while (answer := store.answer(number)) is None:
            if time.monotonic() > deadline:
                raise InputError("The gateway has not answered yet. The command waits for it; see the gateway's log.")
            time.sleep(0.05)
    if answer.startswith(_REFUSED):
        raise InputError(answer.removeprefix(_REFUSED))
    return answer


def answer_requests(ledger: Ledger) -> None:
    """The answers are committed together with what they report."""
    for number, body in ledger.store.open_requests():
        try:
            answer = _obey(ledger, msgspec.json.decode(body, type=Request))
        except (InputError, msgspec.DecodeError) as error:
            answer = f"{_REFUSED}{error}"
        ledger.store.set_answer(number, answer)
        ledger.urgent = True


def _obey(ledger: Ledger, request: Request) -> str:
    if request.command:
        events = ledger.command(request.command)
        return "\n".join(describe(msgspec.structs.asdict(event)) for event in events) or "That was so already."
    ledger.system("test", f"This is a test by {request.who}. Nothing is wrong.", request.test_level, wall_time())
    ledger.command(Command("acknowledge", "test", "system", request.who, "a test", time=wall_time()))
    ledger.system("test", None, time=wall_time())
    return f"A level {request.test_level} test alarm was raised and cleared."
