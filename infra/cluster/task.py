"""The worker's side: the one Prefect task that runs every shard of every stage."""

import contextlib
import functools
import gc
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from distributed import get_worker
from prefect import State, Task
from prefect.cache_policies import NO_CACHE

from ..attempts import OutOfMemory, ShardAttempt, TaskError
from ..shards import Result
from .gpus import free_pools

PROGRESS_METRIC = "shardwise"


@dataclass(frozen=True)
class Report:
    result: Result
    peak_memory: int
    bloated: bool  # the worker retains so much that it should be replaced


def _worth_retrying(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, TaskError)


def _run_shard(attempt: ShardAttempt) -> Report:
    worker, idle = get_worker(), _idle_memory() + attempt.resident
    steps = done = 0

    def progress(size: int) -> None:
        nonlocal steps, done
        steps, done = steps + 1, done + size

    # Heartbeats carry this to the scheduler, which is how the driver sees progress and hangs.
    worker.metrics[PROGRESS_METRIC] = lambda _: {"folder": attempt.folder, "steps": steps, "bytes": done}
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    try:
        result = attempt.run(progress)
    except BaseException as error:  # a plug-in's sys.exit() included
        failure = attempt.explain(error)
    else:
        limit = worker.memory_manager.memory_limit or 0
        bloated = bool(limit) and _retains(idle + (limit - idle) // 2)
        return Report(result, _peak_memory(), bloated)
    if isinstance(failure, OutOfMemory):
        failure = OutOfMemory(str(failure), _peak_memory())
        if attempt.device == "cuda":
            free_pools()
    # Raised out here, so that the frames which hold the memory are gone, and only plain text is pickled.
    raise failure


# Not a decorator: a function that its task hides from its module would be pickled by value, globals and all.
run_shard = Task(
    _run_shard,
    name="shard",
    task_run_name="{attempt.name}",
    retries=2,
    retry_delay_seconds=[0.5, 2],
    retry_condition_fn=_worth_retrying,
    cache_policy=NO_CACHE,
    persist_result=False,
)


def _resident() -> int:
    return psutil.Process().memory_info().rss


@functools.cache
def _idle_memory() -> int:
    return _resident()


def _retains(size: int) -> bool:
    if _resident() <= size:
        return False
    gc.collect()
    return _resident() > size


def _peak_memory() -> int:
    with contextlib.suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return _resident()
