"""The networks without attention."""

import torch
from torch import Tensor, nn

from edgeshm.model.manifest import Shape
from edgeshm_train.networks.layers import DirectHead


class Seasonal(nn.Module):
    """Networks give a correction to the recent daily profile. This one gives none."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.outputs = shape.outputs

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        return future[:, :, :1] * torch.zeros(self.outputs, device=future.device)


class Recurrent(nn.Module):
    """An LSTM reads the past, and its last state in each direction gives the whole horizon."""

    def __init__(self, shape: Shape, *, width: int, encoder_layers: int, dropout: float, directions: int) -> None:
        super().__init__()
        self.directions = directions
        self.lstm = nn.LSTM(
            shape.past_features,
            width,
            encoder_layers,
            batch_first=True,
            dropout=dropout if encoder_layers > 1 else 0,
            bidirectional=directions == 2,
        )
        self.dropout = nn.Dropout(dropout)
        self.head = DirectHead(directions * width, shape)

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        _, (states, _) = self.lstm(past)
        return self.head(self.dropout(states[-self.directions :].transpose(0, 1).flatten(1)), future)
