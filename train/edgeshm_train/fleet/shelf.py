"""A site's model folder and the one before it. Only the machine that runs the command touches them."""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from edgeshm.atomic import sync, write_atomically
from edgeshm.errors import InputError, ModelError
from edgeshm.folder import FORMAT, HISTORY, MANIFEST, REPORT, WEIGHTS, Model, check_replaceable, open_model

PREVIOUS, DAMAGED = "previous", "damaged"


def beside(folder: Path, suffix: str) -> Path:
    return folder.with_name(f"{folder.name}.{suffix}")


def standing_model(folder: Path) -> tuple[Model | None, str]:
    """The model in `folder`, or what is wrong with it; neither if there is none. Its export is not looked at."""
    if not folder.exists() and _ready(folder).exists():
        _ready(folder).rename(folder)  # an earlier run died between its two renames
    if not (folder / MANIFEST).exists():
        check_replaceable(folder)
        if not any(folder.glob("*")):
            return None, ""
    try:
        model = open_model(folder)
        model.read(WEIGHTS)
    except ModelError as error:
        if _is_newer(folder):
            raise
        # Files that we may not read are not damaged, and that must not get them replaced.
        for path in (folder / name for name in (MANIFEST, WEIGHTS, HISTORY)):
            with suppress(FileNotFoundError):
                path.open("rb").close()
        return None, str(error).partition(" Copy the folder")[0]
    return model, ""


def sound_files(model: Model) -> dict[str, bytes]:
    """The manifest, and every file that still matches it."""
    files = {MANIFEST: (model.folder / MANIFEST).read_bytes()}
    for name in model.manifest.checksums.keys() - {MANIFEST}:
        with suppress(ModelError):
            files[name] = model.read(name)
    return files


def lay_out(folder: Path, files: Mapping[str, bytes]) -> None:
    for name in sorted(files, key=lambda name: name == MANIFEST):
        if Path(name).name != name:
            raise InputError(f"The model lists '{name}', which is outside its folder. Run `edgeshm train` again.")
        write_atomically(folder / name, files[name])


def install(folder: Path, files: Mapping[str, bytes], old: Model | None, old_becomes: str) -> Model:
    """Swap in a new model, and move the old folder aside. Files that a user added to it carry over."""
    draft, ready, aside = folder.with_name(f".{folder.name}.writing"), _ready(folder), beside(folder, old_becomes)
    if not (aside / MANIFEST).exists():
        check_replaceable(aside)
    for leftover in (draft, ready):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        if folder.exists():
            made = {REPORT, *files, *(old.manifest.checksums if old else ())}
            shutil.copytree(folder, draft, symlinks=True, ignore=lambda at, _: made if at == str(folder) else ())
        lay_out(draft, files)
        open_model(draft)
        draft.rename(ready)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    if any(folder.glob("*")):
        if aside.exists():
            shutil.rmtree(aside)
        folder.rename(aside)
    elif folder.exists():
        folder.rmdir()
    ready.rename(folder)
    sync(folder.parent)
    return open_model(folder)


def _ready(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.ready")


def _is_newer(folder: Path) -> bool:
    try:
        return json.loads((folder / MANIFEST).read_bytes())["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return False
