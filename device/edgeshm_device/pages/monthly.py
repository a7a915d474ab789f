"""The monthly page for a bridge's owner."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from edgeshm import pages
from edgeshm.clock import HOUR, from_datetime, to_datetime
from edgeshm.errors import InputError
from edgeshm.pages.charts import strip
from edgeshm_device import forecasts
from edgeshm_device.pages.tallies import Extremes, Presence, SkillTally
from edgeshm_device.state.store import FOREVER, Store
from edgeshm_device.state.summary import Setup, stored_setup


class Month(NamedTuple):
    name: str
    start: int
    end: int

    @classmethod
    def holding(cls, day: datetime, zone: str | None) -> "Month":
        first = datetime(day.year, day.month, 1)
        following = (first + timedelta(days=31)).replace(day=1)
        return cls(f"{first:%B %Y}", from_datetime(first, zone), from_datetime(following, zone))


@dataclass
class Episode:
    """One alarm, from being raised until it was raised anew. `acts` are (time, event) of those who handled it."""

    time: int
    raised: dict[str, Any]
    cleared: int | None = None
    acts: list[tuple[int, dict[str, Any]]] = field(default_factory=list)


def monthly_page(store: Store, day: datetime | None) -> str:
    """For the month that holds `day`; by default the last one that has ended, or else the one under way."""
    setup, zone = stored_setup(store)
    month = Month.holding(day, zone) if day else _default_month(store, zone)
    names = list(dict.fromkeys([*store.channels(), *setup.units]))
    kept = [forecasts.from_entry(entry) for entry in store.entries_between("forecast", month.start, month.end)]
    presence = Presence(month.start, month.end, max(HOUR, setup.step), len(names))
    extremes, skill = Extremes(setup.site(), names, setup.zone), SkillTally(kept, month.start, month.end, names)
    for readings in store.readings_between(*skill.span):
        skill.add(readings)
        inside = readings.between(month.start, month.end)
        presence.add(inside)
        extremes.add(inside)
    ran_before, ran_after = _has_readings(store, -FOREVER, month.start), _has_readings(store, month.end, FOREVER)
    if not extremes.counts.any() and not (ran_before and ran_after):
        raise InputError(f"The store has no readings for {month.name}. Give another --month.")
    heard, start, end = presence.covered(from_start=ran_before, to_end=ran_after)
    channels = [
        {
            "name": name,
            "unit": setup.units.get(name, ""),
            "count": int(extremes.counts[number]),
            "availability": heard[:, number].mean(),
            "strip": strip(heard[:, number]),
            "lowest": extremes.lowest(number),
            "highest": extremes.highest(number),
            "limits": setup.levels(name),
            "passed": _level_passed(setup, name, extremes, number),
        }
        for number, name in enumerate(names)
    ]
    return pages.render(
        Path(__file__).with_name("monthly.html"),
        name=setup.name,
        zone=zone,
        month=month,
        start=start,
        end=end,
        slot=presence.slot,
        availability=heard.mean(),
        channels=channels,
        units=setup.units,
        forecast_count=len(kept),
        skills=skill.by_channel(),
        episodes=_episodes(store, month),
    )


def _has_readings(store: Store, start: int, end: int) -> bool:
    return next(store.entries_between("readings", start, end), None) is not None


def _default_month(store: Store, zone: str | None) -> Month:
    times = [int(readings.times[-1]) for readings in islice(store.newest_readings(), 5)]
    if not times:
        raise InputError("The store has no readings yet.")
    current = Month.holding(to_datetime(sorted(times)[len(times) // 2], zone), zone)
    last = Month.holding(to_datetime(current.start - 1, zone), zone)
    return last if _has_readings(store, last.start, last.end) else current


def _level_passed(setup: Setup, name: str, extremes: Extremes, number: int) -> int:
    lowest, highest = extremes.lowest(number), extremes.highest(number)
    if not (lowest and highest):
        return 0
    passed = (
        level
        for level, side, bound in setup.levels(name)
        if (highest.value > bound if side == "above" else lowest.value < bound)
    )
    return max(passed, default=0)


def _episodes(store: Store, month: Month) -> list[Episode]:
    """Those raised in the month, or standing for any of it. What became of them is followed beyond its end."""
    episodes: list[Episode] = []
    latest: dict[tuple[str, str], Episode] = {}
    for time, text in store.journal():
        event = msgspec.json.decode(text)
        episode = latest.get(key := (event["kind"], event["channel"]))
        if episode and event["state"] == "raised" and episode.cleared is None:
            # Raised again while it stood: the page shows it once, at its worst.
            episode.raised = max(episode.raised, event, key=lambda one: one["level"])
        elif episode is None or event["state"] == "raised":
            episode = latest[key] = Episode(time, event)
            episodes.append(episode)
        if not event["active"] and episode.cleared is None:
            episode.cleared = time
        if event["who"]:
            episode.acts.append((time, event))
    return [one for one in episodes if one.time < month.end and (one.cleared is None or one.cleared >= month.start)]
