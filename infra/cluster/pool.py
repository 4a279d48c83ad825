"""The driver's side: runs one task at a time on each worker, and reports how each task ended."""

import asyncio
import contextlib
import functools
import pickle
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
from distributed import Future, KilledWorker
from prefect.context import serialize_context

from ..attempts import AttemptResult, Death, ShardAttempt
from ..errors import ShardwiseError
from . import prefect_api
from .clock import AwakeClock
from .dask_internals import count_deaths, explain_death, kill_worker, list_workers, submit_pickled
from .gpu_workers import GpuWorkers
from .runner import flow_client
from .task import PROGRESS_METRIC, DeviceFault, OutOfMemory, TaskReport, run_in_flow, run_shard
from .ui_updates import UiUpdates

_POLL_SECONDS = 0.25
_WAIT_FOR_A_WORKER = 120


@dataclass
class _Running:
    attempt: ShardAttempt
    future: Future
    task_run_id: uuid.UUID
    last_progress: float
    updates: int = 0
    bytes_done: int = 0
    is_compiling: bool = False
    peak_memory: int | None = None
    missing_since: float | None = None


class Pool:
    """The `Executor` that runs shards on the Dask workers of the current flow.

    Dask blames a worker's death on every task queued there, started or not, so a task only ever goes to an
    idle worker. A worker is replaced when its task hangs, runs out of memory or meets a fault of its GPU, and
    when it retains too much.
    """

    def __init__(
        self, task_timeout: float, check: Callable[[], None], gpu_workers: GpuWorkers, ui: UiUpdates
    ) -> None:
        self._ui = ui
        self._clock = AwakeClock()
        self._client = flow_client()
        self._flow_context = cloudpickle.dumps(serialize_context())
        self._timeout = task_timeout
        self._check_services = check  # It raises when the Prefect server or the cluster has stopped.
        self._gpu_workers = gpu_workers
        self._running: dict[str, _Running] = {}
        self._replaced: set[str] = set()
        self._workers: dict[str, Any] = {}
        self._last_had_workers = self._clock.now()
        self._task_ended = threading.Event()

    @property
    def bytes_done(self) -> int:
        tasks = self._running.values()
        return sum(min(task.bytes_done, sum(span.size for span in task.attempt.spans)) for task in tasks)

    @property
    def is_compiling(self) -> bool:
        return any(task.is_compiling for task in self._running.values())

    def idle_workers(self, prefers_gpu: bool) -> dict[str, str]:
        self._refresh()
        live = {address: worker for address, worker in self._workers.items() if worker["status"] == "running"}
        devices = self._gpu_workers.assign(self._client, live, prefers_gpu, self._replace)
        return {address: device for address, device in devices.items() if address not in self._running}

    def submit(self, worker: str, attempt: ShardAttempt) -> None:
        run_id = uuid.uuid4()
        # The attempt goes as bytes, or Prefect would search all its spans for futures.
        limit = self._workers[worker]["memory_limit"]
        parameters = {"name": attempt.name, "pickled": pickle.dumps(attempt), "memory_limit": limit}
        call = functools.partial(run_in_flow, self._flow_context, run_id, parameters)
        future = submit_pickled(self._client, worker, call)
        future.add_done_callback(lambda _: self._task_ended.set())
        self._running[worker] = _Running(attempt, future, run_id, self._clock.now())

    def wait(self) -> list[AttemptResult]:
        self._task_ended.wait(_POLL_SECONDS)
        self._task_ended.clear()
        results = []
        for worker, task in list(self._running.items()):
            if ended := self._result_if_ended(worker, task):
                # A future that is still held would run again when its worker dies.
                self._running.pop(worker).future.release()
                results.append(ended)
        return results

    def close(self) -> None:
        with contextlib.suppress(OSError, ShardwiseError):
            self._refresh()
            for worker, task in self._running.items():
                task.future.cancel()
                self._replace(worker)
                self._mark_crashed(task, "the run stopped")
            self._flush([worker for worker in self._workers if worker not in self._running])

    def _refresh(self) -> None:
        self._check_services()
        try:
            workers = list_workers(self._client)
        except (OSError, AttributeError) as error:  # A closed client has no scheduler.
            self._check_services()
            raise ShardwiseError(f"Lost the Dask scheduler ({error}). Run again to resume.") from None
        self._replaced &= workers.keys()
        self._workers = {address: workers[address] for address in workers.keys() - self._replaced}
        now = self._clock.now()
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
            if seen.get("folder") != task.attempt.folder:
                continue
            task.is_compiling = seen["compiling"]
            if seen["updates"] != task.updates:
                task.updates, task.bytes_done, task.last_progress = seen["updates"], seen["bytes"], now

    def _result_if_ended(self, worker: str, task: _Running) -> AttemptResult | None:
        now = self._clock.now()
        if task.future.status == "finished":
            with contextlib.suppress(TimeoutError):  # The worker just died, and the result with it.
                return self._collect(worker, task, task.future.result(timeout=2))
        elif task.future.status == "error":
            error = task.future.exception()
            if isinstance(error, KilledWorker):
                return self._died(task, explain_death(self._client, worker, task.peak_memory))
            self._check_services()
            return AttemptResult(task.attempt, ShardwiseError(f"The task could not run: {error!r}"))
        if task.missing_since and now - task.missing_since > 1:
            # A scheduler with default settings raises KilledWorker only at the fourth death.
            killed = self._client.run_on_scheduler(count_deaths, task.future.key)
            task.future.cancel()
            if killed:
                return self._died(task, explain_death(self._client, worker, task.peak_memory))
            return AttemptResult(task.attempt, None)
        if now - task.last_progress > self._timeout:
            task.future.cancel()
            self._replace(worker)
            cause = f"timed out (no progress for {self._timeout:g} s)"
            return self._died(task, Death("timeout", cause, task.peak_memory))
        return None

    def _collect(self, worker: str, task: _Running, state: Any) -> AttemptResult:
        outcome = state.result(raise_on_failure=False)
        retains = isinstance(outcome, TaskReport) and outcome.needs_restart
        if retains or isinstance(outcome, OutOfMemory | DeviceFault):
            self._flush([worker])
            self._replace(worker)
        if isinstance(outcome, DeviceFault):
            try:
                self._gpu_workers.faulted(worker, str(outcome))
            except ShardwiseError as refusal:
                return AttemptResult(task.attempt, refusal)
            return AttemptResult(task.attempt, None)  # Its records are not to blame, so it is not split.
        if isinstance(outcome, TaskReport):
            return AttemptResult(task.attempt, outcome.result, outcome.peak_memory)
        if isinstance(outcome, OutOfMemory):
            cause, peak_memory = outcome.args
            return AttemptResult(task.attempt, Death("memory", cause, peak_memory), peak_memory)
        error = outcome if isinstance(outcome, ShardwiseError) else ShardwiseError(repr(outcome))
        return AttemptResult(task.attempt, error, task.peak_memory)

    def _died(self, task: _Running, death: Death) -> AttemptResult:
        self._mark_crashed(task, death.cause)
        return AttemptResult(task.attempt, death, death.peak_memory)

    def _mark_crashed(self, task: _Running, cause: str) -> None:
        self._ui.send(lambda: prefect_api.mark_crashed(run_shard, task.task_run_id, task.attempt.name, cause))

    def _flush(self, workers: list[str]) -> None:
        if workers:
            with contextlib.suppress(OSError, KeyError):
                # This needs a thread: on the worker's event loop, Prefect would not wait until all is sent.
                self._client.run(asyncio.to_thread, prefect_api.flush, workers=workers, on_error="ignore")

    def _replace(self, worker: str) -> None:
        if self._workers.get(worker, {}).get("nanny"):
            self._replaced.add(worker)
            with contextlib.suppress(OSError, KeyError):
                self._client.run(kill_worker, workers=[worker], nanny=True, on_error="ignore")
