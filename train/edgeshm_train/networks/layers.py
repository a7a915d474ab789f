"""The layers that the networks share. Tensors are (batch, time, features) throughout."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeshm.model.manifest import Shape
from edgeshm_train.networks.cpu import Dense, Dropout, exporting


class CircularConvolution(Dense):
    """Width 3 along time. As one matrix product it needs no transposing, and int8 export can quantise it."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__(3 * features, width)

    def forward(self, tokens: Tensor) -> Tensor:
        padded = torch.cat([tokens[:, -1:], tokens, tokens[:, :1]], 1)
        return super().forward(torch.cat([padded[:, :-2], tokens, padded[:, 2:]], 2))


class Positions(nn.Module):
    """Adds sinusoids. Positions count from the forecast's origin, so they mean the same at any window length."""

    table: Tensor

    def __init__(self, first: int, stop: int, width: int) -> None:
        super().__init__()
        angles = np.arange(first, stop)[:, None] * 10_000 ** (-np.arange(0, width, 2) / width)
        table = np.stack([np.sin(angles), np.cos(angles)], 2).reshape(stop - first, -1)[:, :width]
        self.register_buffer("table", torch.from_numpy(table.astype(np.float32)), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + self.table.to(tokens.dtype)


class SqueezeExcitation(nn.Module):
    """Scales each feature by a weight between 0 and 1, learnt from the means of all features over time."""

    def __init__(self, features: int, reduction: int) -> None:
        super().__init__()
        # With fewer than four units, ReLU too often leaves none alive.
        bottleneck = max(features // reduction, 4)
        self.squeeze = nn.Linear(features, bottleneck)
        self.excite = nn.Linear(bottleneck, features)

    def weights(self, tokens: Tensor) -> Tensor:
        return self.excite(self.squeeze(tokens.mean(1)).relu()).sigmoid()

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens * self.weights(tokens)[:, None]


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.expand = Dense(width, hidden)
        self.contract = Dense(hidden, width)

    def forward(self, tokens: Tensor) -> Tensor:
        if tokens.is_cpu and not exporting():
            # The C library maps a block over 32 MB afresh each time, and the page faults cost more than the products.
            windows = max(1, 7_500_000 // (tokens.shape[1] * self.expand.out_features))
            if len(tokens) > windows:
                return torch.cat([self(part) for part in tokens.split(windows)])
        return self.contract(self.expand(tokens).relu())


class AddAndNorm(nn.LayerNorm):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width)
        self.dropout = Dropout(dropout)

    def forward(self, tokens: Tensor, change: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(tokens + self.dropout(change))


class Distilling(nn.Module):
    """Convolution, ELU and max-pooling, which halve the length. The layer before ends in the paper's LayerNorm."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = CircularConvolution(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        # As an image one pixel high, because TensorRT lists no pooling in one dimension.
        image = self.convolution(tokens).unsqueeze(1).permute(0, 3, 1, 2)
        pooled = functional.max_pool2d(image, (1, 3), stride=(1, 2), padding=(0, 1))
        # ELU rises everywhere, so it gives the same after pooling, on half the rows.
        return functional.elu(pooled.permute(0, 2, 3, 1).squeeze(1))


class DirectHead(nn.Module):
    """The whole horizon at once from one state, for networks without a decoder."""

    def __init__(self, width: int, shape: Shape) -> None:
        super().__init__()
        self.steps = (shape.future_length, shape.outputs)
        self.from_state = nn.Linear(width, shape.future_length * shape.outputs)
        self.from_future = nn.Linear(shape.future_features, shape.outputs, bias=False)

    def forward(self, state: Tensor, future: Tensor) -> Tensor:
        return self.from_state(state).reshape(-1, *self.steps) + self.from_future(future)
