"""Numbers as people and loggers write them, and the values that stand for no reading."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeshm.arrays import Floats
from edgeshm.errors import InputError
from edgeshm.quantities import standard_unit

Cell = str | float

NO_READING = frozenset(
    """- -- --- ---- — – / \\ * ** *** ? . x na n/a n.a. nan -nan +nan nat null none nil inf +inf -inf
    infinity -infinity #n/a #nv #div/0! #value! #ref! #num! #name? #null! err error over
    overrange 无 空""".split()  # noqa: SIM905
) | {""}
# Rows of nines, Campbell's 6999 and 7999, catman's -1000000, and a full 16-bit converter. A positive 999 or 9999 is not
# here: it may be a real overload, which limits must see.
_NINES = (999, 999.9, 999.99, 999.999, 9999, 9999.9, 9999.99, 9999.999)
_EITHER_SIGN = (6999, 7999, 99999, 99999.9, 999999, 9999999)
_SENTINELS = np.array([*_EITHER_SIGN, *np.negative([*_NINES, *_EITHER_SIGN, 888.88, 1e6, 32768]), 32767, 65535])
_OVERFLOW = 1e30

_EXPONENT = r"(?:[eE][-+]?\d{1,3})?"
_NUMBER = re.compile(rf"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+|\d{{1,3}}(?:[.,' ]\d{{3}})+(?:[.,]\d*)?){_EXPONENT}", re.ASCII)
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_WITH_UNIT = re.compile(r"(.*\d) ?([^\d.,\s][^\s.,]{0,11})")
_OTHER = {".": ",", ",": "."}


def numeral(text: str) -> tuple[str, str] | None:
    """The number in a cell, in ASCII with a leading sign, and the unit typed beside it. None if it is no number."""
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
        """NaN for a word that means no reading; None for anything else that is no number in `unit`."""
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


def blank_sentinels(values: Floats, missing: Sequence[float] | None) -> list[float]:
    """Replace the logger's stand-ins for no reading with NaN, in place, and return the ones found.

    Unless the user lists them, a value such as -999 is kept where the reading before it is close by.
    """
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    if max(-low, high) >= _OVERFLOW:
        values[np.abs(values) >= _OVERFLOW] = np.nan
    possible = _SENTINELS if missing is None else np.array(missing)
    possible = possible[(possible >= low - 1e-3) & (possible <= high + 1e-3)]
    if not len(possible):
        return []
    # A logger that stores single precision rounds its own sentinel.
    suspect = np.isin(values.astype(np.float32), possible.astype(np.float32))
    places = np.flatnonzero(suspect)
    if missing is None and len(places) and len(sound := np.flatnonzero(~suspect & ~np.isnan(values))):
        before = values[sound[np.maximum(np.searchsorted(sound, places) - 1, 0)]]
        places = places[np.abs(before - values[places]) > 0.1 * np.abs(values[places])]
    found = np.unique(values[places]).tolist()
    values[places] = np.nan
    return found
