"""The compact Informer-SEnet's starting weights, pretrained on simulated structures by `pretrain`."""

from pathlib import Path

import safetensors.torch
from torch import nn

from edgeshm.forecast.tokens import KNOTS
from edgeshm.model.manifest import NetworkSpec, Shape
from edgeshm_train.networks import COMPACT, specify

SIZES = {
    "width": 160,
    "heads": 2,
    "feed_forward": 320,
    "encoder_layers": 2,
    "decoder_layers": 3,
    "factor": 3,
    "dropout": 0,
}
# Most of the work is in the decoder, whose tokens are few. The mixing head weighs each guess at each knot.
_PARTS = {"encoder_width": 48, "start_length": 1, "guess_weights": KNOTS}
WEIGHTS = Path(__file__).with_name("weights.safetensors")


def specify_compact(shape: Shape, **overrides: float) -> NetworkSpec:
    sizes = specify("informer-senet", shape, **SIZES | overrides).sizes
    return NetworkSpec(name=COMPACT, shape=shape, sizes=sizes | _PARTS)


def load_prior(network: nn.Module) -> None:
    network.load_state_dict(safetensors.torch.load_file(WEIGHTS))
