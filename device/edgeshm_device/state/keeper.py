"""Keeps a ledger working whatever happens to the disk, the database or the model."""

import logging
import os
import sqlite3
from contextlib import suppress

from edgeshm.errors import InputError
from edgeshm.site import Site
from edgeshm_device.state.folder import MEGABYTE, StateFolder
from edgeshm_device.state.ledger import Ledger
from edgeshm_device.state.models import Loaded
from edgeshm_device.state.store import FAULTS, Store, is_damage

log = logging.getLogger(__name__)


class Keeper:
    """While the disk fails, `ledger` runs on a store in memory and `disk_fault` says why."""

    def __init__(self, folder: StateFolder) -> None:
        self.folder = folder
        self.disk_fault: str | None = None
        self.model_fault: str | None = None
        self.ledger: Ledger

    def open(self, site: Site, loaded: Loaded | None) -> None:
        """Rebuild the ledger from the disk. Whatever had not been committed must be delivered again."""
        self.disk_fault = None
        try:
            try:
                self.ledger = self._load(self.folder.open_store(), site, loaded)
            except FAULTS as fault:
                if not is_damage(fault):
                    raise
                notice = self._set_aside(fault)
                self.ledger = self._load(self.folder.open_store(), site, loaded)
                self.ledger.system("database", notice)
        except (*FAULTS, OSError) as fault:
            self.ledger = self._load(Store(None), site, loaded)
            self._raise_disk_alarm(fault)

    def commit(self, *, checkpoint: bool = False) -> None:
        try:
            self.ledger.commit(checkpoint=checkpoint)
        except FAULTS as fault:
            if is_damage(fault):
                raise
            self.ledger.store.roll_back()
            self.folder.release_reserve()
            self.ledger.commit(checkpoint=checkpoint)

    def survive(self, fault: Exception) -> None:
        """The store has failed. The monitor, and all that was not committed, go on in another."""
        self.ledger.store.close()
        if is_damage(fault) and self.ledger.store.durable:
            try:
                self.ledger.system("database", self._set_aside(fault))
                self.ledger.move_to(self.folder.open_store())
                return
            except (*FAULTS, OSError) as second:
                fault = second
        self.ledger.move_to(Store(None))
        self._raise_disk_alarm(fault)

    def drop_model(self, error: Exception) -> None:
        """The monitor failed part way through, so it is rebuilt from the last commit, with limits alone."""
        self._blame_model(error)
        self.ledger.store.close()
        self.open(self.ledger.site, None)

    def recover(self) -> bool:
        """Go back to the disk if it takes writes again. The broker must then send what was not acknowledged."""
        stand_in, alarm = self.ledger, self.disk_fault
        try:
            self._probe()
        except OSError:
            return False
        stand_in.commit()
        self.open(stand_in.site, stand_in.loaded)
        with suppress(*FAULTS):
            if self.ledger.store.durable:
                self.ledger.take_over(stand_in.store, alarm)
                self.ledger.commit()
                stand_in.store.close()
                return True
        self.ledger.store.close()
        self.ledger, self.disk_fault = stand_in, alarm
        return False

    def _probe(self) -> None:
        """Room for a good while, not just one commit: otherwise a nearly full disk would raise alarms in a stream."""
        self.folder.release_reserve()
        self.folder.path.mkdir(mode=0o750, parents=True, exist_ok=True)
        probe = self.folder.path / "probe"
        try:
            with probe.open("wb") as file:
                file.write(bytes(8 * MEGABYTE))
                file.flush()
                os.fsync(file.fileno())
        finally:
            probe.unlink(missing_ok=True)

    def _load(self, store: Store, site: Site, loaded: Loaded | None) -> Ledger:
        try:
            return Ledger(store, site, loaded)
        except Exception as error:
            if loaded is None or isinstance(error, FAULTS):
                store.close()
                if isinstance(error, (*FAULTS, InputError)):
                    raise
                # SQLite has no checksums, so damage can also show as a log that makes no sense.
                raise sqlite3.DatabaseError(f"its log cannot be replayed: {error!r}") from error
            ledger = self._load(store, site, None)
            self._blame_model(error)
            return ledger

    def _blame_model(self, error: Exception) -> None:
        log.error("The model cannot be used: %s", error, exc_info=not isinstance(error, InputError))
        self.model_fault = f"The model cannot be used ({error}). Deploy another, or restart the gateway."

    def _set_aside(self, fault: Exception) -> str:
        kept = self.folder.set_aside_database()
        return f"The database was damaged ({fault}). It is kept as {kept}, and a new one was started."

    def _raise_disk_alarm(self, fault: Exception) -> None:
        self.disk_fault = (
            f"Readings cannot be stored in {self.folder.path} ({fault}). They wait at the broker, and limits are still "
            "checked. Free some space, or mend the disk or its permissions."
        )
        self.ledger.system("disk", self.disk_fault, 3)
