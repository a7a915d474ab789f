"""From an ONNX graph to a TensorRT engine, on TensorRT 10.3 to 11."""

from typing import Any

import onnx
import tensorrt as trt

from edgeshm_export.precision import to_fp16
from edgeshm_export.probsparse import SELECTION, expand
from edgeshm_export.record import EngineError
from edgeshm_export.trt.gpu import on_gpu
from edgeshm_export.trt.plugin import LOGGER, register

# A Jetson's GPU shares its memory with everything else on the board.
WORKSPACE_BYTES = 1 << 30


def build_engine(
    plugin_graph: onnx.ModelProto, *, half: bool, plugin: bool, timing_cache: bytes
) -> tuple[bytes, bytes]:
    """The engine, and the timing cache with what this build added."""
    # Strong typing is complete from 10.12, and from 11 it is the only way to fp16.
    weakly_typed = half and tuple(map(int, trt.__version__.split(".")[:2])) < (10, 12)
    graph = to_fp16(plugin_graph) if half and not weakly_typed else plugin_graph
    with on_gpu():
        register()
        builder = trt.Builder(LOGGER)
        network = builder.create_network(
            1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED) if half and not weakly_typed else 0
        )
        parser = trt.OnnxParser(network, LOGGER)
        if not parser.parse((graph if plugin else expand(graph)).SerializeToString()):
            faults = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
            raise EngineError(f"TensorRT cannot read the graph: {faults}")

        config = builder.create_builder_config()
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
        # TF32's rounding changes which queries are selected.
        config.clear_flag(trt.BuilderFlag.TF32)
        if weakly_typed:
            _allow_fp16(network, config)
        cache = _attach_cache(config, timing_cache)
        engine = builder.build_serialized_network(network, config)
        if engine is None:
            raise EngineError(f"TensorRT cannot build the graph: {LOGGER.last_error}")
        return bytes(engine), bytes(cache.serialize())


def _allow_fp16(network: Any, config: Any) -> None:
    """Before TensorRT 10.12: fp16 wherever it is faster, except in selection and normalisation."""
    config.set_flag(trt.BuilderFlag.FP16)
    config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    arithmetic = (trt.LayerType.MATRIX_MULTIPLY, trt.LayerType.REDUCE, trt.LayerType.ELEMENTWISE, trt.LayerType.TOPK)
    for index in range(network.num_layers):
        layer = network.get_layer(index)
        if layer.type == trt.LayerType.NORMALIZATION or (layer.type in arithmetic and SELECTION in layer.name):
            layer.precision = trt.DataType.FLOAT
            layer.set_output_type(0, trt.DataType.FLOAT)


def _attach_cache(config: Any, stored: bytes) -> Any:
    """TensorRT refuses a cache from another GPU or version. The build then starts an empty one."""
    for content in (stored, b""):
        cache = config.create_timing_cache(content)
        if cache is not None and config.set_timing_cache(cache, ignore_mismatch=False):
            return cache
    raise EngineError(f"TensorRT cannot make a timing cache: {LOGGER.last_error}")
