"""Tests the ProbSparse kernel on a GPU, then times it beside the same operator in PyTorch, both under CUDA graphs.

    python benchmarks/probsparse_gpu.py [--no-timing]

It needs a CUDA build of torch, which brings NVRTC, and the driver. edgeshm need not be installed. It exits 1 if an
answer is wrong or the kernel is less than twice as fast.
"""

import ctypes
import importlib
import random
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

import torch

ROOT = Path(__file__).resolve().parents[1]
GOAL = 2.0


def import_alone(folder, name):
    """A module without its packages' `__init__` files, which import the rest of edgeshm."""
    parts = name.split(".")
    for depth in range(1, len(parts)):
        package = ModuleType(".".join(parts[:depth]))
        package.__path__ = [str(ROOT.joinpath(folder, *parts[:depth]))]
        sys.modules.setdefault(package.__name__, package)
    return importlib.import_module(name)


attention = import_alone("train", "edgeshm_train.networks.attention")
plans = import_alone("export", "edgeshm_export.trt")


def call(function, *arguments):
    if status := function(*arguments):
        raise SystemExit(f"{function.__name__} failed with status {status}")


@cache
def load_nvrtc():
    """From the wheels beside torch, or else the system's. NVRTC finds its builtins only once they are loaded."""
    for library in Path(torch.__file__).parents[1].glob("nvidia/*/lib/libnvrtc*.so.*"):
        if ".alt." not in library.name:
            ctypes.CDLL(library)
    return ctypes.CDLL(f"libnvrtc.so.{torch.version.cuda.split('.')[0]}")


def compile_cubin(plan, architecture):
    nvrtc = load_nvrtc()
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    call(nvrtc.nvrtcCreateProgram, ctypes.byref(program), plans.SOURCE.read_bytes(), b"probsparse.cu", 0, None, None)
    options = [option.encode() for option in plan.options(architecture)]
    call(nvrtc.nvrtcCompileProgram, program, len(options), (ctypes.c_char_p * len(options))(*options))
    call(nvrtc.nvrtcGetCUBINSize, program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    call(nvrtc.nvrtcGetCUBIN, program, cubin)
    return cubin


@cache
def driver():
    return ctypes.CDLL("libcuda.so.1")


@cache
def load(plan):
    cubin = compile_cubin(plan, "sm_{}{}".format(*torch.cuda.get_device_capability()))
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    call(driver().cuModuleLoadData, ctypes.byref(module), cubin)
    call(driver().cuModuleGetFunction, ctypes.byref(function), module, plans.FUNCTION)
    return function


def launch(function, plan, stream, packed, sample, context):
    addresses = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (packed, sample, context)]
    arguments = (ctypes.c_void_p * 3)(*map(ctypes.addressof, addresses))
    sizes = (len(packed) * plan.heads, 1, 1, plan.threads, 1, 1, 0)
    call(driver().cuLaunchKernel, function, *sizes, ctypes.c_void_p(stream), arguments, None)


def operators(plan, batch):
    """The kernel and torch's operator, as functions of the same input, and that input."""
    sample = attention.sample_keys(plan.length, plan.samples, seed=0).cuda()
    sizes = {"heads": plan.heads, "head_width": plan.head_width, "selected": plan.selected, "masked": plan.masked}
    layer = attention.ProbSparse(**sizes, sample=sample)
    dtype = torch.float16 if plan.half else torch.float32
    packed = torch.randn(batch, plan.length, 3 * plan.heads * plan.head_width, device="cuda", dtype=dtype)
    context, sample32 = torch.full_like(packed[..., ::3], torch.nan), sample.int()

    def kernel(packed):
        launch(load(plan), plan, torch.cuda.current_stream().cuda_stream, packed, sample32, context)
        return context

    return kernel, layer, packed


def is_right(plan, *, ties):
    kernel, layer, packed = operators(plan, batch=3)
    # Quarters make the products exact, so that rounding cannot select different queries on the two sides.
    packed = (packed * 4).round() / 4
    if ties:
        features = plan.heads * plan.head_width
        packed[:, :, :features] = packed[:, torch.randint(min(3, plan.length), (plan.length,)), :features]
    tolerance = 2e-3 if plan.half else 1e-4
    expected = layer.cpu()(packed.float().cpu())
    return torch.allclose(kernel(packed).float().cpu(), expected, atol=tolerance, rtol=tolerance)


def test_plans():
    draw = random.Random(0)
    sizes = [(216, 32), (144, 32), (38, 24), (1, 1), (plans.MAX_LENGTH, 8), (40, plans.MAX_HEAD_WIDTH)]
    for length, head_width in sizes + [(draw.randint(2, 600), draw.randint(1, 130)) for _ in range(25)]:
        samples, selected = (draw.randint(1, min(length, plans.MAX_SPARSE)) for _ in range(2))
        heads, masked, half = draw.randint(1, 8), draw.random() < 0.5, draw.random() < 0.5
        yield plans.KernelPlan(length, heads, head_width, samples, selected, masked, half)


def microseconds(operator, packed, repeats=50):
    operator(packed)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            operator(packed)
    taken = []
    for _ in range(11):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        taken.append(1000 * start.elapsed_time(end) / repeats)
    return sorted(taken)[len(taken) // 2]


@torch.no_grad()
def main():
    if not torch.cuda.is_available():
        raise SystemExit("This needs an NVIDIA GPU and a CUDA build of torch.")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    cases = [(plan, ties) for plan in test_plans() for ties in (False, True)]
    wrong = [case for case in cases if not is_right(case[0], ties=case[1])]
    print(f"{len(cases) - len(wrong)} of {len(cases)} cases match torch", *wrong, sep="\n")
    if "--no-timing" in sys.argv:
        sys.exit(bool(wrong))

    ratios = []
    print("batch length heads masked precision  torch us kernel us  ratio")
    for batch, length, heads, head_width, factor, masked in (
        (32, 38, 2, 24, 3, False),  # the default model
        (1, 144, 8, 32, 5, False),
        (1, 216, 8, 32, 5, True),
        (64, 216, 8, 32, 5, True),
        (500, 48, 4, 16, 5, False),
    ):
        for half in (False, True):
            count = attention.sparse_count(length, factor)
            kernel, layer, packed = operators(
                plans.KernelPlan(length, heads, head_width, count, count, masked, half), batch
            )
            theirs, ours = microseconds(layer, packed), microseconds(kernel, packed)
            ratios.append(theirs / ours)
            precision = "fp16" if half else "fp32"
            print(
                f"{batch:5}{length:7}{heads:6}{masked!s:>7}{precision:>10}{theirs:10.1f}{ours:10.1f}{ratios[-1]:7.1f}"
            )
    sys.exit(bool(wrong) or min(ratios) < GOAL)


if __name__ == "__main__":
    main()
