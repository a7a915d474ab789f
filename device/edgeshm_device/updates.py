"""Taking up new limits and new models while running. Whatever fails leaves the old one in place."""

import logging
from contextlib import suppress
from pathlib import Path

from edgeshm.errors import InputError
from edgeshm.site import Site, load_site
from edgeshm.site.gateway import GatewaySections
from edgeshm_device.state.keeper import Keeper
from edgeshm_device.state.models import Choice, Loaded, ModelShelf

log = logging.getLogger(__name__)

_NEED_A_RESTART = ("name", "timezone", "weather", *GatewaySections.model_fields)


class Updates:
    def __init__(self, keeper: Keeper, offer: Path | None) -> None:
        self._keeper, self._offer = keeper, offer
        self._shelf = ModelShelf(keeper.folder.path)
        self._choice = Choice()
        self._gpu_fault: str | None = None

    def start(self, site: Site) -> None:
        # The lock comes first, so that a second gateway cannot change the first one's model.
        with suppress(OSError):
            self._keeper.folder.claim()
        self._keeper.open(site, self._select(self._offer, None))
        self._keeper.ledger.system("settings", None)

    def reload(self, config: Path | None) -> None:
        """Read site.toml and the MODEL folder again."""
        ledger = self._keeper.ledger
        try:
            given = load_site(config)
            if waiting := [key for key in _NEED_A_RESTART if getattr(given, key) != getattr(ledger.site, key)]:
                log.warning("The change to `%s` takes effect at the next restart.", "`, `".join(waiting))
            ledger.change(given.model_copy(update={key: getattr(ledger.site, key) for key in waiting}), ledger.loaded)
            ledger.system("settings", None)
            log.info("Reloaded the settings.")
        except InputError as error:
            ledger.system("settings", f"The settings were not reloaded, so the old limits still apply. {error}")
        self._swap(self._offer)

    def check(self) -> None:
        """Follow `edgeshm deploy` and `edgeshm rollback`, and keep the model's alarms up to date."""
        if self._shelf.choice() != self._choice:
            self._swap(None)
        ledger, fault = self._keeper.ledger, self._keeper.model_fault
        running = f"Model {ledger.loaded.model.id} is running." if ledger.loaded else "Only limits are checked."
        if fault:
            ledger.system("model", f"{fault} {running}")
        else:
            ledger.system("model", None if ledger.loaded else f"There is no model. {running}", 1)
        ledger.system("gpu", self._gpu_fault)

    def _swap(self, offer: Path | None) -> None:
        ledger, gpu_fault = self._keeper.ledger, self._gpu_fault
        loaded = self._select(offer, ledger.loaded)
        if loaded and loaded is not ledger.loaded:
            try:
                ledger.change(ledger.site, loaded)
                log.info("Now running model %s.", loaded.model.id)
                return
            except InputError as error:
                self._keeper.model_fault = f"Model {loaded.model.id} does not suit this site. {error}"
        self._gpu_fault = gpu_fault

    def _select(self, offer: Path | None, running: Loaded | None) -> Loaded | None:
        self._gpu_fault = None
        loaded, self._keeper.model_fault = self._shelf.select(offer, running, self._note_gpu_fault)
        self._choice = self._shelf.choice()
        return loaded

    def _note_gpu_fault(self, message: str) -> None:
        """Called from inside the monitor, so the alarm is raised later."""
        self._gpu_fault = message
