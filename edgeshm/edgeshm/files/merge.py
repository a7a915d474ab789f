"""Joining the pieces of many files and sheets into one table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from edgeshm.arrays import Bools, Floats, Ints
from edgeshm.errors import InputError
from edgeshm.files import limits
from edgeshm.files.notes import Notes
from edgeshm.files.pieces import ChannelValues, Piece
from edgeshm.readings import Channel, Table
from edgeshm.readings.quantities import standard_unit
from edgeshm.readings.time import DAY, format_time

Sources = dict[str, list[tuple[Piece, ChannelValues]]]

_YEAR = 366 * DAY
_CONFLICT = "a time came again with other values, and the first were kept"


def by_channel(pieces: Sequence[Piece], name_by: str | None, notes: Notes) -> Sources:
    """Where each channel's readings lie. Columns with the same name are one channel, unless their days overlap."""
    sources: Sources = defaultdict(list)
    for piece in pieces:
        for readings in piece.channels:
            sources[readings.name].append((piece, readings))
    spans = {id(piece): (int(piece.times.min()), int(piece.times.max())) for piece in pieces}
    named: Sources = defaultdict(list)
    for name, found in sources.items():
        by = name_by or _told_apart_by(found, spans)
        if by != (name_by or "column"):
            message = f"columns with the same name cover the same times with other values, so each is named by its {by}"
            notes.add(str(found[0][0].path), f"{message} (`name_by` under [files])")
        stems = _stems([piece for piece, _ in found]) if by == "file" else []
        for index, (piece, readings) in enumerate(found):
            prefix = stems[index] if by == "file" else piece.title if by == "sheet" else ""
            named[f"{prefix}.{name}" if prefix and not piece.named_rows else name].append((piece, readings))
    return named


def _told_apart_by(found: list[tuple[Piece, ChannelValues]], spans: dict[int, tuple[int, int]]) -> str:
    for (one, first), (other, second) in pairwise(sorted(found, key=lambda source: spans[id(source[0])])):
        (start, end), (other_start, other_end) = spans[id(one)], spans[id(other)]
        together, either = min(end, other_end) - other_start, max(end, other_end) - start
        if one.place == other.place or together < 0.8 * either or min(len(one.times), len(other.times)) < 5:
            continue
        _, here, there = np.intersect1d(one.times, other.times, return_indices=True)
        both = ~np.isnan(first.values[here] + second.values[there])
        differing = _differ(first.values[here], second.values[there])
        if not len(here) or differing.sum() > 0.5 * both.sum():
            return "sheet" if one.path == other.path else "file"
    return "column"


def _stems(pieces: list[Piece]) -> list[str]:
    """File names without their dates, so that one sensor's months still join; with the folder where names repeat."""
    stems = [re.sub(r"[-_ ]*20\d\d[-_]?\d\d[-_\dT]*", "", piece.path.name.split(".")[0]) for piece in pieces]
    folders = [piece.path.parent.name for piece in pieces]
    return next((names for names in (stems, folders) if len(set(names)) > 1), [piece.path.stem for piece in pieces])


def unit_of(name: str, found: list[tuple[Piece, ChannelValues]]) -> str:
    stated = [(piece.place, readings.unit) for piece, readings in found if readings.unit]
    known = {standard_unit(unit): (place, unit) for place, unit in stated if standard_unit(unit)}
    if len(known) > 1:
        (place, unit), (other_place, other_unit), *_ = known.values()
        raise InputError(
            f"'{name}' is in {unit} in {place} but in {other_unit} in {other_place}. Convert one; or, if only the "
            f"label is wrong, set its `unit` under [channels] in site.toml."
        )
    return stated[0][1] if stated else ""


def merge(
    pieces: Sequence[Piece],
    sources: Sources,
    channels: Sequence[Channel],
    zone: str | None,
    keep_strays: bool,
    notes: Notes,
) -> Table:
    """Empties the pieces as it goes, so that a large file's readings are held only once."""
    in_order = len(pieces) == 1 and bool(np.all(pieces[0].times[1:] > pieces[0].times[:-1]))
    times = pieces[0].times if in_order else _distinct(np.concatenate([piece.times for piece in pieces]))
    sound = slice(0, len(times)) if keep_strays else _without_strays(times)
    for piece in pieces if sound != slice(0, len(times)) else ():
        stray = (piece.times < times[sound.start]) | (piece.times > times[sound.stop - 1])
        if stray.any():
            example = format_time(piece.times[stray][0], zone)
            message = f"dropped times far from all the others, such as {example} (`keep_strays` under [files])"
            notes.add(piece.place, message, piece.lines[stray])
    limits.check_readings(len(times) * len(channels), pieces[0].place)

    placed = {id(piece): _Placement(piece.times, times) for piece in pieces}
    values = np.empty((len(channels), len(times)))
    for column, channel in zip(values, channels, strict=True):
        column.fill(np.nan)
        for index, (piece, readings) in enumerate(sources[channel.name]):
            placed[id(piece)].fill(column, readings.values, empty=index == 0, watched=channel.role != "ignored")
            readings.values = np.empty(0)
    for piece in pieces:
        _report(piece, placed[id(piece)].conflicts, notes)
    return Table(times[sound], values.T[sound], tuple(channels), zone)


