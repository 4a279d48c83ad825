"""A cluster that the run is given."""

import pytest
from distributed import Client
from servers import Proxy

from shardwise.flows import InputError
from shardwise.infra.budget import Budget
from shardwise.infra.cluster import hosts, prefect_api


@pytest.fixture(scope="module")
def client():
    options = {
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with Client(
        n_workers=3, threads_per_worker=1, memory_limit="9GB", set_as_default=False, **options
    ) as client:
        yield client


@pytest.fixture(autouse=True)
def cluster(client, monkeypatch):
    monkeypatch.setattr(hosts, "flow_client", lambda: client)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_sizes_follow_the_clusters_workers():
    local = Budget(2_000_000_000, 1, 1_300_000_000)
    assert hosts.cluster_budget(local, None) == Budget(27_000_000_000, 3, 9_000_000_000)
    assert hosts.cluster_budget(local, 50).workers == 50


def test_workers_must_reach_the_storage_and_prefect(tmp_path):
    with Proxy(0) as server, prefect_api.settings({"PREFECT_API_URL": f"{server.url}/api"}):
        server.fault = lambda method, path: 401
        hosts.check_workers(str(tmp_path), [__file__])
        with pytest.raises(InputError, match=r"worker tcp://\S+ cannot see .*absent.jsonl"):
            hosts.check_workers(str(tmp_path), [str(tmp_path / "absent.jsonl")])
        server.fault = lambda method, path: "drop"
        with pytest.raises(InputError, match="cannot reach the Prefect server"):
            hosts.check_workers(str(tmp_path), [__file__])
        server.shutdown()
    assert not list(tmp_path.iterdir())
