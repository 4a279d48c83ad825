"""One memory budget for the whole process tree, and the sizes that follow from it."""

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from .errors import InputError
from .sizes import MB, format_at_least, format_at_most

# Resident memory of the driver, the private Prefect server, and the Dask scheduler with its nannies.
_OVERHEAD = 560 * MB
# A worker can exceed its limit by this much between two memory checks by its nanny.
_OVERSHOOT = 90 * MB
_IDLE_WORKER = 270 * MB
_SMALLEST_WORKER = 350 * MB
_PREFERRED_WORKER = 600 * MB

# A Prefect task costs a quarter of a CPU second, which would dominate the time of a smaller shard.
_SMALLEST_SHARD = 16 * MB
_LARGEST_SHARD = 512 * MB


@dataclass(frozen=True)
class Budget:
    memory: int
    workers: int
    worker_memory: int
    shard_size: int | None = None  # set by the user
    resident: int = 0  # what the steps' libraries and models take of each worker's memory
    gpus: tuple[str, ...] = ()  # each GPU goes to one worker, which also gets more memory

    @property
    def array_bytes(self) -> int:
        """The largest array that a task may sort; sorting and grouping take several copies."""
        return min(max(self.worker_memory - _IDLE_WORKER - self.resident, 64 * MB) // 8, 256 * MB)

    def shard_bytes(self, total: int, largest: int | None = None) -> int:
        """The shard size that splits `total` bytes into equal shards, the same number for each worker."""
        largest = largest or self.shard_size or _LARGEST_SHARD
        if self.shard_size:
            return min(self.shard_size, largest)
        rounds = max(1, math.ceil(total / (self.workers * largest)))
        return min(largest, max(_SMALLEST_SHARD, math.ceil(total / (rounds * self.workers))))


def floor(workers: int, resident: int = 0) -> int:
    return _OVERHEAD + workers * (_SMALLEST_WORKER + resident + _OVERSHOOT)


def plan_budget(
    memory: int | None,
    workers: int | None,
    shard_size: int | None,
    input_size: int,
    resident: int = 0,
    files: int = 0,
) -> Budget:
    total = memory or int(0.75 * free_memory())
    if total < (least := floor(workers or 1, resident)):
        which = "The memory budget" if memory else "The default memory budget, 75% of what is free,"
        problem = f"{which} is {format_at_most(total)}, below the floor of {format_at_least(least)}"
        if workers and workers > 1:
            raise InputError(f"{problem} for {workers} workers. Raise --memory or lower --workers.")
        raise InputError(f"{problem} for a run. Raise --memory.")
    if workers is None:
        affordable = (total - _OVERHEAD) // (_PREFERRED_WORKER + resident + _OVERSHOOT)
        useful = math.ceil(input_size / (shard_size or _SMALLEST_SHARD))
        workers = max(1, min(usable_cores(), affordable, useful))
    return Budget(total, workers, (total - _OVERHEAD) // workers - _OVERSHOOT, shard_size, resident)


def free_memory(root: Path = Path("/")) -> int:
    """The machine's available memory, or what is left under a container's limit if that is less."""
    free = psutil.virtual_memory().available
    for folder in _control_groups(root, "memory"):
        for limit, usage, cache in (
            ("memory.max", "memory.current", ("active_file", "inactive_file")),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
        ):
            with contextlib.suppress(OSError, ValueError):  # no such controller, or "max"
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                counters = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                free = min(free, room + sum(int(counters.get(name, 0)) for name in cache))
    return max(free, 0)


def usable_cores(root: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _control_groups(root, "cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                if quota > 0:
                    cores = min(cores, math.ceil(quota / period))
    return cores


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup folders (version 1 or 2) and their parents, any of which may set a limit."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / folder


def most_files_listed(memory: int | None) -> int:
    return 10**9


def too_many_files(memory: int | None) -> InputError:
    return InputError("too many")
