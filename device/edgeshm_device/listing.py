"""A gateway's alarms and journal as lines for a terminal."""

import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec

from edgeshm.clock import SECOND, format_time
from edgeshm.text import one_line
from edgeshm_device.state.folder import is_running, visiting
from edgeshm_device.state.summary import Standing, stored_setup
from edgeshm_device.wording import describe

log = logging.getLogger(__name__)


def standing_lines(state: Path, *, as_json: bool) -> Iterator[str]:
    with visiting(state) as store:
        _, zone = stored_setup(store)
        alarms = store.fact("standing", list[Standing]) or []
    if not is_running(state):
        log.warning("The gateway is not running. This is how its alarms stood when it stopped.")
    if not alarms and not as_json:
        yield "No alarm stands."
    for alarm in alarms:
        raised = format_time(alarm.raised // SECOND * SECOND, zone)
        if as_json:
            yield msgspec.json.encode(msgspec.structs.asdict(alarm) | {"raised": raised}).decode()
        else:
            yield one_line(f"{alarm.channel}: level {alarm.level} {alarm.kind}, raised {raised}, {alarm.state}")
            yield f"    {one_line(alarm.message)}"


def journal_lines(state: Path, *, as_json: bool) -> Iterator[str]:
    with visiting(state) as store:
        events = [event for _, event in store.journal()]
    for event in events:
        fields = msgspec.json.decode(event)
        yield event if as_json else f"{fields['time']}  {describe(fields)}"
