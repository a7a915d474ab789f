"""The last day of every channel, in a fixed amount of memory."""

import numpy as np

from edgeshm.arrays import Floats, Ints
from edgeshm.readings.time import DAY, MINUTE
from edgeshm_device.storage.log import Log, StoredReadings

_SLOT = 10 * MINUTE
_SLOTS = DAY // _SLOT
_NEVER = np.iinfo(np.int64).min


class LastDay:
    """Keeps one reading for each ten minutes of the day, and in a last row the one that arrived last."""

    def __init__(self) -> None:
        self._times = np.empty((_SLOTS + 1, 0), np.int64)
        self._values = np.empty((_SLOTS + 1, 0))

    @classmethod
    def from_log(cls, log: Log) -> "LastDay":
        """Reads only so much, so that a busy site starts quickly."""
        recent, parts, count = cls(), [], 0
        for part in log.newest_readings(among=10_000):
            parts.append(part)
            count += len(part.times)
            if count > 200_000 or len(parts) > 2000:
                break
        if parts:
            recent.add(StoredReadings.join(parts[::-1]))
        return recent

    def add(self, readings: StoredReadings) -> None:
        times, numbers, values = readings
        if (lacking := int(numbers.max()) + 1 - self._times.shape[1]) > 0:
            self._times = np.pad(self._times, ((0, 0), (0, lacking)), constant_values=_NEVER)
            self._values = np.pad(self._values, ((0, 0), (0, lacking)))
        for slots in (times // _SLOT % _SLOTS, _SLOTS):
            self._times[slots, numbers], self._values[slots, numbers] = times, values

    def last(self, number: int) -> tuple[int, float] | None:
        if number >= self._times.shape[1] or self._times[_SLOTS, number] == _NEVER:
            return None
        return int(self._times[_SLOTS, number]), float(self._values[_SLOTS, number])

    def day(self, number: int, end: int) -> tuple[Ints, Floats]:
        """A channel's kept readings in the day up to `end`, in order."""
        times, values = self._times[:_SLOTS, number], self._values[:_SLOTS, number]
        order = np.argsort(times)
        order = order[(times[order] > end - DAY) & (times[order] <= end)]
        return times[order], values[order]
