import errno
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch

from accelerator.shim import evaluate, needs_gxx
from edgeshm.errors import ModelError
from edgeshm.inference import OnnxRunner
from edgeshm.model import GRAPH, open_model
from edgeshm.model.manifest import Shape
from edgeshm.model.saving import save_export, save_model
from edgeshm_export import FallingBack, measuring, open_runner
from edgeshm_export.engines import missing_for_tensorrt
from edgeshm_export.graphs import Graphs, export_graphs
from edgeshm_export.measuring import difference, is_deterministic
from edgeshm_export.precision import plain_graph, to_fp16
from edgeshm_export.record import KNOWN_ANSWER, PLUGIN_GRAPH, KnownAnswer, export_record
from edgeshm_export.tracing import trace
from edgeshm_export.trt import OPERATOR
from edgeshm_train.networks import build, load_network, save_weights, specify

without_tensorrt = pytest.mark.skipif(not missing_for_tensorrt(), reason="TensorRT is installed")


def export(model, precision):
    return export_graphs(model, precision)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_exporting_again_at_another_precision_loses_nothing(informer):
    fp32 = contents(export(informer, "fp32").folder)
    for precision, stored in (("int8", onnx.TensorProto.INT8), ("fp16", onnx.TensorProto.FLOAT16)):
        model = export(open_model(informer.folder), precision)
        assert stored in {tensor.data_type for tensor in onnx.load(model.folder / GRAPH).graph.initializer}
        assert export_record(model).precision == precision
        assert 0 < export_record(model).from_fp32 < 0.1
    assert contents(export(model, "fp32").folder) == fp32


def test_damaged_exports_are_mended_by_exporting_again(informer):
    whole = contents(export(informer, "fp32").folder)
    for name in (GRAPH, PLUGIN_GRAPH):
        (informer.folder / name).write_bytes(b"junk")
    with pytest.raises(ModelError, match=r"damaged.*edgeshm export"):
        open_runner(open_model(informer.folder), pytest.fail)
    assert contents(export(open_model(informer.folder), "fp32").folder) == whole


@pytest.mark.parametrize("writes", range(4))
def test_a_disk_that_fills_during_export_damages_nothing(informer, monkeypatch, writes):
    model = export(informer, "fp32")
    before, room, write = contents(model.folder), iter(range(writes)), Path.write_bytes

    def write_while_there_is_room(path, content):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_while_there_is_room)
    with pytest.raises(OSError, match="No space"):
        export(model, "fp16")
    assert contents(model.folder) == before


@pytest.mark.parametrize(
    ("weight", "precision", "message"), [(np.nan, "fp32", "does not give"), (1e6, "fp16", "overflows in fp16")]
)
def test_a_graph_that_gives_no_forecast_is_not_written(informer, weight, precision, message):
    network = load_network(informer)
    network.decoder.head.bias.data[0] = weight
    manifest = informer.manifest.model_copy(update={"checksums": {}})
    model = save_model(
        informer.folder, manifest, informer.history, informer.days, weights=save_weights(network), report=b""
    )
    before = contents(model.folder)
    with pytest.raises(ModelError, match=message):
        export(model, precision)
    assert contents(model.folder) == before


@needs_gxx
@pytest.mark.parametrize(("half", "tolerance"), [(False, 1e-5), (True, 0.02)], ids=["fp32", "fp16"])
def test_the_plugin_graph_with_the_kernel_gives_the_plain_graphs_forecast(informer, half, tolerance):
    graphs = Graphs(informer)
    graph = to_fp16(graphs.plugin_graph) if half else graphs.plugin_graph
    assert [node.op_type for node in graph.graph.node].count(OPERATOR) == 4
    for past, future in graphs.windows[:2]:
        with_kernel = evaluate(graph, {"past": past, "future": future})
        assert difference(with_kernel, graphs.runner("fp32")(past, future)) < tolerance


@needs_gxx
def test_the_default_model_goes_through_the_plugin(model_folder):
    graphs = Graphs(open_model(model_folder))
    assert [node.op_type for node in graphs.plugin_graph.graph.node].count(OPERATOR) == 2
    past, future = graphs.windows[-1]
    with_kernel = evaluate(graphs.plugin_graph, {"past": past, "future": future})
    assert difference(with_kernel, graphs.runner("fp32")(past, future)) < 1e-4


def test_int8_lets_one_row_change_another_and_fp32_does_not():
    shape = Shape(batch=3, past_length=30, past_features=4, future_length=5, future_features=2, outputs=2)
    torch.manual_seed(0)
    graph = trace(build(specify("informer-senet", shape, width=16, heads=2, feed_forward=32)), shape)
    window = torch.randn(3, 30, 4).numpy(), torch.randn(3, 5, 2).numpy()
    assert is_deterministic(OnnxRunner(plain_graph(graph, "fp32")), window)
    assert not is_deterministic(OnnxRunner(plain_graph(graph, "int8")), window)


