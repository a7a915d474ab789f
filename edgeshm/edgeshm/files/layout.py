"""The layout of a sheet: where its readings begin, and what the rows above them say about each column."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cache

from edgeshm.errors import InputError, suggest
from edgeshm.files.formats import Cells, Sheet, as_text
from edgeshm.files.notes import NoReadings
from edgeshm.files.numerals import NO_READING, Cell, numeral
from edgeshm.files.timestamps import by_pattern
from edgeshm.readings.quantities import is_time_name, standard_unit, unit_in
from edgeshm.readings.stamps import is_clock, is_stamp
from edgeshm.site.files import ColumnName, FileSettings
from edgeshm.text import plain_cell

_PLAIN_RUN, _SAMPLED_CELLS = 8, 1000


class CellKind(IntEnum):
    BLANK = auto()
    NUMBER = auto()
    STAMP = auto()
    CLOCK = auto()
    TEXT = auto()


def cell_reader(settings: FileSettings) -> Callable[[Cell], CellKind]:
    pattern = settings.time_format if "%" in (settings.time_format or "") else None

    @cache
    def kind_of(cell: Cell) -> CellKind:
        if not isinstance(cell, str):
            return CellKind.NUMBER
        if cell.lower() in NO_READING:
            return CellKind.BLANK
        if pattern and by_pattern(cell, pattern):
            return CellKind.STAMP
        if numeral(cell):
            return CellKind.NUMBER
        return CellKind.STAMP if is_stamp(cell) else CellKind.CLOCK if is_clock(cell) else CellKind.TEXT

    return kind_of


def sample_rows(
    sheet: Sheet, start: int, kind_of: Callable[[Cell], CellKind]
) -> tuple[list[Cells], list[list[CellKind]], int]:
    """Rows, the kinds of their cells, and how many are the sheet's first rows. Once the readings have clearly begun,
    a sample of the rest is enough, which keeps a folder of many small files quick."""
    kinds: list[list[CellKind]] = []
    run = 0
    for row in sheet.head:
        kinds.append([kind_of(cell) for cell in row])
        is_reading = CellKind.STAMP in kinds[-1] and CellKind.NUMBER in kinds[-1] and len(row) == len(sheet.head[-1])
        run = run + 1 if is_reading and len(kinds) > start else 0
        if run >= _PLAIN_RUN:
            break
    unbroken, rest = len(kinds), sheet.head[len(kinds) :] + sheet.spread
    later = rest[:: len(rest) // max(_PLAIN_RUN, _SAMPLED_CELLS // (len(kinds[-1]) + 1)) | 1] if kinds else []
    return sheet.head[:unbroken] + later, kinds + [[kind_of(cell) for cell in row] for row in later], unbroken


def find_readings(kinds: list[list[CellKind]], start: int) -> tuple[int | None, list[int]]:
    """The first row of readings, and all such rows of the sample."""
    rows = [row for row in range(start, len(kinds)) if len(kinds[row]) > 1]
    numeric = [row for row in rows if CellKind.NUMBER in kinds[row]]
    # Stamps in every column are a header's note of when each channel started, or a footer's of when it peaked.
    timed = [row for row in rows if CellKind.NUMBER in kinds[row] or kinds[row].count(CellKind.STAMP) == 1]
    stamps = Counter(column for row in timed for column, kind in enumerate(kinds[row]) if kind is CellKind.STAMP)
    for column, _ in stamps.most_common(1):
        dated = [row for row in timed if kinds[row][column : column + 1] == [CellKind.STAMP]]
        measured = [row for row in dated if CellKind.NUMBER in kinds[row]]
        if len(measured) >= max(1, 0.3 * sum(row >= dated[0] for row in numeric)) or len(dated) > len(rows) / 2:
            first = _first_like_the_rest(kinds, measured, 0.5) if measured else dated[0]
            earlier = set(dated)
            while first - 1 in earlier and kinds[first - 1].count(CellKind.TEXT) <= kinds[first].count(CellKind.TEXT):
                first -= 1
            return first, [row for row in dated if row >= first]
    if not numeric:
        return None, []
    first = _first_like_the_rest(kinds, numeric, 0.9)
    return first, [row for row in numeric if row >= first]


def _first_like_the_rest(kinds: list[list[CellKind]], rows: list[int], share: float) -> int:
    """The first row with numbers, and little text, where most of the later rows have numbers."""
    later = rows[len(rows) // 2 :]
    counts = Counter(column for row in later for column, kind in enumerate(kinds[row]) if kind is CellKind.NUMBER)
    usual = [column for column, count in counts.items() if count >= share * len(later)]
    for row in rows:
        found = Counter(kinds[row][column] for column in usual if column < len(kinds[row]))
        # With no stamp to go by, any text marks a header, and so does a row much shorter than the readings.
        alike = found[CellKind.TEXT] <= (0 if CellKind.STAMP not in kinds[row] else len(usual) / 2)
        if alike and (CellKind.STAMP in kinds[row] or found[CellKind.NUMBER] >= 0.5 * len(usual)):
            return row
    return later[0]


_UNIT_LABELS = re.compile(r"(?i)ts|units?\W*|einheit|单位")
_NAME_LABELS = re.compile(r"(?i)(sensor|channel|gauge|kanal|name)( (name|id))?\W*|(测点|通道|传感器)(名称|编号)?")
_PROCESSING = {"smp", "avg", "max", "min", "tot", "std", "wvc", "tmx", "tmn"}  # the fourth line of Campbell's TOA5


@dataclass(frozen=True, eq=False)
class Column:
    """`name` is empty where the header gives none. `heading` is the group above it in a two-row header.

    `kind` is what the `sample` of its cells mostly holds, and `above` is all the text over its readings.
    """

    index: int
    name: str
    unit: str
    heading: str
    kind: CellKind
    sample: list[Cell]
    above: list[str]


@dataclass(frozen=True)
class Header:
    """`first` indexes the first row of readings. `strays` are the lines above it that look like readings too."""

    first: int
    columns: list[Column]
    cells: tuple[str, ...]
    preamble: list[list[str]]
    blanks: frozenset[str]
    strays: list[int]

    def column(self, given: ColumnName, key: str, place: str) -> Column:
        """The column that site.toml names, or numbers from 1."""
        names = [column.name for column in self.columns]
        if given in names:
            return self.columns[names.index(str(given))]
        if isinstance(given, int) and given <= len(names):
            return self.columns[given - 1]
        hint = suggest(str(given), filter(None, names))
        raise InputError(f"{place} has no column '{given}', which `{key}` under [files] in site.toml names.{hint}")


def find_header(sheet: Sheet, settings: FileSettings) -> Header:
    kind_of = cell_reader(settings)
    start = sum(line <= (settings.header_line or 0) for line in sheet.head_lines)
    rows, kinds, unbroken = sample_rows(sheet, start, kind_of)
    first, body = find_readings(kinds, start)
    if first is None or first >= unbroken:
        raise NoReadings(f"{sheet.place} has no rows of readings. Each row needs a time and at least one number.")
    filled = {column for row in body for column, kind in enumerate(kinds[row]) if kind is not CellKind.BLANK}
    width = Counter(len(rows[row]) for row in body).most_common(1)[0][0]
    above = [[_tidied(cell) for cell in row] for row in sheet.head[:first]]

    if settings.header_line is None:
        named = _names_row(above, kinds, {column for column in filled if column < width})
    else:
        named = start - 1 if start else None
    cells = [] if named is None else above[named]
    below = range(first if named is None else named + 1, first)
    if sheet.separator == " " and cells:
        cells = _lined_up(cells, kinds[first], sheet.place)
    if cells and len(cells) == width - 1 and is_time_name(cells[0]) and kinds[first][1:2] == [CellKind.STAMP]:
        cells = ["", *cells]  # R writes no name over its row numbers
    over = [named - 1] if named and len(above[named - 1]) == len(cells) and above[named - 1][0] != "TOA5" else []
    units_row = next((row for row in [*below, *over] if _is_units(above[row])), None)
    names, headings = _two_rows(above, named, cells, units_row, filled, kinds)
    if names:
        _refuse_overlong([kinds[row] for row in body], len(names), sheet.place)
    width = len(names) or max(width, max(filled) + 1)

    columns = []
    for index in range(width):
        name, unit = _at(names, index), "" if units_row is None else _at(above[units_row], index)
        unit = "" if unit.lower() in NO_READING or _UNIT_LABELS.fullmatch(unit) else unit.strip("()[]")
        seen = [(rows[row][index], kinds[row][index]) for row in body if index < len(rows[row])]
        sample = [cell for cell, kind in seen if kind is not CellKind.BLANK]
        kind = _usual_kind(Counter(kind for _, kind in seen))
        stacked = [_at(row, index) for row in above]
        columns.append(Column(index, name, unit or unit_in(name), _at(headings, index), kind, sample, stacked))
    blanks = {cell for row in rows for cell in row if isinstance(cell, str) and kind_of(cell) is CellKind.BLANK}
    strays = [sheet.head_lines[row] for row in below if _mostly_numbers(kinds[row]) and above[row][:1] != [""]]
    header = tuple(map(as_text, sheet.head[named])) if named is not None else ()
    return Header(first, columns, header, above[:named], frozenset(blanks | {"", "NAN", "NA", "N/A", "--"}), strays)


def _names_row(above: list[list[str]], kinds: list[list[CellKind]], filled: set[int]) -> int | None:
    """Of the rows that span the readings, the last to name a time column or be labelled as names, or else in words."""

    def spans(row: int) -> float:
        return sum(bool(_at(above[row], column)) for column in filled) / len(filled)

    def names_time(row: int) -> bool:
        return any(is_time_name(cell) for cell in above[row])

    rows = [row for row in range(len(above)) if any(above[row]) and CellKind.STAMP not in kinds[row]]
    rows = [row for row in rows if len(above[row]) > max(filled) / 2 and not _is_processing(above[row])]
    # Short names such as "S" and "T" look like units, but units need a row of names above them.
    topmost = next((row for row in rows if names_time(row) and spans(row) >= 0.5), min(rows, default=0))
    rows = [row for row in rows if row == topmost or not _is_units(above[row]) or spans(row) > 2 * spans(row - 1)]
    # In a header of two rows, the one that names the time may name little else.
    timed = [row for row in rows if names_time(row) and max(spans(row), spans(min(row + 1, len(above) - 1))) >= 0.5]
    wide = [row for row in rows if spans(row) >= 0.5]
    worded = [row for row in wide if not _mostly_numbers(kinds[row])]
    labelled = [row for row in wide if _NAME_LABELS.fullmatch(above[row][0])]
    return next(reversed(timed or labelled or worded or wide), None)


def _two_rows(
    above: list[list[str]],
    named: int | None,
    cells: list[str],
    units_row: int | None,
    filled: set[int],
    kinds: list[list[CellKind]],
) -> tuple[list[str], list[str]]:
    """Each column's name, and the heading over it. A merged heading is written only in its first column."""
    if named is None:
        return [], []

    def distinct(row: list[str]) -> int:
        return len({_at(row, column) for column in filled} - {""})

    def spread(row: list[str], width: int) -> list[str]:
        headings = [""]
        for column in range(width):
            headings.append(_at(row, column) or headings[-1])
        return headings[1:]

    following = named + 1
    if following < len(above) and following != units_row and distinct(cells) < len(filled):
        lower = above[following]
        spanning = sum(bool(_at(lower, column)) for column in filled) >= len(filled) / 2
        if spanning and not _is_processing(lower) and CellKind.STAMP not in kinds[following] and lower != cells:
            width = max(len(cells), len(lower))
            names = [_at(lower, column) or _at(cells, column) for column in range(width)]
            return names, spread(cells, width)
    upper = next((above[row] for row in reversed(range(named)) if row != units_row), [])
    is_heading = len(upper) >= len(cells) - 1 and any(upper[1:]) and upper[0] != "TOA5"
    return cells, spread(upper, len(cells)) if is_heading else []


