"""The tokens of one channel's window: one for each past day, and one for each three hours ahead.

Everything is counted from the present level and divided by the window's scale.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from edgeshm.arrays import Bools, Floats, mean, median
from edgeshm.forecast.features import DAYS, Days, Response, autoregression, hour_centres, variogram
from edgeshm.forecast.windows import interpolation, squash
from edgeshm.readings.time import HOUR

TOKEN_HOURS = 3
KNOTS = 2 * TOKEN_HOURS
PAST_PARTS = {
    "The target's departures from its daily profile": 24,
    "What its driver explains of them": 24,
    "The driver's departures": 12,
    "Gaps in the target": 6,
    "The strength of the day's cycle": 1,
    "Gaps in the driver": 1,
}
# A future token begins with this many simple forecasts of the departure, each at every knot, for the network to mix.
GUESSES = 13
FUTURE_FEATURES = GUESSES * KNOTS + 18 * TOKEN_HOURS + 65


@dataclass(frozen=True)
class ChannelWindow:
    """`last_day` is the target's departure at each step of its last day, and `hour` is the origin's, in UTC."""

    step: int
    hour: Floats
    scale: Floats
    target: Days
    last_day: Floats
    driver: Days
    response: Response
    has_weather: Bools


def make_tokens(window: ChannelWindow) -> tuple[Floats, Floats]:
    """The network's `past` and `future`."""
    target, driver, count = window.target, window.driver, len(window.scale)
    scale = window.scale.astype(np.float32)[:, None]
    flat, explained_flat, profile = target.departure / scale, window.response.past / scale, target.profile / scale
    days, explained = flat.reshape(count, DAYS, 24), explained_flat.reshape(count, DAYS, 24)
    seen, last_day, driven = (
        target.seen.reshape(count, DAYS, 24),
        window.last_day / scale,
        window.response.ahead / scale[:, None],
    )
    levels = days.mean(2)
    shapes = days - levels[:, :, None]
    strength = _strength(days, profile)
    driver_swing = driver.profile.std(1, keepdims=True)
    driver_scale = driver.change[:, None] + driver_swing / 10 + 1e-12
    driver_days = (driver.departure / driver_scale).reshape(count, DAYS, 24)
    driver_strength = _strength(driver_days, driver.profile / driver_scale)
    past = [
        days,
        explained,
        driver_days.reshape(count, DAYS, 12, 2).mean(3),
        ~seen.reshape(count, DAYS, 6, 4).any(3),
        strength[:, :, None],
        ~driver.seen.reshape(count, DAYS, 24).any(2, keepdims=True),
    ]

    hours = driven.shape[2]
    ranked = np.sort(shapes[:, -7:], 1)
    rises = days[:, 1:] - days[:, :-1, -1:]
    newest = np.nan_to_num(np.stack([last_day[:, -1], mean(last_day[:, -max(HOUR // 2 // window.step, 1) :])], 1))
    ripple = profile - (np.roll(profile, 1, 1) + np.roll(profile, -1, 1)) / 2
    repeating = [profile, profile - profile[:, -1:], ripple, days[:, -1], np.sort(days[:, -9:], 1)[:, 4]]
    repeating += [shapes[:, -3:].mean(1), ranked[:, 5] - ranked[:, 1]]
    from_now = [autoregression(flat, explained_flat, target.seen), _from_zero(np.sort(rises, 1)[:, 6])]
    guesses = np.concatenate(
        [
            np.stack(repeating, 1) @ _to_knots(window.step, hours, "daily"),
            np.stack(from_now, 1) @ _to_knots(window.step, hours, "one day"),
            _from_zero(driven) @ _to_knots(window.step, hours, "whole"),
            np.repeat(np.stack([newest[:, 0], levels[:, -1]], 1)[:, :, None], 2 * hours, 2),
        ],
        1,
    )

    angle = 2 * np.pi * (window.hour[:, None] + np.arange(1, 25)) / 24
    by_hour = [
        days[:, -7:-1],
        np.stack([shapes[:, :-7].mean(1), ranked[:, 3], explained[:, -1], driver_days[:, -1], ~seen[:, -1]], 1),
        np.stack([np.abs(shapes).mean(1), np.minimum(np.abs(rises), 6).mean(1), np.sin(angle), np.cos(angle)], 1),
        np.stack([driver.profile / (driver_swing + 1e-12), profile / (profile.std(1, keepdims=True) + 1e-6)], 1),
    ]
    lead = np.broadcast_to(2 * np.exp(-np.arange(hours) / 6), (count, 1, hours))
    hourly = np.concatenate([np.tile(np.concatenate(by_hour, 1, dtype=np.float32), hours // 24), lead], 1)

    skew = median(last_day) - mean(last_day)
    sizes = [mean(np.abs(np.diff(last_day))), profile.std(1), (days[:, -1] + profile).std(1)]
    now = [
        newest,
        days[:, -1, -6:],
        explained[:, -1, -4:],
        levels[:, -7:-1],
        days[:, -4:-1, -1],
        strength[:, -5:],
        driver_days[:, -1, [-13, -7, -4, -2, -1]],
        driver_days[:, [-6, -4, -3, -2, -1]].mean(2),
        driver_strength[:, -3:],
        np.log(driver_swing / driver_scale + 0.03),
        variogram(flat, target.seen),
        np.log(np.stack(sizes, 1) + 0.03),
        np.stack([3 * skew, 3 * _skew(last_day), 2 * window.response.share, 2 * window.has_weather], 1),
        np.stack([target.evidence / 3, np.full(count, np.log(np.clip(window.step / HOUR, 1 / 12, 8)))], 1),
        np.stack([np.log1p(one.seen[:, ::-1].argmax(1)) for one in (target, driver)], 1),
        np.stack([strength[:, -1] * window.has_weather, np.minimum(np.abs(np.diff(flat[:, -25:])).max(1), 9)], 1),
    ]
    tokens = hours // TOKEN_HOURS
    future = [
        # Only clipped: the network must be able to cancel the profile exactly.
        np.clip(np.nan_to_num(_by_token(guesses, tokens)), -30, 30).astype(np.float32) / 2,
        squash(_by_token(hourly, tokens)),
        np.repeat(squash(np.concatenate(now, 1))[:, None], tokens, 1),
    ]
    return squash(np.concatenate(past, 2, dtype=np.float32)), np.concatenate(future, 2)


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


def _by_token(series: Floats, tokens: int) -> Floats:
    """(window, feature, time) to (window, token, feature * time in the token)."""
    return (
        series.reshape(len(series), series.shape[1], tokens, -1).transpose(0, 2, 1, 3).reshape(len(series), tokens, -1)
    )


@cache
def _to_knots(step: int, hours: int, known: str) -> Floats:
    """From hourly values that repeat daily, or that run from lead 0 for one day or for the whole horizon."""
    knots = np.arange(1, 2 * hours + 1) / 2
    if known == "daily":
        return interpolation(hour_centres(step, 1, 24), knots, period=24).astype(np.float32)
    return interpolation(hour_centres(step, 0, 24 if known == "one day" else hours), knots).astype(np.float32)
