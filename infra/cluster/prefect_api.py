"""The few calls that a run makes to Prefect outside its flow and tasks."""

import contextlib
import logging
from collections.abc import Mapping
from typing import Any
from uuid import UUID

import httpx
import prefect.settings
from prefect import Task, get_client
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.exceptions import ObjectNotFound, PrefectException
from prefect.logging.handlers import APILogWorker
from prefect.states import Crashed

from ..errors import ShardwiseError

logger = logging.getLogger(__name__)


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


def flush() -> None:
    """Send the states and logs that Prefect still holds in this process."""
    for service in (EventsWorker, APILogWorker):
        service.drain_all(timeout=5, at_exit=False)


def mark_crashed(task: Task[..., Any], task_run_id: UUID, name: str, cause: str) -> None:
    """A dead worker cannot report its task, which would stay Running in the UI for ever."""
    flow = FlowRunContext.get()
    assert flow is not None
    assert flow.flow_run is not None
    state: Any = Crashed(message=cause)
    try:
        try:
            flow.client.set_task_run_state(task_run_id, state, force=True)
        except ObjectNotFound:  # it died before its start was recorded
            flow.client.create_task_run(task, flow.flow_run.id, str(task_run_id), id=task_run_id, name=name)
            flow.client.set_task_run_state(task_run_id, state, force=True)
    except (PrefectException, httpx.HTTPError) as error:
        logger.info("Could not mark %s as crashed: %s", name, error)
