"""Python's garbage collector and the memory allocator."""

import contextlib
import ctypes
import gc
from collections.abc import Iterator

_THRESHOLD = 100_000


def collect_less_often() -> None:
    """Raise the garbage collector's threshold.

    At its default, collecting takes half the time of importing Prefect, and much of parsing short records.
    """
    gc.set_threshold(_THRESHOLD)


@contextlib.contextmanager
def collecting_less_often() -> Iterator[None]:
    """Raise the threshold for the block only, since the process belongs to the caller."""
    before = gc.get_threshold()
    collect_less_often()
    try:
        yield
    finally:
        if before[0] != _THRESHOLD:  # Otherwise an outer block, or that of another thread, will restore it.
            gc.set_threshold(*before)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Turn the collector off for the block, and exempt all that exists afterwards from later collections.

    This is for the imports of a process that Shardwise owns, whose objects last as long as the process.
    Collections would also write to every object, and so copy the pages that forked workers share.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def release_freed_memory() -> None:
    """Return freed memory to the system. glibc would keep some of it, and that counts against the budget."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
