"""`edgeshm train`: backtest the candidates, blend them, calibrate, refit on all rows, and write the model folder."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch import nn

from edgeshm.errors import InputError, ModelError
from edgeshm.files.screening import describe_disturbances, offset_lines
from edgeshm.forecast.bands import widen
from edgeshm.forecast.scoring import Backtest
from edgeshm.forecast.views import View
from edgeshm.model import HISTORY_DAYS, NewerModelError, TrainedModel, open_model
from edgeshm.model.manifest import CandidateScore, ForecastFit, Manifest, Scores
from edgeshm.model.saving import check_replaceable, save_model
from edgeshm.readings import Table
from edgeshm.readings.time import DAY, format_duration
from edgeshm.site import Site
from edgeshm.text import one_line
from edgeshm_train.dataset import Dataset, cut_at, describe_bursts, prepare
from edgeshm_train.detectors import fit_detectors
from edgeshm_train.examples import Folds
from edgeshm_train.fitting import TorchRunner
from edgeshm_train.networks import architecture, save_weights
from edgeshm_train.outcome import RE_ZEROED, Outcome
from edgeshm_train.record import already_moving, daily_record
from edgeshm_train.report import render
from edgeshm_train.selection import SHARED_ACROSS_CHANNELS, calibrate, candidate, candidate_names, choose
from edgeshm_train.views import fit_channel_view, fit_site_view
from edgeshm_train.weather import training_weather, weather_column

log = logging.getLogger(__name__)

# The first stretch trains, the second stops training and chooses the blend, and the third gives the scores.
_CUTS = (0.6, 0.8)
# A pretrained network's own band counts for as much as this many days of backtests.
_BAND_PRIOR_DAYS = 6


def train(table: Table, site: Site, folder: Path, earlier: Path | None = None) -> TrainedModel:
    """`table` holds the chosen channels, targets first. The folder is replaced only once all has gone well.
    The first baseline is kept from the model in `earlier`, or else from the one that is replaced."""
    began = time.perf_counter()
    names = candidate_names(site.train.model)
    check_replaceable(folder)
    dataset = prepare(table, site, _CUTS[1], screen=True)
    rows = len(dataset.actual)
    first, second = (cut_at(dataset.gridded, share) for share in _CUTS)
    view = _view(dataset, site, names[0], first)
    # Room for a forecast from row `first` itself, since an outage may come just before it.
    second = max(second, first + 1 + view.horizon)
    weather, simulated_weather = training_weather(dataset, site, view)
    # Before the folds copy the readings, so that a large site never holds both.
    detectors = fit_detectors(dataset.gridded, dataset.grid, site)
    days = daily_record(dataset, site, detectors, _earlier_model(earlier or folder))
    moving = already_moving(days, site, table.zone)
    offsets = "\n".join(offset_lines(dataset.disturbances, site, table.zone))
    _warn(dataset, moving, offsets)
    folds = Folds.of(dataset, view, weather)

    choosing = folds.between(view, first, second)
    training = folds.before(view, first)
    candidates = [candidate(name, view.shape, site.train, training.days) for name in names]
    choice = choose(candidates, folds, training, choosing)

    def trained_before(cut: int) -> tuple[View, nn.Module]:
        if names[0] not in SHARED_ACROSS_CHANNELS:
            return view, choice.network  # the papers' networks take too long to train three times
        later = _view(dataset, site, names[0], cut)
        return later, choice.refit(folds.before(later, cut))

    def calibrated(view: View, backtests: Sequence[Backtest], days: float) -> ForecastFit:
        own_band = choice.members[0].pretrained and choice.weights[0] > 0.5
        by_lead, by_target = calibrate(backtests, trust=days / (days + _BAND_PRIOR_DAYS) if own_band else 1)
        return ForecastFit(view=view, predict=site.train.predict, lead_widths=by_lead, target_widths=by_target)

    tested_view, tested_network = trained_before(second)
    testing = folds.between(tested_view, second, rows)
    tested = folds.backtest(testing, TorchRunner(tested_network))
    widths = calibrated(tested_view, [choice.backtest], choosing.days).widths
    backtest = replace(tested, quantiles=widen(tested.quantiles, widths))
    final_view, final_network = trained_before(rows)

    manifest = Manifest(
        channels=dataset.gridded.channels,
        zone=dataset.gridded.zone,
        grid=dataset.grid,
        cleaning=dataset.cleaning,
        separation=dataset.separation,
        detectors=detectors,
        network=choice.spec,
        forecast=calibrated(final_view, [choice.backtest, tested], choosing.days + testing.days),
        scores=_scores(dataset, backtest, second, choice.ranking, simulated_weather),
        still=dataset.still,
    )
    outcome = Outcome(
        site.name, manifest, dataset, backtest, tested_network, testing, moving, offsets, time.perf_counter() - began
    )
    history = dataset.gridded.rows(start=-max(HISTORY_DAYS * dataset.grid.per_day, final_view.context))
    return save_model(folder, manifest, history, days, weights=save_weights(final_network), report=render(outcome))


def _earlier_model(folder: Path) -> TrainedModel | None:
    try:
        return open_model(folder, keep_history=False)
    except NewerModelError:
        raise
    except ModelError:
        return None


def _warn(dataset: Dataset, moving: dict[str, str], offsets: str) -> None:
    disturbed = describe_disturbances(dataset.disturbances, dataset.gridded.zone)
    for sentence in (*disturbed, *describe_bursts(dataset), *moving.values()):
        log.warning("%s", one_line(sentence))
    if offsets:
        log.info("%s\n\n%s\n", RE_ZEROED, "\n".join(map(one_line, offsets.splitlines())))


def _view(dataset: Dataset, site: Site, name: str, cut: int) -> View:
    """The view that the network `name` takes, fitted on the rows before `cut`."""
    settings, step = site.train, dataset.grid.step
    inputs = replace(dataset.gridded, values=dataset.inputs).rows(stop=cut)
    if name in SHARED_ACROSS_CHANNELS:
        if settings.context:
            raise InputError(f"The model '{settings.model}' always reads 14 days. Leave out `context`.")
        horizon, from_service = _steps(settings.horizon, step), bool(site.weather and site.weather.is_service)
        return fit_channel_view(inputs, horizon, weather_column(dataset, site), weather_service=from_service)
    if site.weather:
        raise InputError(f"The model '{name}' cannot use weather forecasts. Use --model auto, or remove [weather].")
    paper = architecture(name).training
    context = _steps(settings.context, step) if settings.context else paper.context_points or DAY // step
    own_horizon = None if "horizon" in settings.model_fields_set else paper.horizon_points
    return fit_site_view(inputs, context, own_horizon or _steps(settings.horizon, step))


def _steps(duration: int, step: int) -> int:
    if duration < step:
        raise InputError(
            f"{format_duration(duration)} is less than one step of {format_duration(step)}. Give a longer time."
        )
    return -(-duration // step)


def _scores(
    dataset: Dataset, backtest: Backtest, start: int, ranking: tuple[CandidateScore, ...], simulated_weather: bool
) -> Scores:
    times = dataset.gridded.times
    return Scores(
        start=int(times[start]),
        end=int(times[-1]),
        origins=len(backtest.origins),
        error=backtest.error,
        coverage=backtest.coverage,
        targets=backtest.target_scores(dataset.gridded.names),
        candidates=ranking,
        simulated_weather=simulated_weather,
    )
