"""The values of the features that `tokens` names. They count from the present level, in the window's scale."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from edgeshm.arrays import Bools, Floats, mean, median
from edgeshm.forecast.features import DAYS, Days, Response, autoregression, hour_centres, tide, variogram
from edgeshm.forecast.forcing import Forcing
from edgeshm.forecast.neighbours import SLOTS_AN_HOUR, Movement, advise, in_slots
from edgeshm.forecast.repeats import repeats
from edgeshm.forecast.windows import interpolation
from edgeshm.readings.time import DAY, HOUR


@dataclass(frozen=True)
class ChannelWindow:
    """`last_day` is the target's departure at each step of its last day, and `hour` is the origin's, in UTC."""

    step: int
    hour: Floats
    scale: Floats
    target: Days
    last_day: Floats
    forcing: Forcing
    response: Response


def own_features(window: ChannelWindow) -> dict[str, Any]:
    target, driver, count = window.target, window.forcing.causes[0], len(window.scale)
    scale, hours = window.scale.astype(np.float32)[:, None], window.response.ahead.shape[2]
    flat, explained_flat, profile = target.departure / scale, window.response.past / scale, target.profile / scale
    days, explained = flat.reshape(count, DAYS, 24), explained_flat.reshape(count, DAYS, 24)
    seen = target.seen.reshape(count, DAYS, 24)
    last_day, levels = window.last_day / scale, days.mean(2)
    shapes, strength = days - levels[:, :, None], _strength(days, profile)
    ranked, rises = np.sort(shapes[:, -7:], 1), days[:, 1:] - days[:, :-1, -1:]
    newest = np.nan_to_num(np.stack([last_day[:, -1], mean(last_day[:, -max(HOUR // 2 // window.step, 1) :])], 1))
    ripple = profile - (np.roll(profile, 1, 1) + np.roll(profile, -1, 1)) / 2
    angle = 2 * np.pi * (window.hour[:, None] + np.arange(1, 25)) / 24
    sizes = _columns(mean(np.abs(np.diff(last_day))), profile.std(1), (days[:, -1] + profile).std(1))

    driver_swing = driver.profile.std(1, keepdims=True)
    driver_scale = driver.change[:, None] + driver_swing / 10 + 1e-12
    driver_days = (driver.departure / driver_scale).reshape(count, DAYS, 24)

    def daily(*rows: Floats | Bools) -> Floats:
        return np.tile(_rows(*rows), hours // 24)

    def guesses(known: str, *rows: Floats) -> Floats:
        return _rows(*rows) @ _to_knots(window.step, hours, known)

    return {
        "departures": days,
        "explained departures": explained,
        "driver's departures": driver_days.reshape(count, DAYS, 12, 2).mean(3),
        "gaps": ~seen.reshape(count, DAYS, 6, 4).any(3),
        "cycle strength": strength[:, :, None],
        "driver's gaps": ~driver.seen.reshape(count, DAYS, 24).any(2, keepdims=True),
        "profile": guesses("daily", profile, profile - profile[:, -1:], ripple),
        "recent days": guesses(
            "daily", days[:, -1], np.sort(days[:, -9:], 1)[:, 4], shapes[:, -3:].mean(1), ranked[:, 5] - ranked[:, 1]
        ),
        "autoregression": guesses("one day", autoregression(flat, explained_flat, target.seen)),
        "usual rise": guesses("one day", _from_zero(np.sort(rises, 1)[:, 6])),
        "response": guesses("whole", _from_zero(window.response.ahead / scale[:, None])),
        "levels": np.repeat(_columns(newest[:, 0], levels[:, -1])[:, :, None], 2 * hours, 2),
        "same hour of past days": daily(
            days[:, -7:-1], shapes[:, :-7].mean(1), ranked[:, 3], explained[:, -1], driver_days[:, -1], ~seen[:, -1]
        ),
        "usual spread": daily(np.abs(shapes).mean(1), np.minimum(np.abs(rises), 6).mean(1)),
        "time of day": daily(np.sin(angle), np.cos(angle)),
        "profile shapes": daily(
            driver.profile / (driver_swing + 1e-12), profile / (profile.std(1, keepdims=True) + 1e-6)
        ),
        "lead": np.broadcast_to(2 * np.exp(-np.arange(hours) / 6), (count, 1, hours)),
        "latest departures": _columns(newest, days[:, -1, -6:], explained[:, -1, -4:]),
        "latest days": _columns(levels[:, -7:-1], days[:, -4:-1, -1], strength[:, -5:]),
        "latest driver": _columns(
            driver_days[:, -1, [-13, -7, -4, -2, -1]],
            driver_days[:, [-6, -4, -3, -2, -1]].mean(2),
            _strength(driver_days, driver.profile / driver_scale)[:, -3:],
            np.log(driver_swing / driver_scale + 0.03),
        ),
        "variogram": variogram(flat, target.seen),
        "noise": _columns(np.log(sizes + 0.03), 3 * (median(last_day) - mean(last_day)), 3 * _skew(last_day)),
        "evidence": _columns(
            2 * window.response.share,
            2 * window.forcing.is_forecast,
            target.evidence / 3,
            np.full(count, np.log(np.clip(window.step / HOUR, 1 / 12, 8))),
            *(np.log1p(one.seen[:, ::-1].argmax(1)) for one in (target, driver)),
        ),
        "surprise": _columns(
            strength[:, -1] * window.forcing.is_forecast, np.minimum(np.abs(np.diff(flat[:, -25:])).max(1), 9)
        ),
    }


def site_features(
    window: ChannelWindow, last_days: tuple[Floats, Floats], own: Movement, others: Movement
) -> dict[str, Any]:
    """`last_days` are the target's departures and its readings at each step, less its level. The arrays of `others`
    have an axis for the driver and the neighbours."""
    target, count, hours = window.target, len(window.scale), window.response.ahead.shape[2]
    scale = window.scale.astype(np.float32)[:, None]
    flat, sign, unit = np.nan_to_num(target.departure / scale), np.sign(scale), own.usual[:, 1:2] / np.abs(scale)
    pulls, theirs = own.pulls * sign[:, :, None], others.pulls * others.working[:, :, None, None]
    advice = advise(flat, target.seen.astype(np.float32), pulls, theirs)

    # Each neighbour is turned so that it rises with the target.
    turned, likeness = np.where(advice.likeness < 0, -others.working, others.working), np.abs(advice.likeness)
    present, lead = theirs[..., -1] * turned[:, :, None], advice.lead * turned
    lately = 2 * others.last_day * turned[:, :, None]
    by_hour = np.concatenate(
        [lately.reshape(count, -1, 24, SLOTS_AN_HOUR), np.repeat(2 * likeness[:, :, None, None], 24, 2)], 3
    ).transpose(0, 2, 1, 3)
    agreeing = (likeness**2 / ((likeness**2).sum(1, keepdims=True) + 0.1))[:, None]

    departures, raw = (in_slots(steps / scale, DAY // window.step) for steps in last_days)
    repeated, repeat_errors = repeats(departures, raw, hours)
    raw = raw[:, -24 * SLOTS_AN_HOUR :]
    changes = np.diff(raw, prepend=raw[:, :1]) / (unit + 0.01)
    slopes = [departures[:, -1] - departures[:, -4], raw[:, -1] - raw[:, -7], flat[:, -1]]
    knots = np.arange(1, 2 * hours + 1, dtype=np.float32) / 2
    courses = np.stack([4 * (1 - np.exp(-knots / 2)), 4 * (1 - np.exp(-knots / 4)), np.exp(-knots / 12)])
    bends = np.abs(np.diff(window.last_day / scale, 2))
    roughness = [mean(bends), mean(bends[:, -max(bends.shape[1] // 8, 2) :])]
    weather = _weather(window.forcing)
    advised = _rows(advice.regression, advice.same_hours, advice.analogues)
    return {
        "last hours": np.concatenate(
            [part.reshape(count, 24, -1) for part in (2 * own.last_day * sign, changes, ~target.seen[:, -24:])], 2
        ),
        "driver's last hours": by_hour[:, :, 0],
        "neighbours' last hours": by_hour[:, :, 1:].reshape(count, 24, -1),
        "slopes": _columns(*slopes)[:, :, None] * courses,
        "tide": (np.clip(flat, -8, 8) @ tide(hours))[:, None] @ _to_knots(window.step, hours, "whole"),
        "neighbours' advice": advised @ _to_knots(window.step, hours, "one day"),
        "repeats": repeated,
        "weather": weather,
        "pulls": _columns(
            pulls[:, :, -1],
            np.log(own.usual / np.abs(scale) + 0.01) / 2 + 1,
            2 * own.last_day[:, -4:] * sign,
            changes[:, -1],
            *(changes[:, -stop - SLOTS_AN_HOUR :][:, :SLOTS_AN_HOUR].mean(1) for stop in (0, 6, 12)),
            np.log(_columns(*roughness) + 0.003) / 2 + 1,
            np.log(np.abs(own.last_day[:, -18:]).mean(1) + 0.02),
            2 * (1 - own.working),
        ),
        "neighbours' pulls": _columns(present.reshape(count, -1), 2 * likeness, 4 * lead),
        "consensus": _columns(
            (agreeing @ present)[:, 0],
            2 * (lead[:, None] @ present)[:, 0],
            (agreeing @ lately[:, :, -4:])[:, 0],
            np.log((agreeing @ np.abs(lately[:, :, -18:]))[:, 0].mean(1) + 0.05),
            4 * advice.skill,
            weather[:, 2].any(1),
        ),
        "how it repeats": repeat_errors,
    }


def _weather(forcing: Forcing) -> Floats:
    """The forecast departures of the driver and of the sun, and the sun's usual day. Zeros where there are none."""
    count, _, hours = forcing.courses[0].shape
    weather = np.zeros((count, 3, hours), np.float32)
    for part, (cause, courses) in enumerate(zip(forcing.causes, forcing.courses, strict=True)):
        size = cause.change[:, None] + cause.profile.std(1, keepdims=True) / 10 + 1e-12
        weather[:, part] = courses[:, 1] / size
        if part:
            weather[:, 2] = np.tile(cause.profile / (cause.profile.std(1, keepdims=True) + 1e-12), hours // 24)
    return weather * forcing.is_forecast[:, None, None]


def _columns(*parts: Any) -> Floats:
    return np.concatenate([part.reshape(len(part), -1) for part in parts], 1, dtype=np.float32)


def _rows(*parts: Floats | Bools) -> Floats:
    """(window, row, time), from parts with one row or several."""
    return np.concatenate([part.reshape(len(part), -1, part.shape[-1]) for part in parts], 1, dtype=np.float32)


def _strength(days: Floats, profile: Floats) -> Floats:
    """How much stronger than usual each day's cycle was: sunny days swing further."""
    shapes = days - days.mean(2, keepdims=True)
    return 2 * (shapes @ profile[:, :, None])[:, :, 0] / (1 + (profile**2).sum(1, keepdims=True))


def _skew(steps: Floats) -> Floats:
    """How far the median of the noise lies from its mean. Trucks push a gauge one way only."""
    noise = steps[:, 1:-1] - (steps[:, :-2] + steps[:, 2:]) / 2
    return median(noise) if noise.size else np.zeros(len(steps))


def _from_zero(ahead: Floats) -> Floats:
    return np.concatenate([np.zeros_like(ahead[..., :1]), ahead], -1)


@cache
def _to_knots(step: int, hours: int, known: str) -> Floats:
    """From hourly values that repeat daily, or that run from lead 0 for one day or for the whole horizon."""
    knots = np.arange(1, 2 * hours + 1) / 2
    if known == "daily":
        return interpolation(hour_centres(step, 1, 24), knots, period=24).astype(np.float32)
    return interpolation(hour_centres(step, 0, 24 if known == "one day" else hours), knots).astype(np.float32)
