"""A gateway's alarms and journal as lines for a terminal."""

import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec

from edgeshm.alarms import Event
from edgeshm.readings.time import SECOND, format_time
from edgeshm.text import one_line
from edgeshm_device.storage.folder import is_running, visiting
from edgeshm_device.storage.journal import Journal
from edgeshm_device.storage.setup import StandingAlarm, stored_setup

log = logging.getLogger(__name__)


def standing_lines(state: Path, *, as_json: bool) -> Iterator[str]:
    with visiting(state) as database:
        _, zone = stored_setup(database)
        alarms = database.fact("standing", list[StandingAlarm]) or []
    if not is_running(state):
        log.warning("The gateway is not running. These were its alarms when it stopped.")
    if not alarms and not as_json:
        yield "There are no alarms."
    for alarm in alarms:
        raised = format_time(alarm.raised // SECOND * SECOND, zone)
        if as_json:
            yield msgspec.json.encode(msgspec.structs.asdict(alarm) | {"raised": raised}).decode()
        else:
            yield one_line(f"{alarm.channel}: level {alarm.level} {alarm.kind}, raised {raised}, {alarm.state}")
            yield f"    {one_line(alarm.message)}"


def journal_lines(state: Path, *, as_json: bool) -> Iterator[str]:
    with visiting(state) as database:
        lines = list(Journal(database).lines())
    for time, text in lines:
        yield text if as_json else f"{msgspec.json.decode(text)['time']}  {Event.from_json(time, text).describe()}"
