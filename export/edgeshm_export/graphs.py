"""Exporting a model folder's ONNX graphs. Everything is made and checked in memory before the folder changes."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Literal

import numpy as np
import onnx

from edgeshm.errors import ModelError
from edgeshm.forecast.scoring import sample_inputs, score
from edgeshm.forecast.views import rows_at_once
from edgeshm.inference import OnnxRunner
from edgeshm.model import GRAPH, TrainedModel, checksum
from edgeshm.model.runner import Runner
from edgeshm.model.saving import save_export
from edgeshm_export.measuring import Window, choose_precision, differences, keeps_skill
from edgeshm_export.precision import plain_graph
from edgeshm_export.record import KNOWN_ANSWER, PLUGIN_GRAPH, ExportRecord, KnownAnswer, Precision, export_record

log = logging.getLogger(__name__)

TORCH_TOLERANCE = 1e-3


class Graphs:
    """A model's float32 plugin graph, and the graphs and runners that follow from it without torch."""

    def __init__(self, model: TrainedModel) -> None:
        self.windows: Sequence[Window] = sample_inputs(model)
        self.plain = cache(lambda precision: plain_graph(self.plugin_graph, precision))
        self.runner = cache(lambda precision: OnnxRunner(self.plain(precision)))
        if record := export_record(model):
            # A gateway has no torch, and starts from the host's export. A damaged one is traced again.
            with suppress(ModelError):
                self.plugin_graph = onnx.load_from_string(model.read(PLUGIN_GRAPH))
                self.from_torch = record.fp32_from_torch
                return
        self._trace(model)

    def _trace(self, model: TrainedModel) -> None:
        from edgeshm_export.tracing import torch_runner, trace
        from edgeshm_train.networks import load_network

        network, shape = load_network(model), model.manifest.network.shape
        self.plugin_graph = trace(network, shape.model_copy(update={"batch": rows_at_once(shape.batch)}))
        apart = differences(self.runner("fp32"), torch_runner(network), self.windows)
        # The median, because a near tie between two queries can fall either way in one window.
        self.from_torch = float(np.median(apart))
        if not (np.isfinite(apart).all() and self.from_torch <= TORCH_TOLERANCE):
            raise ModelError(
                f"The graph of {model.folder} does not give the trained network's forecasts, so nothing was written. "
                "Run `edgeshm train` again, with a lower learning rate if training diverged."
            )


def export_graphs(
    model: TrainedModel, precision: Precision | Literal["auto"], graphs: Graphs | None = None
) -> TrainedModel:
    graphs = graphs or Graphs(model)
    fp32, window = graphs.runner("fp32"), graphs.windows[-1]
    if precision == "auto":
        lower: tuple[Precision, ...] = ("int8", "fp16")
        precision = choose_precision(model, window, fp32, {name: partial(graphs.runner, name) for name in lower})
    runner = graphs.runner(precision)
    from_fp32 = 0.0 if precision == "fp32" else float(differences(runner, fp32, graphs.windows).mean())
    if not np.isfinite(from_fp32):
        raise ModelError(f"{model.folder} overflows in {precision}, so nothing was written. Use --precision fp32.")
    log.info("The fp32 graph is %.0e from torch on real windows.", graphs.from_torch)
    if precision != "fp32":
        report_error(model, f"The {precision} graph", runner, fp32, from_fp32)

    files = {
        GRAPH: graphs.plain(precision),
        PLUGIN_GRAPH: graphs.plugin_graph.SerializeToString(),
        KNOWN_ANSWER: KnownAnswer(*window, fp32=fp32(*window), exported=runner(*window)).to_bytes(),
    }
    before = export_record(model)
    engine = before.engine if before and before.engine else None
    record = ExportRecord(
        precision=precision,
        fp32_from_torch=graphs.from_torch,
        from_fp32=from_fp32,
        sliced=graphs.runner("fp32").rows < model.manifest.network.shape.batch,
        engine=engine if engine and engine.key.graph == checksum(files[PLUGIN_GRAPH]) else None,
    )
    return save_export(model, files, record.model_dump())


def report_error(model: TrainedModel, what: str, runner: Runner, fp32: Runner, apart: float) -> None:
    skill, best = score(model, runner), score(model, fp32)
    log.info(
        f"{what} is {apart:.2%} from fp32. On the folder's history its error is {skill.error:.4g} against "
        f"{best.error:.4g}, and its bands hold {skill.coverage:.1%} of readings against {best.coverage:.1%}."
    )
    if not keeps_skill(skill, best):
        log.warning("That is worse than `--precision auto` would accept.")
