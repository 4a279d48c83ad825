"""Compiling kernels with Numba, which is imported as late and as little as possible.

Importing Numba takes a third of a second and 50 MB. A run's driver names kernels but seldom calls one, so the
decorators here import it only when a function is first called or compiled.

Before it reads its cache, Numba imports all that it needs to compile, SciPy included. That takes another
third of a second. A kernel that works on arrays and numbers needs only Numba's runtime. If the cache lacks a
kernel, the compiler imports the rest by itself.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]

_NEWEST_TESTED = (0, 68)  # With a later release, kernels are loaded in Numba's own way.


def kernel(function: Function) -> Any:
    """For a function that Python calls. It is cached on disk, and runs without the interpreter's lock."""
    return _Deferred(function, _cached)


def helper(function: Function) -> Any:
    """For a function that kernels call. It is compiled and cached as part of them."""
    return _Deferred(function, _jit)


def borrowing(function: Function) -> Any:
    """For a helper that kernels call in a loop, and that neither makes nor returns an array.

    Numba would otherwise count the references to its arrays on every call, which slows `quality` by a tenth.
    """
    return _Deferred(function, functools.partial(_jit, _nrt=False))


def intrinsic(function: Function) -> Any:
    """For a function that emits LLVM instructions, as with `numba.extending.intrinsic`."""
    return _Deferred(function, _intrinsic)


class _Deferred:
    """Stands in for `decorate(function)`, which is made when Python or the compiler first needs it."""

    def __init__(self, function: Function, decorate: Callable[[Function], Any]) -> None:
        self._function, self._decorate = function, decorate
        functools.update_wrapper(self, function)

    def __reduce__(self) -> str:
        return self._function.__qualname__  # It is pickled by its name, as a function is.

    @functools.cached_property
    def compiled(self) -> Any:
        return self._decorate(self._function)

    # A method would add a Python frame to every call, and `quality` makes a dozen calls for each record.
    __call__ = property(operator.attrgetter("compiled"))

    @property
    def _numba_type_(self) -> Any:
        """Numba reads this attribute of a value whose class it does not know."""
        from numba.core.registry import cpu_target

        compiled, typing = self.compiled, cpu_target.typing_context
        typing.refresh()  # An intrinsic that was made just now is not registered until this call.
        return typing.resolve_value_type(compiled)


def _jit(function: Function, **options: bool) -> Any:
    import numba

    return numba.njit(**options)(function)


def _intrinsic(function: Function) -> Any:
    from numba import extending

    return extending.intrinsic(function)


def _cached(function: Function) -> Any:
    import numba

    compiled = _jit(function, cache=True, nogil=True)
    if numba.version_info.short <= _NEWEST_TESTED and not numba.config.DISABLE_JIT:
        compiled._cache.load_overload = functools.partial(_load_without_compiler, compiled._cache)
    return compiled


def _load_without_compiler(cache: Any, signature: Any, target_context: Any) -> Any:
    from numba.core.runtime import rtsys

    rtsys.initialize(target_context)
    return cache._load_overload(signature, target_context)
