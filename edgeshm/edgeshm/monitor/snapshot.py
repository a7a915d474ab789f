"""The monitor's whole state as bytes, and carrying it over to other channels."""

import struct
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeshm.alarms.detectors import Watching
from edgeshm.alarms.lifecycle import Standing
from edgeshm.alarms.limits import Watched
from edgeshm.alarms.outlook import Recent
from edgeshm.alarms.silence import Heard
from edgeshm.alarms.verdicts import Verdicts
from edgeshm.arrays import Floats
from edgeshm.errors import InputError
from edgeshm.monitor.intake import Trust
from edgeshm.monitor.steps import Open

FORMAT = 1
# The format, and the checksum of what follows.
_HEADER = struct.Struct("<II")


class Snapshot(msgspec.Struct):
    """`added` lists, for each channel, the times from which something was added to its readings, and how much."""

    model: str | None
    names: list[str]
    step: int
    phase: int
    added: dict[str, list[tuple[int, float]]]
    ticked: int
    temperature: float
    trust: Trust
    open: Open
    latest: Floats
    limits: dict[str, Watched]
    heard: Heard
    standing: Standing
    verdicts: Verdicts
    watching: Watching | None
    recent: Recent | None
    forecaster: dict[str, Floats] | None


def encode(snapshot: Snapshot) -> bytearray:
    """Written in place, because a large site's state is tens of megabytes."""
    content = bytearray(_HEADER.size)
    msgspec.msgpack.Encoder(enc_hook=_pack).encode_into(snapshot, content, _HEADER.size)
    _HEADER.pack_into(content, 0, FORMAT, zlib.crc32(memoryview(content)[_HEADER.size :]))
    return content


def decode(content: bytes | bytearray) -> Snapshot:
    body = memoryview(content)[_HEADER.size :]
    version, checksum = _HEADER.unpack_from(content) if body else (FORMAT, None)
    if zlib.crc32(body) != checksum:
        raise InputError("The monitor's saved state is damaged. Restore the state folder, or use a new one.")
    if version > FORMAT:
        raise InputError(f"The monitor's saved state has format {version}, from a newer edgeshm. Upgrade edgeshm.")
    try:
        return msgspec.msgpack.decode(body, type=Snapshot, dec_hook=_unpack)
    except msgspec.DecodeError as error:
        raise InputError(f"The monitor's saved state cannot be read: {error}. Use a new state folder.") from None


def carry(old: NDArray[Any], old_names: Sequence[str], blank: NDArray[Any], names: Sequence[str]) -> NDArray[Any]:
    """`blank`, filled from `old` for the channels in both. Channels are the last axis."""
    was = {name: column for column, name in enumerate(old_names)}
    shared = [column for column, name in enumerate(names) if name in was]
    blank[..., shared] = old[..., [was[names[column]] for column in shared]]
    return blank


def _pack(value: Any) -> object:
    if isinstance(value, np.generic):
        return value.item()
    raw = np.packbits(value) if value.dtype == bool else value
    return value.dtype.str, value.shape, np.ascontiguousarray(raw).reshape(-1).view(np.uint8).data


def _unpack(_: type, packed: Any) -> NDArray[Any]:
    kind, shape, raw = packed
    if np.dtype(kind) == bool:
        return np.unpackbits(np.frombuffer(raw, np.uint8), count=int(np.prod(shape))).astype(bool).reshape(shape)
    return np.frombuffer(raw, kind).reshape(shape).copy()
