"""Telling a backlog from live readings, which the broker does not do for us."""

import time

from edgeshm_device.mqtt.link import Link

_SPAN_S = 0.1
_SETTLED_S = 10


class BacklogWatch:
    """In a backlog the next message is always there already. With live readings the loop mostly waits."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._span: tuple[float, float] | None = None
        self._origin: int | None = None
        self._origin_since = 0.0

    def has_passed(self, origin: int | None) -> bool:
        """Ask on every turn while a forecast from `origin` is wanted."""
        now = time.monotonic()
        if origin != self._origin:
            self._origin, self._origin_since = origin, now
        began, waited = self._span = self._span or (now, self._link.waited_s)
        if now - began < _SPAN_S:
            return False
        self._span = None
        # A gateway that live readings keep busy still forecasts, once the origin has stopped racing ahead.
        return self._link.waited_s - waited > (now - began) / 2 or now - self._origin_since > _SETTLED_S
