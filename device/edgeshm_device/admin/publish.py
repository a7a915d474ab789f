"""Playing a table to the broker as if it were live sensors."""

import time
from collections.abc import Callable

import msgspec
import numpy as np

from edgeshm.errors import InputError
from edgeshm.readings import Table
from edgeshm.readings.time import SECOND, format_time, wall_time
from edgeshm.site import Site
from edgeshm_device.inputs.payloads import PayloadDecoder, reading_topics
from edgeshm_device.mqtt import Topics
from edgeshm_device.mqtt.link import Link, Message, connected
from edgeshm_device.outputs.status import feed_payload

_LISTEN_S = 1.0


def play(table: Table, site: Site, speed: float, *, force: bool = False) -> int:
    """Publish each row with its own time, `speed` times as fast as it was read; 0 is as fast as the broker takes
    them. Gives the number of readings sent."""
    if not force:
        _refuse_a_live_site(site)
    topic, names, sent = Topics(site.name).readings, np.array(table.names, object), 0
    with connected(site.mqtt) as link:
        began = time.monotonic()
        for moment, elapsed, row in zip(table.times.tolist(), _pace(table), table.values, strict=True):
            present = np.isfinite(row)
            if not present.any():
                continue
            due = began + elapsed / speed if speed else began
            _serve(link, lambda: link.room > 0, due)
            values = dict(zip(names[present], row[present].tolist(), strict=True))
            payload = {"time": format_time(moment, table.zone), "values": values, "played": True}
            link.publish(Message(topic, msgspec.json.encode(payload)))
            sent += len(values)
        _serve(link, lambda: link.in_flight == 0, began)
    return sent


def _pace(table: Table) -> list[float]:
    """Seconds from the start to each row. An outage, or a stamp from 1970, is cut to ten usual intervals."""
    gaps = np.diff(table.times, prepend=table.times[:1]) / SECOND
    return np.cumsum(np.minimum(gaps, 10 * np.median(gaps[1:] if len(gaps) > 1 else gaps))).tolist()


def _serve(link: Link, done: Callable[[], bool], until: float) -> None:
    while True:
        if link.refusal or not link.ready:
            raise InputError(link.refusal or "The broker went away. Publish again: what arrived already is ignored.")
        left = until - time.monotonic()
        if left <= 0 and done():
            return
        link.serve(min(left, 0.1) if left > 0 else 0.1)


def _refuse_a_live_site(site: Site) -> None:
    """Slow sensors may say nothing while we listen, so the gateway also reports them on the `feed` topic."""
    topics, decoder = Topics(site.name), PayloadDecoder(site, site.timezone)
    with connected(site.mqtt, topics.feed, *reading_topics(site)) as link:
        for message in link.listen(_LISTEN_S):
            if topics.is_output(message.topic):
                live = (message.topic, message.payload) == (topics.feed, feed_payload(sensors=True))
            else:
                live = not decoder.decode(message, wall_time()).played
            if live:
                raise InputError(
                    f"Real sensors feed the site '{site.name}', and a played file would mix with their readings "
                    "and alarms. Give another `name` in site.toml, or add --force to backfill on purpose."
                )
