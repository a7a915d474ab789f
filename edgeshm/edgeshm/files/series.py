"""Long layouts, where labels in one or more columns say which sensor each row belongs to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeshm.arrays import Bools, Floats, Ints
from edgeshm.files import limits
from edgeshm.files.layout import Column
from edgeshm.readings.quantities import words
from edgeshm.readings.time import HOUR

_LABEL_NAME = re.compile(
    r"(array |measur\w+ )?(sensor|channel|gauge|gage|instrument|device|node|station|point|pier|location|tag|series"
    r"|variable|parameter|quantity|metric|field|measurement|kanal|messstelle|name|id)( (id|name|no|code|type))?"
    r"|\w{0,2}(测点|传感器|通道|设备|点位|监测项|指标|参数)\w{0,2}"
)
_UNIT_NAME = re.compile(r"units?|uom|einheit|单位")
_REMARK_NAME = re.compile(r"\b(status|state|flag|quality|qc|remarks?|comments?|notes?|operator|dir\w*)\b|备注|状态")
_VALUE_NAME = re.compile(r"(measured )?(value|val|reading|result|data|wert|messwert)|\w{0,2}(值|读数|数据)|")


@dataclass(frozen=True)
class Labels:
    """Row i has the label `texts[codes[i]]`."""

    column: Column
    codes: Ints
    texts: list[str]

    def rows(self, kept: Bools | slice) -> "Labels":
        return Labels(self.column, self.codes[kept], self.texts)


def is_label_name(name: str) -> bool:
    return bool(_LABEL_NAME.fullmatch(words(name)))


def is_unit_name(name: str) -> bool:
    return bool(_UNIT_NAME.fullmatch(words(name)))


def is_value_name(column: Column) -> bool:
    """Whether it says nothing of what was measured, so that the label alone names the channel."""
    return bool(_VALUE_NAME.fullmatch(words(column.name.replace(column.unit, "") if column.unit else column.name)))


def numbered(column: Column, values: Floats) -> Labels | None:
    """Sensors may be numbered and not named."""
    if not len(values) or np.any(values[:100] % 1) or np.any(values % 1):
        return None
    distinct, codes = np.unique(values, return_inverse=True)
    return Labels(column, codes, [f"{value:.0f}" for value in distinct]) if len(distinct) <= len(values) / 2 else None


def find_series(times: Ints, labels: Sequence[Labels], numbers: Sequence[tuple[Column, Floats]]) -> list[Labels]:
    """The columns that split the rows into series: one named as a sensor's, and any that tell equal times apart."""
    candidates = [
        found
        for found in labels
        if 1 < len(found.texts) <= limits.COLUMNS
        and not (is_unit_name(found.column.name) or _REMARK_NAME.search(words(found.column.name)))
        and len(set(found.texts) - {""}) > 1
    ]
    repeats = 0 if np.all(times[1:] > times[:-1]) else _repeats(times, [])
    chosen = [found for found in candidates if _changes_with_sensor(times, found, named=True)]
    for column, values in numbers if len(numbers) > 1 else ():
        if (is_label_name(column.name) or repeats > 0.3 * len(times)) and (found := numbered(column, values)):
            candidates.append(found)
    chosen = chosen[:1] or [found for found in candidates if _changes_with_sensor(times, found, named=False)][:1]

    left = _repeats(times, chosen) if repeats else 0
    while left > 0.05 * len(times) and candidates:
        # Whole-number readings tell rows apart too, but a sensor's label needs the fewest values to do it.
        counts = {id(found): _repeats(times, [*chosen, found]) for found in candidates}
        useful = [found for found in candidates if counts[id(found)] < 0.9 * left and _is_dense(times, found, chosen)]
        if not useful:
            break
        chosen.append(min(useful, key=lambda f: (not is_label_name(f.column.name), counts[id(f)], len(f.texts))))
        left = counts[id(chosen[-1])]
    return sorted(chosen, key=lambda found: found.column.index)


def _changes_with_sensor(times: Ints, labels: Labels, *, named: bool) -> bool:
    """A text column with a sensor's name counts as it is. Another must take turns row by row, or restart the clock."""
    if len(labels.texts) > len(times) / 2:
        return False
    if named:
        return is_label_name(labels.column.name)
    if not is_label_name(labels.column.name) and labels.texts[0].lstrip("-").isdigit():
        return False
    changes = np.flatnonzero(np.diff(labels.codes))
    backward = np.diff(times) * np.sign(np.median(np.diff(times))) < 0
    # The days of the week also take turns.
    in_turn = len(changes) > 0.9 * (len(times) - 1) and np.median(np.abs(np.diff(times))) < 6 * HOUR
    return len(changes) > 0 and bool(in_turn or backward[changes].mean() > 0.5)


def _is_dense(times: Ints, labels: Labels, chosen: Sequence[Labels]) -> bool:
    """A numbered sensor reports at a good share of all times, whereas any one reading turns up at few."""
    if is_label_name(labels.column.name) or not labels.texts[0].lstrip("-").isdigit():
        return True
    return len(times) >= 0.7 * len(np.unique(times)) * len(np.unique(series_codes([*chosen, labels], len(times))))


def series_codes(labels: Sequence[Labels], rows: int) -> Ints:
    """One number for each combination of labels."""
    codes = np.zeros(rows, np.int64)
    for found in labels:
        codes = np.unique(codes * len(found.texts) + found.codes, return_inverse=True)[1]
    return codes


def label_at(labels: Sequence[Labels], row: int) -> str:
    return ".".join(filter(None, (found.texts[found.codes[row]] for found in labels)))


def _repeats(times: Ints, labels: Sequence[Labels]) -> int:
    """How many rows have the time and the labels of another."""
    if not labels:
        ordered = np.sort(times, kind="stable")
        return int(np.count_nonzero(ordered[1:] == ordered[:-1]))
    codes = series_codes(labels, len(times))
    order = np.lexsort((times, codes))
    return int(np.sum((np.diff(times[order]) == 0) & (np.diff(codes[order]) == 0)))
