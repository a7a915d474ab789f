"""The gateway's own copies of its model and the one before, so that a bad update can never take them away."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from edgeshm.atomic import sync, write_atomically
from edgeshm.errors import InputError, ModelError
from edgeshm.folder import MANIFEST, Model, open_model
from edgeshm.runner import Runner
from edgeshm_export import open_runner


class Loaded(NamedTuple):
    model: Model
    runner: Runner

    @property
    def edition(self) -> str:
        return edition(self.model)


class Choice(msgspec.Struct, frozen=True):
    """Editions. `offered` was last taken from `run`'s MODEL: seeing it there again must not undo a rollback."""

    current: str | None = None
    previous: str | None = None
    offered: str | None = None


def edition(model: Model) -> str:
    """Tells apart two exports of one training run too."""
    return f"{model.id}-{model.manifest.checksums[MANIFEST][:8]}"


def load(folder: Path, on_fault: Callable[[str], object]) -> Loaded:
    """Raises ModelError unless the checksums and the known-answer test pass."""
    model = open_model(folder)
    return Loaded(model, open_runner(model, on_fault))


class ModelShelf:
    def __init__(self, state: Path) -> None:
        self._state, self._folder = state, state / "models"

    def choice(self) -> Choice:
        try:
            return msgspec.json.decode((self._folder / "choice.json").read_bytes(), type=Choice)
        except (OSError, UnicodeDecodeError, msgspec.DecodeError):
            return Choice()

    def path(self, name: str) -> Path:
        return self._folder / name

    def deploy(self, model: Model, on_fault: Callable[[str], object], *, offered: bool = False) -> Loaded:
        """Copy a model, test the copy, and only then make it the current one."""
        name, before = edition(model), self.choice()
        try:
            for file in model.manifest.checksums.keys() - {MANIFEST}:
                self._write(self.path(name) / file, model.read(file))
            self._write(self.path(name) / MANIFEST, (model.folder / MANIFEST).read_bytes())
            loaded = load(self.path(name), on_fault)
            previous = before.previous if before.current == name else before.current
            self._choose(Choice(name, previous, name if offered else before.offered))
        finally:
            self._tidy()
        return loaded

    def roll_back(self, on_fault: Callable[[str], object]) -> Loaded:
        before = self.choice()
        if before.previous is None:
            raise InputError(f"{self._state} has no earlier model. Use `edgeshm deploy MODEL` with the one you want.")
        loaded = load(self.path(before.previous), on_fault)
        self._choose(Choice(before.previous, before.current, before.offered))
        return loaded

    def select(
        self, offer: Path | None, running: Loaded | None, on_fault: Callable[[str], object]
    ) -> tuple[Loaded | None, str | None]:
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
            try:
                return load(self.path(name), on_fault), fault
            except ModelError as error:
                if offered and edition(offered) == name:
                    with suppress(ModelError):
                        return self._take(offered, on_fault), fault
                fault = fault or str(error)
        return running, fault

    def _take(self, model: Model, on_fault: Callable[[str], object]) -> Loaded:
        try:
            return self.deploy(model, on_fault, offered=True)
        except OSError:
            # A full disk has its own alarm, and is no reason to go without forecasts.
            return load(model.folder, on_fault)

    def _choose(self, choice: Choice) -> None:
        self._write(self._folder / "choice.json", msgspec.json.encode(choice))
        sync(self._state)

    def _write(self, path: Path, content: bytes) -> None:
        write_atomically(path, content)
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            # Deployed with sudo, the copy must still belong to the service.
            owner = self._state.stat()
            for made in (path, path.parent, self._folder):
                os.chown(made, owner.st_uid, owner.st_gid, follow_symlinks=False)

    def _tidy(self) -> None:
        choice = self.choice()
        for copy in self._folder.glob("*-*"):
            if copy.name not in (choice.current, choice.previous):
                shutil.rmtree(copy, ignore_errors=True)
