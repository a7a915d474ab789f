"""The TensorRT code on one version of NVIDIA's real bindings, with stand-ins for the core library and the GPU.

A process can load only one version, so test_tensorrt.py runs this file once for each.
"""

import ast
import gc
import os
import shutil
import sys
import weakref
from dataclasses import replace
from functools import partial, reduce
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import tensorrt_bindings as trt

from accelerator import pycuda_stand_in as cuda
from accelerator import shim
from accelerator import tensorrt_stand_in as stand_in
from accelerator.engine_checks import build_load_and_forecast
from edgeshm.errors import InputError
from edgeshm.forecast.scoring import sample_inputs
from edgeshm.model import open_model
from edgeshm.model.saving import save_export
from edgeshm_export import bench, engines, graphs, measuring, open_runner
from edgeshm_export import trt as plan
from edgeshm_export.record import KNOWN_ANSWER, TIMING_CACHE, KnownAnswer, export_record
from edgeshm_export.trt import kernel

pycuda = ModuleType("pycuda")
pycuda.driver = cuda
sys.modules.update({"tensorrt": trt, "pycuda": pycuda, "pycuda.driver": cuda})

from edgeshm_export.trt import plugin  # noqa: E402

WEAKLY_TYPED_FP16 = trt.__version__.startswith("10.3.")
# The real class behind each variable that holds a TensorRT object.
CLASSES = {
    "network": "INetworkDefinition",
    "config": "IBuilderConfig",
    "parser": "OnnxParser",
    "layer": "ILayer",
    "cache": "ITimingCache",
    "expressions": "IExprBuilder",
    "builder": "Builder",
    "_runtime": "Runtime",
    "_engine": "ICudaEngine",
    "_context": "IExecutionContext",
}


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel, "compile_kernel", lambda plan, architecture: bytes(shim.library(plan)))
    # The reference evaluator is too slow for a backtest, which the tests of the graphs cover.
    monkeypatch.setattr(graphs, "sample_inputs", partial(sample_inputs, count=2))
    for module in (graphs, measuring, bench):
        monkeypatch.setattr(module, "score", lambda *_: SimpleNamespace(error=0.7, coverage=0.9))
    monkeypatch.setattr(cuda, "board", SimpleNamespace(processors=8, broken=False, allocations=0))
    stand_in.builds.clear()
    yield open_model(shutil.copytree(os.environ["EXPORTED_MODEL"], tmp_path / "model"))
    assert cuda.primary.depth == 0


def with_engine(model, precision="fp32", plugin=False):
    return engines.export_engine(model, graphs.Graphs(model), precision, plugin=plugin)


def tensorrt_names():
    for path in plan.SOURCE.parent.glob("*.py"):
        tree = ast.parse(path.read_text())
        for part in tree.body:
            if getattr(part, "name", "") == "_allow_fp16" and not WEAKLY_TYPED_FP16:
                continue
            for node in ast.walk(part):
                if isinstance(node, ast.Attribute):
                    first, *rest = ast.unparse(node).removeprefix("self.").split(".")
                    if rest and "(" not in "".join(rest) and (first == "trt" or first in CLASSES):
                        yield tuple(rest if first == "trt" else [CLASSES[first], rest[0]])


def test_every_name_exists():
    names = set(tensorrt_names())
    assert {("IExecutionContext", "execute_async_v3"), ("BuilderFlag", "TF32"), ("IExprBuilder", "constant")} <= names
    for first, *rest in names:
        reduce(getattr, rest, stand_in.REAL[first])


def test_every_method_of_the_plugin_is_one_that_tensorrt_calls():
    for own in (plugin.ProbSparsePlugin, plugin.ProbSparseCreator):
        for name in vars(own):
            assert name[0] == "_" or any(hasattr(base, name) for base in own.__bases__), name


def test_fields_outlive_collection_and_plugins_are_never_freed():
    plugin.register()
    fields = {"heads": 8, "selected": 30, "masked": 1}
    clone = stand_in.create_plugin(plan.OPERATOR, fields, trt.TensorRTPhase.BUILD).clone()
    stored, alive = clone.get_fields_to_serialize(), weakref.ref(clone)
    assert (clone.plugin_name, clone.plugin_version, clone.num_outputs) == (plan.OPERATOR, "1", 1)
    assert clone.get_capability_interface(trt.PluginCapabilityType.RUNTIME) is clone
    del clone
    gc.collect()
    _litter = [np.full(1, -1, np.int32) for _ in range(1000)]
    assert alive() is not None
    assert isinstance(stored, trt.PluginFieldCollection_)
    assert {field.name: field.data.tolist() for field in stored} == {name: [value] for name, value in fields.items()}


