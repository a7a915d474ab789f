"""From a file's readings to those that may be learnt from, and what to tell the engineer of the rest."""

from collections.abc import Iterator
from itertools import groupby

from edgeshm.readings import Table
from edgeshm.readings.disturbances import Disturbances, find_disturbances
from edgeshm.readings.grid import Grid, to_grid
from edgeshm.readings.time import format_time
from edgeshm.site import Site
from edgeshm.text import listed, toml_value

EXCLUDED = ", or check the [[exclude]] tables"
_LISTED_STEPS = 5


def screened(table: Table, site: Site, grid: Grid) -> tuple[Table, Disturbances]:
    """The grid's steps, with declared offsets added, and with gaps for excluded spans and junk."""
    gridded = to_grid(site.without_excluded(site.usable(table)), grid)
    found = find_disturbances(gridded, grid.per_day, site.validity(gridded.channels, gridded.zone))
    return found.without_junk(gridded), found


def describe_disturbances(found: Disturbances, zone: str | None) -> Iterator[str]:
    """A sentence for each channel's junk, and one for its steps."""

    def at(time: int) -> str:
        return format_time(time, zone)[:16].replace("T", " ")

    for name, group in groupby(found.junk, lambda one: one.channel):
        spells = list(group)
        longest = max(spells, key=lambda one: one.end - one.start)
        more = f", and in {len(spells) - 1} shorter spell{'s' * (len(spells) > 2)}" if len(spells) > 1 else ""
        still = " It went on to the last reading, so it may be a step, which will raise an alarm." * spells[-1].goes_on
        span = f"from {at(longest.start)} to {at(longest.end)}"
        yield f"'{name}' read about {longest.value:.4g} {span}{more}. That is left out as junk.{still}"
    for name, steps in groupby(found.steps, lambda one: one.channel):
        sizes = listed([f"by {step.size:+.4g} at {at(step.time)}" for step in steps], _LISTED_STEPS)
        yield f"'{name}' stepped {sizes}. That is a re-zeroing or a real movement, and it is not learnt."


def offset_lines(found: Disturbances, site: Site, zone: str | None) -> Iterator[str]:
    """The site.toml tables that declare each step as a re-zeroing, with the offsets that are declared already."""
    for name, steps in groupby(found.steps, lambda one: one.channel):
        entries = [(one.time.isoformat(), one.offset, one.reason) for one in site.channel(name).offsets]
        entries += [(format_time(step.time, zone), float(f"{-step.size:.7g}"), "") for step in steps]
        offsets = ", ".join(
            f"{{ time = {time}, offset = {offset}" + f", reason = {toml_value(reason)}" * bool(reason) + " }"
            for time, offset, reason in entries
        )
        yield f"[channels.{toml_value(name)}]\noffsets = [{offsets}]"
