"""Multi-head attention, full and ProbSparse. Tensors are (batch, time, features) throughout."""

import math
import random

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeshm_train.networks.cpu import Dense, exporting


def sparse_count(length: int, factor: int) -> int:
    """How many keys are sampled, and how many queries are selected: c * ceil(ln L), and at most all."""
    return max(1, min(factor * math.ceil(math.log(length)), length))


def sample_keys(length: int, count: int, seed: int) -> Tensor:
    """One key from each of `count` equal stretches. `random()` gives the same numbers in every Python version, so
    the sample need not be stored with the weights."""
    draw = random.Random(seed).random
    edges = [length * stretch // count for stretch in range(count + 1)]
    return torch.tensor([edges[at] + int(draw() * (edges[at + 1] - edges[at])) for at in range(count)])


def split_heads(packed: Tensor, parts: int, heads: int, head_width: int) -> tuple[Tensor, ...]:
    """(batch, time, parts * heads * head_width) as `parts` views of (batch, heads, time, head_width)."""
    pieces = packed.split(heads * head_width, -1) if parts > 1 else (packed,)
    return tuple(piece.reshape(packed.shape[0], -1, heads, head_width).transpose(1, 2) for piece in pieces)


def join_heads(context: Tensor) -> Tensor:
    return context.transpose(1, 2).flatten(2)


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None = None, causal: bool = False
) -> Tensor:
    """Softmax attention over (batch, heads, time, head_width)."""
    if exporting():
        # Written out, because the exporter's version computes its scale and mask at run time.
        logits = queries @ keys.transpose(2, 3) * int(keys.shape[3]) ** -0.5
        if causal:
            positions = torch.arange(int(keys.shape[2]))
            visible = positions <= positions[:, None]
        return (logits if visible is None else torch.where(visible, logits, -math.inf)).softmax(3) @ values
    if queries.is_cpu and queries.dtype == torch.bfloat16:
        # torch's CPU kernel takes up to seven times as long for its gradient in bfloat16 as in float32.
        with torch.autocast("cpu", enabled=False):
            return attend(queries.float(), keys.float(), values.float(), visible, causal).bfloat16()
    return functional.scaled_dot_product_attention(queries, keys, values, visible, is_causal=causal)


class ProbSparse(nn.Module):
    """Only the `selected` queries with the most peaked scores attend. Every other query gets the mean of the values
    that it may see. Takes queries, keys and values side by side, as one projection gives them."""

    sample: Tensor

    def __init__(self, *, heads: int, head_width: int, selected: int, sample: Tensor, masked: bool) -> None:
        super().__init__()
        self.heads, self.head_width, self.selected, self.masked = heads, head_width, selected, masked
        self.register_buffer("sample", sample, persistent=False)

    @torch.no_grad()
    def select(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Positions (batch, heads, selected). Scores stay in float32, and the earlier query wins a tie."""
        with torch.autocast(queries.device.type, enabled=False):
            products = keys[:, :, self.sample].float() @ queries.float().transpose(2, 3)
            scores = products.amax(2) - products.sum(2) / keys.shape[2]
        return scores.argsort(dim=-1, descending=True, stable=True)[..., : self.selected]

    def forward(self, packed: Tensor) -> Tensor:
        queries, keys, values = split_heads(packed, 3, self.heads, self.head_width)
        positions = torch.arange(packed.shape[1], device=packed.device)
        chosen = self.select(queries, keys)[..., None]
        rows = chosen.expand(-1, -1, -1, self.head_width)
        visible = positions <= chosen if self.masked else None
        attended = attend(queries.gather(2, rows), keys, values, visible)
        # Built with time before heads, so that joining the heads copies nothing.
        values = values.transpose(1, 2)
        if self.masked:
            means = (values.cumsum(1) / (positions[:, None, None] + 1)).to(attended.dtype)
        else:
            means = values.mean(1, keepdim=True).expand_as(values)
        return means.scatter(1, rows.transpose(1, 2), attended.transpose(1, 2)).flatten(2)


class FullAttention(nn.Module):
    def __init__(self, *, heads: int, head_width: int, masked: bool) -> None:
        super().__init__()
        self.heads, self.head_width, self.masked = heads, head_width, masked

    def forward(self, packed: Tensor) -> Tensor:
        queries, keys, values = split_heads(packed, 3, self.heads, self.head_width)
        return join_heads(attend(queries, keys, values, causal=self.masked))


class SelfAttention(nn.Module):
    """ProbSparse where `factor` is given and leaves some queries out; otherwise full attention."""

    def __init__(
        self, *, width: int, heads: int, head_width: int, length: int, factor: int | None, masked: bool, seed: int
    ) -> None:
        super().__init__()
        self.project = Dense(width, 3 * heads * head_width)
        count = sparse_count(length, factor) if factor else length
        self.operator = (
            ProbSparse(
                heads=heads,
                head_width=head_width,
                selected=count,
                sample=sample_keys(length, count, seed),
                masked=masked,
            )
            if count < length
            else FullAttention(heads=heads, head_width=head_width, masked=masked)
        )
        self.merge = Dense(heads * head_width, width)

    def forward(self, tokens: Tensor, skip: int = 0) -> Tensor:
        """The first `skip` rows are attended to, but not returned."""
        context = self.operator(self.project(tokens))
        return self.merge(context[:, skip:] if skip else context)


class CrossAttention(nn.Module):
    def __init__(self, *, width: int, heads: int, head_width: int, memory_width: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, head_width
        self.query = Dense(width, heads * head_width)
        self.project = Dense(memory_width, 2 * heads * head_width)
        self.merge = Dense(heads * head_width, width)

    def forward(self, tokens: Tensor, memory: Tensor) -> Tensor:
        (queries,) = split_heads(self.query(tokens), 1, self.heads, self.head_width)
        keys, values = split_heads(self.project(memory), 2, self.heads, self.head_width)
        return self.merge(join_heads(attend(queries, keys, values)))
