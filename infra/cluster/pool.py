"""The driver's side: one task on each live worker, and an honest account of how each ended."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from distributed import Future, KilledWorker
from prefect.context import FlowRunContext

from ..attempts import AttemptResult, Death, OutOfMemory, ShardAttempt
from ..errors import ShardwiseError
from . import prefect_api
from .deaths import inquire, kill_worker, was_killed
from .gpu_workers import GpuWorkers
from .runner import Runner
from .task import PROGRESS_METRIC, Report, run_shard

_POLL_SECONDS = 0.25
_WAIT_FOR_A_WORKER = 120


@dataclass
class _Running:
    attempt: ShardAttempt
    future: Future
    steps: int = 0
    bytes_done: int = 0
    peak_memory: int | None = None
    last_progress: float = field(default_factory=time.monotonic)
    missing_since: float | None = None


class Pool:
    def __init__(self, task_timeout: float, check: Callable[[], None], gpu_workers: GpuWorkers) -> None:
        """The workers of the current flow's task runner. `check` raises when a service has stopped."""
        flow = FlowRunContext.get()
        assert flow is not None
        assert isinstance(flow.task_runner, Runner)
        self._client = flow.task_runner.client
        self._timeout = task_timeout
        self._check = check
        self._gpu_workers = gpu_workers
        self._running: dict[str, _Running] = {}
        self._replaced: set[str] = set()
        self._workers: dict[str, Any] = {}
        self._last_had_workers = time.monotonic()
        self._woken = threading.Event()

    @property
    def bytes_done(self) -> dict[str, int]:
        """How far each running task is, by its folder."""
        return {task.attempt.folder: task.bytes_done for task in self._running.values()}

    def idle_workers(self, prefers_gpu: bool) -> dict[str, str]:
        """Those that may run a stage, each with the device that it is to use."""
        self._look()
        live = {address: worker for address, worker in self._workers.items() if worker["status"] == "running"}
        devices = self._gpu_workers.assign(self._client, live, prefers_gpu, self._replace)
        return {address: device for address, device in devices.items() if address not in self._running}

    def submit(self, worker: str, attempt: ShardAttempt) -> None:
        # Tied to one idle worker: Dask blames a death on every task queued there, started or not.
        future = self._client.submit(
            run_shard, parameters={"attempt": attempt}, workers=[worker], return_type="state", pure=False
        )
        future.add_done_callback(lambda _: self._woken.set())
        self._running[worker] = _Running(attempt, future)

    def wait(self) -> list[AttemptResult]:
        """The tasks that have ended; after a moment, perhaps none."""
        self._woken.wait(_POLL_SECONDS)
        self._woken.clear()
        results = []
        for worker, task in list(self._running.items()):
            if ended := self._ending(worker, task):
                # A future that is still held would run again when its worker dies.
                self._running.pop(worker).future.release()
                results.append(ended)
        return results

    def close(self) -> None:
        with contextlib.suppress(OSError, ShardwiseError):
            self._look()
            for worker, task in self._running.items():
                task.future.cancel()
                self._replace(worker)
                self._mark_crashed(task, "the run stopped")
            self._flush([worker for worker in self._workers if worker not in self._running])

    def _look(self) -> None:
        self._check()
        try:
            workers = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
        except (OSError, AttributeError) as error:  # a closed client has no scheduler
            self._check()
            raise ShardwiseError(f"Lost the Dask scheduler ({error}). Run again to resume.") from None
        self._replaced &= workers.keys()
        self._workers = {address: workers[address] for address in workers.keys() - self._replaced}
        now = time.monotonic()
        if any(worker["status"] == "running" for worker in self._workers.values()):
            self._last_had_workers = now
        elif now - self._last_had_workers > _WAIT_FOR_A_WORKER:
            raise ShardwiseError(
                f"The Dask cluster has had no worker for {_WAIT_FOR_A_WORKER} seconds. "
                "Run again with --verbose to see why they do not start."
            )
        for address, task in self._running.items():
            if address not in self._workers:
                task.missing_since = task.missing_since or now
                continue
            metrics = self._workers[address]["metrics"]
            task.peak_memory = max(task.peak_memory or 0, metrics.get("memory", 0))
            seen = metrics.get(PROGRESS_METRIC, {})
            if seen.get("folder") == task.attempt.folder and seen["steps"] != task.steps:
                task.steps, task.bytes_done, task.last_progress = seen["steps"], seen["bytes"], now

    def _ending(self, worker: str, task: _Running) -> AttemptResult | None:
        now = time.monotonic()
        if task.future.status == "finished":
            with contextlib.suppress(TimeoutError):  # its worker died just now, with the result
                return self._collect(worker, task, task.future.result(timeout=2))
        elif task.future.status == "error":
            error = task.future.exception()
            if isinstance(error, KilledWorker):
                return self._died(task, inquire(self._client, worker, task.peak_memory))
            self._check()
            return AttemptResult(task.attempt, ShardwiseError(f"The task could not run: {error!r}"))
        if task.missing_since and now - task.missing_since > 1:
            killed = was_killed(self._client, task.future.key)
            task.future.cancel()
            if killed:
                return self._died(task, inquire(self._client, worker, task.peak_memory))
            return AttemptResult(task.attempt, None)
        if now - task.last_progress > self._timeout:
            task.future.cancel()
            self._replace(worker)
            cause = f"timed out (no progress for {self._timeout:g} s)"
            return self._died(task, Death("timeout", cause, task.peak_memory))
        return None

    def _collect(self, worker: str, task: _Running, state: Any) -> AttemptResult:
        outcome = state.result(raise_on_failure=False)
        if isinstance(outcome, Report):
            if outcome.bloated:
                self._flush([worker])
                self._replace(worker)
            return AttemptResult(task.attempt, outcome.result, outcome.peak_memory)
        if isinstance(outcome, OutOfMemory):
            self._flush([worker])
            self._replace(worker)
            cause, peak_memory = outcome.args
            return AttemptResult(task.attempt, Death("memory", cause, peak_memory), peak_memory)
        error = outcome if isinstance(outcome, ShardwiseError) else ShardwiseError(repr(outcome))
        return AttemptResult(task.attempt, error, task.peak_memory)

    def _died(self, task: _Running, death: Death) -> AttemptResult:
        self._mark_crashed(task, death.cause)
        return AttemptResult(task.attempt, death, death.peak_memory)

    def _mark_crashed(self, task: _Running, cause: str) -> None:
        prefect_api.mark_crashed(run_shard, task.future.task_run_id, task.attempt.name, cause)  # type: ignore[attr-defined]

    def _flush(self, workers: list[str]) -> None:
        if workers:
            with contextlib.suppress(OSError, KeyError):
                # On the worker's event loop itself, Prefect would not wait for the sending.
                self._client.run(asyncio.to_thread, prefect_api.flush, workers=workers, on_error="ignore")

    def _replace(self, worker: str) -> None:
        if nanny := self._workers.get(worker, {}).get("nanny"):
            self._replaced.add(worker)
            with contextlib.suppress(OSError, KeyError):
                self._client.run(kill_worker, workers=[worker], nanny=bool(nanny), on_error="ignore")
