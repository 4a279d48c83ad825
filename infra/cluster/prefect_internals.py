"""Every use of a private or undocumented part of Prefect. test_prefect_internals.py notices when one changes.

The private server imports this module, so it must not import Dask.
"""

from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker


def flush_events() -> None:
    """Wait until this process has sent its events, which carry the states of its tasks."""
    EventsWorker.drain_all(timeout=5, at_exit=False)


def continue_run_as(context: FlowRunContext, flow: Flow[..., Any], *arguments: Any) -> Any:
    """Call a flow's function, with its task runner, as part of the flow run that `context` belongs to."""
    # A context's flow and parameters are sent with every task, and a deployed flow's may hold passwords.
    with (
        flow.task_runner.duplicate() as runner,
        context.model_copy(update={"flow": flow, "task_runner": runner, "parameters": {}}),
    ):
        return flow.fn(*arguments)


def refuse_unknown_parameters(deployment: UUID) -> None:
    """Have the server answer 409 to them, rather than store them and leave the run to fail."""
    with get_client(sync_client=True) as client:
        schema = client.read_deployment(deployment).parameter_openapi_schema or {}
        change = {"parameter_openapi_schema": schema | {"additionalProperties": False}}
        client.request("PATCH", "/deployments/{id}", path_params={"id": deployment}, json=change)


def server_app(ephemeral: bool) -> Any:
    """Prefect's server as an ASGI application, since `prefect server start` cannot take an open socket."""
    from prefect.server.api.server import create_app

    return create_app(ephemeral=ephemeral, final=True)


def create_tables(file: Path) -> None:
    """Set up a database that lasts for one run, without spending seconds on Prefect's migrations."""
    import sqlalchemy as sa
    from prefect.server.database.orm_models import Base

    engine = sa.create_engine(sa.URL.create("sqlite", database=str(file)), poolclass=sa.NullPool)
    with engine.begin() as database:
        database.exec_driver_sql("PRAGMA synchronous = OFF")
        for table in Base.metadata.tables.values():
            database.execute(sa.schema.CreateTable(table))
            for index in table.indexes:  # Some are declared twice, which makes `create_all` fail.
                database.execute(sa.schema.CreateIndex(index, if_not_exists=True))
