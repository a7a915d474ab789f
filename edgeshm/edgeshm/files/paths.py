"""From the files, folders and globs that a user names to the sheets in them."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgeshm.errors import InputError, suggest
from edgeshm.files.formats import Sheet
from edgeshm.files.formats.delimited import DelimitedSheet
from edgeshm.site.files import FileSettings

_SUFFIXES = {
    ".csv",
    ".tsv",
    ".tab",
    ".txt",
    ".dat",
    ".asc",
    ".xlsx",
    ".xlsm",
    ".xlsb",
    ".xls",
    ".ods",
    ".parquet",
    ".gz",
}


def expand(paths: Sequence[Path]) -> dict[Path, bool]:
    """Each file once, and whether it was named itself and not by way of a folder or glob."""
    files: dict[Path, bool] = {}
    for path in map(Path, paths):
        if path.exists() and not path.is_dir():
            files[path] = True
            continue
        # Path.glob takes no absolute pattern.
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches:
            beside = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
            raise InputError(f"{path} does not exist.{suggest(path.name, beside, likeness=0.6)}")
        found = [file for match in matches for file in (_logger_files(match) if match.is_dir() else [match])]
        if not found:
            raise InputError(f"{path} holds no logger files ({' '.join(sorted(_SUFFIXES))}). Name the files instead.")
        files |= {file: False for file in found if file not in files}
    return files


def refuse_overwriting(paths: Sequence[Path], *outputs: Path | None) -> None:
    """A logger file may be the only copy of its readings."""
    for source in expand(paths):
        if any(output and output.is_file() and output.samefile(source) for output in outputs):
            raise InputError(f"{source} is one of the files to read, and would be overwritten. Write somewhere else.")
    tables = [output.resolve() for output in outputs if output and output.suffix.lower() in _SUFFIXES]
    for folder in map(Path, paths):
        if any(folder.resolve() in table.parents for table in tables):
            raise InputError(
                f"A table written inside {folder} would later be read as a logger file. Write it elsewhere."
            )


def _logger_files(folder: Path) -> list[Path]:
    """Leaves out hidden files and the lock files of open workbooks."""
    return [
        file
        for file in sorted(folder.rglob("*"))
        if _SUFFIXES.intersection(suffix.lower() for suffix in file.suffixes)
        and not any(part.startswith((".", "~$")) for part in file.relative_to(folder).parts)
        and file.is_file()
    ]


def open_sheets(path: Path, settings: FileSettings) -> Iterator[Sheet]:
    """The content gives the format. Each library is imported only when a file needs it, to keep start-up short."""
    magic = b""
    if path.is_file():  # a pipe can be read only once
        with path.open("rb") as file:
            magic = file.read(4)
    if magic == b"PAR1":
        from edgeshm.files.formats.parquet import ParquetSheet

        yield ParquetSheet(path)
    elif magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        from edgeshm.files.formats.workbook import open_workbook

        yield from open_workbook(path, settings)
    else:
        yield DelimitedSheet(path, settings)
