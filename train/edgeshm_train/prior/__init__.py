"""The compact Informer-SEnet's starting weights, pretrained on simulated structures by `pretrain`."""

from pathlib import Path

import safetensors.torch
from torch import nn

NETWORK = "informer-senet"
SIZES = {"width": 96, "heads": 2, "feed_forward": 192, "encoder_layers": 1, "decoder_layers": 1, "dropout": 0}
WEIGHTS = Path(__file__).with_name("weights.safetensors")


def load_prior(network: nn.Module) -> None:
    network.load_state_dict(safetensors.torch.load_file(WEIGHTS))
