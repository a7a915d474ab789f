"""Two of torch's layers, with the same mathematics and parameters, made faster for training on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# Below this many multiplications, setting a convolution up costs more than it saves.
_LARGE_PRODUCT = 20_000_000
# With AVX2 alone, a convolution's gradient takes twice as long as a product's.
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def exporting() -> bool:
    return torch.jit.is_tracing()  # type: ignore[attr-defined]


class Dense(nn.Linear):
    """torch gives float32 matrix products to MKL but convolutions to oneDNN, twice as fast on AMD's AVX-512."""

    def forward(self, tokens: Tensor) -> Tensor:
        if (
            exporting()
            or not (tokens.is_cpu and _HAS_AVX512)
            or torch.is_autocast_enabled("cpu")
            or tokens.numel() * self.out_features < _LARGE_PRODUCT
        ):
            return super().forward(tokens)
        image = tokens.contiguous().unsqueeze(2).permute(0, 3, 1, 2)
        return functional.conv2d(image, self.weight[:, :, None, None], self.bias).permute(0, 2, 3, 1).squeeze(2)


class Dropout(nn.Dropout):
    """Random numbers are most of the cost on a CPU, so each 64-bit draw decides four elements."""

    def forward(self, tokens: Tensor) -> Tensor:
        if not (self.training and self.p and tokens.is_cpu):
            return super().forward(tokens)
        draws = torch.empty(-(-tokens.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.int16)[: tokens.numel()].view(tokens.shape) >= int(self.p * 2**16) - 2**15
        return tokens * kept.to(tokens.dtype).div_(1 - self.p)