class Trial:
    """A runner with a given latency and skill."""

    def __init__(self, milliseconds, error=0.7, coverage=0.9, mixes_rows=False):
        self.seconds, self.skill, self.mixes_rows = (
            milliseconds / 1000,
            SimpleNamespace(error=error, coverage=coverage),
            mixes_rows,
        )

    def __call__(self, past, future):
        return past + self.mixes_rows * past.mean()


@pytest.mark.parametrize(
    ("int8", "fp16", "chosen"),
    [
        (Trial(3), Trial(5), "int8"),
        (Trial(5), Trial(3), "fp16"),
        (Trial(3, error=0.706), None, "int8"),
        (Trial(3, error=0.708), Trial(5), "fp16"),
        (Trial(3, error=np.nan), None, "fp32"),
        (Trial(3, coverage=0.88), None, "fp32"),
        (Trial(3, mixes_rows=True), None, "fp32"),
        (Trial(9), Trial(30), "fp32"),
    ],
)
def test_auto_takes_the_fastest_that_forecasts_as_well(monkeypatch, int8, fp16, chosen):
    monkeypatch.setattr(measuring, "timings", lambda runner, window, seconds: np.array([runner.seconds]))
    monkeypatch.setattr(measuring, "score", lambda model, runner: runner.skill)
    window = np.ones((2, 3, 1)), np.ones((2, 1, 1))
    assert measuring.choose_precision(None, window, Trial(10), {"int8": lambda: int8, "fp16": lambda: fp16}) == chosen


def test_an_unexported_folder_is_refused_with_the_command(informer):
    with pytest.raises(ModelError, match=r"has not been exported.*edgeshm export"):
        open_runner(informer, pytest.fail)


def test_a_graph_that_misses_its_known_answer_is_refused(informer):
    model = export(informer, "fp32")
    known = KnownAnswer.of(model)
    other = replace(known, exported=known.exported * 1.05)
    with pytest.raises(ModelError, match="from its known answer"):
        open_runner(save_export(model, {KNOWN_ANSWER: other.to_bytes()}, model.manifest.export), pytest.fail)


def test_a_gpu_that_gives_nan_is_left_for_good():
    answers, faults = iter([1.0, np.nan, 1.0]), []
    runner = FallingBack(lambda *_: np.array([next(answers)]), lambda *_: np.array([2.0]), faults.append)
    assert [runner(None, None)[0] for _ in range(3)] == [1, 2, 2]
    assert len(faults) == 1


@without_tensorrt
def test_an_engine_from_another_machine_raises_a_fault_and_forecasts_carry_on(informer):
    model = export(informer, "fp32")
    key = {"gpu": "Orin", "tensorrt": "10.3.0", "graph": model.manifest.checksums[PLUGIN_GRAPH]}
    record = model.manifest.export | {"engine": {"key": key, "precision": "fp16", "plugin": True}}
    faults, known = [], KnownAnswer.of(model)
    runner = open_runner(save_export(model, {}, record), faults.append)
    np.testing.assert_array_equal(runner(known.past, known.future), known.fp32)
    assert len(faults) == 1
    assert "--trt" in faults[0]


@without_tensorrt
def test_trt_without_tensorrt_writes_both_graphs_and_gives_the_boards_command(informer, edgeshm):
    done = edgeshm("export", informer.folder, "--trt", "--precision", "fp16", expect=2)
    assert done.stderr.strip().endswith("edgeshm export informer --trt --precision fp16")
    model = open_model(informer.folder)
    assert OPERATOR.encode() in model.read(PLUGIN_GRAPH)
    assert OPERATOR not in {node.op_type for node in onnx.load_from_string(model.read(GRAPH)).graph.node}
    assert "fp32 or fp16" in edgeshm("export", informer.folder, "--trt", "--precision", "int8", expect=2).stderr


def test_an_exported_folder_exports_and_benches_without_torch(informer):
    export(informer, "fp32")
    script = "import sys; sys.modules['torch'] = None; from edgeshm.cli import main; main()"
    command = [sys.executable, "-c", script]
    done = subprocess.run([*command, "export", informer.folder, "--precision", "int8"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "The int8 graph is" in done.stderr
    assert json.loads((informer.folder / "manifest.json").read_bytes())["export"]["precision"] == "int8"

    before = contents(informer.folder)
    table = subprocess.check_output([*command, "bench", informer.folder, "--seconds", "0"], text=True)
    rows = [line.split() for line in table.splitlines() if line.startswith("ONNX Runtime")]
    assert [row[2] for row in rows] == ["fp32", "fp16", "int8"]
    assert rows[0][5] == "0.00%" != rows[2][5]
    assert contents(informer.folder) == before
