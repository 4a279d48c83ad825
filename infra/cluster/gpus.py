"""This machine's GPUs: which a run may use, and what their workers take of the memory budget."""

import contextlib
import gc
import importlib.util
import itertools
import math
import os
import sys
from collections.abc import Callable
from dataclasses import replace

from ..budget import Budget, floor, plan_budget
from ..errors import InputError, ShardwiseError
from ..sizes import MB, format_size

# Extra host memory for each GPU worker (a CUDA context, cuDF, CuPy and torch) and for the scheduler's process
# (dask-cuda and RMM). Both are allowances, not measurements.
GPU_RESIDENT = 3000 * MB
_SCHEDULER_RESIDENT = 300 * MB

_PACKAGES = ("dask_cuda", "dask_cudf", "cupy", "torch", "pynvml")
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")  # WSL has the second.
_INSTALL = "Install Shardwise with its cuda13 extra, or with cuda12 for a V100 or if nvidia-smi shows CUDA 12"


def with_gpus(
    budget: Budget, required: bool, workers: int | None, input_size: int, warn: Callable[[str], None]
) -> Budget:
    """Give a GPU to as many workers as can have one. If GPUs are `required`, there are no other workers."""
    visible = gpus = _usable(required, warn)[:workers]

    def remaining(count: int) -> int:
        return budget.memory - budget.driver - _SCHEDULER_RESIDENT - count * GPU_RESIDENT

    def shortfall(count: int) -> int:
        return floor(count if required else workers or count, budget.resident) - remaining(count)

    while gpus and shortfall(len(gpus)) > 0:
        gpus = gpus[:-1]
    if gpus != visible:
        enough = math.ceil((budget.memory + shortfall(len(visible))) / (100 * MB)) / 10
        text = (
            f"memory budget of {format_size(budget.memory)} has room for {len(gpus)} of {len(visible)} GPU "
            f"workers. Raise --memory to {enough:g}GB"
        )
        if required and not gpus:
            raise InputError(f"The {text}, or use --device cpu.")
        warn(f"the {text}")
    if not gpus:
        return budget

    def plan(count: int | None) -> Budget:
        return plan_budget(remaining(len(gpus)), count, budget.shard_size, input_size, budget.resident)

    count = len(gpus) if required else workers or max(len(gpus), plan(None).workers)
    return replace(plan(count), memory=budget.memory, driver=budget.driver, gpus=gpus)


def _usable(required: bool, warn: Callable[[str], None]) -> tuple[str, ...]:
    if missing := [name for name in _PACKAGES if not importlib.util.find_spec(name)]:
        if required:
            raise InputError(
                f"--device cuda needs {', '.join(missing)}. {_INSTALL}; with no NVIDIA GPU, use --device cpu."
            )
        if any(map(os.path.exists, _DRIVER_FILES)) and _visible(1):
            warn(f"this machine's GPU is not used, for lack of {missing[0]}. {_INSTALL}")
        return ()

    # NVML, unlike CUDA, can be asked without creating a context in this process.
    import pynvml

    gpus: tuple[str, ...] = ()
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
        pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        cause = f"NVIDIA's driver does not answer ({error})"
        if not required and any(map(os.path.exists, _DRIVER_FILES)):
            warn(f"no GPU is used: {cause}")
    else:
        gpus = _visible(count)
        cause = "CUDA_VISIBLE_DEVICES hides them all" if count else "NVIDIA's driver sees none"
    if required and not gpus:
        raise InputError(
            f"--device cuda found no GPU: {cause}. Check nvidia-smi (a container needs --gpus all), "
            "or use --device cpu."
        )
    return gpus


def _visible(count: int) -> tuple[str, ...]:
    """Read CUDA_VISIBLE_DEVICES as CUDA does: numbers or UUIDs, up to the first that names no GPU."""
    if (setting := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return tuple(map(str, range(count)))

    def exists(name: str) -> bool:
        return int(name) < count if name.isdecimal() else count > 0 and name.startswith(("GPU-", "MIG-"))

    return tuple(dict.fromkeys(itertools.takewhile(exists, map(str.strip, setting.split(",")))))


def describe_error(error: BaseException) -> str:
    """Describe an error's root cause in one line. CUDA's libraries and Dask often wrap the real error."""
    while error.__cause__:
        error = error.__cause__
    kind = "" if isinstance(error, ShardwiseError) else f"{type(error).__name__}: "
    return kind + " ".join(str(error).split())[:300].rstrip(".")


def free_pools() -> None:
    """Release device memory after it ran out. A worker that has a nanny is then replaced as well."""
    gc.collect()  # RMM's pool needs nothing more.
    with contextlib.suppress(Exception):  # The out-of-memory error is the one to report.
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()
