"""Native inference code that aborts, hangs or is killed. The faults are real, in stand-ins on the child's path."""

import os
import shutil
import signal
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest

from edgeshm.errors import InputError, ModelError
from edgeshm.inference import OnnxRunner
from edgeshm.model import GRAPH, open_model
from edgeshm.model.saving import save_export
from edgeshm.readings.time import format_time
from edgeshm_device.inference import back_ends, supervisor
from edgeshm_device.inference.supervisor import InferenceError
from edgeshm_device.storage.models import InstalledModels, edition, load_model
from edgeshm_export.record import KNOWN_ANSWER, PLUGIN_GRAPH, KnownAnswer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

ABORT = "import os; os.abort()"
# Holds the GIL, as a hang in native code may.
HANG = "import ctypes; ctypes.PyDLL(None).pause()"
ENGINE_THAT_ABORTS = """
import os
import edgeshm_export

class Engine:
    rows, calls = 1000, 0

    def __call__(self, past, future):
        self.calls += 1
        print("a library's chatter", flush=True)
        return future + 1 if self.calls < 3 else os.abort()

edgeshm_export.open_engine = lambda model: Engine()
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Writes a module that new processes find first, and gives its path."""
    folder = tmp_path / "stand-ins"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def write(name, source):
        (folder / f"{name}.py").write_text(source)
        return folder / f"{name}.py"

    return write


@pytest.fixture
def known(model_folder):
    return KnownAnswer.of(open_model(model_folder))


@pytest.fixture
def children():
    """The live inference processes that this test has started."""
    before = set(psutil.Process().children())
    return lambda: [one for one in set(psutil.Process().children()) - before if is_worker(one)]


def is_worker(process):
    try:
        return "edgeshm_device.inference.worker" in process.cmdline()
    except psutil.NoSuchProcess:
        return False


def await_end(process):
    while process.is_running() and is_worker(process):
        time.sleep(0.01)


def with_engine(model_folder, folder):
    model = open_model(shutil.copytree(model_folder, folder))
    key = {"gpu": "Orin", "tensorrt": "10.3.0", "graph": model.manifest.checksums[PLUGIN_GRAPH]}
    engine = {"key": key, "precision": "fp16", "plugin": True}
    return save_export(model, {}, model.manifest.export | {"engine": engine}).folder


def skip(runner, seconds):
    clock = runner._clock
    runner._clock = lambda: clock() + seconds


def test_the_child_gives_the_same_bits_ignores_the_terminal_and_ends_with_its_model(model_folder, known, children):
    loaded = load_model(model_folder, pytest.fail)
    (child,) = children()
    for number in (signal.SIGINT, signal.SIGHUP):
        child.send_signal(number)
    here = OnnxRunner(model_folder / GRAPH)(known.past, known.future)
    np.testing.assert_array_equal(loaded.runner(known.past, known.future), here)
    assert not [library for library in child.memory_maps() if "pydantic" in library.path]
    del loaded
    await_end(child)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (ABORT, r"crashed \(Aborted\) as it started.*nvpmodel"),
        ("import ctypes; ctypes.string_at(0)", r"crashed \(Segmentation fault\) as it started"),
        ("raise ImportError('no libgomp')", r"failed \(no libgomp\) as it started. Reinstall"),
        (HANG, "hung as it started"),
    ],
)
def test_a_library_that_cannot_load_fails_only_the_runner_until_it_is_mended(
    model_folder, known, stand_in, monkeypatch, source, said
):
    broken = stand_in("onnxruntime", source)
    if source == HANG:
        monkeypatch.setattr(back_ends, "GRAPH_START_S", 1)
    with pytest.raises(InferenceError, match=said):
        load_model(model_folder, pytest.fail, must_run=True)
    runner = load_model(model_folder, pytest.fail).runner
    for _ in range(2):
        with pytest.raises(InferenceError, match=said):
            runner(known.past, known.future)
        broken.unlink(missing_ok=True)
        skip(runner, 121 * (source == HANG))
    monkeypatch.setattr(supervisor, "RESTART_WAIT_S", 60)
    skip(runner, 60)
    np.testing.assert_allclose(runner(known.past, known.future), known.exported, atol=1e-5)


@pytest.mark.parametrize(("harm", "said"), [("kill", "was killed"), ("suspend", "hung")])
def test_a_lost_child_is_restarted_after_a_pause_that_grows(model_folder, known, children, monkeypatch, harm, said):
    runner = load_model(model_folder, pytest.fail).runner
    monkeypatch.setattr(supervisor, "RESTART_WAIT_S", 60)
    runner._clock = lambda: 0
    for pause_s in (5, 20, 80):
        (child,) = children()
        getattr(child, harm)()
        with monkeypatch.context() as patch:
            patch.setattr(supervisor, "SHORTEST_CALL_S", 0.5)
            for seconds in (pause_s - 1, 1):
                with pytest.raises(InferenceError, match=f"ONNX Runtime {said}.* during a forecast"):
                    runner(known.past, known.future)
                await_end(child)
                assert not children()
                skip(runner, seconds)
        np.testing.assert_allclose(runner(known.past, known.future), known.exported, atol=1e-5)


