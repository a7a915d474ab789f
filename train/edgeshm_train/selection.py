"""Training the candidates on early rows, and keeping the blend that forecasts the next rows best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import nn

from edgeshm.forecasting import spec
from edgeshm.forecasting.prediction import Backtest
from edgeshm.forecasting.spec import NetworkSpec
from edgeshm_train.calibration import blend_weights
from edgeshm_train.candidates import USUAL_BLEND, Candidate
from edgeshm_train.examples import Windows
from edgeshm_train.fitting import TorchRunner, fit
from edgeshm_train.folds import Folds
from edgeshm_train.networks.blend import Blend
from edgeshm_train.networks.registry import BLEND


@dataclass(frozen=True)
class Choice:
    """`members` are the candidates that have weight, each planned for the epochs that suited it. `network` is their
    blend as it was trained for choosing, and `backtest` its forecasts."""

    members: list[Candidate]
    weights: list[float]
    ranking: tuple[spec.Candidate, ...]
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
        spec.Candidate(name=candidate.name, error=backtest.error, weight=share)
        for candidate, backtest, share in zip(candidates, tried, shares, strict=True)
    )
    backtest = tried[kept[0]] if len(kept) == 1 else folds.backtest(held_out, TorchRunner(network))
    return Choice([planned[index] for index in kept], weights, ranking, network, backtest)


def _blend(networks: Sequence[nn.Module], weights: Sequence[float]) -> nn.Module:
    return networks[0] if len(networks) == 1 else Blend(networks, weights)