def restore_error_codes(table: Table, sources: Sources) -> None:
    """Put the error codes back in place, wherever no file has a reading for that time."""
    for column, name in enumerate(table.names):
        for times, codes in (readings.error_codes for _, readings in sources[name] if readings.error_codes):
            rows = np.searchsorted(table.times, times)
            free = np.isnan(table.values[rows, column]) & np.isfinite(codes)
            table.values[rows[free], column] = codes[free]


class _Placement:
    """Where a piece's rows go among all the times. Slices stand in for indices where they can, as they copy nothing."""

    def __init__(self, own: Ints, times: Ints) -> None:
        self.conflicts = np.zeros(len(own), bool)
        self._rows: Ints | slice = slice(None)
        self._repeats: Ints = np.zeros(0, np.intp)
        if not np.all(own[1:] > own[:-1]):
            order = np.argsort(own, kind="stable").astype(np.int32)
            is_first = _first_of_each(own[order])
            self._rows, self._repeats = order[is_first], order[~is_first]
        start, stop = np.searchsorted(times, [own.min(), own.max() + 1])
        unbroken = stop - start == len(own) - len(self._repeats)
        self._places = slice(start, stop) if unbroken else np.searchsorted(times, own[self._rows])
        self._repeat_places = np.searchsorted(times, own[self._repeats])

    def fill(self, column: Floats, readings: Floats, *, empty: bool, watched: bool) -> None:
        """Put readings where the column has none yet, and mark the rows that differ from what it then holds."""
        own = readings[self._rows]
        if not empty:
            held = column[self._places]
            self.conflicts[self._rows] |= watched & _differ(held, own)
            own = np.where(np.isnan(held), own, held)
        column[self._places] = own
        places, again = self._repeat_places, readings[self._repeats]
        free = np.flatnonzero(np.isnan(column[places]) & ~np.isnan(again))[::-1]
        column[places[free]] = again[free]  # backwards, since the last assignment to a place is the one that stays
        self.conflicts[self._repeats] |= watched & _differ(column[places], again)


def _distinct(times: Ints) -> Ints:
    times.sort(kind="stable")  # quick on runs that are already in order
    return times[_first_of_each(times)]


def _first_of_each(ordered: Ints) -> Bools:
    return np.append(True, ordered[1:] != ordered[:-1])


def _differ(one: Floats, other: Floats) -> Bools:
    """Two exports of the same readings may round them differently."""
    return np.abs(one - other) > 1e-6 * np.abs(one)


def _report(piece: Piece, conflicts: Bools, notes: Notes) -> None:
    if conflicts.sum() > max(10, len(conflicts) / 2) and len(np.unique(piece.times % DAY)) <= 2 and _repeats(piece):
        raise InputError(
            f"{piece.place}, line {piece.lines[conflicts][0]}: many rows share a date and have no time of day. "
            "In site.toml, list both columns in `time` under [files], or name the sensor's column in `series`."
        )
    hint = " (`timezone` settles an hour repeated by daylight saving, and `series` under [files] a sensor's column)"
    notes.add_lines(piece.place, _CONFLICT + hint, piece.lines[conflicts])


def _repeats(piece: Piece) -> bool:
    return len(np.unique(piece.times)) < len(piece.times) / 2


def _without_strays(times: Ints) -> slice:
    """Leaves out what a reset or garbled clock wrote: a stamp or two a year from the rest, or a few many years away."""
    gaps = np.diff(times) if times[-1] - times[0] > _YEAR else times[:0]
    breaks = np.flatnonzero(gaps > _YEAR)
    if not len(breaks) or np.median(gaps) > 30 * DAY:
        return slice(0, len(times))
    edges = [0, *(breaks + 1).tolist(), len(times)]
    main = int(np.argmax(np.diff(edges)))
    first, last = 0, len(edges) - 2

    def is_stray(group: int, gap: int) -> bool:
        count = edges[group + 1] - edges[group]
        return count <= 2 or bool(gap > 8 * _YEAR and count < len(times) / 4)

    while first < main and is_stray(first, times[edges[main]] - times[edges[first + 1] - 1]):
        first += 1
    while last > main and is_stray(last, times[edges[last]] - times[edges[main + 1] - 1]):
        last -= 1
    return slice(edges[first], edges[last + 1])
