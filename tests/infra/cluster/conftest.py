import pytest

from shardwise.infra.budget import Budget
from shardwise.infra.cluster.services import start_prefect, start_services


@pytest.fixture(scope="module")
def services():
    """A run's private Prefect server, which logs its imports, and its cluster with one worker of 400 MB."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPROFILEIMPORTTIME", "1")
        budget = Budget(2 * 10**9, 1, 400 * 10**6)
        with (
            start_prefect(verbose=False) as prefect,
            start_services(prefect, budget, None, "shardwise.infra.cluster.task", verbose=False) as started,
        ):
            started.wait_for_workers()
            yield started
