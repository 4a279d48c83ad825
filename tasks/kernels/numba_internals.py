"""Compiling kernels with Numba, and loading them from its cache without starting its compiler.

Before it reads its cache, Numba imports all that it needs to compile, SciPy included. That takes a third of
a second. A kernel that works on arrays and numbers needs only Numba's runtime. If the cache lacks a kernel,
the compiler imports the rest by itself.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_NEWEST_TESTED = (0, 68)  # With a later release, kernels are loaded in Numba's own way.


def kernel(function: Callable[..., Any]) -> Any:
    """For a function that Python calls. It is cached on disk, and runs without the interpreter's lock."""
    compiled = numba.njit(cache=True, nogil=True)(function)
    if numba.version_info.short <= _NEWEST_TESTED and not numba.config.DISABLE_JIT:
        compiled._cache = _QuickCache(function)
    return compiled


def borrowing(function: Callable[..., Any]) -> Any:
    """For a function that kernels call in a loop, and that neither makes nor returns an array.

    Numba would otherwise count the references to its arrays on every call, which slows `quality` by a tenth.
    """
    return numba.njit(_nrt=False)(function)


class _QuickCache(FunctionCache):
    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return self._load_overload(signature, target_context)
