"""The Prefect flow of a run, and its task runner: that of prefect-dask, tied to one scheduler."""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import dask.config
from prefect import Flow
from prefect.context import FlowRunContext
from prefect_dask import DaskTaskRunner
from prefect_dask.client import PrefectDaskClient

from ..errors import ShardwiseError
from .dask_internals import NO_MESSAGE_LOG
from .prefect_api import call_flow

T = TypeVar("T")

# A flow's function and parameters travel with its tasks. The work itself is handed over in this variable, so
# that workers neither receive the run's settings nor import the driver's modules.
_work: contextvars.ContextVar[Callable[[], Any]] = contextvars.ContextVar("work")


class Runner(DaskTaskRunner):
    """Always connects to its address. The base class prefers any default Dask client in this process."""

    @functools.cached_property
    def client(self) -> PrefectDaskClient:
        try:
            with dask.config.set(NO_MESSAGE_LOG):
                return PrefectDaskClient(self.address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ShardwiseError(f"Cannot reach the Dask scheduler at {self.address}: {error}") from None

    def __exit__(self, *error: Any) -> None:
        if client := vars(self).pop("client", None):  # Workers enter a copy too, which never connects.
            client.close()
        super().__exit__(*error)


def run_as_flow(work: Callable[[], T], scheduler: str, output: str | None) -> T:
    """Call `work` inside a flow run. `output` is the parameter that the UI shows.

    Pass None if there is no UI, since Prefect would import FastAPI only to serialize that parameter.
    """
    runner: Any = Runner(address=scheduler)
    function: Any = _curate if output else _curate_without_parameters
    flow: Flow[..., T] = Flow(function, name="shardwise", task_runner=runner, persist_result=False)
    token = _work.set(work)
    try:
        return call_flow(flow, output) if output else call_flow(flow)
    finally:
        _work.reset(token)


def _curate(output: str) -> Any:
    return _work.get()()


def _curate_without_parameters() -> Any:
    return _work.get()()


def flow_client() -> PrefectDaskClient:
    """The Dask client of the flow that is running."""
    context: Any = FlowRunContext.get()
    return context.task_runner.client
