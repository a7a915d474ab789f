"""The ProbSparse node, and the same thing in standard ONNX operators.

The node takes queries, keys and values side by side (batch, length, 3 * heads * head_width) and the positions of
the sampled keys. It gives (batch, length, heads * head_width).
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgeshm_export.trt import OPERATOR

DOMAIN = "edgeshm"
OPSET = 17
# In the name of every node that helps to choose the queries. These stay in float32 at any precision.
SELECTION = "/selection/"


def has_nodes(graph: onnx.ModelProto) -> bool:
    return any(node.op_type == OPERATOR for node in graph.graph.node)


def expand(plugin_graph: onnx.ModelProto) -> onnx.ModelProto:
    """The plugin-free graph."""
    graph = onnx.ModelProto()
    graph.CopyFrom(plugin_graph)
    results = {value.name: value.type.tensor_type for value in graph.graph.value_info}
    writer = _Writer()
    for node in plugin_graph.graph.node:
        if node.op_type == OPERATOR:
            _spell_out(writer, node, results[node.output[0]])
        else:
            writer.nodes.append(node)
    del graph.graph.node[:], graph.opset_import[:]
    graph.graph.node.extend(writer.nodes)
    graph.graph.initializer.extend(writer.constants.values())
    graph.opset_import.append(helper.make_opsetid("", OPSET))
    return graph


class _Writer:
    """Collects nodes. An input that is not a name becomes a constant, stored once however often it is used."""

    def __init__(self) -> None:
        self.scope = ""
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[bytes, TensorProto] = {}

    def several(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        name = f"{self.scope}{operator}_{len(self.nodes)}"
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        outputs = [f"{name}:{index}" for index in range(count)]
        self.nodes.append(helper.make_node(operator, names, outputs, name, **attributes))
        return outputs

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def _constant(self, values: Any) -> str:
        tensor = numpy_helper.from_array(np.asarray(values))
        content = tensor.SerializeToString()
        tensor.name = f"probsparse_constant_{len(self.constants)}"
        return self.constants.setdefault(content, tensor).name


def _spell_out(op: _Writer, node: onnx.NodeProto, result: onnx.TypeProto.Tensor) -> None:
    packed, sample = node.input
    heads, selected, masked = (helper.get_node_attr_value(node, name) for name in ("heads", "selected", "masked"))
    batch, length, features = (size.dim_value for size in result.shape.dim)
    head_width = features // heads
    real = helper.tensor_dtype_to_np_dtype(result.elem_type).type

    op.scope = f"{node.name}/"
    by_head = op("Transpose", op("Reshape", packed, [batch, length, 3 * heads, head_width]), perm=[0, 2, 1, 3])
    queries, keys, values = op.several(3, "Split", by_head, [heads] * 3, axis=1)

    op.scope = f"{node.name}{SELECTION}"
    sampled = op("Cast", op("Gather", keys, sample, axis=2), to=TensorProto.FLOAT)
    scored = op("Cast", queries, to=TensorProto.FLOAT)
    products = op("MatMul", sampled, op("Transpose", scored, perm=[0, 1, 3, 2]))
    mean = op("Div", op("ReduceSum", products, [2], keepdims=0), np.float32(length))
    scores = op("Sub", op("ReduceMax", products, axes=[2], keepdims=0), mean)
    _, chosen = op.several(2, "TopK", scores, [selected], axis=2, sorted=1)

    # Each head of each token is a row of one table, because whole rows move several times faster than elements.
    op.scope = f"{node.name}/"
    table, unfolded = [batch * heads * length, head_width], [batch, heads, length, head_width]
    rows = op("Add", chosen, length * np.arange(batch * heads).reshape(batch, heads, 1))
    picked = op("Gather", op("Reshape", queries, table), rows, axis=0)
    logits = op("Mul", op("MatMul", picked, op("Transpose", keys, perm=[0, 1, 3, 2])), real(head_width**-0.5))
    if masked:
        visible = np.tri(length, dtype=bool)
        logits = op("Add", logits, op("Gather", np.where(visible, 0, -np.inf).astype(real), chosen, axis=0))
        # A matrix product, because TensorRT 10.3 turns CumSum into a loop.
        means = op("MatMul", (visible / visible.sum(1, keepdims=True)).astype(real), values)
    else:
        means = op("Expand", op("ReduceMean", values, axes=[2]), unfolded)
    attended = op("MatMul", op("Softmax", logits, axis=3), values)
    context = op("ScatterND", op("Reshape", means, table), op("Unsqueeze", rows, [3]), attended)
    op("Reshape", op("Transpose", op("Reshape", context, unfolded), perm=[0, 2, 1, 3]), [batch, length, features])
    op.nodes[-1].output[0] = node.output[0]
