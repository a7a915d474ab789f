"""Running a recipe's tasks, and keeping each finished one so that an interrupted comparison resumes."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError
from tqdm import tqdm

from edgeshm.atomic import write_atomically
from edgeshm.site import Site
from edgeshm.table import Table
from edgeshm_train.compare.protocols import splits
from edgeshm_train.compare.recipe import Recipe
from edgeshm_train.compare.tasks import Score, Task, run_task, split_key, task_key, tasks_for

log = logging.getLogger(__name__)

# The built-in `map`, or `Workers.map`, which gives results in the order of finishing.
Mapper = Callable[
    [Callable[[tuple[str, Task]], tuple[str, Score]], Iterable[tuple[str, Task]]], Iterable[tuple[str, Score]]
]


@dataclass(frozen=True)
class Run:
    task: Task
    score: Score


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