def test_formats_and_types():
    own = plugin.ProbSparsePlugin(heads=2, selected=3, masked=0)

    def supported(*types):
        tensors = [stand_in.dynamic(stand_in.describe([1], dtype)) for dtype in types]
        return all(own.supports_format_combination(position, tensors, 2) for position in range(3))

    assert supported("float32", "int32", "float32")
    assert supported("float16", "int32", "float16")
    assert not supported("float16", "int32", "float32")
    assert not supported("float32", "float32", "float32")
    assert not supported("int32", "int32", "int32")
    assert own.get_output_data_types([trt.DataType.HALF, trt.DataType.INT32]) == [trt.DataType.HALF]


def test_the_output_has_a_third_of_the_features():
    # Only the core library can make an expression, so these are null.
    asked = []
    expressions = SimpleNamespace(constant=asked.append, operation=lambda operation, *_: asked.append(operation))
    own = plugin.ProbSparsePlugin(heads=2, selected=3, masked=0)
    (shape,) = own.get_output_shapes([trt.DimsExprs(3), trt.DimsExprs(1)], [], expressions)
    assert (len(shape), asked) == (3, [3, trt.DimensionOperation.FLOOR_DIV])


def test_tensorrts_errors_are_kept_for_messages():
    plugin.LOGGER.log(trt.ILogger.Severity.ERROR, "100% out of memory")
    plugin.LOGGER.log(trt.ILogger.Severity.VERBOSE, "chatter")
    assert plugin.LOGGER.last_error == "100% out of memory"


@pytest.mark.parametrize(("precision", "use_plugin"), [("fp32", True), ("fp16", True), ("fp16", False)])
def test_build_load_and_forecast(model, precision, use_plugin):
    replays = cuda.replays.value
    build_load_and_forecast(model, precision, use_plugin)
    (build,) = stand_in.builds
    weak = precision == "fp16" and WEAKLY_TYPED_FP16
    assert build.flags == ({"FP16", "OBEY_PRECISION_CONSTRAINTS"} if weak else set())
    assert build.network._strongly_typed == (precision == "fp16" and not weak)
    pinned = {layer.type.name for layer in build.network._layers if "precision" in vars(layer)}
    assert ("TOPK" in pinned) == (weak and not use_plugin)
    assert cuda.replays.value > replays
    # Three tensors, pinned and on the device, for the engine as built and as loaded.
    assert cuda.board.allocations == 12
    assert "torch" not in sys.modules


def test_an_engine_that_cannot_be_captured_still_runs(model):
    replays, cuda.refuse_capture.value = cuda.replays.value, 1
    try:
        build_load_and_forecast(model, "fp32", plugin=False)
    finally:
        cuda.refuse_capture.value = 0
    assert cuda.replays.value == replays


def test_sizes_past_the_kernels_limits_build_without_the_plugin(model, monkeypatch, caplog):
    monkeypatch.setattr(plan, "MAX_LENGTH", 20)
    assert not export_record(with_engine(model, "auto", plugin=True)).engine.plugin
    assert "sequence length from 1 to 20, not 24" in caplog.text


def test_an_engine_with_wrong_answers_is_not_kept(model, monkeypatch):
    monkeypatch.setattr(stand_in, "evaluate", lambda *given: 1.1 * shim.evaluate(*given))
    with pytest.raises(InputError, match=r"10\.0% from ONNX Runtime"):
        with_engine(model)
    assert export_record(open_model(model.folder)).engine is None


def test_the_timing_cache_is_reused_on_the_same_gpu_alone(model):
    model = with_engine(with_engine(model))
    assert model.read(TIMING_CACHE) == b"8:++"
    cuda.board.processors = 16
    assert with_engine(model).read(TIMING_CACHE) == b"16:+"


@pytest.mark.parametrize("change", ["gpu", "tensorrt", "known answer", "damaged", "launch failure"])
def test_onnx_runtime_takes_over_with_one_fault(model, monkeypatch, change):
    model, known, faults = with_engine(model), KnownAnswer.of(model), []
    if change == "gpu":
        cuda.board.processors = 16
    if change == "tensorrt":
        monkeypatch.setattr(trt, "__version__", "12.0")
    if change == "known answer":
        model = save_export(model, {KNOWN_ANSWER: replace(known, fp32=-known.fp32).to_bytes()}, model.manifest.export)
    if change == "damaged":
        (model.folder / "model.engine").write_bytes(b"")
    runner = open_runner(model, faults.append)
    cuda.board.broken = True
    for _ in range(2):
        np.testing.assert_array_equal(runner(known.past, known.future), known.exported)
    (fault,) = faults
    assert change in fault


def test_bench_lists_each_engine(model):
    rows = [line.split()[:-5] for line in bench.bench(model, seconds=0).splitlines() if line.startswith("TensorRT")]
    assert [" ".join(row) for row in rows] == [
        "TensorRT + plugin fp32",
        "TensorRT + plugin fp16",
        "TensorRT fp32",
        "TensorRT fp16",
    ]
