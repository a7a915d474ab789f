"""The forecasting networks. Each maps (past, future) to outputs, as `edgeshm.forecasting.spec.Shape` describes."""

import safetensors.torch
import torch
from torch import Tensor, nn

from edgeshm.arrays import Floats
from edgeshm.folder import WEIGHTS, Model
from edgeshm_train.networks.registry import NAMES, REGISTRY, Entry, Training, build, entry, specify
from edgeshm_train.networks.transformer import Transformer

__all__ = [
    "NAMES",
    "REGISTRY",
    "Entry",
    "Training",
    "build",
    "entry",
    "input_weights",
    "load_network",
    "save_weights",
    "specify",
]


def save_weights(network: nn.Module) -> bytes:
    # Cloned, because an LSTM on a GPU keeps all its weights in one block, which safetensors refuses.
    return safetensors.torch.save({name: tensor.cpu().clone() for name, tensor in network.state_dict().items()})


def load_network(model: Model) -> nn.Module:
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
