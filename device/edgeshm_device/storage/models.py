"""The gateway's own copies of its model and the one before, so that a bad update cannot remove them."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from edgeshm.atomic import sync, write_atomically
from edgeshm.errors import InputError, ModelError
from edgeshm.model import MANIFEST, TrainedModel, open_model
from edgeshm.model.runner import Runner
from edgeshm.model.saving import finish_swap, swap_in
from edgeshm_export import OnFault, open_runner


class LoadedModel(NamedTuple):
    model: TrainedModel
    runner: Runner

    @property
    def edition(self) -> str:
        return edition(self.model)


class Editions(msgspec.Struct, frozen=True):
    """`offered` was last taken from the MODEL argument of `run`. Finding it there again must not undo a rollback."""

    current: str | None = None
    previous: str | None = None
    offered: str | None = None


def edition(model: TrainedModel) -> str:
    """Also differs between two exports of one training run."""
    return f"{model.id}-{model.manifest.checksums[MANIFEST][:8]}"


def load_model(folder: Path, on_fault: OnFault) -> LoadedModel:
    """Raises ModelError unless the checksums and the known-answer test pass."""
    model = open_model(folder)
    return LoadedModel(model, open_runner(model, on_fault))


class InstalledModels:
    def __init__(self, state: Path) -> None:
        self._state, self._folder = state, state / "models"

    def choice(self) -> Editions:
        try:
            return msgspec.json.decode((self._folder / "choice.json").read_bytes(), type=Editions)
        except (OSError, UnicodeDecodeError, msgspec.DecodeError):
            return Editions()

    def path(self, name: str) -> Path:
        return self._folder / name

    def deploy(self, model: TrainedModel, on_fault: OnFault, *, offered: bool = False) -> LoadedModel:
        """Copy a model, test the copy, and only then make it the current one."""
        name, before = edition(model), self.choice()
        try:
            files = {file: model.read(file) for file in model.manifest.checksums.keys() - {MANIFEST}}
            swap_in(self.path(name), files | {MANIFEST: (model.folder / MANIFEST).read_bytes()})
            self._give_to_service(self._folder, self.path(name), *self.path(name).iterdir())
            loaded = load_model(self.path(name), on_fault)
            previous = before.previous if before.current == name else before.current
            self._choose(Editions(name, previous, name if offered else before.offered))
        finally:
            self._tidy()
        return loaded

    def roll_back(self, on_fault: OnFault) -> LoadedModel:
        before = self.choice()
        if before.previous is None:
            raise InputError(f"{self._state} has no earlier model. Use `edgeshm deploy MODEL` with the one you want.")
        loaded = load_model(self.path(before.previous), on_fault)
        self._choose(Editions(before.previous, before.current, before.offered))
        return loaded

    def select(
        self, offer: Path | None, running: LoadedModel | None, on_fault: OnFault
    ) -> tuple[LoadedModel | None, str | None]:
        """The best model that works, and what was wrong with any that should have come before it."""
        fault = None
        try:
            offered = open_model(offer) if offer else None
            if offered and edition(offered) != self.choice().offered:
                return self._take(offered, on_fault), None
        except ModelError as error:
            offered, fault = None, str(error)
        choice = self.choice()
        for name in filter(None, (choice.current, choice.previous)):
            if running and (fault or running.edition == name):
                return running, fault
            with suppress(OSError):
                finish_swap(self.path(name))
            try:
                return load_model(self.path(name), on_fault), fault
            except ModelError as error:
                if offered and edition(offered) == name:
                    with suppress(ModelError):
                        return self._take(offered, on_fault), fault
                fault = fault or str(error)
        return running, fault

    def _take(self, model: TrainedModel, on_fault: OnFault) -> LoadedModel:
        try:
            return self.deploy(model, on_fault, offered=True)
        except OSError:
            # A full disk has its own alarm, and must not stop the forecasts.
            return load_model(model.folder, on_fault)

    def _choose(self, choice: Editions) -> None:
        write_atomically(self._folder / "choice.json", msgspec.json.encode(choice))
        self._give_to_service(self._folder / "choice.json")
        sync(self._state)

    def _give_to_service(self, *paths: Path) -> None:
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            # Deployed with sudo, the copy must still belong to the service.
            owner = self._state.stat()
            for path in paths:
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)

    def _tidy(self) -> None:
        choice = self.choice()
        for copy in self._folder.glob("*-*"):
            if copy.name not in (choice.current, choice.previous):
                shutil.rmtree(copy, ignore_errors=True)
