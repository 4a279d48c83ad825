"""The worker's side: the one Prefect task that runs every shard of every stage."""

import contextlib
import errno
import functools
import gc
import hashlib
import logging
import pickle
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from distributed import get_worker
from prefect import State, Task
from prefect.cache_policies import NO_CACHE

from .. import storage
from ..errors import ShardwiseError
from ..shards import Job, Piece, Result, Span, Work
from .deaths import is_out_of_memory
from .gpus import free_pools

PROGRESS_METRIC = "shardwise"

logger = logging.getLogger(__name__)


class OutOfMemory(ShardwiseError):
    """An allocation failed, and the worker lives. Its arguments are the cause and the peak memory."""


class TaskError(ShardwiseError):
    """Something unforeseen, which may not happen a second time."""


@dataclass(frozen=True)
class Briefing:
    """A stage's function and what it was given. These grow with the corpus, so they travel as a file."""

    uri: str
    digest: str

    @classmethod
    def write(cls, folder: str, work: Work, given: Sequence[Piece]) -> "Briefing":
        content = pickle.dumps((work, given))
        briefing = cls(storage.join(folder, "briefing"), hashlib.sha256(content).hexdigest())
        with storage.Sink(briefing.uri) as sink:
            sink.write(content)
        return briefing


@functools.lru_cache(maxsize=1)
def _read(briefing: Briefing) -> tuple[Work, Sequence[Piece]]:
    try:
        content = storage.read_bytes(briefing.uri)
    except FileNotFoundError:
        raise ShardwiseError(
            f"A worker cannot see {briefing.uri}. The output and work folders must be on storage that "
            "all workers share, and must not be deleted during a run."
        ) from None
    # Being able to write to the work folder must not be enough to run code on a worker.
    if hashlib.sha256(content).hexdigest() != briefing.digest:
        raise ShardwiseError(f"{briefing.uri} was changed during the run. Run again.")
    return pickle.loads(content)


class Order:
    """One attempt at one shard. Not a dataclass, since Prefect would walk through all its spans."""

    def __init__(
        self,
        name: str,
        briefing: Briefing,
        spans: Sequence[Span],
        batch_bytes: int,
        folder: str,
        give_up: str | None,
        resident: int = 0,
        device: str = "cpu",
    ) -> None:
        self.name = name
        self.briefing = briefing
        self.spans = spans
        self.batch_bytes = batch_bytes
        self.folder = folder
        self.give_up = give_up
        self.resident = resident  # what a worker is meant to retain, such as a model
        self.device = device

    def carry_out(self, progress: Callable[[int], None]) -> Result:
        work, given = _read(self.briefing)
        job = Job(self.spans, self.batch_bytes, self.folder, given, self.give_up, progress, self.device)
        facts = work(job)
        return Result(job.folder, job.files, facts)


@dataclass(frozen=True)
class Report:
    result: Result
    peak_memory: int
    bloated: bool  # the worker retains so much that it should be replaced


def _worth_retrying(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, TaskError)


def _run_shard(order: Order) -> Report:
    worker, idle = get_worker(), _idle_memory() + order.resident
    steps = done = 0

    def progress(size: int) -> None:
        nonlocal steps, done
        steps, done = steps + 1, done + size

    # Heartbeats carry this to the scheduler, which is how the driver sees progress and hangs.
    worker.metrics[PROGRESS_METRIC] = lambda _: {"folder": order.folder, "steps": steps, "bytes": done}
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    try:
        result = order.carry_out(progress)
    except BaseException as error:  # a plug-in's sys.exit() included
        failure = _explain(error, order)
    else:
        limit = worker.memory_manager.memory_limit or 0
        bloated = bool(limit) and _retains(idle + (limit - idle) // 2)
        return Report(result, _peak_memory(), bloated)
    if isinstance(failure, OutOfMemory) and order.device == "cuda":
        free_pools()
    # Raised out here, so that the frames which hold the memory are gone, and only plain text is pickled.
    raise failure


# Not a decorator: a function that its task hides from its module would be pickled by value, globals and all.
run_shard = Task(
    _run_shard,
    name="shard",
    task_run_name="{order.name}",
    retries=2,
    retry_delay_seconds=[0.5, 2],
    retry_condition_fn=_worth_retrying,
    cache_policy=NO_CACHE,
    persist_result=False,
)


def _explain(error: BaseException, order: Order) -> ShardwiseError:
    if isinstance(error, ShardwiseError):
        return error.with_traceback(None)
    what = "".join(traceback.format_exception_only(error)).strip()[:1000]
    if is_out_of_memory(error):
        return OutOfMemory(f"out of memory ({what.splitlines()[0][:200]})", _peak_memory())
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return ShardwiseError(
            f"The disk is full: writing under {order.folder} failed ({error.strerror}). "
            "Free some space or choose another --work-dir, then run again."
        )
    if isinstance(error, PermissionError) and error.filename:  # trying again would not help
        return ShardwiseError(
            f"A worker cannot use {error.filename}: {error.strerror}. Allow it, and run again."
        )
    logger.error("%s failed", order.name, exc_info=error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return TaskError(f"{what} (raised in {place.name}, {place.filename} line {place.lineno})")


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
