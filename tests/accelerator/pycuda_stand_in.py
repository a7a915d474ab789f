"""A stand-in for `pycuda.driver`. Device memory is host memory, and work waits on its stream until a synchronise."""

import ctypes
import threading
from types import SimpleNamespace

import numpy as np

LIBCUDA = ctypes.CDLL("libcuda.so.1")
capturing, refuse_capture, replays = (
    ctypes.c_int.in_dll(LIBCUDA, name) for name in ("capturing", "refuse_capture", "replays")
)
stream_in_use = ctypes.c_void_p.in_dll(LIBCUDA, "stream_in_use")
device_attribute = SimpleNamespace(MULTIPROCESSOR_COUNT=16)
board = SimpleNamespace(processors=8, broken=False, allocations=0)
streams = {}


class Error(Exception):
    pass


class Context(threading.local):
    depth = 0

    def push(self):
        self.depth += 1

    def pop(self):
        self.depth -= 1


primary = Context()


def require_context():
    assert primary.depth > 0, "no context is current in this thread"


def init():
    pass


class Device:
    def __init__(self, number):
        assert number == 0

    def name(self):
        return "Orin"

    def compute_capability(self):
        return 8, 7

    def get_attribute(self, attribute):
        return board.processors

    def retain_primary_context(self):
        return primary


class Stream:
    def __init__(self):
        require_context()
        self.handle = stream_in_use.value = id(self)
        self.waiting, self.captured = [], []
        streams[self.handle] = self

    def submit(self, work):
        require_context()
        (self.captured if capturing.value else self.waiting).append(work)

    def synchronize(self):
        require_context()
        assert not capturing.value
        if board.broken:
            raise Error("cuStreamSynchronize failed: unspecified launch failure")
        stream_in_use.value = self.handle
        while self.waiting:
            self.waiting.pop(0)()


@ctypes.CFUNCTYPE(ctypes.c_int)
def replay():
    stream = streams[stream_in_use.value]
    stream.waiting += stream.captured
    return 0


ctypes.c_void_p.in_dll(LIBCUDA, "replay").value = ctypes.cast(replay, ctypes.c_void_p).value


class mem_alloc:
    def __init__(self, size):
        require_context()
        board.allocations += 1
        self.memory = ctypes.create_string_buffer(size)

    def __int__(self):
        return ctypes.addressof(self.memory)


def pagelocked_zeros(shape, dtype):
    require_context()
    board.allocations += 1
    return np.zeros(shape, dtype)


def memcpy_htod_async(device, host, stream):
    stream.submit(lambda: ctypes.memmove(int(device), host.ctypes.data, host.nbytes))


def memcpy_dtoh_async(host, device, stream):
    stream.submit(lambda: ctypes.memmove(host.ctypes.data, int(device), host.nbytes))
