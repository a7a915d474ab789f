"""A comparison's runs: one model on one split. Finished runs are kept, so an interrupted comparison resumes.

A task carries all that it needs, so it can be sent to another process or machine.
"""

import hashlib
import logging
import time
import timeit
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from tqdm import tqdm

from edgeshm.arrays import Floats, Stored, mean
from edgeshm.atomic import write_atomically
from edgeshm.forecast.views import View, encode_sites, predict
from edgeshm.readings import Table
from edgeshm.site import Site
from edgeshm.site.training import TrainSettings
from edgeshm_train.compare.baselines import BASELINES
from edgeshm_train.compare.metrics import Errors, average_overlaps, measure
from edgeshm_train.compare.protocols import Split, splits
from edgeshm_train.compare.recipe import Recipe
from edgeshm_train.examples import Windows
from edgeshm_train.fitting import TorchRunner, fit
from edgeshm_train.selection import SHARED_ACROSS_CHANNELS, Candidate, candidate
from edgeshm_train.views import fit_channel_view, fit_site_view

log = logging.getLogger(__name__)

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


@dataclass(frozen=True)
class Run:
    task: Task
    score: Score


# The built-in `map`, or `Workers.map`, which gives results in the order of finishing.
Mapper = Callable[
    [Callable[[tuple[str, Task]], tuple[str, Score]], Iterable[tuple[str, Task]]], Iterable[tuple[str, Score]]
]


def run_recipe(table: Table, site: Site, recipe: Recipe, kept: Path, mapper: Mapper = map) -> list[Run]:
    """`kept` is the folder of finished tasks."""
    tasks: dict[Path, Task] = {}
    for split in splits(table, site, recipe):
        of_split = split_key(split)
        tasks |= {kept / f"{task_key(task, of_split)}.json": task for task in tasks_for(split, recipe)}
    scores = {path: score for path in tasks if (score := _finished(path))}
    if scores:
        log.info("Resuming: %d of %d runs are already in %s.", len(scores), len(tasks), kept)
    kept.mkdir(parents=True, exist_ok=True)
    results = mapper(_run_named, [(path.name, task) for path, task in tasks.items() if path not in scores])
    for name, score in tqdm(
        results, recipe.title, len(tasks), initial=len(scores), unit="run", leave=False, disable=None
    ):
        write_atomically(kept / name, score.model_dump_json().encode())
        scores[kept / name] = score
    return [Run(task, scores[path]) for path, task in tasks.items()]


def _run_named(named: tuple[str, Task]) -> tuple[str, Score]:
    name, task = named
    return name, run_task(task)


def _finished(path: Path) -> Score | None:
    try:
        return Score.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
