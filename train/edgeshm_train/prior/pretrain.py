"""Makes the prior from simulated structures alone: `python -m edgeshm_train.prior.pretrain CHECKPOINT`.

Each round simulates new sites in a second process, and trains on the newest of all that have been simulated. A run
goes on from its checkpoint. The learning rate falls only in the last rounds, and the checkpoint from before those is
kept too, so a run with more `--rounds` goes on from there.
"""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import typer
from torch import nn

from edgeshm.atomic import replacing
from edgeshm.forecast.tokens import FEATURES, token_shape
from edgeshm_train.examples import Batch, EncodedExamples
from edgeshm_train.fitting import Trainer, TrainingPlan
from edgeshm_train.networks import build
from edgeshm_train.prior import WEIGHTS, specify_compact
from edgeshm_train.prior.corpus import simulate_corpus

PLAN = TrainingPlan(learning_rate=2e-3, batch=512, epochs=1, loss="relative quantile", weight_decay=0.1, muon=True)
_WARM_UP_STEPS = 150
# How often each window is trained on, and how many rounds' windows are kept. A round's take 0.15 GB.
_USES, _KEPT_ROUNDS = 3, 30
_HELD_OUT_SEED = 10**9


def run(network: nn.Module, checkpoint: Path, rounds: int, falling: int, sites: int) -> None:
    trainer, first = Trainer(network, PLAN), 0
    steady, fallen = checkpoint, checkpoint.with_suffix(f".{rounds}-{falling}")
    if saved := next((path for path in (fallen, steady) if path.exists()), None):
        state = torch.load(saved)
        trainer.restore(state)
        first = state["round"]
    held_out = simulate_corpus(range(_HELD_OUT_SEED, _HELD_OUT_SEED + sites // 4 + 1))
    kept: list[EncodedExamples] = []
    with ProcessPoolExecutor(1, get_context("spawn")) as simulator:
        coming = simulator.submit(simulate_corpus, range(first * sites, (first + 1) * sites))
        for done in range(first, rounds):
            kept = [*kept[1 - _KEPT_ROUNDS :], coming.result()]
            coming = simulator.submit(simulate_corpus, range((done + 1) * sites, (done + 2) * sites))
            random, steps = np.random.default_rng(done), -(-_USES * len(kept[-1]) // PLAN.batch)
            for step in range(steps):
                share = min((trainer.steps + 1) / _WARM_UP_STEPS, (rounds - done - step / steps) / falling, 1)
                trainer.step(_draw(kept, random), share)
            with replacing(steady if done < rounds - falling else fallen) as draft, draft.open("wb") as file:
                torch.save(trainer.state() | {"round": done + 1}, file)
            print(f"round {done + 1} of {rounds}: loss {trainer.loss(held_out):.4f} on unseen sites", flush=True)


def _draw(kept: list[EncodedExamples], random: np.random.Generator) -> Batch:
    counts = random.multinomial(PLAN.batch, np.full(len(kept), 1 / len(kept)))
    parts = [one.batch(random.integers(len(one), size=count)) for one, count in zip(kept, counts, strict=True)]
    past, future, truth = map(np.concatenate, zip(*parts, strict=True))
    return past, future, truth


def pretrain(checkpoint: Path, out: Path = WEIGHTS, rounds: int = 325, falling: int = 115, sites: int = 100) -> None:
    """The rate falls to zero in the last --falling rounds. Each round simulates --sites sites."""
    torch.manual_seed(0)
    network = build(specify_compact(token_shape(tuple(FEATURES), 1, 24)))
    run(network, checkpoint, rounds, falling, sites)
    safetensors.torch.save_file({name: tensor.cpu().half() for name, tensor in network.state_dict().items()}, out)


if __name__ == "__main__":
    typer.run(pretrain)
