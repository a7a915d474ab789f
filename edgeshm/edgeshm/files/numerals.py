"""Numbers as people and loggers write them, and the words that mean "no reading"."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeshm.arrays import Floats
from edgeshm.errors import InputError
from edgeshm.readings.quantities import standard_unit

Cell = str | float

NO_READING = frozenset(
    """- -- --- ---- — – / \\ * ** *** ? . x na n/a n.a. nan -nan +nan nat null none nil inf +inf -inf
    infinity -infinity #n/a #nv #div/0! #value! #ref! #num! #name? #null! err error over
    overrange 无 空""".split()  # noqa: SIM905
) | {""}

_EXPONENT = r"(?:[eE][-+]?\d{1,3})?"
_NUMBER = re.compile(rf"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+|\d{{1,3}}(?:[.,' ]\d{{3}})+(?:[.,]\d*)?){_EXPONENT}", re.ASCII)
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_WITH_UNIT = re.compile(r"(.*\d) ?([^\d.,\s][^\s.,]{0,11})")
_OTHER = {".": ",", ",": "."}


def numeral(text: str) -> tuple[str, str] | None:
    """The number in a cell, in ASCII with a leading sign, and the unit typed beside it. None if it is not a number."""
    if len(text) > 60:
        return None
    if _NUMBER.fullmatch(text):
        return text, ""
    plain = unicodedata.normalize("NFKC", text).strip().replace("−", "-").replace("’", "'")
    unit = ""
    if (found := _WITH_UNIT.fullmatch(plain)) and standard_unit(found[2]):
        plain, unit = found[1], found[2]
    plain = re.sub(r"^\((.*)\)$|^(\d.*)-$", r"-\1\2", plain)
    return (plain, unit) if _NUMBER.fullmatch(plain) else None


@dataclass(frozen=True)
class Notation:
    """`grouped` allows 1,234 for a thousand and more. With a decimal part, as in 1,234.5, that is always clear."""

    mark: str = "."
    grouped: bool = False

    def read(self, text: str, unit: str = "") -> float | None:
        """NaN for a word that means no reading; None for anything else that is not a number in `unit`."""
        found = numeral(text)
        if found is None:
            return math.nan if text.strip().lower() in NO_READING else None
        digits, other = found[0], _OTHER[self.mark]
        if found[1] and standard_unit(found[1]) != standard_unit(unit):
            return None
        whole, mark, fraction = digits.partition(self.mark)
        if other in digits and not (
            (mark or self.grouped) and re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{other}\d{{3}})+", whole)
        ):
            return None
        try:
            return float(re.sub(r"[.,' ]", "", whole) + "." * len(mark) + fraction)
        except ValueError:
            return None

    def read_column(self, cells: Sequence[Cell], unit: str) -> tuple[Floats, list[int]]:
        """The values, and the places of the cells that could not be read."""
        try:
            return self._read_plain(cells), []
        except ValueError:
            known = {cell: self.read(cell, unit) for cell in set(cells) if isinstance(cell, str)}
        values = [known[cell] if isinstance(cell, str) else cell for cell in cells]
        return np.array(values, np.float64), [place for place, value in enumerate(values) if value is None]

    def _read_plain(self, cells: Sequence[Cell]) -> Floats:
        """The quick way, for a column that holds only plain numbers and blanks."""
        texts = "".join(cell for cell in cells if isinstance(cell, str))
        if _OTHER[self.mark] in texts or "_" in texts:
            raise ValueError
        plain = (float(cell.replace(",", ".") or "nan") if isinstance(cell, str) else cell for cell in cells)
        return np.fromiter(plain, np.float64, len(cells))


def find_notation(columns: Sequence[Sequence[Cell]], separator: str, place: str) -> Notation:
    """The notation of a sample of each numeric column."""
    sure: Counter[str] = Counter()
    doubtful: dict[str, list[str]] = {".": [], ",": []}
    thousands_likely = grouping_seen = False
    for cells in columns:
        numbers = [found[0] for cell in cells if isinstance(cell, str) and (found := numeral(cell))]
        unsure = [number for number in numbers if _EITHER_WAY.fullmatch(number)]
        for number in unsure:
            doubtful[number[-4]].append(number)
        # 998 beside 1.002 is how a count looks as it passes a thousand.
        thousands_likely |= bool(unsure) and any(re.fullmatch(r"-?\d{3}", number) for number in numbers)
        for number in set(numbers).difference(unsure):
            if marks := [mark for mark in number if mark in ".,"]:
                grouping_seen |= len(marks) > 1
                sure[_OTHER[marks[-1]] if marks.count(marks[-1]) > 1 else marks[-1]] += 1

    fix = 'In site.toml, set `decimal = "."` or `decimal = ","` under [files].'
    if sure:
        mark = sure.most_common(1)[0][0]
        if sure[_OTHER[mark]] > max(1, 0.02 * sure[mark]):
            raise InputError(f"{place} has both decimal points and decimal commas. {fix}")
        return Notation(mark, grouping_seen or len(doubtful[_OTHER[mark]]) >= 3)
    # Semicolons separate the fields where a comma is the decimal mark.
    usual = "," if separator == ";" else "."
    odd = doubtful[_OTHER[usual]] or (doubtful[usual] if thousands_likely and separator in (";", "\t") else [])
    if odd:
        raise InputError(f"{place}: the mark in '{odd[0]}' may be a decimal mark or separate thousands. {fix}")
    return Notation(usual)
