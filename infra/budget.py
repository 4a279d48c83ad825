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

# The driver keeps some arrays and a few packed copies of the list of files. A worker keeps half as much.
_BYTES_PER_FILE = 240
_BYTES_PER_COPY = 1000  # For a source that is copied to the work folder.
_COPIES_OF_THE_LIST = 4
# `_OVERHEAD` already includes this much for the list of files.
_ROOM_FOR_FILES = 55 * MB
# A longer list may take this much from the workers before it raises the smallest budget that is accepted.
_TAKEN_FROM_WORKERS = 35 * MB
# Listing comes before the other processes start, and `curate` unpacks its manifest after they have ended.
_DRIVER_ALONE = 250 * MB
_MANIFEST_BYTES_PER_FILE = 1900
_LISTING_BYTES_PER_FILE = 500

# A Prefect task costs a quarter of a CPU second, which would dominate the time of a smaller shard.
_SMALLEST_SHARD = 16 * MB
_LARGEST_SHARD = 512 * MB


@dataclass(frozen=True)
class Budget:
    """How the memory of a run is divided. All sizes are in bytes."""

    memory: int
    workers: int
    worker_memory: int
    shard_size: int | None = None  # set by the user
    resident: int = 0  # what the steps' libraries and models take of each worker's memory
    gpus: tuple[str, ...] = ()  # each GPU goes to one worker, which also gets more memory
    driver: int = 0  # what the list of files takes in the driver, beyond the usual overhead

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


@dataclass(frozen=True)
class FileList:
    """The input files, as far as memory is concerned."""

    count: int = 0
    packed_bytes: int = 0
    copied: int = 0  # How many of them cannot be read in place.

    @property
    def in_driver(self) -> int:
        size = self.count * _BYTES_PER_FILE + self.packed_bytes * _COPIES_OF_THE_LIST
        return max(0, size + self.copied * _BYTES_PER_COPY - _ROOM_FOR_FILES)

    @property
    def in_worker(self) -> int:
        return max(0, self.in_driver - _TAKEN_FROM_WORKERS) // 2


_NO_FILES = FileList()


def floor(workers: int, resident: int = 0, driver: int = 0) -> int:
    """The smallest budget on which this many workers can run. The other arguments are as in `Budget`."""
    return (
        _OVERHEAD
        + max(0, driver - _TAKEN_FROM_WORKERS)
        + workers * (_SMALLEST_WORKER + resident + _OVERSHOOT)
    )


def plan_budget(
    memory: int | None,
    workers: int | None,
    shard_size: int | None,
    input_size: int,
    resident: int = 0,
    files: FileList = _NO_FILES,
) -> Budget:
    """Choose what the user has left open, and raise InputError if the memory is not enough."""
    total, driver = _budget_or_default(memory), files.in_driver
    resident += files.in_worker
    least = max(floor(workers or 1, resident, driver), _DRIVER_ALONE + files.count * _MANIFEST_BYTES_PER_FILE)
    if total < least:
        given = f"{_budget_description(memory)} is {format_at_most(total)}"
        problem = f"{given}, below the floor of {format_at_least(least)}"
        many = f" with {files.count:,} files" if files.in_worker else ""
        if workers and workers > 1:
            raise InputError(f"{problem} for {workers} workers{many}. Raise --memory or lower --workers.")
        raise InputError(f"{problem} for a run{many}. Raise --memory.")
    shared = total - _OVERHEAD - driver
    if workers is None:
        affordable = shared // (_PREFERRED_WORKER + resident + _OVERSHOOT)
        useful = math.ceil(input_size / (shard_size or _SMALLEST_SHARD))
        workers = max(1, min(usable_cores(), affordable, useful))
    return Budget(total, workers, shared // workers - _OVERSHOOT, shard_size, resident, driver=driver)


def most_files_listed(memory: int | None) -> int:
    """How many files the driver can list within this budget.

    A run can handle far fewer. Listing them all first lets the error say how much memory they need.
    """
    return (max(_budget_or_default(memory), floor(1)) - _DRIVER_ALONE) // _LISTING_BYTES_PER_FILE


def too_many_files(memory: int | None) -> InputError:
    return InputError(
        f"{_budget_description(memory)} is {format_at_most(_budget_or_default(memory))}, too little even to "
        f"list the inputs, which have over {most_files_listed(memory):,} files. "
        "Raise --memory by about 2GB for each million files."
    )


def _budget_or_default(memory: int | None) -> int:
    return memory or int(0.75 * free_memory())


def _budget_description(memory: int | None) -> str:
    return "The memory budget" if memory else "The default memory budget, 75% of what is free,"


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
