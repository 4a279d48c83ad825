"""prefect-dask's task runner, tied to one scheduler and sending its tasks sealed."""

import inspect
from typing import Any

from distributed import Client
from prefect_dask import DaskTaskRunner
from prefect_dask.client import PrefectDaskClient

from ..errors import ShardwiseError
from . import sealed

_DASK_OPTIONS = inspect.signature(Client.submit).parameters.keys()


class _SealingClient(Client):
    def submit(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        options = {name: kwargs.pop(name) for name in kwargs.keys() & _DASK_OPTIONS}
        return super().submit(sealed.call, sealed.seal(func, *args, **kwargs), **options)


class _Client(PrefectDaskClient, _SealingClient):
    pass


class Runner(DaskTaskRunner):
    @property
    def client(self) -> PrefectDaskClient:
        # The base class would prefer any default Dask client in this process to its own address.
        if not self._client:
            try:
                self._client = self._exit_stack.enter_context(_Client(self.address, set_as_default=False))
            except (OSError, ValueError) as error:
                raise ShardwiseError(f"Cannot reach the Dask scheduler at {self.address}: {error}") from None
        return self._client
