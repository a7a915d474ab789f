"""From a torch network to the plugin graph: float32, static shapes, one node for each ProbSparse layer."""

import copy
import io
import warnings
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from edgeshm.arrays import Floats
from edgeshm.model.manifest import Shape
from edgeshm.model.runner import Runner
from edgeshm_export.probsparse import DOMAIN, OPSET
from edgeshm_export.trt import OPERATOR
from edgeshm_train.networks.attention import ProbSparse


class _OneNode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, packed: Tensor, sample: Tensor, layer: ProbSparse) -> Tensor:
        # Only the shape of this result reaches the graph.
        return packed[:, :, : layer.heads * layer.head_width].clone()

    @staticmethod
    def symbolic(graph: Any, packed: Any, sample: Any, layer: ProbSparse) -> Any:
        node = graph.op(
            f"{DOMAIN}::{OPERATOR}",
            packed,
            sample,
            heads_i=layer.heads,
            selected_i=layer.selected,
            masked_i=int(layer.masked),
        )
        batch, length, features = packed.type().sizes()
        return node.setType(packed.type().with_sizes([batch, length, features // 3]))


class _AsOneNode(nn.Module):
    sample: Tensor

    def __init__(self, layer: ProbSparse) -> None:
        super().__init__()
        self.layer = layer
        # TensorRT hands a plugin its inputs as they are, and the kernel reads int32.
        self.register_buffer("sample", layer.sample.int())

    def forward(self, packed: Tensor) -> Tensor:
        return _OneNode.apply(packed, self.sample, self.layer)


def trace(network: nn.Module, shape: Shape) -> onnx.ModelProto:
    network = copy.deepcopy(network).eval()
    for name, module in list(network.named_modules()):
        if isinstance(module, ProbSparse):
            network.set_submodule(name, _AsOneNode(module))
    inputs = {
        "past": (shape.batch, shape.past_length, shape.past_features),
        "future": (shape.batch, shape.future_length, shape.future_features),
    }
    written = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracer warns that it is deprecated, and that shapes become constants, which is what we want.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            tuple(torch.zeros(sizes) for sizes in inputs.values()),
            written,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=["forecast"],
            opset_version=OPSET,
            dynamo=False,
        )
    graph = onnx.load_from_string(written.getvalue())
    # The tracer drops an input that the network ignores, but every runner is given both.
    del graph.graph.input[:], graph.graph.output[:]
    graph.graph.input.extend(_floats(name, sizes) for name, sizes in inputs.items())
    graph.graph.output.append(_floats("forecast", (shape.batch, shape.future_length, shape.outputs)))
    return graph


def _floats(name: str, sizes: tuple[int, ...]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, sizes)


def torch_runner(network: nn.Module) -> Runner:
    """On the CPU even where there is a GPU, whose TF32 arithmetic is too coarse for a reference."""

    @torch.inference_mode()
    def run(past: Floats, future: Floats) -> Floats:
        return network(torch.tensor(past), torch.tensor(future)).numpy()

    return run
