"""Fitting a view to a site's training rows."""

import numpy as np

from edgeshm.arrays import Floats, Ints, mean, median
from edgeshm.forecast.features import hourly
from edgeshm.forecast.neighbours import NEIGHBOURS
from edgeshm.forecast.tokens import FEATURES
from edgeshm.forecast.views import ChannelView, SiteView
from edgeshm.forecast.windows import ROUNDING
from edgeshm.readings import Table
from edgeshm.readings.time import DAY, HOUR

_MOST_DAYS = 90


def fit_channel_view(
    cleaned: Table, horizon: int, weather_driver: int | None = None, *, weather_service: bool = False
) -> ChannelView:
    """`cleaned` is gridded, with its targets first. `horizon` is in steps."""
    step, targets = int(cleaned.times[1] - cleaned.times[0]), len(cleaned.columns("target"))
    per_day = DAY // step
    recent = cleaned.values[-min(len(cleaned.values) // per_day, _MOST_DAYS) * per_day :].T
    hours = hourly(recent - median(recent)[:, None], per_day)
    profiles = np.nan_to_num(median(hours - mean(hours)[:, :, None], 1))
    differences = np.diff(hours, axis=1)
    changes = _positive(median(mean(np.abs(differences))), cleaned.values)

    flat = np.clip(np.nan_to_num(differences.reshape(len(hours), -1) / changes[:, None]), -5, 5)
    flat /= np.linalg.norm(flat, axis=1, keepdims=True) + 1e-12
    if len(hours) > targets:
        likeness = flat[:targets] @ flat[targets:].T
        best = np.abs(likeness).argmax(1)
        drivers, rising = best + targets, likeness[np.arange(targets), best] >= 0
    else:
        # The sun gives a daily cycle with a sharp peak and a broad trough.
        drivers, rising = np.full(targets, -1), (profiles**3).sum(1) >= 0
    return ChannelView(
        step=step,
        horizon=horizon,
        drivers=tuple(drivers.tolist()),
        changes=np.where(rising, 1, -1) * changes[:targets],
        profiles=np.roll(profiles[:targets], round(cleaned.times[-1] % DAY / HOUR), axis=1),
        weather_driver=weather_driver,
        weather_service=weather_service,
        neighbours=_choose_neighbours((hours - profiles[:, None]).reshape(len(hours), -1), drivers),
        features=tuple(FEATURES),
    )


def _choose_neighbours(departures: Floats, drivers: Ints) -> tuple[tuple[int, ...], ...]:
    """For each target, one by one, the channels whose last two hours add most to a forecast of its next three."""

    def change(earlier: int, later: int) -> Floats:
        changes = (np.roll(departures, -later, 1) - np.roll(departures, -earlier, 1))[:, 6:-3]
        changes = np.nan_to_num(changes / (3 * mean(np.abs(changes))[:, None] + 1e-300)).clip(-2, 2)
        return (changes / (np.linalg.norm(changes, axis=1, keepdims=True) + 1e-12)).astype(np.float32)

    recent, coming, own = change(-2, 0), change(0, 3), np.stack([change(-hours, 0) for hours in (1, 3, 6)], 2)
    neighbours = []
    for target, driver in enumerate(drivers.tolist()):
        chosen, free = [-1] * NEIGHBOURS, np.asarray(recent.any(1))
        free[[target, driver][: 1 + (driver >= 0)]] = False
        known = np.column_stack([own[target], recent[driver] * (driver >= 0)])
        for place in range(min(NEIGHBOURS, free.sum())):
            # What is known already is taken out only in part, because a second noisy gauge still helps.
            inverse = np.linalg.inv(known.T @ known + np.diag([1e-3] * 3 + [0.5] * (1 + place))).astype(np.float32)
            shared = recent @ known
            gain = (recent @ coming[target] - shared @ inverse @ (known.T @ coming[target])) ** 2
            gain /= 1.05 - (shared @ inverse * shared).sum(1)
            chosen[place] = int(np.where(free, gain, -1).argmax())
            free[chosen[place]] = False
            known = np.column_stack([known, recent[chosen[place]]])
        neighbours.append(tuple(chosen))
    return tuple(neighbours)


def fit_site_view(cleaned: Table, context: int, horizon: int) -> SiteView:
    """Each channel's scale is its usual spread within a day. `context` and `horizon` are in steps."""
    step = int(cleaned.times[1] - cleaned.times[0])
    per_day = min(DAY // step, len(cleaned.values))
    days = cleaned.values[: len(cleaned.values) // per_day * per_day].T.reshape(len(cleaned.channels), -1, per_day)
    spread = median(np.sqrt(mean((days - mean(days)[:, :, None]) ** 2)))
    scales = np.nan_to_num(_positive(spread, cleaned.values), nan=1)
    return SiteView(step=step, context=context, horizon=horizon, targets=len(cleaned.columns("target")), scales=scales)


def _positive(scales: Floats, values: Floats) -> Floats:
    """A channel that is still on most days takes its scale from all the rows. NaN for one that never moved."""
    scales = scales.copy()
    still = ROUNDING * np.abs(np.fmax.reduce(values))
    for column in np.flatnonzero(~(scales > still)):
        overall = mean(np.abs(values[:, column] - mean(values[:, column])))
        scales[column] = overall if overall > still[column] else np.nan
    return scales
