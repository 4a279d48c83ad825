"""Routing and probing, with real Dask workers."""

import contextlib
import functools
import os
import signal
import threading

import pytest
from distributed import Client, Scheduler, SpecCluster, Worker, get_worker
from processes import wait_for

from shardwise.infra.budget import Budget
from shardwise.infra.cluster import gpu_workers as gpu_workers_module
from shardwise.infra.cluster.dask_internals import kill_worker, list_workers
from shardwise.infra.cluster.gpu_workers import GpuWorkers
from shardwise.infra.cluster.gpus import GPU_RESIDENT
from shardwise.infra.cluster.services import start_prefect, start_services
from shardwise.infra.errors import InputError, ShardwiseError
from shardwise.tasks.step import check_gpu
from shardwise.tasks.steps import Exact, Fuzzy

LOCAL = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


@contextlib.contextmanager
def cluster_of(*names):
    """Somebody else's cluster, in this process. Workers are what their names say."""
    from dask_cuda.plugins import RMMSetup

    kinds = {"plain": {}, "dask-cuda": {"plugins": {RMMSetup()}}, "resource": {"resources": {"GPU": 1}}}
    workers = {name: {"cls": Worker, "options": {"nthreads": 1, **LOCAL, **kinds[name]}} for name in names}
    with (
        SpecCluster(workers, {"cls": Scheduler, "options": LOCAL}) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def assigned(gpu_workers, client, prefers_gpu, replace=None):
    workers = list_workers(client)
    return {
        workers[at]["name"]: device
        for at, device in gpu_workers.assign(client, workers, prefers_gpu, replace).items()
    }


def settled(gpu_workers, client, count):
    wait_for(lambda: len(assigned(gpu_workers, client, False)) == count)
    return gpu_workers


def chooser(probe=None, required=False, warn=lambda text: None):
    return GpuWorkers(probe, required, warn)


def passes():
    pass


def test_auto_gives_gpus_only_the_stages_that_prefer_them_and_cuda_gives_them_all(stand_ins):
    on_gpu = {"dask-cuda": "cuda", "resource": "cuda"}
    with cluster_of("plain", *on_gpu) as client:
        auto = settled(chooser(passes), client, 3)
        assert assigned(auto, client, False) == dict.fromkeys(["plain", *on_gpu], "cpu")
        assert assigned(auto, client, True) == on_gpu
        assert assigned(settled(chooser(passes, required=True), client, 2), client, False) == on_gpu
        assert assigned(chooser(), client, True) == assigned(auto, client, False)


def test_a_cluster_without_gpus_suits_auto_but_not_cuda(stand_ins):
    with cluster_of("plain") as client:
        auto = chooser(passes, warn=pytest.fail)
        assert wait_for(lambda: assigned(auto, client, True)) == {"plain": "cpu"}
        with pytest.raises(InputError, match=r"no GPU worker.*dask cuda worker"):
            settled(chooser(passes, required=True), client, 1)


def test_the_real_probe_passes_a_sound_device(stand_ins):
    with cluster_of("dask-cuda") as client:
        settled(chooser(functools.partial(check_gpu, [Exact(), Fuzzy()]), required=True), client, 1)


@pytest.mark.parametrize("kernel", ["MinHash", "grouping"])
def test_on_a_mismatch_auto_falls_back_with_a_warning_and_cuda_stops(stand_ins, monkeypatch, kernel):
    import cudf
    import pandas as pd

    if kernel == "MinHash":
        monkeypatch.setenv("STAND_IN_FAULT", "miscompile")
    else:
        monkeypatch.setattr(cudf, "DataFrame", lambda columns: pd.DataFrame(columns)[:-50])
    fuzzy, warnings = functools.partial(check_gpu, [Fuzzy()]), []
    with cluster_of("dask-cuda") as client:
        auto = chooser(fuzzy, warn=warnings.append)
        assert wait_for(lambda: assigned(auto, client, True)) == {"dask-cuda": "cpu"}
        (warning,) = warnings
        assert f"its {kernel} kernel disagrees with the CPU's; falling back" in warning
        with pytest.raises(ShardwiseError, match=f"{kernel} kernel disagrees.*--device cpu"):
            settled(chooser(fuzzy, required=True), client, 1)


def test_one_faulty_gpu_leaves_the_others_at_work(stand_ins):
    def faulty():
        if get_worker().name == "resource":
            raise RuntimeError("no kernel image is available")

    warnings = []
    with cluster_of("dask-cuda", "resource") as client:
        auto = settled(chooser(faulty, warn=warnings.append), client, 2)
        assert assigned(auto, client, True) == {"dask-cuda": "cuda"}
    assert ["RuntimeError: no kernel image" in warning for warning in warnings] == [True]


def test_a_probe_that_hangs_is_given_up(stand_ins, monkeypatch):
    monkeypatch.setattr(gpu_workers_module, "_PROBE_SECONDS", -1)
    replaced = []
    with cluster_of("resource") as client, pytest.raises(ShardwiseError, match="no answer"):
        assigned(chooser(lambda: threading.Event().wait(0.5), required=True), client, False, replaced.append)
    assert len(replaced) == 1


def test_a_gpu_that_has_left_is_awaited_for_a_while(stand_ins, monkeypatch):
    warnings = []
    with cluster_of("plain", "resource") as client:
        auto = settled(chooser(passes, warn=warnings.append), client, 2)
        client.retire_workers(
            [at for at, worker in list_workers(client).items() if worker["name"] == "resource"]
        )
        assert (assigned(auto, client, True), warnings) == ({}, [])
        monkeypatch.setattr(gpu_workers_module, "_RESTART_SECONDS", 0)
        assert assigned(auto, client, True) == assigned(auto, client, True) == {"plain": "cpu"}
    assert ["not come back" in warning for warning in warnings] == [True]


@contextlib.contextmanager
def own_cluster(monkeypatch, prefect_url, budget):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    with (
        temporary_settings({PREFECT_API_URL: prefect_url}),
        start_prefect(verbose=False) as prefect_server,
        start_services(prefect_server, budget, None, "distributed", verbose=False) as services,
        Client(services.scheduler, set_as_default=False) as client,
    ):
        services.wait_for_workers()
        yield services, client


def test_own_gpu_workers_are_set_up_probed_again_when_replaced_and_may_crash(
    stand_ins, monkeypatch, prefect_url
):
    def setting(dask_worker):
        (rmm,) = (plugin for plugin in dask_worker.plugins.values() if hasattr(plugin, "pool_size"))
        gpu = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[0]
        return gpu, bool(rmm.pool_size), rmm.managed_memory, rmm.libraries

    def crashes():
        if get_worker().name in ("5", 5):
            os.kill(os.getpid(), signal.SIGSEGV)

    with own_cluster(monkeypatch, prefect_url, Budget(10**10, 3, 10**9, gpus=("3", "5"))) as (_, client):
        workers = list_workers(client)
        limits = sorted(worker["memory_limit"] for worker in workers.values())
        assert limits == [10**9, 10**9 + GPU_RESIDENT, 10**9 + GPU_RESIDENT]
        named = {str(worker["name"]): address for address, worker in workers.items()}
        assert client.run(setting, workers=[named["3"], named["5"]]) == {
            named[gpu]: (gpu, True, False, ["cupy", "torch"]) for gpu in "35"
        }

        warnings = []
        auto = settled(chooser(crashes, warn=warnings.append), client, 3)
        assert ["segmentation fault" in warning for warning in warnings] == [True]
        assert auto.assign(client, list_workers(client), True, None) == {named["3"]: "cuda"}

        client.run(kill_worker, workers=[named["3"]], nanny=True)
        wait_for(lambda: named["3"] not in list_workers(client))
        devices = wait_for(lambda: assigned(auto, client, True))
        assert ({str(name): device for name, device in devices.items()}, len(warnings)) == ({"3": "cuda"}, 1)


def test_when_gpu_workers_cannot_start_plain_ones_do_and_the_cause_is_kept(
    stand_ins, monkeypatch, prefect_url
):
    monkeypatch.setenv("STAND_IN_FAULT", "driver")
    with own_cluster(monkeypatch, prefect_url, Budget(10**10, 1, 10**9, gpus=("0",))) as (services, client):
        assert services.gpu_failure.startswith("RuntimeError: CUDA driver version is insufficient")
        assert [worker["memory_limit"] for worker in list_workers(client).values()] == [10**9]
        services.check()
