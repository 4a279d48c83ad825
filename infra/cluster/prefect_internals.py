"""Every use of a private or undocumented part of Prefect. test_prefect_internals.py notices when one changes.

The private server imports this module, so it must not import Dask.
"""

import contextvars
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from uuid import UUID

import httpx
from prefect import Flow, get_client
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker

T = TypeVar("T")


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


def call_with_own_flow_state(call: Callable[[], T]) -> T:
    """Give the call its own copy of the parts of the flow run's context that a task changes.

    Prefect notes every task's result there by its `id`. If the notes were shared, they would pile up, and a
    later parameter at the same address would appear to depend on the earlier task.
    """
    shared: Any = FlowRunContext.get()
    with (
        shared.task_runner.duplicate() as runner,
        shared.model_copy(update={"task_runner": runner, "run_results": {}, "task_run_assets": {}}),
    ):
        return call()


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


def private_server_app() -> Any:
    """Prefect's server for a single run: its API, without the background services, which a run does not need.

    Preparing all of its routes takes a second, so it starts with the groups that a run calls. The others are
    prepared when something calls one, such as a `custom` function that uses Prefect itself.
    """
    from fastapi import FastAPI
    from prefect.server.api import admin, events, flow_runs, flows, task_runs

    common = FastAPI(exception_handlers=_error_handlers())
    # FastAPI prepares each group when a request is first compared with it, so the rarest comes last.
    routers = [module.router for module in (flows, flow_runs, admin, events, task_runs)]
    for router in routers:
        common.include_router(router, prefix="/api")
    prefixes = tuple(f"/api{router.prefix}/" for router in routers)
    whole = functools.cache(lambda: server_app(ephemeral=True))

    async def app(scope: Any, receive: Any, send: Any) -> None:
        await (common if scope["path"].startswith(prefixes) else whole())(scope, receive, send)

    return app


def _error_handlers() -> dict[Any, Any]:
    """Prefect's own answers to errors. Without them, a missing object or a busy database would give 500."""
    from fastapi.exceptions import RequestValidationError
    from prefect.server.exceptions import ObjectNotFoundError
    from sqlalchemy.exc import IntegrityError

    async def handle(name: str, request: Any, error: Exception) -> Any:
        from prefect.server.api import server  # This is slow to import, and most runs meet no error.

        return await getattr(server, name)(request, error)

    names = {
        Exception: "custom_internal_exception_handler",
        RequestValidationError: "validation_exception_handler",
        IntegrityError: "integrity_exception_handler",
        ObjectNotFoundError: "prefect_object_not_found_exception_handler",
    }
    return {kind: functools.partial(handle, name) for kind, name in names.items()}


def starts_wait_their_turn(app: Any) -> Any:
    """Make a request that starts a run take SQLite's write lock before it reads, so that it gets no 503.

    Prefect reads the deployment and then writes the run in one transaction. If anything else has written in
    between, SQLite fails it at once, and the UI's form does not try again. A lock that is asked for at the
    start is waited for. Other databases are not affected.
    """
    from prefect.server.database.configurations import AioSqliteConfiguration

    is_start = contextvars.ContextVar("is_start", default=False)
    begin = AioSqliteConfiguration.begin_transaction

    def begin_transaction(self: Any, session: Any, with_for_update: bool = False) -> Any:
        return begin(self, session, with_for_update or is_start.get())

    AioSqliteConfiguration.begin_transaction = begin_transaction  # type: ignore[method-assign]

    async def marking(scope: Any, receive: Any, send: Any) -> None:
        token = is_start.set(scope.get("path", "").endswith(("/create_flow_run", "/create_flow_run/bulk")))
        try:
            await app(scope, receive, send)
        finally:
            is_start.reset(token)

    return marking


def has_page(path: str) -> bool:
    """Whether the server answers a request for a path under /api that Prefect's client does not know."""
    with get_client(sync_client=True) as client:
        request: Any = client.request
        try:
            return bool(request("HEAD", path.removeprefix("/api")).is_success)
        except httpx.HTTPStatusError:
            return False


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
