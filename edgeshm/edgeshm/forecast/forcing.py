"""How the weather may go on from an origin: as it is forecast, or else as it has been."""

from dataclasses import dataclass

import numpy as np

from edgeshm.arrays import Bools, Floats, Ints
from edgeshm.forecast.features import HOURS, Days, describe, hour_centres


@dataclass(frozen=True)
class Outlook:
    """For each window, `which` of the `values` from `WeatherForecasts.outlook` it has, and whether it is `given`."""

    values: Floats
    which: Ints
    given: Bools

    def at(self, windows: slice, usable: Bools) -> Floats:
        return np.where(usable[:, None, None], self.values[self.which[windows]], np.nan)


@dataclass(frozen=True)
class Forcing:
    """`causes` are the driver and, from a weather service, the sun. Each has two `courses` (window, 2, hour) for its
    departure. With a weather forecast: keeping its present error, or as issued. Without: staying as far from its
    profile as it is now, or settling back to the last days' level."""

    causes: list[Days]
    courses: list[Floats]
    is_forecast: Bools


def forcing(driver: Days, outlook: Floats | None, step: int, hours: int) -> Forcing:
    """An `outlook` that has its own past takes the place of the measured `driver`."""
    if outlook is None:
        outlook = np.full((len(driver.level), 2, hours + 1), np.nan)
    given, causes = np.asarray(~np.isnan(outlook[:, 0, -1])), [driver]
    outlook = outlook + hour_centres(step, 0, 0) * np.gradient(outlook, axis=2)
    if outlook.shape[2] > hours + 1:
        air, sun = (describe(outlook[:, part, :HOURS], 24) for part in (0, 1))
        pairs = zip(vars(air).values(), vars(driver).values(), strict=True)
        causes = [Days(*(np.where(given, forecast.T, measured.T).T for forecast, measured in pairs)), sun]
    courses = [_courses(cause, outlook[:, part, -hours - 1 :], given) for part, cause in enumerate(causes)]
    return Forcing(causes, courses, given)


def _courses(cause: Days, outlook: Floats, given: Bools) -> Floats:
    leads = np.arange(outlook.shape[1])
    issued = outlook - (cause.level[:, None] + cause.profile[:, (leads - 1) % 24])
    present = cause.departure[:, -1:]
    settling = present + (cause.departure[:, -72:].mean(1, keepdims=True) - present) * (1 - np.exp(-leads / 12))
    forecast = np.stack([issued - issued[:, :1] + present, issued], 1)
    plain = np.stack([np.broadcast_to(present, settling.shape), settling], 1)
    return np.nan_to_num(np.where(given[:, None, None], forecast, plain)[:, :, 1:]).astype(np.float32)
