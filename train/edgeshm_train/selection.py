"""Choosing among candidate models from their backtests: the blend, and the width of its bands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from torch import nn

from edgeshm.arrays import Floats, mean
from edgeshm.errors import InputError, suggest
from edgeshm.forecast import bands
from edgeshm.forecast.scoring import Backtest
from edgeshm.model.manifest import CandidateScore, NetworkSpec, Shape
from edgeshm.site.training import TrainSettings
from edgeshm_train import prior
from edgeshm_train.examples import Folds, Windows
from edgeshm_train.fitting import TorchRunner, TrainingPlan, fit
from edgeshm_train.networks import BLEND, COMPACT, LINEAR, NAMES, architecture, build, specify
from edgeshm_train.networks.mixing import Blend

AUTO = "auto"
# These see each channel by itself. The papers' networks see the whole site at once.
SHARED_ACROSS_CHANNELS = (COMPACT, LINEAR, "seasonal")
# What `auto` blends unless the backtests say otherwise.
USUAL_BLEND = (0.75, 0.25, 0.0)
_QUARTERS = 4
# Backtests are noisy: over 9 days, moving a quarter of the weight must cut the error by about 1%.
_DOUBT = 0.25
_LEAD_GROUPS = (0, 1 / 24, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)

_TUNING = TrainingPlan(learning_rate=4e-5, batch=128, epochs=4, loss="quantile", patience=2)
_FROM_SCRATCH = replace(_TUNING, learning_rate=2e-3, epochs=10, epoch_steps=60)
_LINEAR = replace(_TUNING, learning_rate=0.04, batch=64, epochs=8, epoch_steps=20, patience=8)


@dataclass(frozen=True)
class Candidate:
    name: str
    spec: NetworkSpec
    plan: TrainingPlan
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
        plan = replace(_TUNING, epoch_steps=min(3 + int(days) // 3, 30)) if pretrained else _FROM_SCRATCH
    elif name in SHARED_ACROSS_CHANNELS:
        spec, plan = NetworkSpec(name=name, shape=shape, sizes={}), _LINEAR
    else:
        spec, paper = specify(name, shape, **sizes), architecture(name).training
        plan = TrainingPlan(
            paper.learning_rate, paper.batch, paper.epochs, paper.loss, paper.weight_decay, annealed=False
        )
        plan = replace(plan, epoch_steps=500)
    given = settings.model_dump(include={"epochs", "batch", "learning_rate", "patience", "seed"}, exclude_none=True)
    return Candidate(name, spec, replace(plan, **given), pretrained)


@dataclass(frozen=True)
class Choice:
    """`members` are the candidates that have weight, each planned for the epochs that suited it. `network` is their
    blend as it was trained for choosing, and `backtest` its forecasts."""

    members: list[Candidate]
    weights: list[float]
    ranking: tuple[CandidateScore, ...]
    network: nn.Module
    backtest: Backtest

    @property
    def spec(self) -> NetworkSpec:
        first = self.members[0].spec
        if len(self.members) == 1:
            return first
        members = [member.spec.model_dump(exclude={"shape"}) for member in self.members]
        return NetworkSpec(name=BLEND, shape=first.shape, sizes={"members": members, "weights": self.weights})

    def refit(self, training: Windows) -> nn.Module:
        networks = [member.start() for member in self.members]
        for member, network in zip(self.members, networks, strict=True):
            fit(network, training, None, member.plan, label=member.name)
        return _blend(networks, self.weights)


def choose(candidates: Sequence[Candidate], folds: Folds, training: Windows, held_out: Windows) -> Choice:
    planned, networks, tried = [], [], []
    for candidate in candidates:
        network = candidate.start()
        fitted = fit(network, training, held_out, candidate.plan, label=candidate.name)
        planned.append(replace(candidate, plan=replace(candidate.plan, epochs=fitted.best_epoch)))
        networks.append(network)
        tried.append(folds.backtest(held_out, TorchRunner(network)))
    shares = blend_weights(tried, USUAL_BLEND, held_out.days) if len(tried) > 1 else (1.0,)
    kept = [index for index, share in enumerate(shares) if share]
    weights = [shares[index] for index in kept]
    network = _blend([networks[index] for index in kept], weights)
    ranking = tuple(
        CandidateScore(name=candidate.name, error=backtest.error, weight=share)
        for candidate, backtest, share in zip(candidates, tried, shares, strict=True)
    )
    backtest = tried[kept[0]] if len(kept) == 1 else folds.backtest(held_out, TorchRunner(network))
    return Choice([planned[index] for index in kept], weights, ranking, network, backtest)


def _blend(networks: Sequence[nn.Module], weights: Sequence[float]) -> nn.Module:
    return networks[0] if len(networks) == 1 else Blend(networks, weights)


def blend_weights(backtests: Sequence[Backtest], usual: Sequence[float], days: float) -> tuple[float, ...]:
    """In quarters, for backtests of the same origins on `days` days. It takes evidence to leave the `usual` weights."""
    moved = backtests[0].moved()
    if not moved.any():
        return tuple(usual)
    misses = np.stack([(backtest.median - backtest.actual)[..., moved] for backtest in backtests])
    misses = misses.reshape(len(backtests), -1, misses.shape[-1])
    misses = misses[:, :: 1 + misses[0].size // 200_000]

    def cost(weights: tuple[float, ...]) -> float:
        errors = mean(np.abs(np.tensordot(weights, misses, 1)), 0)
        return (
            float(mean(np.log(errors[errors > 0])))
            + _DOUBT / np.sqrt(days) * np.square(np.subtract(weights, usual)).sum()
        )

    shares = product(range(_QUARTERS, -1, -1), repeat=len(backtests))
    return min((tuple(one / _QUARTERS for one in share) for share in shares if sum(share) == _QUARTERS), key=cost)


def calibrate(backtests: Sequence[Backtest], trust: float) -> tuple[Floats, Floats]:
    """Widths by lead and by target. With `trust` below 1, they stay nearer to the network's own band."""
    needed = np.concatenate(
        [bands.needed_widths(one.quantiles, np.where(one.moved(), one.actual, np.nan)) for one in backtests]
    )
    _, horizon, targets = needed.shape
    by_target = bands.conformal_widths(bands.tally(needed.reshape(-1, targets)))
    edges = np.unique(np.ceil(np.array(_LEAD_GROUPS) * horizon).astype(int))
    groups = np.split(needed / by_target, edges[1:-1], axis=1)
    by_group = [bands.conformal_widths(bands.tally(group.reshape(-1, 1)))[0] for group in groups]
    by_lead = np.interp(np.arange(horizon), (edges[:-1] + edges[1:] - 1) / 2, by_group)
    return by_lead**trust, by_target**trust
