"""Letting a stage use an object of the caller's, such as a lambda, when it runs in the caller's process."""

import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_alive: "weakref.WeakValueDictionary[int, ByReference[Any]]" = weakref.WeakValueDictionary()


class ByReference(Generic[T]):
    """Unpickling gives this very object, so its value is never copied. No other process can unpickle it."""

    def __init__(self, value: T) -> None:
        self.value = value
        _alive[id(self)] = self

    def __reduce__(self) -> tuple[Callable[[int], Any], tuple[int]]:
        return _find, (id(self),)


def _find(key: int) -> ByReference[Any]:
    return _alive[key]
