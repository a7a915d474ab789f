"""`edgeshm train`: backtest the candidates, blend them, calibrate, refit on all rows, and write the model folder."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import nn

from edgeshm.clock import DAY, format_duration
from edgeshm.errors import InputError
from edgeshm.folder import HISTORY_DAYS, Manifest, Model, check_replaceable, save_model
from edgeshm.forecasting import spec
from edgeshm.forecasting.bands import widen
from edgeshm.forecasting.prediction import Backtest
from edgeshm.forecasting.spec import ForecastFit, NetworkSpec, Scores, TargetScore, View
from edgeshm.forecasting.windows import Series
from edgeshm.site import Site
from edgeshm.table import Table
from edgeshm_train.calibration import blend_weights, calibrate
from edgeshm_train.candidates import SHARED_ACROSS_CHANNELS, Candidate, candidate, candidate_names
from edgeshm_train.dataset import Dataset, cut_at, prepare
from edgeshm_train.detectors import fit_detectors
from edgeshm_train.fitting import TorchRunner, fit
from edgeshm_train.folds import Folds
from edgeshm_train.networks import entry, save_weights
from edgeshm_train.networks.blend import Blend
from edgeshm_train.networks.registry import BLEND
from edgeshm_train.outcome import Outcome
from edgeshm_train.views import fit_channel_view, fit_site_view
from edgeshm_train.weather import training_weather, weather_column

log = logging.getLogger(__name__)

# The first stretch trains, the second stops training and chooses the blend, and the third gives the scores.
_CUTS = (0.6, 0.8)
# A pretrained network's own band counts for as much as this many days of backtests.
_BAND_PRIOR_DAYS = 6


@dataclass(frozen=True)
class _Trained:
    view: View
    networks: list[nn.Module]


def train(table: Table, site: Site, folder: Path) -> Model:
    """`table` holds the chosen channels, targets first. The folder is replaced only once all has gone well."""
    began = time.perf_counter()
    names = candidate_names(site.train.model)
    check_replaceable(folder)
    dataset = prepare(table, site, _CUTS[1])
    rows, per_day = len(dataset.actual), dataset.grid.per_day
    first, second = (cut_at(dataset.gridded, share) for share in _CUTS)
    shared = names[0] in SHARED_ACROSS_CHANNELS

    view = _view(dataset, site, names[0], first)
    margin, start = max(view.context, view.horizon), int(dataset.gridded.times[0])
    folds = Folds(
        dataset,
        Series(dataset.inputs, start, margin),
        Series(dataset.actual[:, : dataset.targets], start, view.horizon),
        training_weather(dataset, site, view),
    )
    choosing = folds.between(view, first, max(second, first + view.horizon))
    second = max(second, first + view.horizon)
    candidates, networks = [], []
    for name in names:
        one = candidate(name, view.shape, site.train)
        networks.append(one.start())
        fitted = fit(networks[-1], folds.before(view, first), choosing, one.plan, label=name)
        candidates.append(replace(one, plan=replace(one.plan, epochs=max(fitted.best_epoch, 1))))
    tried = [folds.backtest(choosing, TorchRunner(network)) for network in networks]
    weights = blend_weights(tried, (second - first) / per_day)
    members = [(one, weight) for one, weight in zip(candidates, weights, strict=True) if weight]
    network_spec = _blend_spec(members)
    network = _blend([one for one, weight in zip(networks, weights, strict=True) if weight], members)
    chosen = folds.backtest(choosing, TorchRunner(network)) if len(members) > 1 else tried[weights.index(1)]

    def refit(cut: int) -> tuple[View, nn.Module]:
        # The papers' networks take too long to train three times.
        if not shared:
            return view, network
        later, started = _view(dataset, site, names[0], cut), [one.start() for one, _ in members]
        for (one, _), member in zip(members, started, strict=True):
            fit(member, folds.before(later, cut), None, one.plan, label=one.name)
        return later, _blend(started, members)

    def fit_bands(seen_by: View, backtests: Sequence[Backtest], days: float) -> ForecastFit:
        trust = days / (days + _BAND_PRIOR_DAYS) if members[0][0].pretrained and members[0][1] == 1 else 1
        by_lead, by_target = calibrate(backtests, trust)
        return ForecastFit(view=seen_by, predict=site.train.predict, lead_widths=by_lead, target_widths=by_target)

    tested_view, tested_network = refit(second)
    testing = folds.between(tested_view, second, rows)
    tested = folds.backtest(testing, TorchRunner(tested_network))
    widths = fit_bands(tested_view, [chosen], (second - first) / per_day).widths
    backtest = replace(tested, quantiles=widen(tested.quantiles, widths))
    final_view, final_network = refit(rows)

    ranking = tuple(
        spec.Candidate(name=name, error=one.error, weight=weight)
        for name, one, weight in zip(names, tried, weights, strict=True)
    )
    manifest = Manifest(
        channels=dataset.gridded.channels,
        zone=dataset.gridded.zone,
        grid=dataset.grid,
        cleaning=dataset.cleaning,
        separation=dataset.separation,
        detectors=fit_detectors(dataset.gridded, dataset.grid, site),
        network=network_spec,
        forecast=fit_bands(final_view, [chosen, tested], (rows - first) / per_day),
        scores=_scores(dataset, backtest, second, ranking),
    )
    outcome = Outcome(site.name, manifest, dataset, backtest, tested_network, testing, time.perf_counter() - began)
    history = dataset.gridded.rows(start=-max(HISTORY_DAYS * per_day, final_view.context))
    return save_model(folder, manifest, history, weights=save_weights(final_network), report=_render(outcome))


def _render(outcome: Outcome) -> bytes:
    if not Path(__file__).with_name("report").exists():
        return b""
    from edgeshm_train.report import render

    return render(outcome)


def _view(dataset: Dataset, site: Site, name: str, cut: int) -> View:
    """The view that the network `name` takes, fitted on the rows before `cut`."""
    settings, step = site.train, dataset.grid.step
    inputs = replace(dataset.gridded, values=dataset.inputs).rows(stop=cut)
    if name in SHARED_ACROSS_CHANNELS:
        if settings.context:
            raise InputError(f"The model '{settings.model}' always reads 14 days. Leave out `context`.")
        return fit_channel_view(inputs, _steps(settings.horizon, step), weather_column(dataset, site))
    if site.weather:
        raise InputError(f"The model '{name}' cannot use weather forecasts. Use --model auto, or remove [weather].")
    paper = entry(name).training
    context = _steps(settings.context, step) if settings.context else paper.context_points or DAY // step
    own_horizon = None if "horizon" in settings.model_fields_set else paper.horizon_points
    return fit_site_view(inputs, context, own_horizon or _steps(settings.horizon, step))


def _steps(duration: int, step: int) -> int:
    if duration < step:
        raise InputError(
            f"{format_duration(duration)} is less than one step of {format_duration(step)}. Give a longer time."
        )
    return -(-duration // step)


def _blend(networks: Sequence[nn.Module], members: Sequence[tuple[Candidate, float]]) -> nn.Module:
    return networks[0] if len(networks) == 1 else Blend(networks, [weight for _, weight in members])


def _blend_spec(members: Sequence[tuple[Candidate, float]]) -> NetworkSpec:
    specs = [one.spec for one, _ in members]
    if len(specs) == 1:
        return specs[0]
    sizes = {
        "members": [one.model_dump(exclude={"shape"}) for one in specs],
        "weights": [share for _, share in members],
    }
    return NetworkSpec(name=BLEND, shape=specs[0].shape, sizes=sizes)


def _scores(dataset: Dataset, backtest: Backtest, start: int, ranking: tuple[spec.Candidate, ...]) -> Scores:
    figures = np.stack([*backtest.errors(), backtest.coverages()], 1)
    targets = tuple(
        TargetScore(name=name, error=error, yesterday=yesterday, coverage=coverage)
        for name, (error, yesterday, coverage) in zip(
            dataset.gridded.names, np.where(np.isnan(figures), None, figures).tolist(), strict=False
        )
    )
    times = dataset.gridded.times
    return Scores(
        start=int(times[start]),
        end=int(times[-1]),
        origins=len(backtest.origins),
        error=backtest.error,
        coverage=backtest.coverage,
        targets=targets,
        candidates=ranking,
    )
