"""The same graph at a lower precision. Inputs and outputs stay float32."""

import logging
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgeshm_export.probsparse import expand
from edgeshm_export.record import Precision

# Small layers, and those that touch the readings themselves: int8 would cost them accuracy and save no time.
_KEPT_IN_FLOAT = re.compile(r"/(embed\w*|squeeze|excite|from_future|decoder/head)/")


def plain_graph(plugin_graph: onnx.ModelProto, precision: Precision) -> bytes:
    """The graph in standard operators alone."""
    graph = expand(to_fp16(plugin_graph) if precision == "fp16" else plugin_graph)
    _keep_norms_apart(graph)
    return _to_int8(graph) if precision == "int8" else graph.SerializeToString()


def _keep_norms_apart(graph: onnx.ModelProto) -> None:
    """ONNX Runtime fuses Add and LayerNormalization into a kernel that is slower than the two. It leaves Sum alone."""
    normalised = {node.input[0] for node in graph.graph.node if node.op_type == "LayerNormalization"}
    for node in graph.graph.node:
        if node.op_type == "Add" and node.output[0] in normalised:
            node.op_type = "Sum"


@np.errstate(over="ignore")  # export finds an overflow by running the graph
def to_fp16(plugin_graph: onnx.ModelProto) -> onnx.ModelProto:
    """Weights and results in float16, as a strongly typed TensorRT network needs them."""
    converted = onnx.ModelProto()
    converted.CopyFrom(plugin_graph)
    graph = converted.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes if attribute.HasField("t"))):
        if tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.FLOAT16
    for value in graph.value_info:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16

    inside = {value.name: f"{value.name}_fp16" for value in (*graph.input, *graph.output)}
    for node in graph.node:
        node.input[:] = [inside.get(name, name) for name in node.input]
        node.output[:] = [inside.get(name, name) for name in node.output]
    for value in graph.input:
        graph.node.insert(0, helper.make_node("Cast", [value.name], [inside[value.name]], to=TensorProto.FLOAT16))
    for value in graph.output:
        graph.node.append(helper.make_node("Cast", [inside[value.name]], [value.name], to=TensorProto.FLOAT))
    return converted


def _to_int8(graph: onnx.ModelProto) -> bytes:
    """Dynamic quantisation of the products with a weight matrix."""
    from onnxruntime.quantization import quantize_dynamic

    kept = [node.name for node in graph.graph.node if _KEPT_IN_FLOAT.search(node.name)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "int8.onnx"
        # The quantiser advises, on the root logger, a step that static shapes make needless.
        before = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            quantize_dynamic(
                graph,
                path,
                op_types_to_quantize=["MatMul"],
                # The quantiser turns each Gemm into a MatMul, with this ending to its name.
                nodes_to_exclude=kept + [f"{name}_MatMul" for name in kept],
                per_channel=True,
                # With all eight bits, sums overflow on x86 processors that lack VNNI.
                reduce_range=True,
            )
        finally:
            logging.disable(before)
        return path.read_bytes()
