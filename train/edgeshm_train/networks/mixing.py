"""Weighted sums of forecasts: the head of the default networks, and a blend of whole networks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from edgeshm.forecast.tokens import KNOTS
from edgeshm.model.manifest import Shape


class Mixing(nn.Module):
    """`inner` gives a median and two band widths for each knot. Then, for each of the `guesses` in `future`, it gives
    one weight, or one for each knot.

    Choosing among guesses is far easier to learn than drawing a day's curve from nothing.
    """

    def __init__(self, inner: nn.Module, guesses: int) -> None:
        super().__init__()
        self.inner, self.guesses = inner, guesses

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        output, (windows, tokens, _) = self.inner(past, future).to(future.dtype), future.shape
        weights = output[:, :, 3 * KNOTS :].reshape(windows, tokens, self.guesses, -1)
        guesses = future[:, :, : self.guesses * KNOTS].reshape(windows, tokens, self.guesses, KNOTS)
        middle, below, above = output[:, :, : 3 * KNOTS].reshape(windows, tokens, KNOTS, 3).unbind(3)
        return torch.stack([middle + (weights * guesses).sum(2) / 2, below, above], 3).reshape(windows, tokens, -1)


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
