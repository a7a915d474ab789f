"""From a logger's clock to UTC, through the changes of daylight saving."""

from datetime import datetime, timedelta

import numpy as np

from edgeshm.arrays import Ints
from edgeshm.clock import DAY, MINUTE, format_time, zone_info
from edgeshm.errors import InputError
from edgeshm.files.notes import Notes

_FIX = 'If the logger keeps one offset all year, set it in site.toml, like `timezone = "+01:00"` under [files]'


def to_utc(local: Ints, lines: Ints, zone: str, place: str, notes: Notes) -> Ints:
    """`local` is in the file's order, which is what tells the two passes through a repeated hour apart."""
    if not len(local):
        return local
    day_of = (local // DAY).astype(np.int32)
    starts = np.append(0, np.flatnonzero(day_of[1:] != day_of[:-1]) + 1)
    days, runs = np.unique(day_of[starts].astype(np.int64), return_inverse=True)
    mornings, evenings = _offsets(days * DAY - MINUTE, zone), _offsets((days + 1) * DAY, zone, fold=1)
    times = local - np.repeat(mornings[runs], np.diff(starts, append=len(local)))
    newest_first = np.count_nonzero(local[1:] < local[:-1]) > np.count_nonzero(local[1:] > local[:-1])
    for day in days[mornings != evenings]:
        rows = np.flatnonzero(day_of == day)[:: -1 if newest_first else 1]
        times[rows] = _changeover(local[rows], lines[rows], zone, place, notes)
    return times


def _offsets(local: Ints, zone: str, fold: int = 0) -> Ints:
    clock = zone_info(zone)
    minutes, which = np.unique(local // MINUTE, return_inverse=True)
    moments = ((datetime(1970, 1, 1) + timedelta(minutes=minute)).replace(fold=fold) for minute in minutes.tolist())
    offsets = [(clock.utcoffset(moment) or timedelta()) // timedelta(microseconds=1) for moment in moments]
    return np.array(offsets, np.int64)[which]


def _changeover(local: Ints, lines: Ints, zone: str, place: str, notes: Notes) -> Ints:
    before, after = _offsets(local, zone), _offsets(local, zone, fold=1)
    times = local - before

    skipped = before < after
    if skipped.any():
        later = local > local[skipped].max()
        if later.any() and times[skipped].max() >= times[later].min():
            raise InputError(
                f"{place}, line {lines[skipped][0]}: {format_time(local[skipped][0], None)} does not exist in {zone}, "
                f"where the clocks went forward then. {_FIX}."
            )

    repeated = np.flatnonzero(before > after)
    if len(repeated):
        stamps = local[repeated]
        if (back := np.diff(stamps) < 0).any():
            second = repeated[np.argmax(back) + 1 :]
        else:
            second = repeated[1:][np.diff(stamps) == 0]
        times[second] = local[second] - after[second]
        if not len(second) and local.max() > stamps.max():
            notes.add(
                place, f"the clocks went back in {zone}, but this hour appears only once. {_FIX}", lines[repeated]
            )
    return times
