"""Functions that the caller of `curate_table` gives as objects, rather than by name."""

import contextlib
import functools
import pickle
import sys
import uuid
from collections.abc import Callable
from typing import Any

import xxhash

from ....infra.sizes import MB

_LARGEST_STATE = 256 * MB  # Hashing more would cost much of the time that the cache is meant to save.


def name_of(function: Callable[..., Any]) -> str:
    named = _unwrapped(function)
    named = named if hasattr(named, "__qualname__") else type(named)
    return f"{getattr(named, '__module__', None) or '__main__'}:{named.__qualname__}"


def fingerprint(function: Callable[..., Any]) -> str:
    """A hash of its code and of the variables that it uses, since a notebook changes both between calls.

    Where that cannot be had, the fingerprint is new, so that the function runs again.
    """
    import cloudpickle

    # cloudpickle would store only the name of a function that can be imported.
    module = sys.modules.get(name_of(function).partition(":")[0])
    with contextlib.ExitStack() as stack, contextlib.suppress(Exception):  # Pickling can raise anything.
        if module and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        cloudpickle.dump(function, hasher := _Hasher())
        return hasher.hash.hexdigest()
    return uuid.uuid4().hex


def _unwrapped(function: Callable[..., Any]) -> Any:
    return _unwrapped(function.func) if isinstance(function, functools.partial) else function


class _Hasher:
    def __init__(self) -> None:
        self.hash, self._size = xxhash.xxh3_128(), 0

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        view = pickle.PickleBuffer(data).raw()
        self._size += len(view)
        if self._size > _LARGEST_STATE:
            raise OverflowError("the function uses too much data to hash")
        self.hash.update(view)
