"""The shipped kernel source, compiled for the CPU."""

import ctypes
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import onnx.reference
import pytest
from onnx.reference.op_run import OpRun

from edgeshm_export.probsparse import DOMAIN
from edgeshm_export.trt import OPERATOR, SOURCE, KernelPlan

needs_gxx = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
BUILDS = tempfile.TemporaryDirectory()


def compile_for_cpu(plan, *options, source=SOURCE):
    built = Path(tempfile.mkdtemp(dir=BUILDS.name)) / "kernel"
    shim = Path(__file__).with_name("threads.h")
    command = ["g++", "-xc++", "-std=c++17", "-pthread", f'-DKERNEL="{source}"', *plan.defines, *options]
    subprocess.run([*command, shim, "-o", built], check=True)
    return built


@cache
def library(plan):
    return compile_for_cpu(plan, "-shared", "-fPIC")


def run_kernel(packed, sample, *, heads, selected, masked):
    batch, length, features = packed.shape
    head_width = features // 3 // heads
    plan = KernelPlan(length, heads, head_width, len(sample), selected, bool(masked), packed.dtype == np.float16)
    arrays = np.ascontiguousarray(packed), np.array(sample, np.int32), np.full_like(packed[..., ::3], np.nan)
    addresses = (ctypes.c_void_p(array.ctypes.data) for array in arrays)
    assert ctypes.CDLL(library(plan)).launch(batch * heads, plan.threads, *addresses) == 0
    return arrays[2]


def evaluate(graph, feeds, operator=run_kernel):
    """Runs a plugin graph in ONNX's reference evaluator, with `operator` in place of each ProbSparse node."""
    members = {"op_domain": DOMAIN, "_run": lambda _, *inputs, **attributes: (operator(*inputs, **attributes),)}
    return onnx.reference.ReferenceEvaluator(graph, new_ops=[type(OPERATOR, (OpRun,), members)]).run(None, feeds)[0]
