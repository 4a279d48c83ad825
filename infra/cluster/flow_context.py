"""On a worker: Prefect's settings, client and flow run, which are kept from one task to the next.

Building them anew would be three quarters of a worker's fixed cost for each task.
"""

import contextlib
import contextvars
import functools
import pickle
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from prefect.context import SyncClientContext, hydrated_context

from .prefect_internals import call_with_own_flow_state

T = TypeVar("T")


def call_in_flow(pickled_context: bytes, call: Callable[[], T]) -> T:
    """Make a call as part of a flow run. `pickled_context` is that run's `serialize_context()`, pickled."""
    return _latest_context(pickled_context).run(call)


class _SharedContext:
    """The context variables that the tasks of one flow run share.

    Runs may share the workers of a given cluster, so one run's context can leave the cache while another
    thread still runs a task in it. Its client is therefore closed only when nothing refers to this object.
    """

    def __init__(self, pickled: bytes) -> None:
        self._variables = contextvars.Context()
        entered = self._variables.run(_enter, pickle.loads(pickled))
        weakref.finalize(self, self._variables.run, entered.close)

    def run(self, call: Callable[[], T]) -> T:
        variables = contextvars.copy_context()  # Dask has set variables of its own for this task.
        for variable, value in self._variables.items():
            variables.run(variable.set, value)
        return variables.run(call_with_own_flow_state, call)


_latest_context = functools.lru_cache(maxsize=1)(_SharedContext)


def _enter(context: dict[str, Any]) -> contextlib.ExitStack:
    with contextlib.ExitStack() as stack:
        stack.enter_context(hydrated_context(context))
        stack.enter_context(SyncClientContext.get_or_create())
        return stack.pop_all()
