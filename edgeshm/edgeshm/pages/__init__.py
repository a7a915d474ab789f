"""What every HTML page shares: one base template, one stylesheet and inline charts. A page loads nothing else."""

import math
from functools import cache
from pathlib import Path

import jinja2

from edgeshm.readings.time import format_duration, to_datetime

_MISSING = "–"


def render(template: Path, /, **values: object) -> str:
    """Fill a template that extends "base.html". Every value is escaped, so a user's text stays text."""
    return _environment(template.parent).get_template(template.name).render(values)


def number(value: float | None, digits: int = 3) -> str:
    """`digits` significant digits, but every digit before the point."""
    if value is None or not math.isfinite(value):
        return _MISSING
    if value == 0:
        return "0"
    if not 1e-6 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def percent(share: float | None, decimals: int = 0) -> str:
    return _MISSING if share is None or not math.isfinite(share) else f"{share:.{decimals}%}"


def moment(time: int | None, zone: str | None) -> str:
    return _MISSING if time is None else to_datetime(time, zone).strftime("%Y-%m-%d %H:%M")


@cache
def _environment(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "percent": percent, "moment": moment, "duration": format_duration}
    return environment
