"""prefect-dask's task runner, tied to one scheduler."""

import functools
from typing import Any

import dask.config
from prefect.context import FlowRunContext
from prefect_dask import DaskTaskRunner
from prefect_dask.client import PrefectDaskClient

from ..errors import ShardwiseError
from .dask_internals import NO_MESSAGE_LOG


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


def flow_client() -> PrefectDaskClient:
    """The Dask client of the flow that is running."""
    context: Any = FlowRunContext.get()
    return context.task_runner.client
