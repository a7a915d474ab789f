"""TensorRT: on NVIDIA's bindings with stand-ins for the rest, and on a real GPU where there is one."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from accelerator.engine_checks import build_load_and_forecast
from accelerator.shim import needs_gxx
from edgeshm.model import open_model
from edgeshm_export.engines import missing_for_tensorrt
from edgeshm_export.graphs import export_graphs

ROOT = Path(__file__).parents[2]
ACCELERATOR = ROOT / "tests" / "accelerator"
# All that the bindings need of TensorRT's libraries in order to be imported.
SYMBOLS = (
    *(f"create{name}_INTERNAL" for name in ("InferBuilder", "InferRuntime", "InferRefitter")),
    *(f"create{name}_INTERNAL" for name in ("NvOnnxParser", "NvOnnxParserRefitter")),
    *("getPluginRegistry", "getBuilderPluginRegistry", "getNvOnnxParserVersion", "initLibNvInferPlugins"),
)


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    compile_c = ["g++", "-xc", "-shared", "-fPIC", "-o"]
    source = "".join(f"void* {symbol}(void) {{ return 0; }}" for symbol in SYMBOLS)
    subprocess.run([*compile_c, folder / "placeholder.so", "-"], input=source, text=True, check=True)
    for name in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
        for major in (10, 11):
            (folder / f"lib{name}.so.{major}").symlink_to("placeholder.so")
    subprocess.run([*compile_c, folder / "libcuda.so.1", ACCELERATOR / "libcuda.c", "-ldl"], check=True)
    return folder


@needs_gxx
# 10.13 has the bindings of 10.3 and the strong typing of 11, so a few of the tests are enough there.
@pytest.mark.parametrize(("version", "only"), [("10.3", ""), ("10.13", "every or fields or fp16-True"), ("11.4", "")])
def test_on_nvidias_bindings(version, only, libraries, informer):
    bindings = Path(sys.prefix, "tensorrt-bindings", version)
    if not (bindings.exists() and find_spec("cuda")):
        pytest.skip(f"needs cuda-bindings, and TensorRT's bindings in {bindings}: see docs/jetson.md")
    export_graphs(informer, "fp32")
    paths = {"LD_LIBRARY_PATH": libraries, "PYTHONPATH": bindings, "EXPORTED_MODEL": informer.folder}
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-k", only, ACCELERATOR / "on_bindings.py"]
    environment = os.environ | {name: str(path) for name, path in paths.items()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.tensorrt
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    ("name", "plugin"),
    [
        ("compact", True),
        ("informer-senet", True),
        ("informer-senet", False),
        ("lstm", False),
        ("transformer", False),
        ("seasonal", False),
    ],
)
def test_on_a_real_gpu(trained, tmp_path, name, plugin, precision):
    if missing := missing_for_tensorrt():
        pytest.skip(f"TensorRT cannot run here: {missing}")
    build_load_and_forecast(open_model(shutil.copytree(trained(name), tmp_path / "model")), precision, plugin)


@pytest.mark.gpu
def test_the_kernel_on_a_real_gpu():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("torch finds no GPU")
    subprocess.run([sys.executable, ROOT / "benchmarks" / "probsparse_gpu.py", "--no-timing"], check=True)
