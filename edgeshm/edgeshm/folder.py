"""The model folder: a manifest, and the files whose checksums it lists."""

import hashlib
import json
import secrets
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy
from pydantic import Field, ValidationError

from edgeshm.alarms.calibration import DetectorFit
from edgeshm.arrays import Stored
from edgeshm.atomic import replacing, sync, write_atomically
from edgeshm.cleaning import CleaningFit
from edgeshm.errors import InputError, ModelError
from edgeshm.forecasting.spec import ForecastFit, NetworkSpec, Scores
from edgeshm.grid import Grid
from edgeshm.separation import SeparationFit
from edgeshm.table import Channel, Table

FORMAT = 1
MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
HISTORY = "history.safetensors"
GRAPH = "model.onnx"
REPORT = "report.html"
# Enough for the detectors' baseline, and for the forecasts that the bands adapt to.
HISTORY_DAYS = 22


class Manifest(Stored):
    format: int = FORMAT
    channels: tuple[Channel, ...]
    zone: str | None
    grid: Grid
    cleaning: CleaningFit
    separation: SeparationFit
    detectors: DetectorFit
    network: NetworkSpec
    forecast: ForecastFit
    scores: Scores
    export: dict[str, Any] = Field(default_factory=dict)
    checksums: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class Model:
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


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def open_model(folder: Path) -> Model:
    retrain = "Copy the folder again, or run `edgeshm train`."
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if fields["format"] > FORMAT:
            raise ModelError(f"{folder} has format {fields['format']}, from a newer edgeshm. Upgrade edgeshm.")
        manifest = Manifest.model_validate(fields)
    except OSError as error:
        raise ModelError(f"{folder} is no model folder: {MANIFEST}: {error.strerror}. {retrain}") from None
    except (ValueError, KeyError, TypeError, RecursionError, ValidationError):
        raise ModelError(f"{folder / MANIFEST} is damaged. {retrain}") from None
    if manifest.checksums.get(MANIFEST) != _own_checksum(fields):
        raise ModelError(f"{folder / MANIFEST} is damaged or was edited. {retrain}")
    kept = safetensors.numpy.load(_read(folder, manifest, HISTORY))
    return Model(folder, manifest, Table(kept["times"], kept["values"], manifest.channels, manifest.zone))


def check_replaceable(folder: Path) -> None:
    """Saving replaces the whole folder, so it must hold nothing of the user's own."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a new folder, or a model folder to replace.")
    if any(folder.iterdir()) and not any((folder / name).exists() for name in (WEIGHTS, HISTORY)):
        raise InputError(f"{folder} holds other files. Give a new folder, or a model folder to replace.")


def save_model(folder: Path, manifest: Manifest, history: Table, *, weights: bytes, report: bytes) -> Model:
    """Write a new model beside `folder`, then swap it in. Files that a user added to an old model carry over."""
    check_replaceable(folder)
    folder = folder.resolve()
    arrays = {"times": history.times.copy(), "values": history.values.copy()}
    files = {WEIGHTS: weights, HISTORY: safetensors.numpy.save(arrays)}
    draft, old = (folder.with_name(f".{folder.name}.{stage}-{secrets.token_hex(4)}") for stage in ("draft", "old"))
    try:
        write_atomically(draft / REPORT, report)
        _write(draft, manifest, files)
        open_model(draft)  # a model that cannot be read back must not take the old one's place
        if folder.exists():
            made = {MANIFEST, REPORT, WEIGHTS, HISTORY, *_listed(folder)}
            shutil.copytree(
                folder, draft, symlinks=True, dirs_exist_ok=True, ignore=lambda at, _: made if at == str(folder) else ()
            )
            folder.rename(old)
        draft.rename(folder)
        sync(folder.parent)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)
    return open_model(folder)


def save_export(model: Model, files: Mapping[str, bytes], export: dict[str, Any]) -> Model:
    """Add or replace exported files. `export` is the export stage's own record of them."""
    _write(model.folder, model.manifest.model_copy(update={"export": export}), files)
    return open_model(model.folder)


def _write(folder: Path, manifest: Manifest, files: Mapping[str, bytes]) -> None:
    fields = json.loads(manifest.model_dump_json())
    fields["checksums"] |= {name: checksum(content) for name, content in files.items()}
    fields["checksums"][MANIFEST] = _own_checksum(fields)
    # Every draft is written before any is renamed, and the manifest is renamed last, so a full disk damages nothing.
    with ExitStack() as drafts:
        for name, content in {MANIFEST: json.dumps(fields, ensure_ascii=False).encode(), **files}.items():
            drafts.enter_context(replacing(folder / name)).write_bytes(content)


def _own_checksum(fields: dict[str, Any]) -> str:
    others = {name: value for name, value in fields.get("checksums", {}).items() if name != MANIFEST}
    return checksum(json.dumps(fields | {"checksums": others}, sort_keys=True).encode())


def _listed(folder: Path) -> list[str]:
    try:
        return list(open_model(folder).manifest.checksums)
    except ModelError:
        return [GRAPH]


def _read(folder: Path, manifest: Manifest, name: str) -> bytes:
    trained = name in (WEIGHTS, HISTORY)
    fix = "Copy the folder again, or run `edgeshm train`." if trained else f"Run `edgeshm export {folder}`."
    if name not in manifest.checksums:
        raise ModelError(f"{folder} has not been exported: it has no {name}. {fix}")
    try:
        content = (folder / name).read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {folder / name}: {error.strerror}. {fix}") from None
    if checksum(content) != manifest.checksums[name]:
        raise ModelError(f"{folder / name} is damaged: its checksum differs from the manifest's. {fix}")
    return content
