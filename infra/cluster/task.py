"""The worker's side: the one Prefect task that runs every shard of every stage."""

import contextlib
import functools
import gc
import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import UUID

import psutil
from prefect import State, Task
from prefect.cache_policies import NO_CACHE
from prefect.task_engine import run_task_sync

from ..attempts import Death, ShardAttempt, TaskError
from ..errors import ShardwiseError
from ..shards import ShardResult
from .dask_internals import add_to_heartbeats
from .flow_context import call_in_flow
from .gpus import describe_error, free_pools

PROGRESS_METRIC = "shardwise"

_DEVICE_ERROR = re.compile(r"\bcu(da|blas|dnn|solver|sparse|fft)|nvrtc|AcceleratorError", re.IGNORECASE)


class OutOfMemory(ShardwiseError):
    """An allocation failed, but the worker is still alive. It carries the cause and the peak memory."""


class DeviceFault(ShardwiseError):
    """CUDA reported an error. Most spoil every later call of that process, so a retry needs another."""


@dataclass(frozen=True)
class TaskReport:
    result: ShardResult
    peak_memory: int
    needs_restart: bool  # The worker still holds over half of the memory that it had for tasks.


def _worth_retrying(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.result(raise_on_failure=False), TaskError)


def _run_shard(name: str, pickled: bytes, memory_limit: int | None) -> TaskReport:
    from ..compiling import watching_compiler  # The driver imports this module too, and needs no Numba.

    attempt: ShardAttempt = pickle.loads(pickled)
    idle = _resident_before_first_task() + attempt.resident
    updates = done = 0

    def progress(size: int) -> None:
        nonlocal updates, done
        updates, done = updates + 1, done + size

    def heartbeat() -> dict[str, object]:
        """This is how the driver sees progress, and notices a task that hangs."""
        return {"folder": attempt.folder, "updates": updates, "bytes": done, "compiling": is_compiling()}

    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # This resets Linux's record of the peak memory.
    try:
        with watching_compiler() as is_compiling:
            add_to_heartbeats(PROGRESS_METRIC, heartbeat)
            result = attempt.run(progress)
    except BaseException as error:  # This includes sys.exit() in a user's function.
        failure = attempt.explain(error)
        if attempt.device == "cuda" and isinstance(failure, TaskError):
            cause = describe_error(error)
            if _DEVICE_ERROR.search(cause):
                failure = DeviceFault(cause)
    else:
        needs_restart = _retains((idle + memory_limit) // 2) if memory_limit else False
        return TaskReport(result, _peak_memory(), needs_restart)
    if isinstance(failure, Death):
        failure = OutOfMemory(failure.cause, _peak_memory())
        if attempt.device == "cuda":
            free_pools()
    # Outside the `except` block, the frames that hold the memory are gone, and only plain text is pickled.
    raise failure


# With @task, the function's name would refer to the task, so it would be pickled by value with its globals.
run_shard = Task(
    _run_shard,
    name="shard",
    task_run_name="{name}",
    retries=2,
    retry_delay_seconds=[0.5, 2],
    retry_condition_fn=_worth_retrying,
    cache_policy=NO_CACHE,
    persist_result=False,
)


def run_in_flow(flow_context: bytes, task_run_id: UUID, parameters: dict[str, Any]) -> Any:
    """Run the task as part of a flow run, and return its state.

    prefect-dask's own `submit` makes the same call, but in a form that the scheduler would unpickle.
    """
    call = functools.partial(
        run_task_sync, run_shard, task_run_id, parameters=parameters, return_type="state"
    )
    return call_in_flow(flow_context, call)


def _resident() -> int:
    return psutil.Process().memory_info().rss


_resident_before_first_task = functools.cache(_resident)


def _retains(size: int) -> bool:
    """Whether the worker holds more than `size` bytes, even after collecting its garbage."""
    if _resident() > size:
        gc.collect()
    return _resident() > size


def _peak_memory() -> int:
    with contextlib.suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return _resident()
