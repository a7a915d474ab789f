"""The detectors' findings in the engineer's words and units, each with the evidence behind it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from edgeshm.arrays import Floats, mean, median
from edgeshm.detect import Finding, Kind, amount
from edgeshm.detect.contrasts import BASELINE, Change
from edgeshm.detect.residuals import Residuals
from edgeshm.detect.sensor_faults import Symptoms
from edgeshm.detect.verdicts import CHANGED, DISAGREES
from edgeshm.readings import Channel
from edgeshm.readings.time import SECOND, format_duration, format_time
from edgeshm.readings.validity import Offsets, offset_at

CONDITIONS = "conditions"
_TRACE_POINTS = 40


class Messages:
    def __init__(
        self, residuals: Residuals, channels: Sequence[Channel], zone: str | None, model: str, added: Offsets
    ) -> None:
        """Messages give raw readings, so they subtract the offsets that were `added`."""
        self._residuals, self._fit, self._cadence = residuals, residuals.fit, residuals.cadence
        self._channels, self._zone, self._model, self._added = channels, zone, model, partial(offset_at, added)

    def change(self, time: int, change: Change, widening: float) -> Finding:
        spans, column = change.spans, int(self._residuals.targets[change.target])
        (name, unit), swing, test = self._named(column), float(self._fit.swing[column]), change.spans.test
        recent = self._residuals.hours_since(change) if test.kind == "shift" else spans.recent[0][1]
        size, since = change.size * swing, recent if test.kind == "shift" else spans.before
        value = float(median(self._residuals.state.means[-recent:, column])) - self._added(column, time)
        began = self._fit.end if test is BASELINE else time - since * self._cadence.length
        when = "around" if test.kind == "shift" else "since"
        message = (
            f"{name} read {amount(value, unit, resolution=size)} over the last {self._span(recent)} where "
            f"{amount(value - size, unit, resolution=size)} was expected, a {test.kind} of {_signed(size, unit)} "
            f"{when} {format_time(began, self._zone)[:16].replace('T', ' ')}; {self._drivers(change)}, "
            f"and {self._neighbours(change)}."
        )
        evidence = {
            "model": self._model,
            "test": test.name,
            "against": "drivers" if change.view else "drivers and neighbours",
            "since": format_time(began, self._zone),
            "change": _rounded(size),
            "threshold": _rounded(change.threshold * swing),
            "widening": round(widening, 2),
            "drivers": [self._channels[driver].name for driver in self._residuals.drivers],
            "neighbours": {
                self._channels[self._residuals.targets[other]].name: _rounded(
                    change.moved[other] * self._fit.swing[self._residuals.targets[other]]
                )
                for other in self._residuals.neighbours.columns[change.target][:4]
            },
        }
        evidence |= self._trace(time, change)
        return Finding(time, name, test.kind, CHANGED, change.level, message, value, value - size, evidence)

    def returned(self, time: int, column: int, kind: Kind, left: float) -> Finding:
        name, unit = self._named(column)
        near = amount(abs(left) * self._fit.swing[column], unit)
        return Finding(time, name, kind, CHANGED, 0, f"{name} is back within {near} of its level before the {kind}.")

    def fault(self, time: int, column: int, fault: str, symptoms: Symptoms | None) -> Finding:
        """With no `symptoms`, the fault has ended."""
        (name, unit), health = self._named(column), self._fit.health
        if symptoms is None:
            return Finding(time, name, "sensor", fault, 0, f"{name} reads normally again; it was {fault}.")
        value = float((symptoms.absurd if fault == "impossible" else symptoms.last)[column]) - self._added(column, time)
        words = {
            "impossible": f"read {amount(value, unit)}, which no working sensor of its kind would",
            "stuck": f"has read exactly {value:.10g} {unit}".rstrip() + f" for {self._span(symptoms.flat[column])}",
            "spiking": f"keeps jumping by over {amount(health.jump[column], unit)} and back",
            "noisy": f"has been jittering by over {amount(health.rough[column], unit)}, far more than in training",
        }
        message = (
            f"{name} {words[fault]}; these readings are left out of the detectors. Check the sensor and its cable."
        )
        return Finding(time, name, "sensor", fault, 1, message, value, evidence={"model": self._model})

    def disagreement(self, time: int, column: int, apart: float | None) -> Finding:
        name, unit = self._named(column)
        if apart is None:
            return Finding(time, name, "sensor", DISAGREES, 0, f"{name} agrees with the other channels again.")
        message = (
            f"{name} has moved by {_signed(apart * self._fit.swing[column], unit)} while the other channels have not "
            "followed; it is left out of the baselines. Check the sensor, and declare an offset if it was replaced."
        )
        return Finding(time, name, "sensor", DISAGREES, 1, message, evidence={"model": self._model})

    def conditions(self, time: int, column: int | None) -> Finding:
        if column is None:
            return Finding(time, CONDITIONS, "system", "", 0, "Conditions are back among those trained on.")
        (name, unit), fit = self._named(column), self._fit
        added = self._added(column, time)
        value = float(mean(self._residuals.state.means[-self._cadence.rows(24) :, column])) - added
        low, high = (fit.centre[column] + fit.swing[column] * end[column] - added for end in (fit.coldest, fit.warmest))
        message = (
            f"{name} averaged {amount(value, unit)} over the last day, outside the {amount(low, '')} to "
            f"{amount(high, unit)} trained on, so `shift` and `drift` thresholds are widened. "
            "Train again once the files cover such weather."
        )
        return Finding(time, CONDITIONS, "system", "", 1, message, value, evidence={"model": self._model})

    def _drivers(self, change: Change) -> str:
        if not len(self._residuals.drivers):
            return "no temperature was available to explain it"
        column, spans = int(self._residuals.drivers[0]), change.spans
        (name, unit), means = self._named(column), self._residuals.state.means[:, column]
        now = float(mean(means[-spans.recent[0][1] :]))
        before = float(mean(means[-spans.before - spans.earlier[0] : -spans.before]))
        if np.isnan(now):
            return f"{name} was missing"
        moved = "" if spans.test is BASELINE or np.isnan(before) else f" ({_signed(now - before, unit)})"
        return f"{name} averaged {amount(now, unit)}{moved}, which is allowed for"

    def _neighbours(self, change: Change) -> str:
        moved = change.moved[self._residuals.neighbours.columns[change.target]]
        moved = moved[~np.isnan(moved)]
        if not len(moved):
            return "it has no working neighbour to compare with"
        also = int((np.abs(moved) > min(abs(change.size) / 2, 1)).sum())
        if len(moved) == 1:
            return "its neighbour moved too" if also else "its neighbour held steady"
        return (
            f"{also} of its {len(moved)} neighbours moved too" if also else f"its {len(moved)} neighbours held steady"
        )

    def _trace(self, time: int, change: Change) -> dict[str, Any]:
        """The readings and their expected values, up to `time`, as at most _TRACE_POINTS means."""
        column, memory = int(self._residuals.targets[change.target]), self._residuals.state
        rows = len(memory.residuals) if change.spans.test.kind == "drift" else change.spans.reach
        size = -(-rows // _TRACE_POINTS)
        rows -= rows % size
        residuals = memory.residuals[-rows:, change.target].astype(float)
        read = memory.means[-rows:, column] - self._added(column, time)
        level = median(residuals[-change.spans.recent[0][1] :]) - change.moved[change.target]
        expected = read - (residuals - level) * self._fit.swing[column]
        digits = 3 - int(np.floor(np.log10(self._fit.swing[column])))

        def thinned(values: Floats) -> list[float | None]:
            means = mean(values.reshape(-1, size), axis=1).tolist()
            return [None if np.isnan(value) else round(value, digits) for value in means]

        return {"every_s": size * self._cadence.length // SECOND, "read": thinned(read), "expected": thinned(expected)}

    def _named(self, column: int) -> tuple[str, str]:
        return self._channels[column].name, self._channels[column].unit

    def _span(self, rows: float) -> str:
        return format_duration(int(rows) * self._cadence.length)


def _signed(value: float, unit: str) -> str:
    return ("+" if value > 0 else "") + amount(float(f"{value:.3g}"), unit)


def _rounded(value: float) -> float | None:
    return None if np.isnan(value) else float(f"{value:.4g}")
