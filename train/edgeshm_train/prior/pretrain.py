"""Makes the prior from simulated structures alone: `python -m edgeshm_train.prior.pretrain`."""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import typer
from tqdm import trange

from edgeshm.model.manifest import Shape
from edgeshm_train.examples import EncodedExamples
from edgeshm_train.fitting import TrainingPlan, fit
from edgeshm_train.networks import build
from edgeshm_train.prior import WEIGHTS, specify_compact
from edgeshm_train.prior.corpus import simulate_examples

_WINDOWS_A_SITE = 120


def simulate_corpus(seeds: range) -> EncodedExamples:
    """In half precision, which takes about 0.6 MB a site."""
    sites = [
        [part.clip(-50, 50).astype(np.float16) for part in simulate_examples(seed, _WINDOWS_A_SITE)]
        for seed in trange(seeds.start, seeds.stop, desc="simulating", unit="site", disable=None)
    ]
    return EncodedExamples(*(np.concatenate(parts) for parts in zip(*sites, strict=True)))


def pretrain(out: Path = WEIGHTS, sites: int = 7000, epochs: int = 18, epoch_steps: int = 500) -> None:
    training, validation = simulate_corpus(range(sites)), simulate_corpus(range(sites, sites + 1 + sites // 100))
    past, future, truth = training.past.shape, training.future.shape, training.truth.shape
    shape = Shape(
        batch=1,
        past_length=past[1],
        past_features=past[2],
        future_length=future[1],
        future_features=future[2],
        outputs=3 * truth[2],
    )
    torch.manual_seed(0)
    network = build(specify_compact(shape))
    plan = TrainingPlan(
        learning_rate=2e-3,
        batch=512,
        epochs=epochs,
        loss="quantile",
        weight_decay=0.1,
        patience=epochs,
        epoch_steps=epoch_steps,
        validation_examples=len(validation),
        muon=True,
    )
    fitted = fit(network, training, validation, plan, label="pretraining")
    safetensors.torch.save_file({name: tensor.cpu().half() for name, tensor in network.state_dict().items()}, out)
    print(f"{fitted.steps} steps in {fitted.seconds:.0f} s. Losses on unseen sites: {np.round(fitted.losses, 4)}")


if __name__ == "__main__":
    typer.run(pretrain)
