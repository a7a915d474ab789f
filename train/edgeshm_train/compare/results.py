"""A comparison's results as CSV and JSON."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import msgspec
import numpy as np

from edgeshm.readings.time import format_duration
from edgeshm.text import safe_cell
from edgeshm_train.compare.metrics import SHARES
from edgeshm_train.compare.recipe import Recipe
from edgeshm_train.compare.runs import Run
from edgeshm_train.compare.summary import ResultRow, Setting

FORMAT = 1
Record = dict[str, Any]


def summary_records(rows: Sequence[ResultRow]) -> list[Record]:
    records = []
    for row in rows:
        record = _names(row.runs[0]) | {
            "kind": row.kind,
            "unit": row.unit,
            "targets": len(row.columns),
            "runs": len(row.runs),
        }
        for name in ("mae", "rmse", "r2", "mean_error"):
            record |= {name: row.figure(name).mean, f"{name}_sd": row.figure(name).sd}
        record["error_low"], record["error_high"] = row.interval
        record |= {"over_yesterday": row.over_yesterday, "weights": row.weights}
        records.append(record | {name: row.cost(name) for name in ("training_s", "training_cpu_s", "latency_ms")})
    return records


def channel_records(runs: Sequence[Run]) -> Iterator[Record]:
    for run in runs:
        errors, split = run.score.errors, run.task.split
        for column, channel in enumerate(split.inputs.channels[: split.targets]):
            low, high = np.interp([0.025, 0.975], SHARES, errors.quantiles[column]).tolist()
            figures = {name: float(getattr(errors, name)[column]) for name in ("mae", "rmse", "r2", "mean_error")}
            place = {"channel": channel.name, "unit": channel.unit}
            yield _names(run) | _which(run) | place | figures | {"error_low": low, "error_high": high}


def to_csv(records: Sequence[Record]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(records[0])
    writer.writerows(map(_cell, record.values()) for record in records)
    return text.getvalue().encode()


def to_json(recipe: Recipe, rows: Sequence[ResultRow], runs: Sequence[Run]) -> bytes:
    """A figure that could not be measured is null."""
    summary = [
        record | {"error_quantiles": row.quantiles.tolist()}
        for record, row in zip(summary_records(rows), rows, strict=True)
    ]
    content = {"format": FORMAT, "recipe": recipe.model_dump(), "summary": summary, "runs": list(map(_details, runs))}
    return msgspec.json.encode(content | {"channels": list(channel_records(runs))})


def _names(run: Run) -> Record:
    setting, protocol = Setting.of(run), run.task.split.protocol
    windows = {"step": format_duration(setting.step), "context": setting.context, "horizon": setting.horizon}
    return {"model": run.task.model, "protocol": protocol, "leaks": protocol == "paper"} | windows


def _which(run: Run) -> Record:
    return {"fold": run.task.split.fold, "seed": run.task.network and run.task.network.candidate.plan.seed}


def _details(run: Run) -> Record:
    split, network = run.task.split, run.task.network
    windows = {part: len(getattr(split, part)) for part in ("training", "validation", "test")}
    settings = {"sizes": network.candidate.spec.sizes, "training": asdict(network.candidate.plan)} if network else {}
    return _names(run) | _which(run) | {"windows": windows} | settings | run.score.model_dump(exclude={"errors"})


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}" if np.isfinite(value) else ""
    return safe_cell(value) if isinstance(value, str) else value
