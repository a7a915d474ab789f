"""Excel and OpenDocument workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum

from edgeshm.errors import InputError, suggest
from edgeshm.files import limits
from edgeshm.files.formats import Block, Cells, ReadPlan, block_from_rows, head_length, spread_stride
from edgeshm.files.notes import Notes
from edgeshm.files.numerals import Cell
from edgeshm.site.files import FileSettings

_ROWS_AT_ONCE = 20_000


class WorkbookSheet:
    separator, from_extract = "", False

    def __init__(self, path: Path, title: str, cells: list[list[Any]], *, alone: bool) -> None:
        self.path, self.title, self._cells = path, title, cells
        self.place = str(path) if alone else f"{path}, sheet '{title}'"
        width = len(cells[0]) if cells else 0
        limits.check_columns(width, self.place)
        self.head = _rows(cells[: head_length(width - row.count("") for row in cells)])
        self.head_lines = list(range(1, len(self.head) + 1))
        self.spread = _rows(cells[len(self.head) :: spread_stride(len(cells), width)])

    def blocks(self, plan: ReadPlan, notes: Notes) -> Iterator[Block]:
        for start in range(plan.first, len(self._cells), _ROWS_AT_ONCE):
            rows = _rows(self._cells[start : start + _ROWS_AT_ONCE])
            yield block_from_rows(rows, range(start + 1, start + 1 + len(rows)), plan, self.place, notes)


def open_workbook(path: Path, settings: FileSettings) -> Iterator[WorkbookSheet]:
    try:
        _check_size(path)
        with path.open("rb") as file:  # by content, since platforms name their exports .xls whatever they hold
            book = CalamineWorkbook.from_filelike(file)
        titles = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if settings.sheets is not None:
            if not set(settings.sheets) & set(titles):
                hint = suggest("".join(settings.sheets[:1]), titles)
                raise InputError(f"{path} has none of the `sheets` listed under [files] in site.toml.{hint}")
            titles = [title for title in titles if title in settings.sheets]
        with warnings.catch_warnings():
            # New releases warn of a default that the last release for Python 3.10 has no argument for.
            warnings.filterwarnings("ignore", "The default load_merged_cells")
            filled = {title: sheet for title in titles if (sheet := book.get_sheet_by_name(title)).height}
        tables = {title: sheet.to_python(skip_empty_area=False) for title, sheet in filled.items()}
    except (InputError, KeyboardInterrupt, MemoryError):
        raise
    except BaseException as error:  # calamine reports some damage as a Rust panic, which is not an Exception
        raise InputError(
            f"{path} cannot be opened as a workbook ({error}). Unpack it if it is an archive, remove any password, "
            "or save it again as .xlsx or CSV."
        ) from None
    for title, cells in (tables or {"": []}).items():
        yield WorkbookSheet(path, title, cells, alone=len(tables) < 2)


def _check_size(path: Path) -> None:
    """A sheet is loaded whole, as a rectangle, so one stray cell in its far corner would take all the memory."""
    fix = "Delete stray cells far from the table, or save it as CSV."
    limits.refuse_past(limits.WORKBOOK_BYTES, path.stat().st_size, "bytes", str(path), fix)
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        limits.refuse_past(limits.WORKBOOK_BYTES, unpacked, "unpacked bytes", str(path), fix)
        for name in archive.namelist():
            with archive.open(name) as member:
                if corner := re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096)):
                    width = sum((letter - 64) * 26**power for power, letter in enumerate(corner[1][::-1]))
                    limits.refuse_past(limits.SHEET_CELLS, width * int(corner[2]), "cells in a sheet", str(path), fix)


def _rows(cells: list[list[Any]]) -> list[Cells]:
    return [[cell if type(cell) is float else _plain(cell) for cell in row] for row in cells]


def _plain(cell: object) -> Cell:
    """Dates and times become ISO text, so that one parser reads them however they were stored."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, datetime):
        # Excel keeps a time as a fraction of a day, and filling down leaves it a millisecond off.
        nearest = (cell + timedelta(milliseconds=500)).replace(microsecond=0) if cell.year < 9999 else cell
        return (nearest if abs(nearest - cell) <= timedelta(milliseconds=2) else cell).isoformat(" ")
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds(), 3), 60)
        return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return float(cell) if type(cell) is int else str(cell)
