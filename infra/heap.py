"""Giving memory that this process has freed back to the system."""

import ctypes
import gc


def release_freed_memory() -> None:
    """glibc keeps freed memory that lies between blocks in use, and it counts against the budget."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
