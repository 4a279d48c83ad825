"""The policies of the pool, with stand-ins for Dask and for the clock."""

import pickle
import types
from dataclasses import dataclass

import pytest

from shardwise.infra.attempts import ShardAttempt, TaskError
from shardwise.infra.cluster import clock, pool, task
from shardwise.infra.cluster.gpu_workers import GpuWorkers
from shardwise.infra.cluster.task import DeviceFault


class Cluster:
    """Stands in for Dask's client and its futures. It has one worker with a GPU, and one without."""

    def __init__(self, monkeypatch):
        self.time, self.kills, self.warnings, self.futures = 0.0, 0, [], []
        monkeypatch.setattr(clock, "time", types.SimpleNamespace(monotonic=lambda: self.time))
        monkeypatch.setattr(pool, "_POLL_SECONDS", 0)
        monkeypatch.setattr(pool, "flow_client", lambda: self)
        monkeypatch.setattr(pool, "serialize_context", dict)
        monkeypatch.setattr(pool, "list_workers", lambda client: self.workers())
        monkeypatch.setattr(pool, "submit_pickled", self.submit)
        monkeypatch.setattr("shardwise.infra.cluster.gpu_workers.submit_pickled", self.probe)

    def pool(self, probe=None, required=False):
        ui = types.SimpleNamespace(send=lambda update: None)
        return pool.Pool(10, lambda: None, GpuWorkers(probe, required, self.warnings.append), ui)

    def workers(self):
        details = {"status": "running", "memory_limit": 0, "metrics": {}, "resources": {}}
        return {f"gpu-{self.kills}": details | {"nanny": "gpu"}, "cpu": details | {"nanny": "cpu"}}

    def run(self, function, *arguments, **options):
        self.kills += function is pool.kill_worker

    def submit(self, client, worker, call):
        self.futures.append(Future())
        return self.futures[-1]

    def probe(self, client, worker, call):
        return Future("finished", ("cuda" if "gpu" in worker else "cpu", None))


@dataclass
class Future:
    status: str = "pending"
    value: object = None

    def result(self, **options):
        return self.value

    def cancel(self, *arguments):
        pass

    release = add_done_callback = cancel


class Failing(ShardAttempt):
    def run(self, progress):
        raise RuntimeError(self.reject_reason)


def attempt(device="cpu", error=None):
    return Failing("scan 1", None, [], 1, "folder", error, device=device)


def test_time_asleep_does_not_count_towards_a_timeout(monkeypatch):
    cluster = Cluster(monkeypatch)
    running = cluster.pool()
    running.idle_workers(False)
    running.submit("cpu", attempt())
    cluster.time += 3600
    for _ in range(37):
        assert not running.wait()
        cluster.time += 0.25
    cluster.time += 3600
    assert not running.wait()
    assert not cluster.kills

    cluster.time += 0.25
    (ended,) = running.wait()
    assert (ended.outcome.kind, cluster.kills) == ("timeout", 1)


@pytest.mark.parametrize(
    ("device", "error", "raised"),
    [
        ("cuda", "CUDA error: an illegal memory access was encountered", DeviceFault),
        ("cuda", "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", DeviceFault),
        ("cuda", "CUDA out of memory", task.OutOfMemory),
        ("cuda", "a barracuda", TaskError),
        ("cpu", "CUDA error: in a user's function", TaskError),
    ],
)
def test_prefect_does_not_retry_a_cuda_error_in_the_same_process(monkeypatch, device, error, raised):
    monkeypatch.setattr(task, "add_to_heartbeats", lambda name, read: None)
    with pytest.raises(raised) as found:
        task._run_shard("scan 1", pickle.dumps(attempt(device, error)), None)
    assert task._worth_retrying(None, None, Future(value=found.value)) == (raised is TaskError)


@pytest.mark.parametrize("required", [False, True])
def test_a_cuda_error_replaces_the_worker_and_a_second_gives_its_gpu_up(monkeypatch, required):
    def fault():
        (worker,) = running.idle_workers(True)
        running.submit(worker, attempt("cuda"))
        cluster.futures[-1].status = "finished"
        cluster.futures[-1].value = Future(value=DeviceFault("CUDA error: illegal access"))
        (ended,) = running.wait()
        return ended.outcome

    cluster = Cluster(monkeypatch)
    running = cluster.pool(lambda: None, required)
    assert fault() is None
    assert running.idle_workers(True) == {"gpu-1": "cuda"}
    if required:
        assert "keeps failing: CUDA error: illegal access" in str(fault())
    else:
        assert fault() is None
        assert running.idle_workers(True) == {"gpu-2": "cpu", "cpu": "cpu"}
        assert "falling back" in cluster.warnings[-1]
