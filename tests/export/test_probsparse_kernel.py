"""The CUDA kernel: its answers on the CPU through the thread shim, and its builds for real GPUs."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from accelerator.shim import compile_for_cpu, needs_gxx, run_kernel
from edgeshm.readings.time import DAY, MINUTE
from edgeshm_export.record import EngineError
from edgeshm_export.trt import MAX_HEAD_WIDTH, MAX_LENGTH, MAX_SPARSE, SOURCE, KernelLimitError, KernelPlan
from edgeshm_train.networks.attention import ProbSparse, sample_keys, sparse_count

PAPER = KernelPlan(length=216, heads=8, head_width=32, samples=30, selected=30, masked=True, half=False)
ARCHITECTURES = ("sm_87", "sm_90", "sm_110")


def check_against_torch(packed, *, heads, samples, selected, masked):
    sample = sample_keys(packed.shape[1], samples, seed=0)
    layer = ProbSparse(
        heads=heads, head_width=packed.shape[2] // 3 // heads, selected=selected, sample=sample, masked=masked
    )
    context = run_kernel(packed, sample.numpy(), heads=heads, selected=selected, masked=masked)
    tolerance = 2e-3 if packed.dtype == np.float16 else 2e-5
    np.testing.assert_allclose(context, layer(torch.tensor(packed).float()), atol=tolerance, rtol=tolerance)


@needs_gxx
@settings(max_examples=10)
@given(seed=st.integers(0, 2**32 - 1))
def test_kernel_matches_torch_on_random_shapes(seed):
    random = np.random.default_rng(seed)
    length, heads, head_width = map(int, random.integers(1, [70, 3, 19]))
    samples, selected = map(int, random.integers(1, length + 1, 2))
    packed = random.normal(size=(2, length, 3 * heads * head_width)).astype(random.choice(["f4", "f2"]))
    check_against_torch(packed, heads=heads, samples=samples, selected=selected, masked=bool(random.integers(2)))


@needs_gxx
@pytest.mark.parametrize(
    ("length", "head_width", "count", "masked", "dtype"),
    [
        pytest.param(216, 32, 30, True, "f4", id="the paper's decoder"),
        pytest.param(144, 32, 25, False, "f2", id="the paper's encoder"),
        pytest.param(1, 1, 1, True, "f4", id="smallest"),
        pytest.param(700, 4, 140, True, "f4", id="more queries and samples than one pass takes"),
        pytest.param(12, 250, 10, False, "f4", id="a head wider than a warp"),
        pytest.param(6, MAX_HEAD_WIDTH, 3, True, "f4", id="the widest head"),
        pytest.param(MAX_LENGTH, 4, 50, False, "f4", id="the longest sequence"),
    ],
)
def test_kernel_matches_torch_at_chosen_sizes(length, head_width, count, masked, dtype):
    packed = np.random.default_rng(0).normal(size=(1, length, 3 * head_width)).astype(dtype)
    check_against_torch(packed, heads=1, samples=count, selected=count, masked=masked)


@needs_gxx
@pytest.mark.parametrize("masked", [False, True])
def test_the_earlier_query_wins_a_tie(masked):
    # Small whole numbers and a length of 32 make every score exact, and three distinct queries make many equal.
    random = np.random.default_rng(0)
    packed = random.integers(-2, 3, (3, 32, 24)).astype("f4")
    packed[:, :, :8] = packed[:, random.integers(0, 3, 32), :8]
    check_against_torch(packed, heads=2, samples=7, selected=13, masked=masked)


@needs_gxx
def test_large_logits_do_not_overflow():
    packed = np.random.default_rng(0).integers(-2, 3, (1, 32, 24)).astype("f4")
    packed[:, :, :16] *= 256
    check_against_torch(packed, heads=2, samples=7, selected=13, masked=True)


@needs_gxx
@pytest.mark.parametrize("sanitiser", ["thread", "address,undefined"])
def test_no_race_or_stray_access_even_on_nan_and_wild_samples(sanitiser):
    plan = KernelPlan(length=37, heads=2, head_width=12, samples=35, selected=19, masked=True, half=False)
    done = subprocess.run(compile_for_cpu(plan, "-DSANITISED", f"-fsanitize={sanitiser}"), capture_output=True)
    if b"unexpected memory mapping" in done.stderr:
        pytest.skip("this g++'s ThreadSanitizer does not work under this Linux's address randomisation")
    assert (done.returncode, done.stderr.decode()) == (0, "")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    "plan",
    [
        PAPER,
        KernelPlan(length=48, heads=4, head_width=16, samples=20, selected=20, masked=False, half=True),
        KernelPlan(MAX_LENGTH, 1, MAX_HEAD_WIDTH, MAX_SPARSE, MAX_SPARSE, masked=True, half=False),
    ],
    ids=["paper", "compact fp16", "at every limit"],
)
def test_nvcc_builds_it_with_no_spills(plan, architecture, tmp_path):
    if architecture not in subprocess.check_output(["nvcc", "--list-gpu-code"], text=True).split():
        pytest.skip(f"this nvcc predates {architecture}")
    command = ["nvcc", "--cubin", "--resource-usage", *plan.options(architecture), SOURCE, "-o", tmp_path / "cubin"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr
    assert re.findall(r"(\d+) bytes (?:stack frame|spill)", done.stderr) == ["0", "0", "0"], done.stderr


def test_nvrtc_compiles_it_as_the_gateway_does():
    pytest.importorskip("cuda.bindings", reason="cuda-bindings is not installed")
    from edgeshm_export.trt.kernel import compile_kernel, nvrtc

    try:
        nvrtc.nvrtcVersion()
    except RuntimeError:
        pytest.skip("the NVRTC library is not installed")
    assert compile_kernel(PAPER, "sm_87").startswith(b"\x7fELF")
    with pytest.raises(EngineError, match=r"does not compile for sm_1: .*gpu-architecture"):
        compile_kernel(PAPER, "sm_1")


def test_limits_cover_the_longest_context_at_the_largest_factor():
    length = 28 * DAY // (5 * MINUTE)
    count = sparse_count(length, factor=20)
    assert KernelPlan(length, 1, 2048, count, count, masked=False, half=False).threads == 256


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"length": MAX_LENGTH + 1}, "sequence length from 1 to 10240, not 10241"),
        ({"head_width": MAX_HEAD_WIDTH + 1}, "head width"),
        ({"samples": MAX_SPARSE + 1}, "sampled keys"),
        ({"selected": 217}, "selected queries from 1 to 216"),
    ],
)
def test_sizes_past_the_limits_are_refused(change, message):
    with pytest.raises(KernelLimitError, match=message):
        KernelPlan(**vars(PAPER) | change)
