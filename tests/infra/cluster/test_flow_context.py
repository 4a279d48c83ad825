"""What the tasks on one worker share of Prefect's context, and what they do not."""

import cloudpickle
import pytest
from prefect import flow, get_client, task
from prefect.context import FlowRunContext, serialize_context

from shardwise.infra.cluster import flow_context
from shardwise.infra.cluster.flow_context import call_in_flow


@pytest.fixture
def runs(services):
    """The pickled contexts of two flow runs, by their ids."""

    @flow
    def empty():
        return FlowRunContext.get().flow_run.id, cloudpickle.dumps(serialize_context())

    yield dict([empty(), empty()])
    flow_context._latest_context.cache_clear()


def current_run():
    return FlowRunContext.get().flow_run.id


def current_client():
    return get_client(sync_client=True)


def test_each_task_sees_its_own_run_and_only_tasks_of_one_run_share_a_client(runs):
    order = [*runs, *runs]
    assert [call_in_flow(runs[run], current_run) for run in order] == order
    first, second = runs.values()
    assert call_in_flow(first, current_client) is call_in_flow(first, current_client)
    assert call_in_flow(first, current_client) is not call_in_flow(second, current_client)
    assert FlowRunContext.get() is None


def test_a_client_is_closed_only_after_the_last_task_that_uses_it(runs):
    first, second = runs.values()

    def overtaken_by_another_run():
        call_in_flow(second, current_run)
        assert current_client().read_flow_run(current_run()).id == current_run()
        return current_client()

    client = call_in_flow(first, overtaken_by_another_run)
    with pytest.raises(RuntimeError, match="closed"):
        client.hello()


def test_a_task_does_not_inherit_the_results_of_earlier_tasks(runs):
    def count_results():
        before = len(FlowRunContext.get().run_results)
        task(lambda: "a result", name="short")()
        return before, len(FlowRunContext.get().run_results)

    context, _ = runs.values()
    assert [call_in_flow(context, count_results) for _ in range(2)] == [(0, 1), (0, 1)]
