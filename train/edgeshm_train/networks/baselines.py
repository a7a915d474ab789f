"""The networks without attention."""

import torch
from torch import Tensor, nn

from edgeshm.forecasting.spec import Shape
from edgeshm_train.networks.layers import DirectHead


class Seasonal(nn.Module):
    """Networks give a correction to the recent daily profile. This one gives none."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.outputs = shape.outputs

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        return future[:, :, :1] * torch.zeros(self.outputs, device=future.device)


class Linear(nn.Module):
    """One matrix from every input to every output. It starts at zero, which is `Seasonal`."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.steps = (shape.future_length, shape.outputs)
        inputs = shape.past_length * shape.past_features + shape.future_length * shape.future_features
        self.layer = nn.Linear(inputs, shape.future_length * shape.outputs)
        nn.init.zeros_(self.layer.weight)
        nn.init.zeros_(self.layer.bias)

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        return self.layer(torch.cat([past.flatten(1), future.flatten(1)], 1)).reshape(-1, *self.steps)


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
