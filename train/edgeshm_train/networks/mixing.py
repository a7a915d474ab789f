"""Weighted sums of forecasts: the head of the default networks, and a blend of whole networks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from edgeshm.forecast.tokens import GUESSES, KNOTS
from edgeshm.model.manifest import Shape


class Mixing(nn.Module):
    """`inner` gives a median and two band widths for each knot, then a weight for each guess in `future`.

    Choosing among guesses is far easier to learn than drawing a day's curve from nothing.
    """

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        own, weights = self.inner(past, future).to(future.dtype).split([3 * KNOTS, GUESSES], 2)
        tokens = future.shape[1]
        guesses = future[:, :, : GUESSES * KNOTS].reshape(-1, tokens, GUESSES, KNOTS)
        mixed = (weights[..., None] * guesses).sum(2) / 2
        middle, below, above = own.reshape(-1, tokens, KNOTS, 3).unbind(3)
        return torch.stack([middle + mixed, below, above], 3).reshape(-1, tokens, 3 * KNOTS)


class ByLead(nn.Module):
    """Outputs that depend on the lead alone. With so few weights, a week of readings cannot be overfitted."""

    courses: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        tokens = torch.arange(shape.future_length)
        self.register_buffer("courses", torch.stack([torch.ones(len(tokens)), torch.exp(-tokens / 1.5)], 1), False)
        self.weights = nn.Parameter(torch.zeros(2, shape.outputs))

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        return 0 * future[:, :, :1] + self.courses @ self.weights


class Blend(nn.Module):
    def __init__(self, members: Sequence[nn.Module], weights: Sequence[float]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.weights = tuple(weights)

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        first, *others = (
            weight * member(past, future) for member, weight in zip(self.members, self.weights, strict=True)
        )
        return sum(others, first)
