"""The training loop."""

import copy
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from edgeshm.arrays import Floats, Ints
from edgeshm.errors import InputError
from edgeshm_train.examples import Examples, encode_sample

Loss = Literal["mse", "rmse", "mae", "quantile", "relative quantile"]


@dataclass(frozen=True)
class TrainingPlan:
    """An epoch is one pass over the examples, or `epoch_steps` batches where that is fewer.

    With `annealed`, the rate warms up and then falls to zero; without, it is constant, as in the papers.
    With `muon`, that optimiser takes the weight matrices, which pays on long runs.
    """

    learning_rate: float
    batch: int
    epochs: int
    loss: Loss
    weight_decay: float = 0
    annealed: bool = True
    patience: int = 5
    epoch_steps: int | None = None
    validation_examples: int = 512
    seed: int = 0
    muon: bool = False


@dataclass(frozen=True)
class Fitted:
    """`losses` are the validation losses after each epoch. The network is left as it was after `best_epoch`."""

    steps: int
    seconds: float
    losses: list[float]
    best_epoch: int


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """In hardware: where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def measure(output: Tensor, truth: Tensor, loss: Loss) -> Tensor:
    """The mean loss where there is truth. For "quantile", each truth has three outputs: median, below and above.

    "relative quantile" divides that by the root of the band's width. Otherwise the first hours and the quiet gauges,
    whose errors are small, would hardly be learnt.
    """
    seen, truth = ~truth.isnan(), truth.nan_to_num()
    if loss.endswith("quantile"):
        middle, below, above = output.unflatten(-1, (-1, 3)).unbind(-1)
        miss = truth - middle
        over_lower, under_upper = miss + functional.softplus(below), functional.softplus(above) - miss
        losses = miss.abs() + sum(torch.maximum(0.05 * room, -0.95 * room) for room in (over_lower, under_upper))
        if loss == "relative quantile":
            losses = losses / (0.1 + (over_lower + under_upper).detach() / 2).sqrt()
    else:
        losses = (output - truth).abs() if loss == "mae" else (output - truth).square()
    average = (losses * seen).sum() / seen.sum().clamp(min=1)
    return (average + 1e-12).sqrt() if loss == "rmse" else average


class Trainer:
    """A network with its optimisers."""

    def __init__(self, network: nn.Module, plan: TrainingPlan) -> None:
        self._device, self._plan, self.steps = best_device(), plan, 0
        self._network, self._bfloat16 = network.to(self._device), has_bfloat16(self._device)
        self._parameters = list(network.parameters())
        self._optimisers = _optimisers(self._parameters, plan)

    def step(self, batch: Sequence[Floats | Tensor], share: float) -> None:
        """At this `share` of the learning rate."""
        self._network.train().zero_grad()
        self._loss_on(batch, self._plan.loss).backward()
        nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True)
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = share * self._plan.learning_rate
            optimiser.step()
        self.steps += 1

    @torch.no_grad()
    def loss(self, examples: Examples) -> float:
        self._network.eval()
        # A wider band would lower the relative loss, so it cannot compare two networks.
        loss = "quantile" if self._plan.loss == "relative quantile" else self._plan.loss
        parts = np.array_split(np.arange(len(examples)), math.ceil(len(examples) / max(self._plan.batch, 64)))
        return float(np.mean([self._loss_on(examples.batch(part), loss).item() for part in parts]))

    def state(self) -> dict[str, Any]:
        optimisers = [optimiser.state_dict() for optimiser in self._optimisers]
        return {"network": self._network.state_dict(), "optimisers": optimisers, "steps": self.steps}

    def restore(self, state: dict[str, Any]) -> None:
        self._network.load_state_dict(state["network"])
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        self.steps = state["steps"]

    def _loss_on(self, batch: Sequence[Floats | Tensor], loss: Loss) -> Tensor:
        past, future, truth = (torch.as_tensor(part).to(self._device, torch.float32) for part in batch)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
            output = self._network(past, future)
        return measure(output.float(), truth, loss)


def fit(
    network: nn.Module, training: Examples, validation: Examples | None, plan: TrainingPlan, label: str | None = None
) -> Fitted:
    """Train in place, stopping early when `validation` stops improving. A `label` shows a progress bar."""
    began, parameters = time.perf_counter(), list(network.parameters())
    if not parameters:
        return Fitted(0, 0.0, [], 0)
    torch.manual_seed(plan.seed)
    epoch_steps = min(math.ceil(len(training) / plan.batch), plan.epoch_steps or len(training))
    trainer, total = Trainer(network, plan), plan.epochs * epoch_steps
    held = None if validation is None else encode_sample(validation, plan.validation_examples)
    batches = _shuffled(len(training), plan.batch, plan.seed)

    losses: list[float] = []
    best, best_epoch = None, plan.epochs
    with tqdm(total=total, desc=label, unit="step", leave=False, disable=None if label else True) as bar:
        for epoch in range(1, plan.epochs + 1):
            for _ in range(epoch_steps):
                annealed = min((trainer.steps + 1) / (0.05 * total), (1 - trainer.steps / total) / 0.8, 1)
                trainer.step(training.batch(next(batches)), annealed if plan.annealed else 1)
                bar.update()
            if held is None:
                continue
            losses.append(trainer.loss(held))
            bar.set_postfix(validation=f"{losses[-1]:.4f}")
            if losses[-1] < min(losses[:-1], default=math.inf):
                best, best_epoch = copy.deepcopy(network.state_dict()), epoch
            elif epoch - best_epoch >= plan.patience:
                break
    if best is not None:
        network.load_state_dict(best)
    if not all(parameter.isfinite().all() for parameter in network.eval().parameters()):
        raise InputError(f"Training diverged at a learning rate of {plan.learning_rate:g}. Set a lower one.")
    return Fitted(trainer.steps, time.perf_counter() - began, losses, best_epoch)


class TorchRunner:
    """A network behind the runner interface, in float32."""

    def __init__(self, network: nn.Module) -> None:
        self._device = best_device()
        self._network = network.to(self._device).eval()

    @torch.no_grad()
    def __call__(self, past: Floats, future: Floats) -> Floats:
        return self._network(*(torch.from_numpy(part).to(self._device) for part in (past, future))).cpu().numpy()


def _optimisers(parameters: list[nn.Parameter], plan: TrainingPlan) -> list[torch.optim.Optimizer]:
    matrices = [one for one in parameters if plan.muon and one.ndim == 2 and min(one.shape) >= 32]
    others = [one for one in parameters if not any(one is matrix for matrix in matrices)]
    adam = torch.optim.AdamW(others, weight_decay=plan.weight_decay, fused=True)
    if not matrices:
        return [adam]
    return [adam, torch.optim.Muon(matrices, weight_decay=plan.weight_decay, adjust_lr_fn="match_rms_adamw")]


def _shuffled(count: int, batch: int, seed: int) -> Iterator[Ints]:
    random = np.random.default_rng(seed)
    while True:
        yield from np.array_split(random.permutation(count), math.ceil(count / batch))
