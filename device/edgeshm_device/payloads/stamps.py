"""The time that a payload gives, in microseconds."""

import re
import time
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple

from pydantic import TypeAdapter, ValidationError

from edgeshm.clock import SECOND, from_datetime, to_datetime
from edgeshm_device.payloads.formats import PayloadError, Relative

Clock = Literal["zoned", "local"]

_DATETIME = TypeAdapter(datetime)
_EPOCH_TEXT = re.compile(r"[-+]?\d{1,19}(\.\d{1,9})?")
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EARLIEST, _LATEST = (from_datetime(datetime(year, 1, 1), None) for year in (3, 9998))


class Stamp(NamedTuple):
    """`repeat` differs from `time` in the hour that comes twice when daylight saving ends: it is the second pass."""

    time: int
    repeat: int
    clock: Clock


class StampRule(NamedTuple):
    """How one topic's times are read. `zone` is for stamps that have none, or for all of them with `ignore_zone`."""

    zone: str | None
    unit: str | None = None
    ignore_zone: bool = False
    may_stamp: bool = False

    def read(self, given: object, now: int | None = None) -> Stamp:
        """`now` is the gateway's time, and None for a retained message, whose age nobody knows."""
        if given is None or isinstance(given, Relative):
            if not self.may_stamp:
                raise PayloadError("it has no time of its own; send one, or set `stamp = true` to use the gateway's")
            if now is None:
                raise PayloadError("it is retained and has no time of its own")
            moment = now + _from_epoch(given or 0, "s")
            return _checked(Stamp(moment, moment, "zoned"))
        if isinstance(given, str) and len(given) <= 40:
            if not _EPOCH_TEXT.fullmatch(given):
                return _from_text(given, self.zone, self.ignore_zone)
            given = float(given) if "." in given else int(given)
        if isinstance(given, bool) or not isinstance(given, int | float):
            raise PayloadError("its time is neither ISO 8601 text nor an epoch number")
        moment = _from_epoch(given, self.unit)
        stamp = _checked(Stamp(moment, moment, "zoned"))
        return _from_wall(to_datetime(moment, None), self.zone) if self.ignore_zone else stamp


def wall_time() -> int:
    return time.time_ns() // 1000


def _from_epoch(number: float, unit: str | None) -> int:
    if not abs(number) < 1e20:
        raise PayloadError("its time is out of range")
    # 1e11 seconds is the year 5138 and 1e11 milliseconds is 1973, so the size tells the unit.
    per_second = _PER_SECOND[unit] if unit else next(per for per in _PER_SECOND.values() if abs(number) < 1e11 * per)
    return number * SECOND // per_second if isinstance(number, int) else round(number * (SECOND / per_second))


@lru_cache(maxsize=256)
def _from_text(text: str, zone: str | None, ignore_zone: bool) -> Stamp:
    try:
        moment = _DATETIME.validate_python(text)
    except ValidationError:
        raise PayloadError(f"{text!r} is no time; send ISO 8601 text or an epoch number") from None
    if moment.tzinfo is None or ignore_zone:
        return _from_wall(moment, zone)
    exact = from_datetime(moment, None)
    return _checked(Stamp(exact, exact, "zoned"))


def _from_wall(moment: datetime, zone: str | None) -> Stamp:
    first, second = (from_datetime(moment.replace(tzinfo=None, fold=fold), zone) for fold in (0, 1))
    return _checked(Stamp(first, max(first, second), "local"))


def _checked(stamp: Stamp) -> Stamp:
    if not _EARLIEST < stamp.time < _LATEST:
        raise PayloadError("its time is out of range")
    return stamp
