"""Every network by name, with its paper's sizes and training settings. Each maps (past, future) to outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import safetensors.torch
import torch
from torch import Tensor, nn

from edgeshm.arrays import Floats
from edgeshm.errors import InputError, suggest
from edgeshm.model import WEIGHTS, TrainedModel
from edgeshm.model.manifest import NetworkSpec, Shape
from edgeshm.site.training import SizeSettings
from edgeshm_train.networks.baselines import Recurrent, Seasonal
from edgeshm_train.networks.mixing import Blend, ByLead, Mixing
from edgeshm_train.networks.transformer import Sizes, Transformer

# An ONNX file holds at most 2 GB.
MAX_WEIGHTS = 400_000_000


@dataclass(frozen=True)
class PaperTraining:
    """How a network's paper trains it. Where the points are None, the windows are durations."""

    learning_rate: float
    batch: int
    epochs: int
    loss: Literal["mse", "rmse", "mae"]
    weight_decay: float = 0
    context_points: int | None = None
    horizon_points: int | None = None


@dataclass(frozen=True)
class Architecture:
    title: str
    make: Callable[..., nn.Module]
    sizes: Mapping[str, Any]
    training: PaperTraining


def _transformer(shape: Shape, **sizes: Any) -> nn.Module:
    return Transformer(shape, Sizes(**sizes))


_FIRST_PAPER = PaperTraining(learning_rate=1e-4, batch=64, epochs=120, loss="mse")
_SECOND_PAPER = PaperTraining(
    learning_rate=1e-3, batch=32, epochs=100, loss="rmse", weight_decay=1e-4, context_points=4, horizon_points=1
)
_NO_PAPER = PaperTraining(learning_rate=1e-3, batch=64, epochs=30, loss="mae")

# A head width of None is the width shared among the heads.
_LAYER: dict[str, Any] = {"width": 256, "heads": 8, "head_width": None, "feed_forward": 2048, "dropout": 0.1}
_ENCODER, _DECODER, _SPARSE, _SE = {"encoder_layers": 3}, {"decoder_layers": 2}, {"factor": 5}, {"se_reduction": 16}
_LSTM = {"width": 256, "encoder_layers": 2, "dropout": 0.1}


def _first_paper(title: str, parts: Mapping[str, Any]) -> Architecture:
    return Architecture(title, _transformer, {**_LAYER, **parts}, _FIRST_PAPER)


REGISTRY: Mapping[str, Architecture] = {
    "seasonal": Architecture("Seasonal", Seasonal, {}, _NO_PAPER),
    "lstm": Architecture("LSTM", partial(Recurrent, directions=1), _LSTM, _FIRST_PAPER),
    "bilstm": Architecture("BiLSTM", partial(Recurrent, directions=2), _LSTM, _FIRST_PAPER),
    "transformer": _first_paper("Transformer", _ENCODER | _DECODER),
    "transformer-encoder": _first_paper("Transformer-Encoder", _ENCODER),
    "informer": _first_paper("Informer", _ENCODER | _DECODER | _SPARSE),
    "informer-encoder": _first_paper("Informer-Encoder", _ENCODER | _SPARSE),
    "informer-senet": _first_paper("Informer-SEnet", _ENCODER | _DECODER | _SPARSE | _SE),
    "informer-senet-no-se": _first_paper("Informer-SEnet, no SE", _ENCODER | _DECODER | _SPARSE),
    "informer-senet-no-decoder": _first_paper("Informer-SEnet, no decoder", _ENCODER | _SPARSE | _SE),
    "informer-senet-no-encoder": _first_paper("Informer-SEnet, no encoder", _DECODER | _SPARSE | _SE),
    "bridge-transformer": Architecture(
        "Transformer (second paper)",
        _transformer,
        _LAYER | {"width": 250, "head_width": 64, "encoder_layers": 6, "decoder_layers": 6},
        _SECOND_PAPER,
    ),
    "bridge-lstm": Architecture(
        "LSTM (second paper)",
        partial(Recurrent, directions=1),
        _LSTM | {"width": 250, "encoder_layers": 1},
        _SECOND_PAPER,
    ),
}
NAMES = tuple(REGISTRY)
# Made only by `--model auto`, from networks in the registry.
BLEND = "blend"
# Under a mixing head, which needs the tokens of a `ChannelView`: Informer-SEnet, and weights set by the lead alone.
COMPACT, LINEAR = "compact", "linear"


def architecture(name: str) -> Architecture:
    if name not in REGISTRY:
        raise InputError(f"There is no model '{name}'.{suggest(name, NAMES)} The models are: {', '.join(NAMES)}.")
    return REGISTRY[name]


def specify(name: str, shape: Shape, **overrides: float | None) -> NetworkSpec:
    """A network ignores the sizes of parts that it lacks, so one set of overrides serves a whole comparison."""
    given = SizeSettings.model_validate(overrides).model_dump(exclude_none=True)
    sizes = {key: given.get(key, size) for key, size in architecture(name).sizes.items()}
    if "heads" in sizes and sizes["head_width"] is None:
        sizes["head_width"] = -(-sizes["width"] // sizes["heads"])
    spec = NetworkSpec(name=name, shape=shape, sizes=sizes)
    with torch.device("meta"):
        weights = sum(parameter.numel() for parameter in build(spec).parameters())
    if weights > MAX_WEIGHTS:
        raise InputError(
            f"'{name}' would have {weights / 1e6:,.0f} million weights, and the limit is "
            f"{MAX_WEIGHTS // 10**6} million. Use smaller sizes, shorter windows or fewer channels."
        )
    return spec


def build(spec: NetworkSpec) -> nn.Module:
    """A new network with `forward(past, future)`, initialised from torch's global seed."""
    if spec.name == BLEND:
        members = [build(NetworkSpec(shape=spec.shape, **member)) for member in spec.sizes["members"]]
        return Blend(members, spec.sizes["weights"])
    if spec.name in (COMPACT, LINEAR):
        sizes, guesses = dict(spec.sizes), spec.shape.guesses
        shape = spec.shape.model_copy(update={"outputs": spec.shape.outputs + guesses * sizes.pop("guess_weights", 1)})
        return Mixing(_transformer(shape, **sizes) if spec.name == COMPACT else ByLead(shape), guesses)
    return architecture(spec.name).make(spec.shape, **spec.sizes)


def save_weights(network: nn.Module) -> bytes:
    # Cloned, because an LSTM on a GPU keeps all its weights in one block, which safetensors refuses.
    return safetensors.torch.save({name: tensor.cpu().clone() for name, tensor in network.state_dict().items()})


def load_network(model: TrainedModel) -> nn.Module:
    """The model's trained network, ready to forecast."""
    network = build(model.manifest.network)
    network.load_state_dict(safetensors.torch.load(model.read(WEIGHTS)))
    return network.eval()


@torch.no_grad()
def input_weights(network: nn.Module, past: Tensor) -> Floats | None:
    """The SE weight of each past feature in each window, (windows, past_features). None for a network without SE."""
    for module in network.modules():
        if isinstance(module, Transformer) and module.input_se is not None:
            return module.input_se.weights(past).float().cpu().numpy()
    return None
