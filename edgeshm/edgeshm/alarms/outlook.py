"""Forecasts from the closed steps, and `forecast` alarms: limits that are likely to be passed."""

from collections.abc import Iterator

import msgspec
import numpy as np

from edgeshm.alarms.events import Finding, Placed, amount
from edgeshm.alarms.offsets import Offsets, offset_at
from edgeshm.alarms.readings import Steps
from edgeshm.arrays import Floats
from edgeshm.clock import DAY, format_duration
from edgeshm.folder import Model
from edgeshm.forecasting.forecaster import Forecast, Forecaster
from edgeshm.runner import Runner
from edgeshm.site import Site
from edgeshm.site.alarms import Limit

FAULT_SUBJECT = "forecasts"
# A forecast is worth its cost only if a limit lies within one recent range of the recent readings.
_RECENT_DAYS = 4


class Recent(msgspec.Struct):
    """Each modelled channel's highest and lowest step on each of the last days. `day` is that of the last row."""

    highest: Floats
    lowest: Floats
    day: int = 0


class Outlook:
    def __init__(
        self, site: Site, model: Model, runner: Runner, rescale: Offsets, warned: set[tuple[str, str]]
    ) -> None:
        """`rescale` is how far the steps lie above the limits' scale. `warned` holds the standing (channel, rule)."""
        self.forecaster = Forecaster(model, runner, site)
        self.fault: str | None = None
        self._grid, self._channels = model.manifest.grid, model.manifest.channels
        self._every = max(1, site.alarms.forecast_every // self._grid.step)
        self._likely, self._warned = site.alarms.forecast_probability, warned
        end = model.manifest.detectors.end
        self._rescale = np.array([offset_at(rescale, column, end) for column in range(len(self._channels))], float)
        self._limits = [
            (column, limit)
            for column, channel in enumerate(self._channels)
            if channel.role == "target" and channel.name in site.channels
            for limit in sorted(site.channels[channel.name].limits, key=lambda limit: -limit.level)
            if not limit.per
        ]
        self._columns = np.array([column for column, _ in self._limits], int)
        bounds = np.array([(limit.below, limit.above) for _, limit in self._limits], float).reshape(-1, 2)
        self._below, self._above = bounds.T + self._rescale[self._columns]
        blank = np.full((_RECENT_DAYS, len(self._channels)), np.nan)
        self.recent = Recent(blank, blank.copy())

    def take(self, steps: Steps) -> Iterator[Placed]:
        rows, start = steps.rows[:, : len(self._channels)], 0
        while start < len(rows):
            due = -(-(steps.first + start) // self._every) * self._every
            stop = min(due - steps.first + 1, len(rows))
            self.forecaster.advance(steps.first + start, rows[start:stop])
            self._note(self._grid.time(due) // DAY, rows[start:stop])
            if steps.first + stop - 1 == due and not steps.history and self._limits:
                for finding in self._look_ahead(self._grid.time(due), rows[stop - 1]):
                    yield int(steps.places[stop - 1]), finding
            start = stop

    def forecast(self) -> Forecast | None:
        """On the steps' scale. A failure is kept in `fault`, because limits and detectors must carry on."""
        try:
            made, self.fault = self.forecaster.forecast(), None
        except Exception as error:  # runners wrap foreign libraries, whose errors share no base class
            self.fault = (
                f"Forecasts have stopped ({' '.join(str(error).split())[:200]}). Limits and detectors still work. "
                "Run `edgeshm doctor`, or export the model again."
            )
            return None
        return made

    def _note(self, day: int, rows: Floats) -> None:
        recent = self.recent
        for extreme, pick in ((recent.highest, np.fmax), (recent.lowest, np.fmin)):
            if passed := min(abs(day - recent.day), _RECENT_DAYS):
                extreme[:-passed] = extreme[passed:]
                extreme[-passed:] = np.nan
            extreme[-1] = pick(extreme[-1], pick.reduce(rows))
        recent.day = day

    def _look_ahead(self, time: int, latest: Floats) -> Iterator[Finding]:
        highest = np.fmax.reduce(self.recent.highest)[self._columns]
        lowest = np.fmin.reduce(self.recent.lowest)[self._columns]
        near = (2 * highest - lowest >= self._above) | (2 * lowest - highest <= self._below)
        if not near.any() and not self._warned:
            return
        forecast = self.forecast()
        yield Finding(time, FAULT_SUBJECT, "system", "", 2 if self.fault else 0, self.fault or "")
        if forecast is None:
            return
        targets = {channel.name: index for index, channel in enumerate(forecast.channels)}
        findings = []
        for (column, limit), reachable in zip(self._limits, near.tolist(), strict=True):
            name = self._channels[column].name
            if reachable or (name, limit.name) in self._warned:
                findings += self._judge(time, forecast, targets[name], column, limit, latest[column])
        yield from sorted(findings, key=lambda finding: finding.level == 0)

    def _judge(
        self, time: int, forecast: Forecast, target: int, column: int, limit: Limit, latest: float
    ) -> list[Finding]:
        channel, shift = self._channels[column], float(self._rescale[column])
        sides = []
        if limit.above is not None:
            sides.append((forecast.probability_above(target, limit.above + shift), limit.above, 1))
        if limit.below is not None:
            sides.append((1 - forecast.probability_above(target, limit.below + shift), limit.below, -1))
        chances, bound, sign = max(sides, key=lambda side: float(side[0].max()))
        chance, key = float(chances.max()), (channel.name, limit.name)
        title = f"its level {limit.level} limit of {bound:.12g} {channel.unit}".rstrip()
        if key in self._warned:
            if not chance < self._likely / 2:
                return []
            self._warned.remove(key)
            message = f"{channel.name} is no longer expected to pass {title}."
            return [Finding(time, channel.name, "forecast", limit.name, 0, message, expected=bound)]
        # Once the readings are past the limit, the `limit` alarm says so.
        if not chance >= self._likely or sign * (latest - shift - bound) > 0:
            return []
        self._warned.add(key)
        lead = (int(np.argmax(chances >= self._likely)) + 1) * forecast.step
        peak = float(forecast.median[chances.argmax(), target]) - shift
        message = (
            f"{channel.name} is expected to pass {title} in {format_duration(lead)} and reach "
            f"{amount(peak, channel.unit, resolution=peak - bound)}, with probability {min(chance, 0.99):.0%}."
        )
        evidence = {"lead_s": lead // 10**6, "probability": round(chance, 2), "limit": bound}
        value = None if np.isnan(latest) else float(latest) - shift
        return [Finding(time, channel.name, "forecast", limit.name, limit.level, message, value, peak, evidence)]
