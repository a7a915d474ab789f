"""Moving between Arrow and numpy by way of buffers. Arrow's own converters import pandas wherever it is installed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike, NDArray

from edgeshm.arrays import Bools


def text_array(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def present(array: pa.Array) -> Bools:
    if not array.null_count:
        return np.ones(len(array), bool)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(bool)


def to_numpy(array: pa.Array, dtype: DTypeLike, null: float) -> NDArray[Any]:
    """A fixed-width array of that type, with `null` for its nulls. It may be a read-only view."""
    if array.null_count == len(array):
        return np.full(len(array), null, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]
    return np.where(present(array), values, null).astype(dtype, copy=False) if array.null_count else values


def _offsets(texts: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)


def has_text(texts: pa.Array) -> Bools:
    return np.diff(_offsets(texts)) > 0


def endings(texts: pa.Array, length: int) -> NDArray[np.uint8] | None:
    """(row, byte): the last bytes of each text, or None if one is shorter than that."""
    offsets = _offsets(texts)
    if not len(texts) or texts.null_count or np.diff(offsets).min() < length:
        return None
    return sliding_window_view(np.frombuffer(texts.buffers()[2], np.uint8), length)[offsets[1:] - length]


def coded(texts: pa.Array) -> tuple[NDArray[np.int32], list[str]]:
    """The distinct texts, and which of them each row holds. A null counts as an empty text."""
    encoded = texts.dictionary_encode(null_encoding="encode")
    return to_numpy(encoded.indices, np.int32, 0), [text or "" for text in encoded.dictionary.to_pylist()]
