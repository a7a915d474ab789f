"""What export adds to a model folder, and its record of that in the manifest."""

from typing import Literal

from pydantic import ValidationError

from edgeshm.arrays import Stored
from edgeshm.errors import ModelError
from edgeshm.folder import Model

PLUGIN_GRAPH = "model.plugin.onnx"
ENGINE = "model.engine"
KNOWN_ANSWER = "known-answer.safetensors"
TIMING_CACHE = "timing.cache"

Precision = Literal["fp32", "fp16", "int8"]


class EngineError(Exception):
    """TensorRT or the GPU failed, or gave a wrong answer."""


class EngineKey(Stored):
    """An engine works only where all of these are the same as when it was built."""

    gpu: str
    tensorrt: str
    graph: str


class EngineRecord(Stored):
    key: EngineKey
    precision: Precision
    plugin: bool


class ExportRecord(Stored):
    """Differences are relative, as `measuring.difference` gives them."""

    precision: Precision
    fp32_from_torch: float
    from_fp32: float
    engine: EngineRecord | None = None


def export_record(model: Model) -> ExportRecord | None:
    try:
        return ExportRecord.model_validate(model.manifest.export) if model.manifest.export else None
    except ValidationError:
        raise ModelError(f"{model.folder} was exported by a newer edgeshm. Upgrade edgeshm.") from None
