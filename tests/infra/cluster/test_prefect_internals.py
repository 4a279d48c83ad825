"""What prefect_internals.py assumes about Prefect. After an upgrade, a failure names the part to look at."""

import re
import uuid
from pathlib import Path

import cloudpickle
import httpx
import prefect.settings
import pytest
from prefect import Flow, flow, get_client, task
from prefect.client.schemas.actions import VariableCreate
from prefect.context import FlowRunContext, serialize_context
from prefect.events.worker import EventsWorker
from prefect.states import Scheduled

from shardwise.infra import cluster
from shardwise.infra.cluster import prefect_api, prefect_internals
from shardwise.infra.cluster.runner import Runner, flow_client


def test_prefect_knows_every_setting_that_we_name():
    source = "".join(file.read_text() for file in Path(cluster.__file__).parent.glob("*.py"))
    names = set(re.findall(r"\bPREFECT_[A-Z_]+", source))
    assert len(names) > 10
    unknown = {name for name in names if not hasattr(prefect.settings, name)}
    assert not unknown, "Prefect would silently ignore these. Look for them in prefect/settings/models/."


def test_the_private_server_works_without_migrations_and_without_dask(services):
    with get_client(sync_client=True) as client:
        try:
            client.create_flow_from_name("first")
        except httpx.HTTPStatusError as error:
            pytest.fail(f"{error}. Compare create_tables with prefect/server/database/orm_models.py.")
    imported = set(re.findall(r"\| +(\w+)$", (services.server.folder / "log").read_text(), re.MULTILINE))
    assert "uvicorn" in imported
    assert not imported & {"dask", "distributed"}, (
        "The private server has imported Dask. See how prefect/server/api/server.py loads collections."
    )


def test_flushing_waits_for_the_events_of_a_task(services, monkeypatch):
    hint = "Tasks would stay Running in the UI. See EventsWorker in prefect/events/worker.py."
    sent, handle = [], EventsWorker._handle

    async def record(self, event):
        await handle(self, event)
        sent.append(event.event)

    monkeypatch.setattr(EventsWorker, "_handle", record)
    task(lambda: None, name="short")()
    service = EventsWorker.instance()
    prefect_internals.flush_events()
    assert "prefect.task-run.Completed" in sent, hint
    assert EventsWorker.instance() is not service, hint


def test_a_deployed_run_continues_with_our_runner_and_sends_no_parameters_to_tasks(services):
    def inner():
        return FlowRunContext.get().flow_run.id, flow_client(), serialize_context()["flow_run_context"]

    @flow(name="same")
    def deployed(recipe):
        ours = Flow(inner, name="same", task_runner=Runner(address=services.scheduler))
        run_id, client, sent = prefect_api.call_flow(ours)
        hint = "See FlowRunContext in prefect/context.py, and adapt continue_run_as."
        assert run_id == FlowRunContext.get().flow_run.id, hint
        assert (sent["flow"].fn, sent["parameters"]) == (inner, {}), hint
        assert client.status == "closed", "See DaskTaskRunner.__exit__ in prefect_dask/task_runners.py."
        cloudpickle.dumps(sent)

    deployed("with a password")


def test_the_server_refuses_unknown_parameters_when_asked_to(services):
    with get_client(sync_client=True) as client:
        deployment = client.create_deployment(
            client.create_flow_from_name("strict"),
            "strict",
            parameter_openapi_schema={"type": "object", "properties": {"known": {"type": "integer"}}},
            enforce_parameter_schema=True,
        )
        prefect_internals.refuse_unknown_parameters(deployment)

        def status(parameters):
            try:
                client.create_flow_run_from_deployment(deployment, parameters=parameters, state=Scheduled())
            except httpx.HTTPStatusError as error:
                return error.response.status_code
            return 201

        assert (status({"known": 1}), status({"unknown": 1})) == (201, 409), (
            "See update_deployment in prefect/server/api/deployments.py, and adapt refuse_unknown_parameters."
        )


def test_the_private_server_also_answers_what_no_run_asks(services):
    with get_client(sync_client=True) as client:
        client.create_variable(VariableCreate(name="answer", value=42))
        assert client.read_variable_by_name("answer").value == 42


def test_the_private_server_answers_errors_as_prefects_own_does(services):
    def post(path, **body):
        url = prefect.settings.get_current_settings().api.url + path
        return httpx.post(url, json=body, trust_env=False, timeout=120)

    hint = "Compare _error_handlers with create_app in prefect/server/api/server.py."
    absent = str(uuid.uuid4())
    assert post(f"/task_runs/{absent}/set_state", state={"type": "CRASHED"}).status_code == 404, hint
    assert post("/task_runs/", flow_run_id=absent, task_key="a", dynamic_key="0").status_code == 409, hint
    assert post("/flows/").json()["exception_message"] == "Invalid request received.", hint
