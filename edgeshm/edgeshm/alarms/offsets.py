"""Declared re-zeros, which put a replaced gauge's readings back on the channel's first scale."""

from collections.abc import Sequence
from dataclasses import replace

from edgeshm.arrays import Floats, Ints
from edgeshm.clock import from_datetime
from edgeshm.errors import InputError
from edgeshm.site import Site
from edgeshm.table import Table

# For each column that has any: the times from which offsets are added, and the offsets.
Offsets = dict[int, list[tuple[int, float]]]


def declared_offsets(site: Site, names: Sequence[str], zone: str | None) -> Offsets:
    declared = {}
    for column, name in enumerate(names):
        entries = site.channels[name].offsets if name in site.channels else ()
        if zone is None and any(entry.time.tzinfo for entry in entries):
            raise InputError(
                f"An offset of '{name}' has a time zone but the readings have none. "
                "Drop it, or set `timezone` in site.toml."
            )
        if entries:
            declared[column] = sorted((from_datetime(entry.time, zone), entry.offset) for entry in entries)
    return declared


def offset_at(offsets: Offsets, column: int, time: int) -> float:
    return sum(offset for start, offset in offsets.get(column, ()) if start <= time)


def offset_readings(offsets: Offsets, times: Ints, columns: Ints, values: Floats) -> Floats:
    for column, entries in offsets.items():
        for start, offset in entries:
            values = values + offset * ((columns == column) & (times >= start))
    return values


def apply_offsets(table: Table, site: Site) -> Table:
    return offset_table(table, declared_offsets(site, table.names, table.zone))


def offset_table(table: Table, offsets: Offsets) -> Table:
    if not offsets:
        return table
    values = table.values.copy()
    for column, entries in offsets.items():
        for start, offset in entries:
            values[table.times >= start, column] += offset
    return replace(table, values=values)
