"""Export: ONNX graphs at each precision, TensorRT engines, and the choice of runner on the gateway."""

from edgeshm_export.serving import open_runner

__all__ = ["open_runner"]
