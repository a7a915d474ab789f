"""Readings of many channels: their tables, times, grid and validity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edgeshm.arrays import Floats, Ints

Role = Literal["target", "driver", "ignored"]


@dataclass(frozen=True)
class Channel:
    name: str
    role: Role = "target"
    unit: str = ""


@dataclass(frozen=True)
class Table:
    """`times` ascend and are distinct. `values` is (time, channel), with NaN where there is no reading."""

    times: Ints
    values: Floats
    channels: tuple[Channel, ...]
    zone: str | None = None

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    def columns(self, role: Role) -> Ints:
        return np.flatnonzero([channel.role == role for channel in self.channels])

    def rows(self, start: int | None = None, stop: int | None = None) -> "Table":
        return replace(self, times=self.times[start:stop], values=self.values[start:stop])

    def until(self, time: int) -> "Table":
        """The rows up to and including `time`."""
        return self.rows(stop=int(np.searchsorted(self.times, time, side="right")))

    def select(self, channels: Sequence[Channel]) -> "Table":
        """These channels in this order, matched by name. One that the table lacks is all gaps."""
        column = {name: index for index, name in enumerate(self.names)}
        values = np.full((len(self.times), len(channels)), np.nan)
        for index, channel in enumerate(channels):
            if channel.name in column:
                values[:, index] = self.values[:, column[channel.name]]
        return replace(self, values=values, channels=tuple(channels))
