"""What dask_internals.py assumes about Dask. After an upgrade, each failure names the part to look at."""

import functools
import importlib.resources
import inspect
import os
import sys
import time

import dask.config
import pytest
import yaml
from distributed import Client, KilledWorker, Nanny
from processes import wait_for

from shardwise.infra.cluster import dask_host, dask_internals
from shardwise.infra.cluster.dask_internals import explain_death, list_workers, submit_pickled
from shardwise.infra.cluster.task import run_shard


@pytest.fixture
def client(services):
    with Client(services.scheduler, set_as_default=False) as client:
        yield client


@pytest.fixture
def worker(client):
    (address,) = wait_for(lambda: list_workers(client))
    # A nanny learns its worker's address a moment after the scheduler does, and its events need the address.
    wait_for(
        lambda: address in client.run(lambda dask_worker: dask_worker.worker_address, nanny=True).values()
    )
    return address


def run_to_death(client, worker, call):
    future = submit_pickled(client, worker, call)
    assert isinstance(future.exception(timeout=60), KilledWorker), "See the setting `allowed-failures`."
    return future


@pytest.mark.parametrize("key", dask_host._SETTINGS)
def test_dask_knows_the_setting(key):
    defaults = yaml.safe_load((importlib.resources.files("distributed") / "distributed.yaml").read_text())
    assert dask.config.get(key, "unknown", config=defaults) != "unknown", (
        f"Dask would silently ignore {key}. Look for its new name in distributed/distributed.yaml."
    )


def test_the_nanny_has_the_method_that_we_override():
    method = getattr(Nanny, "_on_worker_exit", None)
    hint = "Nanny._on_worker_exit has changed. See distributed/nanny.py, and adapt ReportingNanny."
    assert inspect.iscoroutinefunction(method), hint
    assert list(inspect.signature(method).parameters) == ["self", "exitcode"], hint


def test_workers_are_listed_with_what_the_pool_reads(client, worker):
    details, hint = list_workers(client)[worker], "See WorkerState.identity in distributed/scheduler.py."
    assert details.keys() >= {"status", "nanny", "memory_limit", "resources", "metrics"}, hint
    assert (details["status"], details["memory_limit"]) == ("running", 400 * 10**6), hint
    assert "memory" in details["metrics"], "See Worker.get_metrics in distributed/worker.py."


def test_heartbeats_carry_our_metric(client, worker):
    add = functools.partial(dask_internals.add_to_heartbeats, "answer", lambda: 42)
    submit_pickled(client, worker, add).result(timeout=60)
    try:
        wait_for(lambda: list_workers(client)[worker]["metrics"].get("answer") == 42, 30)
    except AssertionError:
        pytest.fail("Every long task would seem to hang. See Worker.metrics in distributed/worker.py.")


def test_a_workers_plugins_can_be_listed(client, worker):
    future = submit_pickled(client, worker, dask_internals.started_by_dask_cuda)
    assert future.exception(timeout=60) is None, "See Worker.plugins in distributed/worker.py."
    assert future.result() is False


def test_a_prefect_task_passes_the_scheduler_without_being_unpickled(client, worker):
    assert submit_pickled(client, worker, functools.partial(getattr, run_shard, "name")).result(60) == "shard"
    assert not client.run_on_scheduler(lambda: "prefect" in sys.modules), (
        "The scheduler has imported Prefect. See submit_pickled, and what dask_internals.py imports."
    )


def test_a_kill_at_the_memory_limit_is_told_apart_from_a_crash(client, worker):
    run_to_death(client, worker, lambda: (b"x" * 450 * 10**6, time.sleep(60)))
    death = explain_death(client, worker, None)
    assert death.kind == "memory", (
        "Running out of memory would be taken for a crash. Compare _MEMORY_KILL_EVENT with the event "
        "that NannyMemoryManager logs in distributed/worker_memory.py."
    )
    assert death.peak_memory > 400 * 10**6


def test_a_crash_is_reported_with_its_status_and_counted(client, worker):
    future = run_to_death(client, worker, functools.partial(os._exit, 3))
    assert explain_death(client, worker, None).cause == "the worker exited with status 3", (
        "Dask no longer calls Nanny._on_worker_exit. See distributed/nanny.py, and adapt ReportingNanny."
    )
    assert client.run_on_scheduler(dask_internals.count_deaths, future.key) == 1, (
        "See TaskState.suspicious in distributed/scheduler.py."
    )


def test_a_killed_worker_is_replaced(client, worker):
    client.run(dask_internals.kill_worker, workers=[worker], nanny=True)
    assert explain_death(client, worker, None).cause == "killed by SIGKILL", "See Nanny.pid."
    wait_for(lambda: list_workers(client).keys() - {worker})
