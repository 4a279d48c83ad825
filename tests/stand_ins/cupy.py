"""The part of CuPy that Shardwise calls, on the CPU: kernels are built with host_shim.h and really run.

As on a device, arrays do not mix with NumPy's, new memory holds rubbish, and memory runs out.
STAND_IN_FAULT may name a fault to show.
"""

import ctypes
import functools
import math
import mmap
import os
import re
import subprocess
import tempfile
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np

memory = SimpleNamespace(total=1 << 30, used=0, peak=0)
cuda = SimpleNamespace(
    runtime=SimpleNamespace(
        memGetInfo=lambda: (memory.total - memory.used, memory.total),
        deviceSynchronize=lambda: None,
        getDeviceProperties=lambda device: {"name": b"host shim"},
    )
)


def is_available():
    return True


class OutOfMemoryError(MemoryError):
    pass


class ndarray:
    def __init__(self, shape, dtype):
        size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
        if memory.used + size > memory.total:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        memory.used += size
        memory.peak = max(memory.peak, memory.used)
        weakref.finalize(self, _release, size)
        self._host = _fenced(size).view(dtype).reshape(shape)

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self._host)

    def __int__(self):
        return int(self._host)

    def __getitem__(self, index):
        return asarray(self._host[index if isinstance(index, int) else index._host])

    def copy(self):
        return asarray(self._host)


def _release(size):
    memory.used -= size


def _fenced(size):
    """Bytes that end at a forbidden page, so that a kernel which runs past them crashes."""
    usable = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE, flags=mmap.MAP_PRIVATE), np.uint8)
    pages[:] = 0xA5
    fence = ctypes.c_void_p(pages.ctypes.data + usable)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return pages[usable - size : usable]


empty = ndarray


def full(shape, fill_value, dtype):
    array = ndarray(shape, dtype)
    array._host[...] = fill_value
    return array


def zeros(shape, dtype):
    return full(shape, 0, dtype)


def asarray(a):
    if os.environ.get("STAND_IN_FAULT") == "crowded" and a.dtype == np.uint8 and a.size > 100_000:
        raise OutOfMemoryError(f"Out of memory allocating {a.size:,} bytes")  # another program took it
    return full(a.shape, a, a.dtype)


def asnumpy(a):
    return a._host.copy()


def cumsum(a):
    return asarray(np.cumsum(a._host))


class RawModule:
    def __init__(self, *, code, options=()):
        if os.environ.get("STAND_IN_FAULT") == "miscompile":
            code = code.replace("atomicMin", "atomicOr")
        self._library = _build(code, options)

    def get_function(self, name):
        return functools.partial(_launch, getattr(self._library, f"launch_{name}"))


@functools.cache
def _build(code, options):
    exports = "".join(f"EXPORT({name})\n" for name in re.findall(r'extern "C" __global__ void (\w+)', code))
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-O2", "-shared", "-fPIC", "-include", Path(__file__).with_name("host_shim.h")]
        command += [*options, "-o", f"{folder}/kernels.so", "-x", "c++", "-"]
        subprocess.run(command, input=code + exports, text=True, check=True)
        return ctypes.CDLL(f"{folder}/kernels.so")


def _launch(launch, grid, block, args):
    (blocks,), (threads,) = grid, block
    if not (0 < blocks < 2**31 and 0 < threads <= 1024):
        raise RuntimeError("CUDA_ERROR_INVALID_VALUE")
    if not all(isinstance(value, ndarray | np.integer) for value in args):
        raise TypeError("Only device arrays and NumPy integers have a certain layout")
    values = [np.array(np.uintp(v._host.ctypes.data) if isinstance(v, ndarray) else v) for v in args]
    widths = [-v._host.itemsize if isinstance(v, ndarray) else v.itemsize for v in args]
    pointers = (ctypes.c_void_p * len(args))(*(value.ctypes.data for value in values))
    if status := launch(blocks, threads, pointers, (ctypes.c_int * len(args))(*widths), len(args)):
        raise RuntimeError(["The arguments do not fit the kernel", "A thread missed a barrier"][status - 1])
