"""One pass over a sheet, which takes out its stamps, numbers and labels."""

import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from edgeshm.arrays import Floats, Ints
from edgeshm.files import limits
from edgeshm.files.arrow import coded, has_text
from edgeshm.files.formats import EXTRACT_COLUMNS, ReadPlan, Sheet, as_text
from edgeshm.files.layout import CellKind, Column, Header, find_header
from edgeshm.files.notes import NoReadings, Notes
from edgeshm.files.numerals import Notation, find_notation, numeral
from edgeshm.files.series import Labels, is_label_name
from edgeshm.files.time_columns import TimeColumns, find_time_columns, stated_zone
from edgeshm.files.timestamps import Stamps
from edgeshm.readings.stamps import UNREAD
from edgeshm.site.files import FileSettings
from edgeshm.text import plain_cell


@dataclass
class Extract:
    """The rows of one sheet in the file's order, as far as one time column times them.

    `zone` is the one that the header states. `unread` are the lines with a cell that could not be read.
    With `named_rows`, the column "channel" gives each row's channel, as in the files of `edgeshm extract`.
    """

    path: Path
    title: str
    place: str
    zone: str | None
    stamps: Stamps
    lines: Ints
    numbers: list[tuple[Column, Floats]]
    labels: list[Labels]
    unread: list[int]
    named_rows: bool = False


def extract(sheet: Sheet, settings: FileSettings, notes: Notes) -> list[Extract]:
    if sheet.from_extract:
        settings = FileSettings(header_line=sheet.head_lines[0] or None, time=("time",), decimal=".")
    header = find_header(sheet, settings)
    # The same columns count too after a spreadsheet has saved the file again.
    numbered = {column.name.lower(): column.index + 1 for column in header.columns}
    named_rows = numbered.keys() >= set(EXTRACT_COLUMNS) and not (settings.series or settings.name_by)
    if named_rows:
        settings = settings.model_copy(update={"series": (numbered["channel"], numbered["unit"])})
    samples = [column.sample for column in header.columns if column.kind is CellKind.NUMBER]
    if settings.decimal is None:
        notation = find_notation(samples, sheet.separator, sheet.place)
    else:
        notation = Notation(settings.decimal, grouped=True)
    clocks = find_time_columns(header, notation, settings, sheet.place, notes)
    notes.add_lines(sheet.place, "skipped rows above the first one with a readable time", header.strays)
    numeric, labelled = _sorted_columns(header, clocks, settings, sheet.place, notes)
    # An extract has no unnamed readings. pandas adds such a column of row numbers.
    numeric = [column for column in numeric if header.columns[column.index].name or not named_rows]
    counted = [column for clock in clocks for column in clock.numbers]
    stamped = [column for clock in clocks for column in clock.texts]
    plan = ReadPlan(
        first=header.first,
        width=len(header.columns),
        numbers={column.index: column.unit for column in numeric + counted},
        texts=tuple(column.index for column in labelled + stamped),
        notation=notation,
        blanks=header.blanks,
        header=header.cells,
    )

    # A bytearray grows in place, so a large file is never held twice.
    numbers = {index: bytearray() for index in plan.numbers}
    codes = {column.index: bytearray() for column in labelled}
    vocabulary: dict[int, dict[str, int]] = {index: {} for index in codes}
    stamps: list[list[Stamps]] = [[] for _ in clocks]
    lines = bytearray()
    unread: list[list[int]] = [[] for _ in clocks]
    for block in sheet.blocks(plan, notes):
        lines += block.lines.data
        limits.check_readings(len(lines) // 4 * len(numbers), sheet.place)
        for index, values in block.numbers.items():
            numbers[index] += values.data
        for index, known in vocabulary.items():
            codes[index] += _label_codes(block.texts[index], known).data
        for clock, parts, failed in zip(clocks, stamps, unread, strict=True):
            failed += block.unread
            if written := [block.texts[column.index] for column in clock.texts]:
                parts.append(clock.read_texts(written))
                failed += block.lines[(parts[-1].times == UNREAD) & has_text(written[0])].tolist()

    pa.default_memory_pool().release_unused()
    read: dict[int, Floats] = {index: np.frombuffer(values) for index, values in numbers.items()}
    labels = [Labels(c, np.frombuffer(codes[c.index], np.int32), list(vocabulary[c.index])) for c in labelled]
    extracts = []
    edges = [0, *(clock.columns[0].index for clock in clocks[1:]), plan.width]
    for clock, parts, failed, left, right in zip(clocks, stamps, unread, edges, edges[1:], strict=False):
        times = clock.stamps(Stamps.joined(parts) if parts else None, [read[c.index] for c in clock.numbers])
        parts.clear()
        owned = [(column, read[column.index]) for column in numeric if left <= column.index < right]
        owned = [(column, values) for column, values in owned if column.name or not np.isnan(values).all()]
        zone = stated_zone(clock, header)
        rows = np.frombuffer(lines, np.int32)
        extracts.append(
            Extract(sheet.path, sheet.title, sheet.place, zone, times, rows, owned, labels, failed, named_rows)
        )
    if not any(found.numbers for found in extracts):
        raise NoReadings(
            f"{sheet.place} has times but no column of numbers. "
            "If it does hold readings, set `separator` or `time_format` under [files] in site.toml."
        )
    return extracts


def _label_codes(texts: pa.Array, known: dict[str, int]) -> Ints:
    if len(known) > limits.COLUMNS:  # remarks or row names: too many to be sensors, and not worth keeping
        return np.zeros(len(texts), np.int32)
    rows, distinct = coded(texts)
    labels = (unicodedata.normalize("NFC", plain_cell(text.strip())) for text in distinct)
    return np.array([known.setdefault(label, len(known)) for label in labels], np.int32)[rows]


def _sorted_columns(
    header: Header, clocks: list[TimeColumns], settings: FileSettings, place: str, notes: Notes
) -> tuple[list[Column], list[Column]]:
    """The columns of readings, and those whose labels may say which sensor a row belongs to."""
    timing = {column.index for clock in clocks for column in clock.columns}
    named = {header.column(name, "series", place).index for name in settings.series or ()}
    numeric, labelled, left_out = [], [], []
    for column in header.columns:
        if column.index in timing:
            continue
        mixed = is_label_name(column.name) and any(isinstance(c, str) and not numeral(c) for c in column.sample)
        if column.index in named or column.kind is CellKind.TEXT or mixed:
            labelled.append(column)
        elif column.kind in (CellKind.NUMBER, CellKind.BLANK):
            numeric.append(_described(column, clocks[0]))
        elif column.name:
            left_out.append(column.name)
    if left_out:
        notes.add(place, f"left out other columns of dates or times: {', '.join(left_out[:8])}")
    return numeric, labelled


def _described(column: Column, clock: TimeColumns) -> Column:
    """With the unit typed in its cells, and a name for the unnamed columns that are clearly not readings."""
    numerals = [found for cell in column.sample if (found := numeral(as_text(cell)))]
    typed = Counter(unit for _, unit in numerals)
    if typed and (unit := typed.most_common(1)[0][0]):
        column = replace(column, unit=unit)
    if column.name or len(numerals) < 2 or not all(digits.isdigit() for digits, _ in numerals):
        return column
    if column.index == 0 and clock.format == "year-day-hhmm":
        return replace(column, name="array id")
    counts = np.diff([float(digits) for digits, _ in numerals[:50]])
    return replace(column, name="row") if np.all(counts == 1) else column
