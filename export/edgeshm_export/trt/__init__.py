"""TensorRT engines and the ProbSparse kernel. This module, which needs no GPU, has the kernel's sizes."""

from dataclasses import dataclass
from pathlib import Path

OPERATOR = "EdgeshmProbSparse"
SOURCE = Path(__file__).with_name("probsparse.cu")
FUNCTION = b"prob_sparse"

# A block keeps one score for each query, and the sampled and selected positions, in 48 kB of shared memory.
MAX_LENGTH = 10_240
MAX_SPARSE = 256
# A warp keeps one query and its result in registers.
MAX_HEAD_WIDTH = 2048


class KernelLimitError(ValueError):
    pass


@dataclass(frozen=True)
class KernelPlan:
    length: int
    heads: int
    head_width: int
    samples: int
    selected: int
    masked: bool
    half: bool

    def __post_init__(self) -> None:
        for what, size, limit in (
            ("sequence length", self.length, MAX_LENGTH),
            ("head width", self.head_width, MAX_HEAD_WIDTH),
            ("number of sampled keys", self.samples, MAX_SPARSE),
            ("number of selected queries", self.selected, min(MAX_SPARSE, self.length)),
        ):
            if not 1 <= size <= limit:
                raise KernelLimitError(f"the ProbSparse kernel takes a {what} from 1 to {limit}, not {size}")

    @property
    def threads(self) -> int:
        """Threads in a block. There is one block for each head of each batch row."""
        return 64 if self.length <= 64 and self.head_width <= 16 else 256

    @property
    def defines(self) -> list[str]:
        sizes = vars(self) | {"threads": self.threads}
        return [f"-D{name.upper()}={int(size)}" for name, size in sizes.items()]

    def options(self, architecture: str) -> list[str]:
        """For NVRTC and nvcc alike."""
        return [f"--gpu-architecture={architecture}", "--std=c++17", *self.defines]
