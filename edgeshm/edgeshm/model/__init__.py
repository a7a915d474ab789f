"""The model folder: a manifest, and the files whose checksums it lists."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy

from edgeshm.errors import ModelError
from edgeshm.model.manifest import FORMAT, Manifest
from edgeshm.readings import Table

MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
HISTORY = "history.safetensors"
GRAPH = "model.onnx"
REPORT = "report.html"
# Enough for the detectors' baseline, and for the forecasts that the bands adapt to.
HISTORY_DAYS = 22

_RETRAIN = "Copy the folder again, or run `edgeshm train`."


class NewerModelError(ModelError):
    """The folder is not damaged, so it must not be replaced."""


@dataclass(frozen=True)
class TrainedModel:
    """A trained model. `history` is the last days of training on the grid, before cleaning."""

    folder: Path
    manifest: Manifest
    history: Table

    @property
    def id(self) -> str:
        """Names one training run, and stays the same through exports."""
        return checksum("".join(self.manifest.checksums[name] for name in (WEIGHTS, HISTORY)).encode())[:12]

    def read(self, name: str) -> bytes:
        """One of the folder's files, checked against the manifest."""
        return _read(self.folder, self.manifest, name)

    def files(self) -> dict[str, bytes]:
        """The manifest, and every file that still matches it."""
        files = {MANIFEST: (self.folder / MANIFEST).read_bytes()}
        for name in self.manifest.checksums.keys() - {MANIFEST}:
            with suppress(ModelError):
                files[name] = self.read(name)
        return files


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def manifest_checksum(fields: dict[str, Any]) -> str:
    others = {name: value for name, value in fields.get("checksums", {}).items() if name != MANIFEST}
    return checksum(json.dumps(fields | {"checksums": others}, sort_keys=True).encode())


def open_model(folder: Path) -> TrainedModel:
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if fields["format"] > FORMAT:
            raise NewerModelError(f"{folder} has format {fields['format']}, from a newer edgeshm.", "Upgrade edgeshm.")
        manifest = Manifest.model_validate(fields)
    except OSError as error:
        raise ModelError(f"{folder} is not a model folder: {MANIFEST}: {error.strerror}.", _RETRAIN) from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ModelError(f"{folder / MANIFEST} is damaged.", _RETRAIN) from None
    if manifest.checksums.get(MANIFEST) != manifest_checksum(fields):
        raise ModelError(f"{folder / MANIFEST} is damaged or was edited.", _RETRAIN)
    kept = safetensors.numpy.load(_read(folder, manifest, HISTORY))
    return TrainedModel(folder, manifest, Table(kept["times"], kept["values"], manifest.channels, manifest.zone))


def _read(folder: Path, manifest: Manifest, name: str) -> bytes:
    fix = _RETRAIN if name in (WEIGHTS, HISTORY) else f"Run `edgeshm export {folder}`."
    if name not in manifest.checksums:
        raise ModelError(f"{folder} has not been exported: it has no {name}.", fix)
    try:
        content = (folder / name).read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {folder / name}: {error.strerror}.", fix) from None
    if checksum(content) != manifest.checksums[name]:
        raise ModelError(f"{folder / name} is damaged: its checksum differs from the manifest's.", fix)
    return content
