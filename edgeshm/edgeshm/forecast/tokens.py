"""The named features that a network can read, and how they are laid out as tokens.

`past` has a token for each of the last days, and then one for each of the last hours. `future` has one for each three
hours ahead. A model stores the names that it reads, so a feature's meaning must never change.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from edgeshm.arrays import Floats
from edgeshm.forecast.features import DAYS
from edgeshm.forecast.neighbours import NEIGHBOURS, PULLS, SLOTS_AN_HOUR
from edgeshm.forecast.windows import squash
from edgeshm.model.manifest import Shape

TOKEN_HOURS = 3
KNOTS = 2 * TOKEN_HOURS
# The target's driver comes first.
_OTHERS = 1 + NEIGHBOURS

Place = Literal["day", "hour", "guess", "ahead", "now"]


class Feature(NamedTuple):
    """By place, its array is:

    day    (window, day, width)
    hour   (window, hour, width)
    guess  (window, width, knot): simple forecasts of the departure, for the network to mix
    ahead  (window, width, hour ahead)
    now    (window, width)
    """

    place: Place
    width: int = 1


# From the target and its driver alone. These are all that release 0.1.0 had, in its order.
OWN_FEATURES = {
    "departures": Feature("day", 24),
    "explained departures": Feature("day", 24),
    "driver's departures": Feature("day", 12),
    "gaps": Feature("day", 6),
    "cycle strength": Feature("day"),
    "driver's gaps": Feature("day"),
    "profile": Feature("guess", 3),
    "recent days": Feature("guess", 4),
    "autoregression": Feature("guess"),
    "usual rise": Feature("guess"),
    "response": Feature("guess", 2),
    "levels": Feature("guess", 2),
    "same hour of past days": Feature("ahead", 11),
    "usual spread": Feature("ahead", 2),
    "time of day": Feature("ahead", 2),
    "profile shapes": Feature("ahead", 2),
    "lead": Feature("ahead"),
    "latest departures": Feature("now", 12),
    "latest days": Feature("now", 14),
    "latest driver": Feature("now", 14),
    "variogram": Feature("now", 12),
    "noise": Feature("now", 5),
    "evidence": Feature("now", 6),
    "surprise": Feature("now", 2),
}
FEATURES = OWN_FEATURES | {
    "last hours": Feature("hour", 2 * SLOTS_AN_HOUR + 1),
    "driver's last hours": Feature("hour", SLOTS_AN_HOUR + 1),
    "neighbours' last hours": Feature("hour", NEIGHBOURS * (SLOTS_AN_HOUR + 1)),
    "slopes": Feature("guess", 3),
    "tide": Feature("guess"),
    "neighbours' advice": Feature("guess", 3),
    "repeats": Feature("guess", 4),
    "weather": Feature("ahead", 3),
    "pulls": Feature("now", 2 * PULLS + 12),
    "neighbours' pulls": Feature("now", _OTHERS * (PULLS + 2)),
    "consensus": Feature("now", 2 * PULLS + 8),
    "how it repeats": Feature("now", 8),
}


def widths(names: Sequence[str], *places: Place) -> dict[str, int]:
    return {name: FEATURES[name].width for place in places for name in names if FEATURES[name].place == place}


def token_shape(names: Sequence[str], targets: int, hours: int) -> Shape:
    day, hour, guess, ahead, now = (sum(widths(names, place).values()) for place in get_args(Place))
    return Shape(
        batch=targets,
        past_length=DAYS + 24 * bool(hour),
        past_features=day + hour,
        future_length=hours // TOKEN_HOURS,
        future_features=guess * KNOTS + ahead * TOKEN_HOURS + now,
        outputs=3 * KNOTS,
        guesses=guess,
    )


def lay_out(features: Mapping[str, Floats], names: Sequence[str]) -> tuple[Floats, Floats]:
    """The network's `past` and `future`."""

    def joined(place: Place, axis: int) -> Floats:
        return np.concatenate([features[name] for name in widths(names, place)], axis, dtype=np.float32)

    past = days = squash(joined("day", 2))
    if widths(names, "hour"):
        hours = squash(joined("hour", 2))
        past = np.zeros((len(days), DAYS + 24, days.shape[2] + hours.shape[2]), np.float32)
        past[:, :DAYS, : days.shape[2]], past[:, DAYS:, days.shape[2] :] = days, hours
    ahead = joined("ahead", 1)
    tokens = ahead.shape[2] // TOKEN_HOURS
    future = [
        # Only clipped: the network must be able to cancel the profile exactly.
        np.clip(np.nan_to_num(_by_token(joined("guess", 1), tokens)), -30, 30) / 2,
        squash(_by_token(ahead, tokens)),
        np.repeat(squash(joined("now", 1))[:, None], tokens, 1),
    ]
    return past, np.concatenate(future, 2)


def _by_token(series: Floats, tokens: int) -> Floats:
    """(window, feature, time) to (window, token, feature * time in the token)."""
    return (
        series.reshape(len(series), series.shape[1], tokens, -1).transpose(0, 2, 1, 3).reshape(len(series), tokens, -1)
    )
