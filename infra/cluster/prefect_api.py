"""The few calls that a run makes to Prefect outside its flow and tasks."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar
from uuid import UUID

import httpx
import prefect.settings
from prefect import Flow, Task, get_client
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound, PrefectException
from prefect.logging.handlers import APILogHandler
from prefect.states import Crashed

from ..errors import ShardwiseError
from .prefect_internals import continue_run_as, flush_events

T = TypeVar("T")


def settings(values: Mapping[str, str]) -> contextlib.AbstractContextManager[Any]:
    return prefect.settings.temporary_settings(
        {getattr(prefect.settings, name): value for name, value in values.items()}
    )


def require_server() -> None:
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise ShardwiseError(
                f"The Prefect server at {client.api_url.copy_with(userinfo=b'')} does not answer ({error}). "
                "Start it, or unset PREFECT_API_URL to use a private one."
            )
        with plain_errors():  # The health check needs no password, so it cannot test ours.
            client.read_flows(limit=1)


def flush() -> None:
    """Send the states and logs that Prefect still holds in this process."""
    flush_events()
    APILogHandler().flush()


def mark_crashed(task: Task[..., Any], task_run_id: UUID, name: str, cause: str) -> None:
    """A dead worker cannot report its task, which would stay Running in the UI for ever."""
    context: Any = FlowRunContext.get()
    state: Any = Crashed(message=cause)
    client = context.client
    try:
        client.set_task_run_state(task_run_id, state, force=True)
    except (ObjectNotFound, httpx.HTTPStatusError):  # The worker died before the start was recorded.
        with contextlib.suppress(PrefectException, httpx.HTTPStatusError):  # It may be recorded by now.
            client.create_task_run(task, context.flow_run.id, str(task_run_id), id=task_run_id, name=name)
        client.set_task_run_state(task_run_id, state, force=True)


def call_flow(flow: Flow[..., T], *arguments: Any) -> T:
    """Run a flow. Inside a deployment's run of the same name, its tasks and artifacts go on that run's page.

    The deployed flow cannot have the task runner itself, as no cluster exists before it has read its recipe.
    """
    current = FlowRunContext.get()
    if current is None or current.flow is None or current.flow.name != flow.name:
        return flow(*arguments)
    return continue_run_as(current, flow, *arguments)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPStatusError as error:
        denied = error.response.status_code in (401, 403)
        advice = "Check PREFECT_API_AUTH_STRING or PREFECT_API_KEY" if denied else error.response.text[:300]
        raise ShardwiseError(f"The Prefect server answered {error.response.status_code}. {advice}.") from None
