"""What an engineer needs to know of a movement at night: its size, its peak, the limit, and the likeliest cause."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from edgeshm.arrays import Floats, mean, median
from edgeshm.detect import Finding, Kind, amount, signed
from edgeshm.detect.residuals import Residuals
from edgeshm.detect.sensor_faults import SensorFaults
from edgeshm.detect.sightings import Sighting
from edgeshm.detect.verdicts import CHANGED, CYCLE, KnownChange
from edgeshm.readings import Channel
from edgeshm.readings.time import SECOND, about, format_time
from edgeshm.readings.validity import Offsets, offset_at
from edgeshm.site import Site
from edgeshm.text import listed

Cause = Literal["structure", "sensor", "weather"]

_TRACE_POINTS, _TRACED_HOURS = 40, 48
# A structure that stepped by so many swings would move its other gauges too.
_LIKE_A_RE_ZERO = 30


class MovementMessages:
    def __init__(
        self,
        residuals: Residuals,
        faults: SensorFaults,
        channels: Sequence[Channel],
        site: Site,
        zone: str | None,
        model: str,
        added: Offsets,
        first_swings: Floats,
    ) -> None:
        """Messages give raw readings, so they subtract the offsets that were `added`."""
        self._residuals, self._faults, self._channels, self._site = residuals, faults, channels, site
        self._zone, self._model, self._added, self._first_swings = zone, model, added, first_swings
        self._declared = site.offsets(channels, zone)

    def movement(
        self, time: int, seen: Sighting, kind: Kind, known: KnownChange, before: KnownChange | None, others: list[str]
    ) -> Finding:
        """`before` is the movement as it was last told of, and `others` are the targets that moved with it."""
        residuals, (column, name, unit, swing) = self._residuals, self._gauge(seen.target)
        size, added = seen.size * swing, offset_at(self._added, column, time)
        value = float(median(residuals.state.means[seen.rows, column])) - added
        peak, swings = self._peak(seen, known) * swing, size / float(self._first_swings[column])
        cause, why = self._cause(seen, kind, known, others)
        read, expected = (amount(one, unit, resolution=size) for one in (value, value - size))
        further = "a further " * (known.size / seen.size > 1)
        sentences = [
            f"{name} has moved by {further}{signed(size, unit)} {self._when(seen)}, "
            f"which is {amount(float(f'{abs(swings):.2g}'), 'times')} its usual daily movement",
            f"It read {read} over the last {about(-int(seen.rows[0]) * residuals.cadence.length)} where {expected} "
            f"was expected, and the peak change was {signed(peak, unit)}",
            self._growth(time, seen, known, before),
            self._limit(time, seen, value),
            f"Likeliest cause: the {cause}, because {why}",
            self._weather(seen),
        ]
        evidence = seen.evidence | {
            "model": self._model,
            "test": seen.test,
            "against": "drivers and neighbours" if seen.beside_neighbours else "drivers",
            "since": format_time(seen.began, self._zone),
            "change": _rounded(size),
            "total": _rounded(known.size * swing),
            "peak": _rounded(peak),
            "swings": _rounded(swings),
            "cause": cause,
            "moved_with": others[:20],
            "drivers": [self._channels[driver].name for driver in residuals.drivers],
            "neighbours": self._neighbours(seen),
        }
        message = " ".join(f"{sentence}." for sentence in sentences if sentence)
        return Finding(
            time, name, kind, CHANGED, known.level, message, value, value - size, evidence | self._trace(time, seen)
        )

    def returned(self, time: int, target: int, kind: Kind, left: float) -> Finding:
        _, name, unit, swing = self._gauge(target)
        message = f"{name} is back within {amount(abs(left) * swing, unit)} of its level before the {kind}."
        return Finding(time, name, kind, CHANGED, 0, message)

    def cycle(self, time: int, target: int, sizes: tuple[float, float] | None) -> Finding:
        """`sizes` are those of the daily cycle that was read and that was expected. With none, it is back."""
        _, name, unit, swing = self._gauge(target)
        if sizes is None:
            return Finding(time, name, "drift", CYCLE, 0, f"The daily cycle of {name} is as expected again.")
        read, expected = (float(f"{size * swing:.3g}") for size in sizes)
        how, causes = ("grown", "a looser joint or gauge") if read > expected else ("shrunk", "a seized bearing")
        message = (
            f"The daily cycle of {name} has {how} to {amount(read, unit)} over the "
            f"last 10 days, where {amount(expected, unit)} was expected. This is not a lasting movement. "
            f"It may be a new season, {causes}, or a failing sensor. Look at it on the next visit."
        )
        return Finding(time, name, "drift", CYCLE, 1, message, read, expected, {"model": self._model})

    def _gauge(self, target: int) -> tuple[int, str, str, float]:
        column = int(self._residuals.targets[target])
        return (
            column,
            self._channels[column].name,
            self._channels[column].unit,
            float(self._residuals.fit.swing[column]),
        )

    def _at(self, time: int, length: int = 16) -> str:
        return format_time(time, self._zone)[:length].replace("T", " ")

    def _when(self, seen: Sighting) -> str:
        if seen.last_seen:
            return f"while it gave no readings, between {self._at(seen.last_seen)} and {self._at(seen.began)}"
        if seen.kind == "shift":
            return f"in a step around {self._at(seen.began)}"
        return f"since {self._at(seen.began, 10 if seen.creep else 16)}"

    def _peak(self, seen: Sighting, known: KnownChange) -> float:
        """The largest hourly mean of this change, or the most that the whole movement has been."""
        hours = self._residuals.unmasked[seen.rows, seen.target].astype(float)
        changes = hours - np.median(hours) + seen.size
        return float(
            max(*changes, known.furthest if seen.test in ("again", "trend") else 0, key=lambda one: one * seen.size)
        )

    def _growth(self, time: int, seen: Sighting, known: KnownChange, before: KnownChange | None) -> str:
        _, _, unit, swing = self._gauge(seen.target)
        words = []
        if before:
            words.append(f"it was {signed(before.size * swing, unit)} in the alarm {about(time - before.time)} ago")
        if known.size != seen.size:
            words.append(f"the whole movement is now {signed(known.size * swing, unit)}")
        if seen.creep and (rate := seen.creep.rate()):
            words.append(f"it moves by {signed(rate * swing, unit)} a month")
        sentence = ", and ".join(words)
        return sentence[:1].upper() + sentence[1:]

    def _limit(self, time: int, seen: Sighting, value: float) -> str:
        """The next limit in the direction of the movement, or the last that it has passed."""
        column, name, unit, _ = self._gauge(seen.target)
        sign, value = np.sign(seen.size), value + offset_at(self._declared, column, time)
        bounds = self._site.channel(name).bounds
        ahead = sorted(
            (sign * (bound - value), level, bound) for level, side, bound in bounds if (side == "above") == (sign > 0)
        )
        if not ahead:
            return "It has no limit in that direction"
        distance, level, bound = next((one for one in ahead if one[0] > 0), ahead[-1])
        gap, side = amount(float(f"{abs(distance):.3g}"), unit), "from" if distance > 0 else "past"
        words = f"It is {gap} {side} its level {level} limit of {amount(bound, unit, resolution=distance)}"
        dates = [
            one.time for one in (seen.creep.approaches() if seen.creep and distance > 0 else ()) if one.limit == bound
        ]
        return f"{words}, which it would reach around {self._at(dates[0], 10)}" if dates else words

    def _cause(self, seen: Sighting, kind: Kind, known: KnownChange, others: list[str]) -> tuple[Cause, str]:
        column, *_ = self._gauge(seen.target)
        signs, alone = self._faults.signs_of(column, -int(seen.rows[0])), not others
        still_real = "A real movement cannot be ruled out"
        if signs and alone:
            return "sensor", f"it is also {signs}. {still_real}"
        if seen.kind == "shift" and abs(seen.size) >= _LIKE_A_RE_ZERO and alone:
            return "sensor", f"so large a step in one gauge is often a re-zeroing or a fault. {still_real}"
        if known.level == 1 and abs(seen.explained) > abs(seen.size):
            return "weather", "the temperature moved it by more than this, and that may have been allowed for wrongly"
        if known.level == 1 and seen.creep and seen.sure < 0.6 * abs(seen.size):
            return "weather", "much of this may still be a season that the record has not yet shown"
        if others and -seen.explained / seen.size > 0.6 and len(self._residuals.drivers):
            driver = self._channels[self._residuals.drivers[0]].name
            return "sensor", f"it and {listed(others)} have not followed {driver}, which may have failed. {still_real}"
        if others:
            also = f". It is also {signs}, so it may be the sensor" if signs else ""
            also = also or ". A fault in their logger looks the same" * (abs(seen.size) >= _LIKE_A_RE_ZERO)
            return "structure", f"{listed(others)} moved at about the same time{also}"
        if seen.kind == "shift" or (seen.test == "again" and kind == "shift"):
            return "structure", "the sensor reads normally. A gauge that was knocked or re-zeroed looks the same"
        return "structure", "the change is more than the weather and seasons explain. A drifting sensor looks the same"

    def _weather(self, seen: Sighting) -> str:
        residuals, (_, _, unit, swing) = self._residuals, self._gauge(seen.target)
        if seen.creep:
            allowed = f"{seen.creep.driver} and the seasons are" if seen.creep.driver else "The seasons are"
            return f"{allowed} allowed for" + ("" if seen.creep.driver else ", but no temperature was available")
        held = self._held_steady(seen)
        if not len(residuals.drivers):
            return f"There was no temperature to explain it{held}"
        driver = self._channels[residuals.drivers[0]]
        now = mean(residuals.state.means[seen.rows, residuals.drivers[0]]) - offset_at(
            self._added, int(residuals.drivers[0]), seen.began
        )
        allowed = signed(float(np.nan_to_num(seen.explained)) * swing, unit)
        return (
            f"{driver.name} averaged {amount(float(now), driver.unit)}, and a change of {allowed} is allowed for{held}"
        )

    def _held_steady(self, seen: Sighting) -> str:
        if seen.others is None:
            return ""
        moved = seen.others[self._residuals.neighbours.columns[seen.target]]
        if not len(moved := moved[~np.isnan(moved)]):
            return ""
        also = int((np.abs(moved) > min(abs(seen.size) / 2, 1)).sum())
        if len(moved) == 1:
            return "; its neighbour moved too" if also else "; its neighbour held steady"
        return (
            f"; {also} of its {len(moved)} neighbours moved too"
            if also
            else f"; its {len(moved)} neighbours held steady"
        )

    def _neighbours(self, seen: Sighting) -> dict[str, float | None]:
        if seen.others is None:
            return {}
        gauges = (
            (self._gauge(other), seen.others[other]) for other in self._residuals.neighbours.columns[seen.target][:4]
        )
        return {name: _rounded(moved * swing) for (_, name, _, swing), moved in gauges}

    def _trace(self, time: int, seen: Sighting) -> dict[str, Any]:
        """The readings and their expected values, up to `time`, as at most _TRACE_POINTS means."""
        residuals, (column, _, _, swing) = self._residuals, self._gauge(seen.target)
        cadence = residuals.cadence
        rows = min(
            cadence.rows(_TRACED_HOURS) + (time - (seen.last_seen or seen.began)) // cadence.length, residuals.reach
        )
        size = -(-rows // _TRACE_POINTS)
        rows -= rows % size
        left = residuals.unmasked[:, seen.target].astype(float)
        read = residuals.state.means[-rows:, column] - offset_at(self._added, column, time)
        own = seen.size if seen.others is None else seen.others[seen.target]
        expected = read - (left[-rows:] - median(left[seen.rows]) + own) * swing
        digits = 3 - int(np.floor(np.log10(swing)))

        def thinned(values: Floats) -> list[float | None]:
            means = mean(values.reshape(-1, size), axis=1).tolist()
            return [None if np.isnan(value) else round(value, digits) for value in means]

        return {"every_s": size * cadence.length // SECOND, "read": thinned(read), "expected": thinned(expected)}


def _rounded(value: float) -> float | None:
    return None if np.isnan(value) else float(f"{value:.4g}")
