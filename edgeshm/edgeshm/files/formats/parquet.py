"""Parquet files, whose column names stand in for a header row."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from edgeshm.errors import InputError
from edgeshm.files import limits
from edgeshm.files.arrow import to_numpy
from edgeshm.files.formats import EXTRACT_COLUMNS, Block, Cells, ReadPlan, head_length
from edgeshm.files.notes import Notes

_CELLS_AT_ONCE = 4_000_000


class ParquetSheet:
    title = separator = ""

    def __init__(self, path: Path) -> None:
        self.path, self.place = path, str(path)
        with self._reading():
            self._file = pyarrow.parquet.ParquetFile(path)
            names = self._file.schema_arrow.names
            limits.check_columns(len(names), self.place)
            limits.check_readings(len(names) * self._file.metadata.num_rows, self.place)
            start = next(self._file.iter_batches(head_length(repeat(len(names)))), None)
            columns = [_plain(column).to_pylist() for column in start.columns] if start else []
        rows = [["" if cell is None or cell != cell else cell for cell in row] for row in zip(*columns, strict=True)]
        self.from_extract = tuple(names) == EXTRACT_COLUMNS
        self.head: list[Cells] = [names, *rows]
        self.head_lines = list(range(len(self.head)))
        self.spread: list[Cells] = []

    def blocks(self, plan: ReadPlan, notes: Notes) -> Iterator[Block]:
        line = 1
        with self._reading():
            for batch in self._file.iter_batches(_CELLS_AT_ONCE // plan.width):
                lines = np.arange(line, line + len(batch), dtype=np.int32)
                numbers, unread = {}, []
                for column, unit in plan.numbers.items():
                    cells = _plain(batch[column])
                    if cells.type == pa.float64():
                        numbers[column] = to_numpy(cells, np.float64, np.nan)
                    else:
                        numbers[column], failed = plan.notation.read_column([c or "" for c in cells.to_pylist()], unit)
                        unread += lines[failed].tolist()
                texts = {column: _plain(batch[column]).cast(pa.string()) for column in plan.texts}
                yield Block(lines, numbers, texts, unread)
                line += len(batch)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise InputError(f"{self.path} is a damaged Parquet file ({error}). Copy or export it again.") from None


def _plain(column: pa.Array) -> pa.Array:
    """Doubles or text. Nested and binary columns hold no readings."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        return column.cast(pa.float64(), safe=False)
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        return pa.nulls(len(column), pa.string())
    return column.cast(pa.string())
