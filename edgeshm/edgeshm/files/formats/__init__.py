"""What every kind of file offers the reader: a sample of its rows, and then all of them in blocks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from edgeshm.arrays import Floats, Ints
from edgeshm.errors import InputError
from edgeshm.files.arrow import text_array
from edgeshm.files.notes import Notes
from edgeshm.files.numerals import Cell, Notation

Cells = list[Cell]

# What `edgeshm extract` writes. Nothing about such a file is guessed, and the `[files]` keys do not apply to it.
EXTRACT_COLUMNS = ("time", "channel", "value", "unit")
LONGEST_HEAD = 2000
_HEAD_CELLS = 12_000


@dataclass(frozen=True)
class ReadPlan:
    """Which columns to take from the rows that begin at `first`, an index into the sheet's head.

    `numbers` maps a column to the unit that its cells may carry. `blanks` are this file's words for no reading.
    """

    first: int
    width: int
    numbers: dict[int, str]
    texts: tuple[int, ...]
    notation: Notation
    blanks: frozenset[str]
    header: tuple[str, ...]


@dataclass(frozen=True)
class Block:
    """`unread` are the lines with a cell that is neither a number nor a word for no reading."""

    lines: Ints
    numbers: dict[int, Floats]
    texts: dict[int, pa.Array]
    unread: Sequence[int] = ()


class Sheet(Protocol):
    """One table. `head` is its first rows, at `head_lines`, and `spread` samples later ones."""

    from_extract: bool
    path: Path
    title: str
    place: str
    separator: str
    head: list[Cells]
    head_lines: list[int]
    spread: list[Cells]

    def blocks(self, plan: ReadPlan, notes: Notes) -> Iterator[Block]: ...


def as_text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else f"{cell:.15g}"


def head_length(widths: Iterable[int]) -> int:
    """How many rows of these widths to look at: enough to pass a long preamble, and few of a wide table."""
    cells = accumulate(max(width, 8) for width in islice(widths, LONGEST_HEAD))
    return 60 + sum(total < _HEAD_CELLS for total in cells)


def spread_stride(rows: int, width: int) -> int:
    """Odd, so that it does not fall in step with two series that take turns."""
    return rows // max(20, 4000 // max(width, 40)) | 1


def block_from_rows(rows: Sequence[Cells], lines: Sequence[int], plan: ReadPlan, place: str, notes: Notes) -> Block:
    """The slow way, cell by cell. Short rows are padded. Long rows are dropped, because they do not fit the header."""
    kept, kept_lines, overlong = [], [], []
    header = set(plan.header) - {""}
    for row, line in zip(rows, lines, strict=True):
        if row.count("") == len(row):
            continue
        if sum(cell in header for cell in row[:3]) and len(header.intersection(row)) >= 2:
            _check_repeated_header(row, line, plan, place)
            notes.add(place, "skipped a repeat of the header", [line])
        elif any(cell != "" for cell in row[plan.width :]):
            overlong.append(line)
        else:
            kept.append(row if len(row) >= plan.width else row + [""] * (plan.width - len(row)))
            kept_lines.append(line)
    notes.add_lines(place, "dropped rows with more cells than the header", overlong)

    columns: list[Sequence[Cell]] = list(zip(*kept, strict=False)) or [()] * plan.width
    numbers, unread = {}, set()
    for column, unit in plan.numbers.items():
        numbers[column], failed = plan.notation.read_column(columns[column], unit)
        unread.update(failed)
    texts = {column: text_array([as_text(cell) for cell in columns[column]]) for column in plan.texts}
    return Block(np.array(kept_lines, np.int32), numbers, texts, [kept_lines[row] for row in unread])


def _check_repeated_header(row: Cells, line: int, plan: ReadPlan, place: str) -> None:
    names = [as_text(cell) for cell in row]
    if any(name and name != known for name, known in zip(names, plan.header, strict=False)) or any(names[plan.width :]):
        raise InputError(
            f"{place}, line {line}: a second header with other columns starts here. "
            "Split the file at this line and give both parts."
        )
