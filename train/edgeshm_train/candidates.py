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
from edgeshm_train.networks.registry import COMPACT, LINEAR

AUTO = "auto"
# These see each channel by itself. The papers' networks see the whole site at once.
SHARED_ACROSS_CHANNELS = (COMPACT, LINEAR, "seasonal")
# What `auto` blends unless the backtests say otherwise.
USUAL_BLEND = (0.75, 0.25, 0.0)

_TUNING = Plan(learning_rate=4e-5, batch=128, epochs=4, loss="quantile", patience=2)
_FROM_SCRATCH = replace(_TUNING, learning_rate=2e-3, epochs=10, epoch_steps=60)
_LINEAR = replace(_TUNING, learning_rate=0.04, batch=64, epochs=8, epoch_steps=20, patience=8)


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
    known = (AUTO, COMPACT, LINEAR, *NAMES)
    if model not in known:
        raise InputError(f"There is no model '{model}'.{suggest(model, known)} The models are: {', '.join(known)}.")
    return SHARED_ACROSS_CHANNELS if model == AUTO else (model,)


def candidate(name: str, shape: Shape, settings: TrainSettings, days: float = 0) -> Candidate:
    """`days` is how much there is to train on."""
    sizes = settings.sizes.model_dump(exclude_none=True)
    pretrained = False
    if name == COMPACT:
        spec = prior.specify_compact(shape, **sizes)
        pretrained = spec == prior.specify_compact(shape, dropout=spec.sizes["dropout"])
        # A site's weeks hold few different days, and tuning for longer only learns them by heart.
        plan = replace(_TUNING, epoch_steps=min(3 + int(days) // 3, 100)) if pretrained else _FROM_SCRATCH
    elif name in SHARED_ACROSS_CHANNELS:
        spec, plan = NetworkSpec(name=name, shape=shape, sizes={}), _LINEAR
    else:
        spec, paper = specify(name, shape, **sizes), entry(name).training
        plan = Plan(paper.learning_rate, paper.batch, paper.epochs, paper.loss, paper.weight_decay, annealed=False)
        plan = replace(plan, epoch_steps=500)
    given = settings.model_dump(include={"epochs", "batch", "learning_rate", "patience", "seed"}, exclude_none=True)
    return Candidate(name, spec, replace(plan, **given), pretrained)
