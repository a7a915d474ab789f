"""The GPU's primary context, which TensorRT uses too. pycuda.autoinit would make a second one."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import pycuda.driver


@cache
def _primary_context() -> tuple[Any, Any]:
    pycuda.driver.init()
    device = pycuda.driver.Device(0)
    return device, device.retain_primary_context()


def gpu_name() -> str:
    """Orin models share a name and an architecture but not their engines, so the processors are counted too."""
    device, _ = _primary_context()
    major, minor = device.compute_capability()
    processors = device.get_attribute(pycuda.driver.device_attribute.MULTIPROCESSOR_COUNT)
    return f"{device.name()} (sm_{major}{minor}, {processors} SMs)"


@contextmanager
def on_gpu() -> Iterator[None]:
    """Makes the primary context current in this thread."""
    _, context = _primary_context()
    context.push()
    try:
        yield
    finally:
        context.pop()