def _lined_up(names: list[str], row: list[CellKind], place: str) -> list[str]:
    """Spaces also split a date from its time, and a name from its unit."""
    names = re.findall(r"[^ ]+(?: [(\[][^ ]*)?", " ".join(names).lstrip("# "))
    if CellKind.CLOCK in row and 0 < len(row) - len(names) <= 2:
        after = row.index(CellKind.CLOCK) + (
            len(row) - len(names) == 1 and is_time_name(_at(names, row.index(CellKind.CLOCK)))
        )
        names[after:after] = [""] * (len(row) - len(names))
    if len(names) != len(row):
        raise InputError(
            f"{place} has {len(names)} names over {len(row)} columns separated by spaces. "
            "Put quotes round names with spaces, or set `header_line = 0` under [files] in site.toml."
        )
    return names


def _refuse_overlong(rows: list[list[CellKind]], width: int, place: str) -> None:
    if sum(CellKind.NUMBER in row[width:] for row in rows) > len(rows) / 2:
        raise InputError(
            f"{place}: most rows have more numbers than the header has names ({width}). If commas are both separator "
            "and decimal mark, export it again; otherwise set `separator` or `header_line` under [files] in site.toml."
        )


def _usual_kind(counts: Counter[CellKind]) -> CellKind:
    """A column with any real share of numbers is a channel, however often its logger writes an error there."""
    del counts[CellKind.BLANK]
    if not counts:
        return CellKind.BLANK
    usual = counts.most_common(1)[0][0]
    return CellKind.NUMBER if usual is CellKind.TEXT and counts[CellKind.NUMBER] > 0.02 * counts[usual] else usual


def _is_units(row: list[str]) -> bool:
    cells = [cell for cell in row if cell.lower() not in NO_READING]
    known = sum(standard_unit(cell) is not None for cell in cells)
    if not cells:
        return any(row)  # a dash for every column
    return not _is_processing(row) and (bool(_UNIT_LABELS.fullmatch(cells[0])) or known >= 0.4 * len(cells))


def _is_processing(row: list[str]) -> bool:
    return not any(row[:1]) and any(row) and all(cell.lower() in _PROCESSING for cell in row if cell)


def _mostly_numbers(kinds: list[CellKind]) -> bool:
    return kinds.count(CellKind.NUMBER) >= max(1, (len(kinds) - kinds.count(CellKind.BLANK)) / 2)


def _tidied(cell: Cell) -> str:
    """On one line, and without the apostrophe that keeps a spreadsheet from running it."""
    text = unicodedata.normalize("NFC", re.sub(r"\s*[\x00-\x1f]\s*", " ", as_text(cell))).strip()
    return plain_cell(text)


def _at(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""
