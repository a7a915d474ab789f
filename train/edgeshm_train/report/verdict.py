"""The report's opening, in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeshm.model.manifest import ChannelViewFit, Commissioning, Scores
from edgeshm.pages import number, percent
from edgeshm.pages.charts import Colour
from edgeshm.readings.time import DAY, HOUR
from edgeshm.text import listed
from edgeshm_train.dataset import describe_bursts
from edgeshm_train.outcome import SIMULATED_WEATHER, Outcome
from edgeshm_train.report.forecasts import Target
from edgeshm_train.report.readings import ChannelRecord

_CLEARLY_BETTER = 0.9
_NARROW, _WIDE = 0.85, 0.95
_SHORT_BACKTEST = 4 * DAY
_POORLY_COVERED = 0.8
_WITH_OPEN_METEO = "These figures use weather forecasts from Open-Meteo.com, whose data is under CC BY 4.0."
_WITHOUT_OPEN_METEO = "Open-Meteo gave too few earlier forecasts, so these figures are without weather."


@dataclass(frozen=True)
class Verdict:
    colour: Colour
    headline: str
    findings: list[str]


def judge(outcome: Outcome, targets: Sequence[Target], channels: Sequence[ChannelRecord]) -> Verdict:
    scores, view = outcome.manifest.scores, outcome.manifest.forecast.view
    span = scores.end - scores.start
    findings = [_accuracy(scores, f"{view.horizon * view.step / HOUR:.3g} h", span), _bands(scores)]
    if scores.simulated_weather:
        findings.append(SIMULATED_WEATHER)
    if isinstance(view, ChannelViewFit) and view.weather_service:
        findings.append(_WITH_OPEN_METEO if outcome.windows.weather else _WITHOUT_OPEN_METEO)
    findings += describe_bursts(outcome.dataset)
    if behind := [target.score.name for target in targets if target.score.ratio >= 1]:
        findings.append(f"It does not beat “same as yesterday” on {listed(behind)}.")
    if unscored := [target.score.name for target in targets if target.score.error is None]:
        findings.append(f"Nothing is known of its accuracy on {listed(unscored)}: those days have no readings.")
    if span < _SHORT_BACKTEST:
        findings.append(
            "So few days make these figures rough. Train again when there are a few more weeks of readings."
        )
    if gappy := [record.channel.name for record in channels if record.coverage < _POORLY_COVERED]:
        findings.append(f"More than a fifth of the readings are missing on {listed(gappy)}.")
    if outcome.dataset.left_out:
        findings.append(f"Training left out {listed(list(outcome.dataset.left_out))}. The reasons are under Readings.")
    disturbances = outcome.dataset.disturbances
    if junk := list(dict.fromkeys(one.channel for one in disturbances.junk)):
        findings.append(f"Junk readings of {listed(junk)} were left out. See Readings.")
    if stepped := list(dict.fromkeys(one.channel for one in disturbances.steps)):
        findings.append(f"There are steps in {listed(stepped)}: re-zeroings or real movements. See Readings.")
    if outcome.moving:
        findings.append(f"{listed(list(outcome.moving))} moved during training, beyond the weather. See Readings.")
    findings.append(_alarms(outcome.manifest.detectors.commissioning))

    if not scores.error < 1:
        return Verdict("red", "Do not rely on these forecasts: they do not beat “same as yesterday”.", findings)
    if not scores.coverage >= _NARROW:
        return Verdict("amber", "The forecasts beat “same as yesterday”, but their bands were too narrow.", findings)
    if scores.error > _CLEARLY_BETTER:
        return Verdict("amber", "The forecasts are only a little better than “same as yesterday”.", findings)
    if span < _SHORT_BACKTEST:
        return Verdict("amber", "The forecasts beat “same as yesterday”, on only a few days of evidence.", findings)
    if stepped or outcome.moving:
        return Verdict("amber", "The forecasts are good, but some gauges stepped or moved during training.", findings)
    return Verdict("green", "The forecasts are clearly better than “same as yesterday”.", findings)


def _accuracy(scores: Scores, horizon: str, span: int) -> str:
    tested = f"Forecasting up to {horizon} ahead on {number(span / DAY, 2)} days that the model had not seen"
    if scores.error < 1:
        return f"{tested}, its error was {1 - scores.error:.0%} lower than that of repeating yesterday's readings."
    if scores.error >= 1:
        return f"{tested}, its error was {scores.error:.2f} times that of repeating yesterday's readings."
    return f"{tested}, it could not be scored, because the readings did not move."


def _bands(scores: Scores) -> str:
    held = f"Its 90% bands held {percent(scores.coverage)} of the readings"
    if scores.coverage > _WIDE:
        return f"{held}, so they were wider than they needed to be."
    if scores.coverage >= _NARROW:
        return f"{held}, about as promised."
    return f"{held}, so expect more readings outside them than one in ten."


def _alarms(commissioning: Commissioning) -> str:
    if not commissioning.trials:
        return "There were too few readings to test the structural alarms, so their sensitivity is unknown."
    found = [(one.step / one.swing, one.step_hours) for one in commissioning.channels if one.step and one.step_hours]
    if not found:
        return "The structural alarms missed even the largest damage that was added to test them. Rely on limits."
    size, hours = np.median(found, axis=0)
    missed = len(commissioning.channels) - len(found)
    return (
        f"On a typical target, a lasting step of {size:.0%} of its usual daily movement raises an alarm after about "
        f"{hours:.0f} h." + (f" On {missed} of them, even the largest step tried was missed." if missed else "")
    )
