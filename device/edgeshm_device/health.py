"""The gateway's watch on itself: each fault is a `system` alarm."""

import time

from edgeshm.errors import InputError
from edgeshm.monitor.playback import check_clock
from edgeshm.site import Site
from edgeshm_device.inbox import Inbox
from edgeshm_device.mqtt.link import Link
from edgeshm_device.state.folder import MEGABYTE
from edgeshm_device.state.keeper import Keeper
from edgeshm_device.state.ledger import Ledger
from edgeshm_device.state.models import Loaded
from edgeshm_device.webhook import Webhook

BROKER_PATIENCE_S = 60
_WEBHOOK_PATIENCE = 7  # failures, about a minute
_CLOCK_JUMP_S = 60
_REMEMBERED_S = 3600
_MIXED_CLOCKS = (
    "Stamps with a time zone and stamps without one are being mixed, so some may be hours out. "
    "Set `timezone` in site.toml to the zone of those without, and train again."
)


class Health:
    def __init__(self, now: float) -> None:
        self._connected_at = now
        self._first_words: dict[str, str | None] = {}
        self._clock_offset = time.time() - time.monotonic()
        self._jump: tuple[float, float] | None = None

    def check(self, keeper: Keeper, link: Link, inbox: Inbox, webhook: Webhook | None, now: float) -> None:
        ledger = keeper.ledger
        if link.ready:
            self._connected_at = now
            self._report(ledger, "broker", link.refusal)
        elif now - self._connected_at >= BROKER_PATIENCE_S:
            self._report(ledger, "broker", link.fault or "The broker does not answer.")
        if webhook is None or webhook.failures >= _WEBHOOK_PATIENCE or webhook.fault is None:
            self._report(ledger, "webhook", webhook.fault if webhook else None)
        mixed = inbox.mixed_clocks_at is not None and now - inbox.mixed_clocks_at < _REMEMBERED_S
        ledger.system("time zone", _MIXED_CLOCKS if mixed else zone_fault(ledger.site, ledger.loaded))
        self._check_clock(ledger, now)
        if ledger.store.durable:
            _check_space(keeper)
        # Damage is over once the database is set aside, but its message stays until someone has read it.
        if any(alarm.event.channel == "database" and alarm.acknowledged for alarm in ledger.monitor.standing()):
            ledger.system("database", None)

    def _report(self, ledger: Ledger, subject: str, message: str | None) -> None:
        """A poor link fails in ever new words, and each would raise the alarm again, so the first ones stay."""
        self._first_words[subject] = message and (self._first_words.get(subject) or message)
        ledger.system(subject, self._first_words[subject])

    def _check_clock(self, ledger: Ledger, now: float) -> None:
        """The wall clock matters only where it stamps readings."""
        offset = time.time() - time.monotonic()
        if abs(offset - self._clock_offset) > _CLOCK_JUMP_S:
            self._jump = now, offset - self._clock_offset
        self._clock_offset = offset
        stamps = ledger.site.mqtt.stamp or any(source.stamp for source in ledger.site.sources)
        message = None
        if stamps and self._jump and now - self._jump[0] < _REMEMBERED_S:
            message = f"The gateway's clock, which stamps readings, jumped by {self._jump[1]:+.0f} s. Check its NTP."
        ledger.system("clock", message, 1)


def zone_fault(site: Site, loaded: Loaded | None) -> str | None:
    """A model trained on an unnamed clock has its days hours out once the site declares a zone."""
    try:
        if loaded and site.timezone:
            check_clock(loaded.model, site.timezone)
    except InputError as error:
        return str(error)
    return None


def _check_space(keeper: Keeper) -> None:
    ledger, folder = keeper.ledger, keeper.folder
    try:
        folder.hold_reserve()
        # The gap between the two marks stops a disk that hovers at one from raising the alarm again and again.
        if folder.is_low():
            ledger.system("disk", f"The disk that holds {folder.path} is nearly full. Free some space.")
        elif not folder.is_low(margin=2):
            ledger.system("disk", None)
    except OSError as error:
        ledger.system("disk", f"Cannot examine {folder.path}: {error.strerror}.")
    cap_mb = ledger.site.storage.max_size_mb
    share = ledger.size / (cap_mb * MEGABYTE)
    if share > 0.9:
        fix = "Copy them out with `edgeshm extract`, or raise `max_size_mb` under [storage]."
        ledger.system("storage", f"The store is near its cap of {cap_mb} MB, where the oldest readings go. {fix}", 1)
    elif share < 0.8:
        ledger.system("storage", None)
