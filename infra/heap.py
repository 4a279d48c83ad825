"""Python's garbage collector and the memory allocator, in the processes that Shardwise owns."""

import ctypes
import gc


def collect_less_often() -> None:
    """By default it takes half the time of importing Prefect, and much of the time to parse short records."""
    gc.set_threshold(100_000)


def release_freed_memory() -> None:
    """glibc keeps freed memory that lies between blocks in use, and it counts against the budget."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
