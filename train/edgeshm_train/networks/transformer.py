"""Informer-SEnet, and the Informers and Transformers that are left when its parts are taken out."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from edgeshm.model.manifest import Shape
from edgeshm_train.networks.attention import CrossAttention, SelfAttention
from edgeshm_train.networks.cpu import Dropout
from edgeshm_train.networks.layers import (
    AddAndNorm,
    CircularConvolution,
    DirectHead,
    Distilling,
    FeedForward,
    Positions,
    SqueezeExcitation,
)


@dataclass(frozen=True)
class Sizes:
    """A size that is absent takes its part out: `factor` ProbSparse and distilling, `se_reduction` the SE blocks.
    By default, as in the paper, the encoder is as wide as the decoder, which starts from half of the past."""

    width: int
    heads: int
    head_width: int
    feed_forward: int
    dropout: float
    encoder_layers: int = 0
    decoder_layers: int = 0
    factor: int | None = None
    se_reduction: int | None = None
    encoder_width: int | None = None
    start_length: int | None = None

    @property
    def of_encoder(self) -> "Sizes":
        width = self.encoder_width or self.width
        return replace(
            self,
            width=width,
            head_width=self.head_width * width // self.width,
            feed_forward=self.feed_forward * width // self.width,
        )


class Layer(nn.Module):
    """Self-attention, attention to the encoder where there is one, then the feed-forward network and its SE block."""

    def __init__(self, sizes: Sizes, *, length: int, seed: int, masked: bool = False, cross: bool = False) -> None:
        super().__init__()
        heads = {"width": sizes.width, "heads": sizes.heads, "head_width": sizes.head_width}
        self.attention = SelfAttention(**heads, length=length, factor=sizes.factor, masked=masked, seed=seed)
        self.after_attention = AddAndNorm(sizes.width, sizes.dropout)
        if cross:
            self.cross = CrossAttention(**heads, memory_width=sizes.of_encoder.width)
            self.after_cross = AddAndNorm(sizes.width, sizes.dropout)
        self.feed_forward = FeedForward(sizes.width, sizes.feed_forward)
        self.se = SqueezeExcitation(sizes.width, sizes.se_reduction) if sizes.se_reduction else nn.Identity()
        self.after_feed_forward = AddAndNorm(sizes.width, sizes.dropout)

    def forward(self, tokens: Tensor, memory: Tensor | None = None, skip: int = 0) -> Tensor:
        """The first `skip` rows are attended to, but not returned."""
        tokens = self.after_attention(tokens[:, skip:] if skip else tokens, self.attention(tokens, skip))
        if memory is not None:
            tokens = self.after_cross(tokens, self.cross(tokens, memory))
        return self.after_feed_forward(tokens, self.se(self.feed_forward(tokens)))


class Encoder(nn.Module):
    def __init__(self, shape: Shape, sizes: Sizes) -> None:
        super().__init__()
        self.embed = CircularConvolution(shape.past_features, sizes.width)
        self.positions = Positions(-shape.past_length, 0, sizes.width)
        self.dropout = Dropout(sizes.dropout)
        self.layers = nn.Sequential()
        length = shape.past_length
        for depth in range(sizes.encoder_layers):
            if depth and sizes.factor:
                self.layers.append(Distilling(sizes.width))
                length = (length + 1) // 2
            self.layers.append(Layer(sizes, length=length, seed=depth))

    def forward(self, past: Tensor) -> Tensor:
        return self.layers(self.dropout(self.positions(self.embed(past))))


class Decoder(nn.Module):
    """The generative decoder: the end of the past, then one token for each future step, in a single pass."""

    def __init__(self, shape: Shape, sizes: Sizes) -> None:
        super().__init__()
        cross = sizes.encoder_layers > 0
        # With no encoder, the start tokens are the only view of the past, so they hold all of it.
        self.start_length = (sizes.start_length or (shape.past_length + 1) // 2) if cross else shape.past_length
        self.embed_start = CircularConvolution(shape.past_features, sizes.width)
        self.embed_future = nn.Linear(shape.future_features, sizes.width)
        self.positions = Positions(-self.start_length, shape.future_length, sizes.width)
        self.dropout = Dropout(sizes.dropout)
        length = self.start_length + shape.future_length
        self.layers = nn.ModuleList(
            Layer(sizes, length=length, seed=100 + depth, masked=True, cross=cross)
            for depth in range(sizes.decoder_layers)
        )
        self.head = nn.Linear(sizes.width, shape.outputs)

    def forward(self, past: Tensor, future: Tensor, memory: Tensor | None) -> Tensor:
        tokens = torch.cat([self.embed_start(past[:, -self.start_length :]), self.embed_future(future)], 1)
        tokens = self.dropout(self.positions(tokens))
        *earlier, last = self.layers
        for layer in earlier:
            tokens = layer(tokens, memory)
        return self.head(last(tokens, memory, skip=self.start_length))


class Transformer(nn.Module):
    def __init__(self, shape: Shape, sizes: Sizes) -> None:
        super().__init__()
        self.input_se = SqueezeExcitation(shape.past_features, sizes.se_reduction) if sizes.se_reduction else None
        self.encoder = Encoder(shape, sizes.of_encoder) if sizes.encoder_layers else None
        self.decoder = Decoder(shape, sizes) if sizes.decoder_layers else None
        if self.decoder is None:
            self.head = DirectHead(sizes.width, shape)

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        if self.input_se is not None:
            past = self.input_se(past)
        if self.encoder is None:
            assert self.decoder is not None
            return self.decoder(past, future, None)
        memory = self.encoder(past)
        return self.head(memory[:, -1], future) if self.decoder is None else self.decoder(past, future, memory)
