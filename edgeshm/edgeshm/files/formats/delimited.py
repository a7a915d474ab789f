"""CSV and its relatives. Arrow parses the orderly stretches; the csv module takes the few that it refuses."""

import codecs
import csv
import gzip
import re
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.csv

from edgeshm.errors import InputError
from edgeshm.files import limits
from edgeshm.files.formats import (
    EXTRACT_COLUMNS,
    LONGEST_HEAD,
    Block,
    Cells,
    ReadPlan,
    block_from_rows,
    head_length,
    spread_stride,
)
from edgeshm.files.notes import NoReadings, Notes
from edgeshm.files.numerals import numeral
from edgeshm.readings.quantities import count_units
from edgeshm.readings.stamps import is_clock, is_stamp
from edgeshm.site.files import FileSettings

BLOCK_BYTES = 16 << 20
_SMALLEST_SPLIT = 32 << 10
_LINES_IN_A_CELL = 5
_EXTRACT_START = re.compile(",".join(f'"{name}"' for name in EXTRACT_COLUMNS).encode() + rb"\n\d{4}-")
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_ENCODINGS = (*_UNICODE, "cp1250", "cp1251", "cp1252", "cp932", "cp949", "gb18030", "big5")


class DelimitedSheet:
    title = ""

    def __init__(self, path: Path, settings: FileSettings) -> None:
        self.path, self.place = path, str(path)
        self._stretches = _stretches(path, settings.encoding)
        self._start = next(self._stretches, b"").removeprefix(codecs.BOM_UTF8)
        lines = self._start.splitlines()
        if not any(map(bytes.strip, lines)):
            raise NoReadings(f"{path} is empty. Export it again.")
        if re.match(rb"(?i)\s*<(\?xml|html|table|!doctype|meta)", self._start):
            raise NoReadings(f"{path} is a web page or XML. Open it in a spreadsheet and save it as .xlsx or CSV.")
        longest = max(lines, key=len)
        limits.refuse_past(limits.LINE_BYTES, len(longest), "bytes in a line", self.place, "Put time down the rows.")
        filled = [line for line in lines[:LONGEST_HEAD] if line.strip()]
        self.from_extract = bool(_EXTRACT_START.match(self._start))
        separator = "," if self.from_extract else settings.separator
        self.separator = separator or _find_separator(_decoded(filled[:: -(len(filled) // 20 + 1)][:16]))
        width = len(_cells(_decoded([longest])[0], self.separator))
        limits.check_columns(width, self.place)
        length = head_length(line.count(self.separator.encode()) for line in lines)
        self.head, self.head_lines = split_rows(_decoded(lines[:length]), 1, self.separator)
        later = lines[length :: spread_stride(len(lines), width)]
        self.spread = [_cells(line, self.separator) for line in _decoded(later)]

    def blocks(self, plan: ReadPlan, notes: Notes) -> Iterator[Block]:
        line = self.head_lines[plan.first]
        skipped = re.match(rb"(?:[^\r\n]*(?:\r\n|\n|\r(?!\n))){%d}" % (line - 1), self._start)
        start, self._start = self._start[skipped.end() if skipped else 0 :], b""
        parsed = ((stretch, self._parse_orderly(stretch, plan)) for stretch in chain([start], self._stretches))
        # The next stretch is read and parsed while the caller stores this one.
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, parsed, None)
            while (current := coming.result()) is not None:
                coming = reader.submit(next, parsed, None)
                for block, count in self._blocks(*current, line, plan, notes):
                    line += count
                    yield block

    def _blocks(
        self, stretch: bytes, table: pa.Table | None, line: int, plan: ReadPlan, notes: Notes
    ) -> Iterator[tuple[Block, int]]:
        """Blocks with the number of lines that each used up. A refused stretch is split, to confine the slow way."""
        if table is not None:
            yield _block_from_table(table, line, plan), len(table)
            return
        lines = stretch.splitlines(keepends=True)
        if len(stretch) < _SMALLEST_SPLIT or len(lines) < 64 or self.separator == " ":
            rows, numbers = split_rows(_decoded(lines), line, self.separator)
            yield block_from_rows(rows, numbers, plan, self.place, notes), len(lines)
            return
        start = 0
        while start < len(lines):
            stop = start + len(lines) // 16
            part = b"".join(lines[start:stop])
            if part.count(b'"') % 2:  # the cut may be inside a cell that spans lines
                closing = (at for at, rest in enumerate(lines[stop : stop + _LINES_IN_A_CELL]) if rest.count(b'"') % 2)
                stop += next(closing, -1) + 1
                part = b"".join(lines[start:stop])
            yield from self._blocks(part, self._parse_orderly(part, plan), line + start, plan, notes)
            start = stop

    def _parse_orderly(self, stretch: bytes, plan: ReadPlan) -> pa.Table | None:
        """One row for each line, or None."""
        if self.separator == " " or not (first := re.match(rb"[^\r\n]+", stretch)):
            return None
        width = len(_cells(first[0].decode(errors="replace"), self.separator))
        types = {column: pa.float64() for column in plan.numbers if column < width}
        types |= dict.fromkeys(plan.texts, pa.string())
        types |= dict.fromkeys(range(plan.width, width), pa.null())
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(stretch),
                pyarrow.csv.ReadOptions(column_names=list(map(str, range(width))), block_size=2 * limits.LINE_BYTES),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types={str(column): kind for column, kind in types.items()},
                    include_columns=list(map(str, types)),
                    null_values=sorted(plan.blanks),
                    decimal_point=plan.notation.mark,
                ),
            )
        except (pa.ArrowInvalid, pa.ArrowKeyError):
            return None
        if b'"' in stretch:  # an unclosed quote swallows the lines after it
            ends = np.count_nonzero(np.frombuffer(stretch, np.uint8) == 10) or stretch.count(b"\r")
            if len(table) != ends + (not stretch.endswith((b"\n", b"\r"))):
                return None
        return table


def _block_from_table(table: pa.Table, line: int, plan: ReadPlan) -> Block:
    names = set(table.schema.names)
    held = [column for column in plan.numbers if str(column) in names]
    numbers = dict.fromkeys(plan.numbers, np.full(len(table), np.nan))
    if held:
        batches = table.select(list(map(str, held))).to_batches()
        parts = [batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T for batch in batches]
        numbers |= zip(held, np.concatenate(parts, 1), strict=True)
    texts = {column: table[str(column)].combine_chunks() for column in plan.texts}
    return Block(np.arange(line, line + len(table), dtype=np.int32), numbers, texts)


def _stretches(path: Path, encoding: str | None) -> Iterator[bytes]:
    """The file as UTF-8, in stretches of whole lines."""
    size = path.stat().st_size
    fix = "Split it into several files."
    limits.refuse_past(limits.TEXT_BYTES, size, "bytes", str(path), fix)
    try:
        with path.open("rb") as packed, gzip.open(packed) if packed.peek(2)[:2] == b"\x1f\x8b" else packed as file:
            allowed = min(limits.TEXT_BYTES, max(size * limits.PACKING_RATIO, 4 * BLOCK_BYTES)) if size else 1 << 62
            data, rest, unpacked = file.read(BLOCK_BYTES), b"", 0
            encoding = "utf-8" if _EXTRACT_START.match(data) else encoding or _find_encoding(data, path)
            decoder = codecs.getincrementaldecoder(encoding)("replace")
            while data:
                unpacked += len(data)
                limits.refuse_past(allowed, unpacked, "unpacked bytes", str(path), f"Unpack it first. {fix}")
                if encoding not in ("utf-8", "utf-8-sig", "ascii"):
                    data = decoder.decode(data).encode(errors="replace")
                following = file.read(BLOCK_BYTES)
                cut = (data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1) if following else len(data)
                if cut:
                    yield b"".join([rest, memoryview(data)[:cut]])
                rest = data[cut:] if cut else rest + data
                limits.refuse_past(limits.LINE_BYTES, len(rest), "bytes in a line", str(path), "Is it a text file?")
                data = following
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except UnicodeError:
        raise InputError(f"{path} is not {encoding} text. In site.toml, correct `encoding` under [files].") from None


def _find_encoding(start: bytes, path: Path) -> str:
    """Digits tell chardet nothing, and a power cut's junk misleads it, so it gets the text lines beyond ASCII."""
    if b"\0" in start[:256].replace(b"\0" * 4, b""):  # UTF-16 or UTF-32, which cannot be split into lines yet
        evidence = start[:4096]
    else:
        lines = () if start.isascii() else (line for line in start.splitlines() if not line.isascii())
        evidence = b"\n".join(islice((line for line in lines if not re.search(rb"[\0-\10\16-\37]", line)), 200))
    ranked = chardet.detect_all(
        evidence, ignore_threshold=True, include_encodings=_ENCODINGS, compat_names=False, no_match_encoding=None
    )
    if not (possible := [match["encoding"] for match in ranked if match["encoding"]]):
        raise NoReadings(f"{path} is not text in a known encoding. If it is text, set `encoding` under [files].")
    # A header may have only "°C" or "με" beyond ASCII. That shows no language, so known units rank the guesses.
    return max(possible, key=lambda encoding: count_units(evidence.decode(encoding, "replace")))


def _decoded(lines: list[bytes]) -> list[str]:
    # A power cut leaves runs of NUL in a logger's file, and old tools end one with Ctrl-Z.
    return [line.decode(errors="replace").replace("\0", "").rstrip("\r\n\x1a") for line in lines]


def _find_separator(lines: list[str]) -> str:
    """The one that yields the most numbers and times. Spaces also occur inside stamps, so they come last."""

    def values(separator: str) -> int:
        rows = [_cells(line[:2000], separator) for line in lines]
        counts = [sum(bool(numeral(c) or is_stamp(c) or is_clock(c)) for c in map(str, row)) for row in rows]
        return sum(count for count, row in zip(counts, rows, strict=True) if len(row) > 1)

    best = max("\t;,|", key=values)
    return " " if values(best) <= len(lines) and values(" ") > 1.5 * max(values(best), len(lines) / 2) else best


def _cells(line: str, separator: str, *, strict: bool = False) -> Cells:
    if '"' not in line:
        return list(line.split()) if separator == " " else [cell.strip() for cell in line.split(separator)]
    try:
        cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True, strict=strict))
    except csv.Error:
        return [] if strict else [line]
    return [cell.strip() for cell in cells]


def split_rows(lines: list[str], first_line: int, separator: str) -> tuple[list[Cells], list[int]]:
    """Rows and their line numbers. Lines are joined only where a quoted cell properly closes a few lines on."""
    rows, numbers, index = [], [], 0
    while index < len(lines):
        row, used = _cells(lines[index], separator), 1
        if lines[index].count('"') % 2 and not _cells(lines[index], separator, strict=True):
            for count in range(2, _LINES_IN_A_CELL + 1):
                if joined := _cells(" ".join(lines[index : index + count]), separator, strict=True):
                    row, used = joined, count
                    break
        rows.append(row)
        numbers.append(first_line + index)
        index += used
    return rows, numbers
