"""One model on one split. A task carries all that it needs, so it can be sent to another process or machine."""

import hashlib
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from importlib.metadata import version
from typing import Any

import numpy as np

from edgeshm.arrays import Floats, Stored
from edgeshm.forecasting.prediction import encode_sites, predict
from edgeshm.forecasting.spec import View
from edgeshm.forecasting.windows import mean
from edgeshm.site.training import TrainSettings
from edgeshm_train.candidates import SHARED_ACROSS_CHANNELS, Candidate, candidate
from edgeshm_train.compare.baselines import BASELINES
from edgeshm_train.compare.metrics import Errors, average_overlaps, measure
from edgeshm_train.compare.protocols import Split
from edgeshm_train.compare.recipe import Recipe
from edgeshm_train.examples import Windows
from edgeshm_train.fitting import TorchRunner, fit
from edgeshm_train.views import fit_channel_view, fit_site_view

# Part of every key. Raise it when the same task would give another result.
FORMAT = 1


@dataclass(frozen=True)
class Network:
    candidate: Candidate
    view: View


@dataclass(frozen=True)
class Task:
    """`network` is None for a baseline."""

    model: str
    split: Split
    average_overlaps: bool
    network: Network | None = None


class Score(Stored):
    """`latency_ms` is the quickest of several whole-site forecasts. `losses` are the validation losses by epoch."""

    errors: Errors
    training_s: float
    training_cpu_s: float
    latency_ms: float
    weights: int | None = None
    steps: int = 0
    losses: tuple[float, ...] = ()


def tasks_for(split: Split, recipe: Recipe) -> list[Task]:
    tasks = [Task(name, split, recipe.average_overlaps) for name in BASELINES]
    for name in recipe.models:
        view = _view(name, split)
        networks = (Network(_candidate(name, view, recipe, repeat), view) for repeat in range(recipe.repeats))
        tasks += [Task(name, split, recipe.average_overlaps, network) for network in networks]
    return tasks


def split_key(split: Split) -> bytes:
    digest = hashlib.sha256(repr((split.inputs.channels, split.inputs.times[:2].tolist())).encode())
    for field in fields(split):
        part = split.inputs.values if field.name == "inputs" else getattr(split, field.name)
        digest.update(repr(np.shape(part)).encode() + np.asarray(part).tobytes())
    return digest.digest()


def task_key(task: Task, of_split: bytes) -> str:
    """Changes with anything that could change the result. `of_split` is the `split_key`, which many tasks share."""
    network = task.network and (task.network.candidate, task.network.view.model_dump_json())
    settings = (FORMAT, version("edgeshm"), task.model, task.average_overlaps, network)
    return hashlib.sha256(of_split + repr(settings).encode()).hexdigest()[:24]


def run_task(task: Task) -> Score:
    split, began = task.split, (time.perf_counter(), time.process_time())
    if task.network is None:
        forecast = BASELINES[task.model].fit(split)
        times = _since(*began)
        latency = _quickest(lambda: forecast(split.test[:1]))
        return Score(errors=_errors(task, forecast(split.test)), latency_ms=latency, **times)

    view, plan, network = task.network.view, task.network.candidate.plan, task.network.candidate.start()
    inputs, actual = split.series(view.context)
    training = Windows(view, inputs, actual, split.training)
    fitted = fit(network, training, training.at(split.validation), plan, label=task.model)
    times = _since(*began)
    runner, one = TorchRunner(network), encode_sites(view, inputs, split.test[:1])
    medians = predict(view, runner, inputs, split.test, together=max(64 // view.shape.batch, 1))[..., 1]
    return Score(
        errors=_errors(task, medians),
        latency_ms=_quickest(lambda: runner(one.past, one.future)),
        weights=sum(parameter.numel() for parameter in network.parameters()),
        steps=fitted.steps,
        losses=tuple(fitted.losses),
        **times,
    )


def _view(name: str, split: Split) -> View:
    known = split.inputs.rows(stop=split.fitted_rows)
    if name in SHARED_ACROSS_CHANNELS:
        return fit_channel_view(known, split.horizon)
    view = fit_site_view(known, split.context, split.horizon)
    if split.protocol == "time":
        return view
    low, high = np.fmin.reduce(known.values), np.fmax.reduce(known.values)
    return view.model_copy(update={"centres": low, "scales": np.where(high > low, high - low, 1)})


def _candidate(name: str, view: View, recipe: Recipe, repeat: int) -> Candidate:
    """`train`'s own small models keep their own sizes and settings. A recipe's are for the papers' networks."""
    settings = TrainSettings(seed=(recipe.seed + repeat) % 2**32, sizes=recipe.sizes)
    if name in SHARED_ACROSS_CHANNELS:
        return candidate(name, view.shape, TrainSettings(seed=settings.seed))
    papers = candidate(name, view.shape, settings)
    given = recipe.training.model_dump(exclude_none=True)
    # The papers run every epoch in full, at a constant rate. A short run needs its own rate, warmed up and annealed.
    whole: dict[str, Any] = {"epoch_steps": None, "patience": given.get("epochs", papers.plan.epochs)}
    return replace(papers, plan=replace(papers.plan, annealed="learning_rate" in given, **whole | given))


def _errors(task: Task, forecast: Floats) -> Errors:
    """Every model is scored on the same points: the readings of targets that have one in the window's past."""
    split = task.split
    inputs, actual = split.series()
    origins, columns = split.test[:, None], np.arange(split.targets)
    alive = ~np.isnan(mean(inputs.past(origins, columns, split.context)))[:, None]
    truth = np.where(alive, actual.ahead(origins, columns, split.horizon).transpose(0, 2, 1), np.nan)
    if task.average_overlaps:
        return measure(
            average_overlaps(np.where(alive, forecast, np.nan), split.test), average_overlaps(truth, split.test)
        )
    return measure(forecast, truth)


def _since(wall: float, cpu: float) -> dict[str, Any]:
    return {"training_s": time.perf_counter() - wall, "training_cpu_s": time.process_time() - cpu}


def _quickest(call: Callable[[], object]) -> float:
    return 1000 * min(timeit.repeat(call, number=1, repeat=9))
