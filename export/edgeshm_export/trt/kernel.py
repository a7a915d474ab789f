"""Compiling the ProbSparse kernel for this GPU, and launching it on any CUDA stream."""

import ctypes
from functools import cache
from typing import Any

from cuda.bindings import driver, nvrtc

from edgeshm_export.record import EngineError
from edgeshm_export.trt import FUNCTION, SOURCE, KernelPlan


def checked(result: tuple[Any, ...]) -> Any:
    """cuda-bindings returns a status, then any value."""
    status, *values = result
    if status:
        raise EngineError(f"CUDA reports {status.name}")
    return values[0] if values else None


def compile_kernel(plan: KernelPlan, architecture: str) -> bytes:
    """Machine code for an architecture such as sm_87. NVRTC is a library, so a service needs no nvcc on its path."""
    program = checked(nvrtc.nvrtcCreateProgram(SOURCE.read_bytes(), SOURCE.name.encode(), 0, [], []))
    try:
        options = [option.encode() for option in plan.options(architecture)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            messages = bytes(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            checked(nvrtc.nvrtcGetProgramLog(program, messages))
            raise EngineError(f"the kernel does not compile for {architecture}: {messages[:-1].decode().strip()}")
        cubin = bytes(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def load_kernel(plan: KernelPlan) -> Any:
    """The kernel in the current context. That is always the primary one, which lasts as long as the process."""
    device, attribute = checked(driver.cuCtxGetDevice()), driver.CUdevice_attribute
    major = checked(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))
    minor = checked(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
    module = checked(driver.cuModuleLoadData(compile_kernel(plan, f"sm_{major}{minor}")))
    return checked(driver.cuModuleGetFunction(module, FUNCTION))


def launch(plan: KernelPlan, *, batch: int, packed: int, sample: int, context: int, stream: int) -> None:
    """Takes device addresses and the stream as integers, as TensorRT gives them. pycuda cannot use such a stream."""
    arguments = ((packed, sample, context), (ctypes.c_void_p,) * 3)
    grid, block = (batch * plan.heads, 1, 1), (plan.threads, 1, 1)
    checked(driver.cuLaunchKernel(load_kernel(plan), *grid, *block, 0, driver.CUstream(stream), arguments, 0))
