"""One real window with ONNX Runtime's answers to it, so that any runner can be tested wherever it is loaded."""

from dataclasses import dataclass

import safetensors.numpy

from edgeshm.arrays import Floats
from edgeshm.folder import Model
from edgeshm_export.record import KNOWN_ANSWER, Precision

# Wider than rounding alone: where two queries nearly tie, another processor may select the other one.
TOLERANCE: dict[Precision, float] = {"fp32": 0.01, "fp16": 0.03, "int8": 0.1}


@dataclass(frozen=True)
class KnownAnswer:
    """`exported` is the answer of model.onnx, at whichever precision it has."""

    past: Floats
    future: Floats
    fp32: Floats
    exported: Floats

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({name: array.copy() for name, array in vars(self).items()})

    @classmethod
    def of(cls, model: Model) -> "KnownAnswer":
        return cls(**safetensors.numpy.load(model.read(KNOWN_ANSWER)))