def test_a_site_wider_than_its_graph_runs_in_slices(model_folder, known, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    graphs = pytest.importorskip("edgeshm_export.graphs")
    monkeypatch.setattr(graphs, "rows_at_once", lambda rows: 2)
    whole = open_model(shutil.copytree(model_folder, tmp_path / "model"))
    sliced = graphs.export_graphs(save_export(whole, {}, {}), "fp32")
    assert (whole.manifest.export["sliced"], sliced.manifest.export["sliced"]) == (False, True)
    assert (OnnxRunner(sliced.folder / GRAPH).rows, len(known.past)) == (2, 3)
    runner = load_model(sliced.folder, pytest.fail, must_run=True).runner
    np.testing.assert_allclose(runner(known.past, known.future), known.exported, atol=1e-5)


def test_a_graph_that_is_at_fault_is_still_refused(model_folder, known, tmp_path):
    model = open_model(shutil.copytree(model_folder, tmp_path / "model"))
    for files, said in (
        ({KNOWN_ANSWER: replace(known, exported=known.exported + 1).to_bytes()}, "from its known answer"),
        ({KNOWN_ANSWER: replace(known, past=known.past[:, 1:]).to_bytes()}, "on its known answer"),
        ({GRAPH: b"no graph"}, "cannot load the graph"),
    ):
        model = save_export(model, files, model.manifest.export)
        with pytest.raises(ModelError, match=said) as caught:
            load_model(model.folder, pytest.fail)
        assert not isinstance(caught.value, InferenceError)


def test_onnx_runtime_takes_over_when_tensorrt_aborts_as_it_starts(model_folder, known, stand_in, tmp_path):
    stand_in("pycuda", ABORT)
    faults = []
    runner = load_model(with_engine(model_folder, tmp_path / "model"), faults.append, must_run=True).runner
    np.testing.assert_allclose(runner(known.past, known.future), known.exported, atol=1e-5)
    (fault,) = faults
    assert "TensorRT crashed (Aborted) as it started" in fault


def test_onnx_runtime_takes_over_when_tensorrt_aborts_later(model_folder, known, stand_in, tmp_path, monkeypatch):
    stand_in("sitecustomize", ENGINE_THAT_ABORTS)
    monkeypatch.setattr(supervisor, "RESTART_WAIT_S", 60)
    faults = []
    runner = load_model(with_engine(model_folder, tmp_path / "model"), faults.append).runner
    np.testing.assert_array_equal(runner(known.past, known.future), known.future + 1)
    for _ in range(2):
        np.testing.assert_allclose(runner(known.past, known.future), known.exported, atol=1e-5)
    (fault,) = faults
    assert "TensorRT crashed (Aborted) during a forecast" in fault


def test_a_gateway_whose_library_aborts_keeps_its_limits_detectors_and_readings(rig, model_folder, bridge, stand_in):
    stand_in("onnxruntime", ABORT)
    rows = bridge.rows(24 * 48, 24 * 48 + 150)
    rows = replace(rows, values=rows.values.copy())
    rows.values[50:, 0] += 10 * rows.values[:, 0].std()
    rig.configure(f'[channels."{rows.names[0]}"]\nlimits = [{{ level = 3, above = {rows.values[50:, 0].mean()} }}]')
    rig.spawn(model_folder).send_rows(rows)
    rig.await_event("limit")
    rig.await_event("shift")
    said = rig.await_event("system", channel="forecasts")["message"]
    assert "crashed (Aborted)" in said
    assert "`nvpmodel`" in said
    rig.until(lambda: len(rig.stored()) == rows.values.size)


def test_the_gateway_maps_no_native_library_and_takes_a_stopped_child_with_it(rig, model_folder, bridge):
    rows = bridge.rows(24 * 48, 24 * 48 + 2)
    rig.configure("")
    rig.spawn(model_folder).send_rows(rows)
    origin = format_time(rows.times[-1], rows.zone)
    rig.until(lambda: (rig.retained.get(f"forecast/{rows.names[0]}") or {}).get("origin") == origin)
    gateway = psutil.Process(rig.process.pid)
    (child,) = gateway.children()
    mapped = [any("onnxruntime" in one.path for one in process.memory_maps()) for process in (gateway, child)]
    assert mapped == [False, True]
    child.suspend()
    rig.crash()
    await_end(child)


def test_commands_report_an_abort_and_change_nothing(rig, model_folder, stand_in, tmp_path):
    second = open_model(shutil.copytree(model_folder, tmp_path / "second"))
    second = save_export(second, {"note": b"second"}, second.manifest.export)
    rig.start(model_folder).stop()
    rig.command("deploy", second.folder)
    before = InstalledModels(rig.state).choice()
    stand_in("onnxruntime", ABORT)
    for words in (["deploy", model_folder], ["rollback"]):
        with pytest.raises(InputError, match=r"ONNX Runtime crashed \(Aborted\)"):
            rig.command(*words)
    assert "FAIL model    ONNX Runtime crashed (Aborted)" in rig.command("doctor", "--listen", 0)

    third = save_export(second, {"note": b"third"}, second.manifest.export)
    loaded, fault = InstalledModels(rig.state).select(third.folder, None, pytest.fail)
    assert (loaded.edition, "crashed" in fault) == (edition(second), True)
    assert InstalledModels(rig.state).choice() == before
