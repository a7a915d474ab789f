"""The table that ends training."""

import math

from tabulate import tabulate

from edgeshm.clock import format_duration, format_time
from edgeshm.folder import Manifest

SIMULATED_WEATHER = "These figures rest on simulated weather forecasts. Real ones may be better or worse."


def summarise(manifest: Manifest) -> str:
    scores, view = manifest.scores, manifest.forecast.view
    units = {channel.name: channel.unit for channel in manifest.channels}
    rows, behind = [], []
    for target in scores.targets:
        ratio = target.error / target.yesterday if target.error is not None and target.yesterday else None
        rows.append((target.name, units[target.name], target.error, target.yesterday, ratio, target.coverage))
        if ratio is not None and ratio >= 1:
            behind.append(target.name)
    headers = ("target", "unit", "mean error", "same as yesterday", "ratio", "inside 90% band")
    table = tabulate(
        rows, headers, floatfmt=("", "", ".3g", ".3g", ".2f", ".0%"), missingval="-", disable_numparse=[0, 1]
    )
    start, end = (format_time(time, manifest.zone) for time in (scores.start, scores.end))
    blend = " + ".join(f"{one.weight:.0%} {one.name}" for one in scores.candidates if one.weight)
    horizon = format_duration(view.horizon * view.step)
    lines = [
        f"Model: {blend.removeprefix('100% ')}",
        f"{scores.origins} forecasts of {horizon} on rows held out from {start} to {end}:",
        "",
        table,
        "",
    ]
    if math.isnan(scores.error):
        lines.append("The model could not be scored, because no target moved on those rows. Check the sensors.")
    elif scores.error >= 1:
        lines.append(
            f'This model does NOT beat "same as yesterday": its error is {scores.error:.2f} times as large. '
            "Train on more days, or with --model auto, before you rely on its forecasts."
        )
    else:
        lines.append(f'The error is {1 - scores.error:.0%} below that of "same as yesterday".')
        if behind:
            lines.append(f"It does not beat it on {', '.join(behind)}.")
    if scores.simulated_weather:
        lines.append(SIMULATED_WEATHER)
    return "\n".join(lines)
