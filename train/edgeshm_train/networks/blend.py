"""A weighted sum of networks that share one shape."""

from collections.abc import Sequence

from torch import Tensor, nn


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
