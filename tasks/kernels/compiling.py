"""Noticing that a kernel is being compiled, which takes seconds in which nothing else seems to happen."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from numba.core import event


def on_first_compile(announce: Callable[[], None]) -> AbstractContextManager[Any]:
    """Inside this block, `announce` is called once if Numba has to compile anything."""
    return event.install_listener("numba:compile", _Listener(announce))


class _Listener(event.Listener):
    def __init__(self, announce: Callable[[], None]) -> None:
        self._waiting = [announce]

    def on_start(self, compiling: event.Event) -> None:
        if self._waiting:
            self._waiting.pop()()

    def on_end(self, compiling: event.Event) -> None:
        pass
