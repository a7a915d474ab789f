"""Weather forecasts as they were issued. A forecast of the structure uses only those issued by its origin."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from edgeshm.arrays import Floats, Ints
from edgeshm.clock import HOUR, from_datetime
from edgeshm.errors import InputError

MOST_POINTS = 2000
_WIDEST_SPACING = 6 * HOUR


@dataclass(frozen=True)
class Issue:
    """One forecast of the driver. `times` ascend."""

    issued: int
    times: Ints
    values: Floats


class _Message(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    issued: datetime
    times: list[datetime] = Field(min_length=2, max_length=MOST_POINTS)
    values: list[float] = Field(min_length=2, max_length=MOST_POINTS)


def parse_issue(given: object, zone: str | None) -> Issue:
    """From `{"issued": time, "times": [...], "values": [...]}`, with times in ISO 8601 or as epochs."""
    try:
        message = _Message.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise InputError(f"A weather forecast needs `issued`, `times` and `values`. {place}: {fault['msg']}.") from None
    if len(message.times) != len(message.values):
        raise InputError(f"A weather forecast has {len(message.times)} times but {len(message.values)} values.")
    if zone is None and any(moment.tzinfo for moment in (message.issued, *message.times)):
        raise InputError("A weather forecast has a time zone but the readings have none. Set `timezone` in site.toml.")
    times, first = np.unique([from_datetime(moment, zone) for moment in message.times], return_index=True)
    return Issue(from_datetime(message.issued, zone), times, np.array(message.values)[first])


class Issues:
    """Weather forecasts in the order of their issue."""

    def __init__(self, issues: Iterable[Issue], stale_after: int) -> None:
        self._stale_after = stale_after
        self._issues = sorted(issues, key=_issued)

    def __len__(self) -> int:
        return len(self._issues)

    def add(self, issue: Issue) -> None:
        """A repeat of a known issue is dropped."""
        place = bisect_left(self._issues, issue.issued, key=_issued)
        if place == len(self._issues) or self._issues[place].issued != issue.issued:
            self._issues.insert(place, issue)

    def between(self, start: int, end: int) -> list[Issue]:
        """Those that an origin from `start` to `end` could use."""
        first = bisect_left(self._issues, start - self._stale_after, key=_issued)
        return self._issues[first : bisect_right(self._issues, end, key=_issued)]

    def outlook(self, origins: Ints, hours: int) -> Floats:
        """For each origin, the newest usable forecast at 0, 1, ... `hours` ahead; NaN where there is none."""
        distinct, spread = np.unique(origins, return_inverse=True)
        outlook = np.full((len(distinct), hours + 1), np.nan)
        for row, origin in enumerate(distinct.tolist()):
            wanted = origin + HOUR * np.arange(hours + 1)
            issue = next((one for one in reversed(self.between(origin, origin)) if _covers(one, wanted)), None)
            if issue:
                outlook[row] = np.interp(wanted, issue.times, issue.values)
        return outlook[spread]


def to_arrays(issues: list[Issue]) -> dict[str, Ints | Floats]:
    """For storing. `from_arrays` reads it back."""
    return {
        "weather_issued": np.array([issue.issued for issue in issues for _ in issue.times], np.int64),
        "weather_times": np.array([time for issue in issues for time in issue.times], np.int64),
        "weather_values": np.array([value for issue in issues for value in issue.values], np.float64),
    }


def from_arrays(arrays: Mapping[str, np.ndarray]) -> list[Issue]:
    issued, starts = np.unique(arrays["weather_issued"], return_index=True)
    times, values = (np.split(arrays[name], starts[1:]) for name in ("weather_times", "weather_values"))
    return [Issue(int(one), times[index], values[index]) for index, one in enumerate(issued)]


def _issued(issue: Issue) -> int:
    return issue.issued


def _covers(issue: Issue, wanted: Ints) -> bool:
    """A forecast that begins or ends within three hours of the wanted span is held level over the rest."""
    inside = issue.times[(issue.times > wanted[0]) & (issue.times < wanted[-1])]
    reaches = issue.times[0] <= wanted[0] + 3 * HOUR and issue.times[-1] >= wanted[-1] - 3 * HOUR
    return bool(reaches and np.diff(np.concatenate([wanted[:1], inside, wanted[-1:]])).max() <= _WIDEST_SPACING)
