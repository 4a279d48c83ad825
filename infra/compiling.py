"""Numba compiles a kernel on its first use. That takes seconds, and memory that is never given back."""

import contextlib
import gc
import os
from collections.abc import Callable, Iterator
from typing import Any

from numba.core import event


def on_first_compile(announce: Callable[[], None]) -> contextlib.AbstractContextManager[Any]:
    """Inside this block, `announce` is called once if Numba has to compile anything."""
    return event.install_listener("numba:compile", _Listener(announce))


@contextlib.contextmanager
def watching_compiler() -> Iterator[Callable[[], bool]]:
    """Yield a function that any thread can call to learn whether Numba is compiling at that moment."""
    with event.install_listener("numba:compile", listener := _Listener(lambda: None)):
        yield lambda: listener.unfinished > 0


def compile_in_a_child(load: Callable[[], None], announce: Callable[[], None]) -> None:
    """Call `load`, but have a forked process compile the kernels that it needs and the cache lacks.

    Workers that fork from this process would otherwise start with 80 MB less room on a first run.
    `announce` is called before any compiling starts.
    """

    def interrupt() -> None:
        raise _NotCached

    try:
        with on_first_compile(interrupt):
            load()
    except _NotCached:
        announce()
        if not (child := os.fork()):
            try:
                gc.enable()  # The caller may have turned it off, but the compiler leaves much garbage.
                load()
            finally:
                os._exit(0)  # If it has failed, the call below meets the same error.
        with contextlib.suppress(ChildProcessError):  # If SIGCHLD is ignored, it waits and then raises this.
            os.waitpid(child, 0)
        load()


class _NotCached(Exception):
    pass


class _Listener(event.Listener):
    def __init__(self, announce: Callable[[], None]) -> None:
        self.unfinished = 0  # Compiling one kernel starts the compiling of those that it calls.
        self._announce = announce
        self._has_announced = False

    def on_start(self, compiling: event.Event) -> None:
        self.unfinished += 1
        if not self._has_announced:
            self._has_announced = True
            self._announce()

    def on_end(self, compiling: event.Event) -> None:
        self.unfinished -= 1
