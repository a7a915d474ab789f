"""Weather forecasts as they were issued. A forecast of the structure uses only those issued by its origin."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from edgeshm.arrays import Floats, Ints
from edgeshm.errors import InputError
from edgeshm.readings.time import HOUR, NEVER, SECOND, on_clock
from edgeshm.site.section import Moment

MOST_POINTS = 2000
_WIDEST_SPACING = 6 * HOUR


@dataclass(frozen=True)
class WeatherForecast:
    """One forecast of the driver. `times` ascend. A weather service's is of the air, has the `sun` too, in W/m², and
    begins 14 days before it was issued."""

    issued: int
    times: Ints
    values: Floats
    sun: Floats | None = None


class _Message(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    issued: Moment
    times: list[Moment] = Field(min_length=2, max_length=MOST_POINTS)
    values: list[float] = Field(min_length=2, max_length=MOST_POINTS)
    sun: list[float] | None = Field(None, max_length=MOST_POINTS)


def parse_weather(given: object, zone: str | None) -> WeatherForecast:
    """From `{"issued": time, "times": [...], "values": [...]}`, with times in ISO 8601 or as epochs."""
    try:
        message = _Message.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise InputError(f"A weather forecast needs `issued`, `times` and `values`. {place}: {fault['msg']}.") from None
    for values in filter(None, (message.values, message.sun)):
        if len(message.times) != len(values):
            raise InputError(f"A weather forecast has {len(message.times)} times but {len(values)} values.")
    issued, *given_times = (on_clock(moment, zone, "A weather forecast") for moment in (message.issued, *message.times))
    times, first = np.unique(given_times, return_index=True)
    sun = np.array(message.sun)[first] if message.sun else None
    return WeatherForecast(issued, times, np.array(message.values)[first], sun)


def weather_message(issue: WeatherForecast) -> bytes:
    """What `parse_weather` reads."""
    times, sun = (issue.times // SECOND).tolist(), None if issue.sun is None else issue.sun.tolist()
    return msgspec.json.encode(
        {"issued": issue.issued // SECOND, "times": times, "values": issue.values.tolist(), "sun": sun}
    )


class WeatherForecasts:
    """Weather forecasts in the order of their issue."""

    def __init__(self, issues: Iterable[WeatherForecast], stale_after: int) -> None:
        self._stale_after = stale_after
        self._issues = sorted(issues, key=_issued)

    def __len__(self) -> int:
        return len(self._issues)

    def add(self, issue: WeatherForecast) -> None:
        """A repeat of a known issue is dropped."""
        place = bisect_left(self._issues, issue.issued, key=_issued)
        if place == len(self._issues) or self._issues[place].issued != issue.issued:
            self._issues.insert(place, issue)

    def between(self, start: int, end: int) -> list[WeatherForecast]:
        """Those that an origin from `start` to `end` could use."""
        first = bisect_left(self._issues, start - self._stale_after, key=_issued)
        return self._issues[first : bisect_right(self._issues, end, key=_issued)]

    def outlook(self, origins: Ints, hours: int, back: int = 0) -> Floats:
        """(origin, [driver, sun], hour): the newest usable forecast, from `back` hours before each origin to `hours`
        after it. NaN where there is none."""
        outlook = np.full((len(origins), 2, back + hours + 1), np.nan)
        for row, origin in enumerate(origins.tolist()):
            wanted = origin + HOUR * np.arange(-back, hours + 1)
            issues = reversed(self.between(origin, origin))
            if issue := next((one for one in issues if _covers(one, wanted[back:])), None):
                for part, values in enumerate((issue.values, issue.sun)):
                    outlook[row, part] = np.nan if values is None else np.interp(wanted, issue.times, values)
                spacing = np.diff(issue.times, prepend=NEVER, append=-NEVER)[issue.times.searchsorted(wanted[:back])]
                outlook[row, :, :back][:, spacing > _WIDEST_SPACING] = np.nan
        return outlook


def to_arrays(issues: list[WeatherForecast]) -> dict[str, Ints | Floats]:
    """For storing. `from_arrays` reads it back. Either all of the issues have the sun, or none has."""
    return {
        "weather_issued": np.array([issue.issued for issue in issues for _ in issue.times], np.int64),
        "weather_times": np.array([time for issue in issues for time in issue.times], np.int64),
        "weather_values": np.array([value for issue in issues for value in issue.values], np.float64),
        "weather_sun": np.array(
            [value for issue in issues if issue.sun is not None for value in issue.sun], np.float64
        ),
    }


def from_arrays(arrays: Mapping[str, np.ndarray]) -> list[WeatherForecast]:
    issued, starts = np.unique(arrays["weather_issued"], return_index=True)
    times, values, sun = (
        np.split(arrays.get(f"weather_{name}", []), starts[1:]) for name in ("times", "values", "sun")
    )
    return [
        WeatherForecast(int(one), times[at], values[at], sun[at] if len(sun[at]) else None)
        for at, one in enumerate(issued)
    ]


def _issued(issue: WeatherForecast) -> int:
    return issue.issued


def _covers(issue: WeatherForecast, wanted: Ints) -> bool:
    """A forecast that begins or ends within three hours of the wanted span is held level over the rest."""
    inside = issue.times[(issue.times > wanted[0]) & (issue.times < wanted[-1])]
    reaches = issue.times[0] <= wanted[0] + 3 * HOUR and issue.times[-1] >= wanted[-1] - 3 * HOUR
    return bool(reaches and np.diff(np.concatenate([wanted[:1], inside, wanted[-1:]])).max() <= _WIDEST_SPACING)
