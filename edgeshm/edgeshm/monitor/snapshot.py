"""The monitor's whole state as bytes. The names of all its fields are part of the stored format."""

import struct
import zlib
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeshm.alarms.lifecycle import LifeCycleState
from edgeshm.arrays import Floats
from edgeshm.detect.error_codes import LastCode
from edgeshm.detect.forecast_limits import DailyExtremes
from edgeshm.detect.hourly import DetectorState
from edgeshm.detect.limits import LimitState
from edgeshm.detect.silence import SilenceState
from edgeshm.detect.verdicts import Verdicts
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
    limits: dict[str, LimitState]
    heard: SilenceState
    standing: LifeCycleState
    verdicts: Verdicts
    watching: DetectorState | None
    recent: DailyExtremes | None
    forecaster: dict[str, Floats] | None
    error_codes: dict[str, LastCode] = {}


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
