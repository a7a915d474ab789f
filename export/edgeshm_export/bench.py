"""`edgeshm bench`: each back end and precision, measured on this machine. It changes nothing in the folder."""

import logging
from collections.abc import Iterator
from typing import get_args

import numpy as np

from edgeshm.forecast.scoring import score
from edgeshm.model import TrainedModel
from edgeshm.model.runner import Runner
from edgeshm.text import terminal_table
from edgeshm_export.engines import Engines, missing_for_tensorrt
from edgeshm_export.graphs import Graphs
from edgeshm_export.measuring import differences, timings
from edgeshm_export.probsparse import has_nodes
from edgeshm_export.record import EngineError, Precision

log = logging.getLogger(__name__)

_COLUMNS = {"back end": "", "precision": "", "median ms": ".2f", "p95 ms": ".2f"}
_COLUMNS |= {"from fp32": ".2%", "error": ".4f", "coverage": ".1%"}


def bench(model: TrainedModel, *, seconds: float) -> str:
    """A table. Latency is one forecast of the whole site, from arrays in to arrays out."""
    graphs, rows = Graphs(model), []
    for back_end, precision, runner in _runners(model, graphs):
        median, slow = 1000 * np.quantile(timings(runner, graphs.windows[-1], seconds=seconds), [0.5, 0.95])
        apart, skill = differences(runner, graphs.runner("fp32"), graphs.windows).mean(), score(model, runner)
        rows.append((back_end, precision, median, slow, apart, skill.error, skill.coverage))
    return terminal_table(_COLUMNS, rows)


def _runners(model: TrainedModel, graphs: Graphs) -> Iterator[tuple[str, Precision, Runner]]:
    for precision in get_args(Precision):
        yield "ONNX Runtime", precision, graphs.runner(precision)
    if missing := missing_for_tensorrt():
        log.info("TensorRT cannot run here (%s).", missing)
        return
    engines = Engines(model, graphs)
    on_gpu: tuple[Precision, ...] = ("fp32", "fp16")
    for plugin in (True, False) if has_nodes(graphs.plugin_graph) else (False,):
        back_end = "TensorRT + plugin" if plugin else "TensorRT"
        for precision in on_gpu:
            try:
                yield back_end, precision, engines.build(precision, plugin=plugin).runner
            except EngineError as error:
                log.warning("%s failed in %s: %s.", back_end, precision, error)
