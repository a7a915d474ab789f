"""Small charts as inline SVG. They stretch to their container's width while text and lines keep their size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Literal

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from edgeshm.arrays import Bools, Floats, Ints
from edgeshm.readings.time import DAY, HOUR, MINUTE, from_datetime, to_datetime

Colour = Literal["ink", "grey", "blue", "green", "amber", "red", "purple", "teal"]
Ticks = list[tuple[float, str]]

# Shapes are drawn on a square of this many units, in whole numbers, which keeps pages small.
_SIDE = 1000
# A longer series is cut into this many columns, and each keeps its extremes, so that no spike is lost.
_COLUMNS = 300
# Few enough that date labels do not touch on a phone.
_MOST_TICKS = 5
_TIME_STEPS = (
    *(minutes * MINUTE for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * HOUR for hours in (1, 2, 3, 6, 12)),
    *(days * DAY for days in (1, 2, 3, 7, 14, 21)),
)


@dataclass(frozen=True)
class Line:
    """`x` ascends. NaN in `y` breaks the line."""

    label: str
    x: ArrayLike
    y: ArrayLike
    colour: Colour = "ink"
    style: Literal["line", "dashed", "dots"] = "line"


@dataclass(frozen=True)
class Band:
    label: str
    x: ArrayLike
    lower: ArrayLike
    upper: ArrayLike
    colour: Colour = "blue"


@dataclass(frozen=True)
class Level:
    """A horizontal line, such as a limit. The chart grows to show it."""

    label: str
    y: float
    colour: Colour = "red"


@dataclass(frozen=True)
class Span:
    """A shaded stretch of the x axis, or a vertical line where `start` equals `end`."""

    label: str
    start: float
    end: float
    colour: Colour = "amber"


@dataclass(frozen=True)
class Room:
    """Draws nothing, but makes the chart reach from `low` to `high` at least."""

    low: float
    high: float


Drawn = Line | Band | Level | Span
Layer = Drawn | Room


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float

    @classmethod
    def around(cls, parts: Sequence[ArrayLike], margin: float) -> "_Axis | None":
        values = np.concatenate([np.empty(0), *map(_floats, parts)])
        values = values[np.isfinite(values)]
        if not len(values):
            return None
        low, high = float(values.min()), float(values.max())
        flat = high - low <= max(1e-12 * abs(high), 1e-30)
        room = max(1.0, 1e-9 * abs(high)) if flat else margin * (high - low)
        return cls(low - room, high + room)

    def share(self, values: ArrayLike) -> Floats:
        return (_floats(values) - self.low) / (self.high - self.low)


def chart(layers: Sequence[Layer], *, title: str = "", unit: str = "", x_unit: str = "", height: int = 160) -> Markup:
    """Layers are drawn in order. Equal labels share a legend entry, and an empty one has none."""

    def ticks(low: float, high: float) -> Ticks:
        return [(value, f"{label} {x_unit}") for value, label in value_ticks(low, high)]

    return _figure(layers, ticks, title, unit, height)


def time_chart(
    layers: Sequence[Layer], zone: str | None, *, title: str = "", unit: str = "", height: int = 160
) -> Markup:
    """A `chart` whose x values are times."""
    return _figure(layers, partial(time_ticks, zone=zone), title, unit, height)


def strip(shares: ArrayLike, colour: Colour = "green", cells: int = 120) -> Markup:
    """A thin timeline for a table cell. Give a share from 0 to 1, or True and False, for each step."""
    given = np.nan_to_num(_floats(shares))
    starts = np.unique(np.linspace(0, len(given), cells, endpoint=False).astype(int))[: len(given)]
    means = np.add.reduceat(given, starts) / np.diff(starts, append=len(given))
    # Only a whole cell is drawn full, and only an empty one empty, so that a short gap still shows.
    heights = np.select([means >= 1, means <= 0], [10, 0], np.clip(np.round(10 * means), 1, 8)).astype(int)
    changes = np.flatnonzero(np.diff(heights, prepend=-1))
    outline = "".join(f"H{cell}V{10 - heights[cell]}" for cell in changes)
    return _cell("strip", len(heights), colour, f"M0 10{outline}H{len(heights)}V10z")


def bar(share: float, colour: Colour = "blue") -> Markup:
    """A bar for a table cell, filling `share` of its width."""
    return _cell("bar", 100, colour, f"M0 0H{100 * np.clip(np.nan_to_num(share), 0, 1):.1f}V10H0z")


def _cell(kind: str, width: int, colour: Colour, outline: str) -> Markup:
    return Markup(
        '<svg class="{}" viewBox="0 0 {} 10" preserveAspectRatio="none" aria-hidden="true">'
        '<path class="solid {}" d="{}"/></svg>'
    ).format(kind, width, colour, outline)


def _figure(
    layers: Sequence[Layer], x_ticks: Callable[[float, float], Ticks], title: str, unit: str, height: int
) -> Markup:
    extents = [_extent(layer) for layer in layers]
    across = _Axis.around([x for x, _ in extents], margin=0)
    up = _Axis.around([y for _, y in extents], margin=0.05)
    drawn = [layer for layer in layers if not isinstance(layer, Room)]
    caption = [Markup("<b>{}</b>").format(title)] if title else []
    caption += [Markup("<span>{}</span>").format(unit)] if unit else []
    if across is None or up is None:
        plot = Markup('<p class="muted">Nothing to show.</p>')
    else:
        keys = {layer.label: f"{_style(layer)} {layer.colour}" for layer in drawn if layer.label}
        caption += [Markup('<span class="key {}">{}</span>').format(style, label) for label, style in keys.items()]
        plot = Markup(
            '<svg height="{0}" role="img" aria-label="{1}">{2}'
            '<svg viewBox="0 0 {3} {3}" preserveAspectRatio="none" overflow="visible">{4}</svg></svg>'
        ).format(height, title or "chart", _axes(across, up, x_ticks), _SIDE, _shapes(drawn, across, up))
    return Markup('<figure class="chart"><figcaption>{}</figcaption>{}</figure>').format(Markup().join(caption), plot)


def _extent(layer: Layer) -> tuple[ArrayLike, ArrayLike]:
    match layer:
        case Line():
            return layer.x, layer.y
        case Band():
            return layer.x, np.append(layer.lower, layer.upper)
        case Level():
            return [], [layer.y]
        case Span():
            return [layer.start, layer.end], []
        case Room():
            return [], [layer.low, layer.high]


def _style(layer: Drawn) -> str:
    if isinstance(layer, Line):
        return layer.style
    return "dashed" if isinstance(layer, Level) or (isinstance(layer, Span) and layer.start == layer.end) else "area"


def _axes(across: _Axis, up: _Axis, x_ticks: Callable[[float, float], Ticks]) -> Markup:
    rule = Markup('<line x2="100%" y1="{0}" y2="{0}"/><text x="-6" y="{0}" dy="4" text-anchor="end">{1}</text>')
    under = Markup('<text x="{0}" y="100%" dy="16" text-anchor="middle">{1}</text>')
    parts = [rule.format(f"{1 - up.share(y)[0]:.1%}", label) for y, label in value_ticks(up.low, up.high)]
    parts += [under.format(f"{across.share(x)[0]:.1%}", label) for x, label in x_ticks(across.low, across.high)]
    return Markup().join(parts)


def _shapes(layers: Sequence[Drawn], across: _Axis, up: _Axis) -> Markup:
    path = Markup('<path class="{} {}" d="{}"/>')
    return Markup().join(path.format(_style(layer), layer.colour, _outline(layer, across, up)) for layer in layers)


def _outline(layer: Drawn, across: _Axis, up: _Axis) -> str:
    match layer:
        case Line():
            x, y = across.share(layer.x), up.share(layer.y)
            if layer.style == "dots":
                spots = np.unique(_points(x, y)[np.isfinite(y)], axis=0)
                return "".join(f"M{left} {top}h0" for left, top in spots.tolist())
            if len(x) > 2 * _COLUMNS:
                x, low, high = _extremes(x, y, y)
                x, y = np.repeat(x, 2), np.column_stack([low, high]).ravel()
            return "".join(f"M{_listed(run)}h0" for run in _runs(_points(x, y), np.isfinite(y)))
        case Band():
            x, low, high = across.share(layer.x), up.share(layer.lower), up.share(layer.upper)
            if len(x) > _COLUMNS:
                x, low, high = _extremes(x, low, high)
            runs = _runs(np.hstack([_points(x, low), _points(x, high)]), np.isfinite(low + high))
            return "".join(f"M{_listed(run[:, :2])} {_listed(run[::-1, 2:])}z" for run in runs)
        case Level():
            return f"M0 {_SIDE * (1 - up.share(layer.y)[0]):.0f}H{_SIDE}"
        case Span():
            left, right = _SIDE * across.share([layer.start, layer.end])
            edge = f"M{left:.0f} 0V{_SIDE}"
            return edge if layer.start == layer.end else f"{edge}H{max(right, left + 3):.0f}V0z"


def _extremes(x: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats, Floats]:
    starts = np.flatnonzero(np.diff(np.floor(x * _COLUMNS), prepend=-1))
    return x[starts], np.fmin.reduceat(lower, starts), np.fmax.reduceat(upper, starts)


def _points(x: Floats, y: Floats) -> Ints:
    return np.round(_SIDE * np.nan_to_num(np.column_stack([x, 1 - y]), posinf=0, neginf=0)).astype(int)


def _runs(points: Ints, known: Bools) -> list[Ints]:
    edges = np.flatnonzero(np.diff(known, prepend=False, append=False))
    return [points[start:stop] for start, stop in edges.reshape(-1, 2)]


def _listed(points: Ints) -> str:
    return " ".join(map(str, points.ravel().tolist()))


def _floats(values: ArrayLike) -> Floats:
    return np.asarray(values, np.float64).ravel()


def value_ticks(low: float, high: float) -> Ticks:
    rough = (high - low) / _MOST_TICKS
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= rough)
    decimals = max(0, -math.floor(math.log10(step)))
    style = f".{decimals}f" if decimals <= 6 and max(-low, high) < 1e7 else ".3g"
    values = np.arange(math.ceil(low / step), math.floor(high / step) + 1) * step
    return [(value, format(value, style)) for value in values.tolist()]


def time_ticks(low: float, high: float, zone: str | None) -> Ticks:
    """Steps are counted on the wall clock, so that labels stay round across daylight saving."""
    start = to_datetime(int(low), zone).replace(hour=0, minute=0, second=0, microsecond=0)
    step = next((step for step in _TIME_STEPS if step * _MOST_TICKS >= high - low), None)
    if step is None:
        stride = math.ceil((high - low) / (28 * DAY * (_MOST_TICKS - 1)))
        months = (start.year * 12 + start.month + stride * count for count in range(_MOST_TICKS + 1))
        labelled = [(at, f"{at:%b %Y}") for at in (datetime(month // 12, month % 12 + 1, 1) for month in months)]
    else:
        first = int(low - from_datetime(start, zone)) // step
        moments = (start + timedelta(microseconds=step * count) for count in range(first - 1, first + _MOST_TICKS + 2))
        labelled = [(at, f"{at:%H:%M}" if at.hour or at.minute else f"{at.day} {at:%b}") for at in moments]
    return [(time, label) for at, label in labelled if low <= (time := from_datetime(at, zone)) <= high]
