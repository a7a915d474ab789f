"""The networks that `--model` stands for, each with its way of training."""

from dataclasses import dataclass, replace

import torch
from torch import nn

from edgeshm.errors import InputError, suggest
from edgeshm.forecasting.spec import NetworkSpec, Shape
from edgeshm.site.training import TrainSettings
from edgeshm_train import prior
from edgeshm_train.fitting import Plan
from edgeshm_train.networks import NAMES, build, entry, specify

AUTO, COMPACT = "auto", "compact"
# These see each channel by itself. The papers' networks see the whole site at once.
SHARED_ACROSS_CHANNELS = (COMPACT, "linear", "seasonal")

_TUNING = Plan(learning_rate=5e-4, batch=128, epochs=4, loss="quantile", epoch_steps=60, patience=2)
_FROM_SCRATCH = replace(_TUNING, learning_rate=2e-3, epochs=10)
_LINEAR = replace(_TUNING, learning_rate=3e-4, weight_decay=1.0)


@dataclass(frozen=True)
class Candidate:
    name: str
    spec: NetworkSpec
    plan: Plan
    pretrained: bool = False

    def start(self) -> nn.Module:
        torch.manual_seed(self.plan.seed)
        network = build(self.spec)
        if self.pretrained:
            prior.load_prior(network)
        return network


def candidate_names(model: str) -> tuple[str, ...]:
    known = (AUTO, COMPACT, *NAMES)
    if model not in known:
        raise InputError(f"There is no model '{model}'.{suggest(model, known)} The models are: {', '.join(known)}.")
    return SHARED_ACROSS_CHANNELS if model == AUTO else (model,)


def candidate(name: str, shape: Shape, settings: TrainSettings) -> Candidate:
    sizes = settings.sizes.model_dump(exclude_none=True)
    pretrained = False
    if name == COMPACT:
        spec = specify(prior.NETWORK, shape, **(prior.SIZES | sizes))
        pretrained = spec == specify(prior.NETWORK, shape, **prior.SIZES | {"dropout": spec.sizes["dropout"]})
        plan = _TUNING if pretrained else _FROM_SCRATCH
    elif name in SHARED_ACROSS_CHANNELS:
        spec, plan = specify(name, shape), _LINEAR
    else:
        spec, paper = specify(name, shape, **sizes), entry(name).training
        plan = Plan(paper.learning_rate, paper.batch, paper.epochs, paper.loss, paper.weight_decay, annealed=False)
        plan = replace(plan, epoch_steps=500)
    given = settings.model_dump(include={"epochs", "batch", "learning_rate", "patience", "seed"}, exclude_none=True)
    return Candidate(name, spec, replace(plan, **given), pretrained)
