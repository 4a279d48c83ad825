"""Python's garbage collector and the memory allocator."""

import contextlib
import ctypes
import gc
from collections.abc import Iterator

_THRESHOLD = 100_000


def collect_less_often() -> None:
    """By default it takes half the time of importing Prefect, and much of the time to parse short records."""
    gc.set_threshold(_THRESHOLD)


@contextlib.contextmanager
def collecting_less_often() -> Iterator[None]:
    """For work in a process that Shardwise does not own."""
    before = gc.get_threshold()
    collect_less_often()
    try:
        yield
    finally:
        if before[0] != _THRESHOLD:  # Otherwise an outer block, or that of another thread, will restore it.
            gc.set_threshold(*before)


def release_freed_memory() -> None:
    """glibc keeps freed memory that lies between blocks in use, and it counts against the budget."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
