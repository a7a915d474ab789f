"""What kind of thing each cell of a sheet's sample holds, and where the readings begin."""

from collections import Counter
from collections.abc import Callable
from enum import IntEnum, auto
from functools import cache

from edgeshm.files.numerals import NO_READING, Cell, numeral
from edgeshm.files.sheet import Row, Sheet
from edgeshm.files.stamps import by_pattern, is_clock, is_stamp
from edgeshm.site.files import FileSettings

_PLAIN_RUN, _SAMPLED_CELLS = 8, 1000


class Kind(IntEnum):
    BLANK = auto()
    NUMBER = auto()
    STAMP = auto()
    CLOCK = auto()
    TEXT = auto()


def cell_reader(settings: FileSettings) -> Callable[[Cell], Kind]:
    pattern = settings.time_format if "%" in (settings.time_format or "") else None

    @cache
    def kind_of(cell: Cell) -> Kind:
        if not isinstance(cell, str):
            return Kind.NUMBER
        if cell.lower() in NO_READING:
            return Kind.BLANK
        if pattern and by_pattern(cell, pattern):
            return Kind.STAMP
        if numeral(cell):
            return Kind.NUMBER
        return Kind.STAMP if is_stamp(cell) else Kind.CLOCK if is_clock(cell) else Kind.TEXT

    return kind_of


def sample_rows(sheet: Sheet, start: int, kind_of: Callable[[Cell], Kind]) -> tuple[list[Row], list[list[Kind]], int]:
    """Rows, the kinds of their cells, and how many are the sheet's first rows. Once readings are plainly under way,
    a scattering of the rest is enough, which keeps a folder of many small files quick."""
    kinds: list[list[Kind]] = []
    run = 0
    for row in sheet.head:
        kinds.append([kind_of(cell) for cell in row])
        is_reading = Kind.STAMP in kinds[-1] and Kind.NUMBER in kinds[-1] and len(row) == len(sheet.head[-1])
        run = run + 1 if is_reading and len(kinds) > start else 0
        if run >= _PLAIN_RUN:
            break
    unbroken, rest = len(kinds), sheet.head[len(kinds) :] + sheet.spread
    later = rest[:: len(rest) // max(_PLAIN_RUN, _SAMPLED_CELLS // (len(kinds[-1]) + 1)) | 1] if kinds else []
    return sheet.head[:unbroken] + later, kinds + [[kind_of(cell) for cell in row] for row in later], unbroken


def find_readings(kinds: list[list[Kind]], start: int) -> tuple[int | None, list[int]]:
    """The first row of readings, and all such rows of the sample."""
    rows = [row for row in range(start, len(kinds)) if len(kinds[row]) > 1]
    numeric = [row for row in rows if Kind.NUMBER in kinds[row]]
    # Stamps in every column are a header's note of when each channel started, or a footer's of when it peaked.
    timed = [row for row in rows if Kind.NUMBER in kinds[row] or kinds[row].count(Kind.STAMP) == 1]
    stamps = Counter(column for row in timed for column, kind in enumerate(kinds[row]) if kind is Kind.STAMP)
    for column, _ in stamps.most_common(1):
        dated = [row for row in timed if kinds[row][column : column + 1] == [Kind.STAMP]]
        measured = [row for row in dated if Kind.NUMBER in kinds[row]]
        if len(measured) >= max(1, 0.3 * sum(row >= dated[0] for row in numeric)) or len(dated) > len(rows) / 2:
            first = _first_like_the_rest(kinds, measured, 0.5) if measured else dated[0]
            earlier = set(dated)
            while first - 1 in earlier and kinds[first - 1].count(Kind.TEXT) <= kinds[first].count(Kind.TEXT):
                first -= 1
            return first, [row for row in dated if row >= first]
    if not numeric:
        return None, []
    first = _first_like_the_rest(kinds, numeric, 0.9)
    return first, [row for row in numeric if row >= first]


def _first_like_the_rest(kinds: list[list[Kind]], rows: list[int], share: float) -> int:
    """The first row with numbers, and little text, where most of the later rows have numbers."""
    later = rows[len(rows) // 2 :]
    counts = Counter(column for row in later for column, kind in enumerate(kinds[row]) if kind is Kind.NUMBER)
    usual = [column for column, count in counts.items() if count >= share * len(later)]
    for row in rows:
        found = Counter(kinds[row][column] for column in usual if column < len(kinds[row]))
        # With no stamp to go by, any text marks a header, and so does a row much shorter than the readings.
        alike = found[Kind.TEXT] <= (0 if Kind.STAMP not in kinds[row] else len(usual) / 2)
        if alike and (Kind.STAMP in kinds[row] or found[Kind.NUMBER] >= 0.5 * len(usual)):
            return row
    return later[0]
