"""Telling day from month in dates such as 03/04/2025."""

import re
from collections.abc import Sequence

import numpy as np

from edgeshm.clock import DAY, HOUR
from edgeshm.errors import InputError
from edgeshm.files.notes import Notes
from edgeshm.files.stamps import UNREAD, Stamps, day_start
from edgeshm.site.files import DateOrder

_SPOKEN: dict[DateOrder, str] = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_MOST_ROWS_WEIGHED = 500_000
_FIX = 'In site.toml, set `date_order = "dmy"`, "mdy" or "ymd" under [files].'


def date_orders(
    columns: Sequence[Stamps], places: Sequence[str], given: DateOrder | None, notes: Notes
) -> list[DateOrder]:
    """Each file's order. One whose own dates leave it open follows the other files, or else its run of readings."""
    possible = [_possible(stamps, place, given) for stamps, place in zip(columns, places, strict=True)]
    undecided = [index for index, orders in enumerate(possible) if len(orders) > 1]
    if not undecided:
        return [orders[0] if orders else "ymd" for orders in possible]
    shared = [order for order in _SPOKEN if all(order in orders for orders in possible if orders)]
    open_stamps = Stamps.joined([columns[index] for index in undecided])
    open_dates = _open_dates(open_stamps)
    if len({tuple(day_start(text, order) for text in open_dates) for order in shared}) != 1:
        shared = _unbroken(open_stamps, shared)
        if len(shared) != 1:
            example = next((text for text in open_dates if day_start(text, "dmy") != day_start(text, "mdy")), None)
            raise InputError(
                f"{places[undecided[0]]}: day and month cannot be told apart in dates like "
                f"'{example or open_dates[0]}'. {_FIX}"
            )
        reason = (
            f"read dates {_SPOKEN[shared[0]]}, as only then does one day follow another (`date_order` under [files])"
        )
        for index in undecided:
            notes.add(places[index], reason)
    return [shared[0] if len(orders) > 1 else orders[0] if orders else "ymd" for orders in possible]


def _open_dates(stamps: Stamps) -> list[str]:
    return [text for text in stamps.dates if re.fullmatch(r"\d\d?[-/.]\d\d?[-/.]\d+", text)]


def _possible(stamps: Stamps, place: str, given: DateOrder | None) -> list[DateOrder]:
    """The orders that give every date a meaning; none where no date depends on the order."""
    dates = _open_dates(stamps)
    if not dates:
        return []
    counts = dict(zip(stamps.dates, np.bincount(stamps.codes, minlength=len(stamps.dates)).tolist(), strict=True))
    read = {order: {text for text in dates if day_start(text, order) != UNREAD} for order in _SPOKEN}
    if any(len(re.split(r"\D", text)[2]) > 2 for text in dates):
        read["ymd"] = set()
    anyhow = set().union(*read.values())
    lost = {order: sum(counts[text] for text in anyhow - read[order]) for order in _SPOKEN}
    # One garbled line must not decide the order, nor stop the reading.
    allowed = sum(counts.values()) // 1000 if min(lost.values()) or given else 0
    if given:
        if lost[given] > allowed:
            example = min(anyhow - read[given])
            raise InputError(f"{place}: '{example}' is no date with the {_SPOKEN[given]}. Correct `date_order`.")
        return [given]
    orders = [order for order in _SPOKEN if lost[order] <= allowed]
    if not orders:
        first, second = (min(anyhow - read[order]) for order in ("mdy", "dmy"))
        raise InputError(
            f"{place} mixes date orders, as in '{first}' and '{second}', so no `date_order` fits. Export it again."
        )
    # Nobody writes month.day.year with points.
    if "dmy" in orders and all("." in text for text in dates):
        return [order for order in orders if order != "mdy"]
    return orders


def _unbroken(stamps: Stamps, orders: list[DateOrder]) -> list[DateOrder]:
    """The orders under which readings run on through midnight. The wrong one leaps a month or a year each night."""
    nights, yearly = {}, set()
    for order in orders:
        times = np.unique(stamps.resolved(order)[:: len(stamps.times) // _MOST_ROWS_WEIGHED + 1])
        times = times[times != UNREAD]
        gaps, overnight = np.diff(times), np.diff(times // DAY) > 0
        usual = np.median(gaps[~overnight]) if not overnight.all() else 0
        nights[order] = int(np.sum(overnight & (gaps <= min(3 * usual, 13 * HOUR))))
        if overnight.sum() >= 3 and np.median(gaps[overnight]) > 300 * DAY:
            yearly.add(order)
    best = max(nights.values(), default=0)
    if best:
        return [order for order in orders if 2 * nights[order] >= best]
    return [order for order in orders if not (order == "ymd" and order in yearly)]
