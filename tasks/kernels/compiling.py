"""Compiling takes seconds in which nothing seems to happen, and memory that is never given back."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

from numba.core import event


def on_first_compile(announce: Callable[[], None]) -> contextlib.AbstractContextManager[Any]:
    """Inside this block, `announce` is called once if Numba has to compile anything."""
    return event.install_listener("numba:compile", _Listener(announce))


def compile_in_a_child(load: Callable[[], None]) -> None:
    """Call `load`, but have a forked process compile the kernels that it needs and the cache lacks.

    Workers that fork from this process would otherwise start with 80 MB less room on a first run.
    """

    def interrupt() -> None:
        raise _NotCached

    try:
        with on_first_compile(interrupt):
            load()
    except _NotCached:
        if not (child := os.fork()):
            try:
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
        self._waiting = [announce]

    def on_start(self, compiling: event.Event) -> None:
        if self._waiting:
            self._waiting.pop()()

    def on_end(self, compiling: event.Event) -> None:
        pass
