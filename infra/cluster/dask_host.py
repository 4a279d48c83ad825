"""The process that holds a run's Dask scheduler and nannies.

It is separate from the driver so that nothing delays a nanny that must kill a worker, Dask's global settings
stay out of the caller's process, and workers never import the caller's main script.
"""

import asyncio
import logging
import multiprocessing.forkserver
import os
import sys
from pathlib import Path
from typing import Any

from .gpus import GPU_RESIDENT, describe_error
from .sidecar import tell_driver

_SETTINGS = {
    # One death is reported at once, rather than after the task has killed four workers.
    "distributed.scheduler.allowed-failures": 0,
    # A worker that holds the GIL misses heartbeats; the pool times tasks out instead.
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    # By default a worker that is slow to come back is given up for good.
    "distributed.deploy.lost-worker-timeout": "24h",
    # Workers hold no Dask data to spill, and a paused one would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": 1.0,
    "distributed.worker.multiprocessing-method": "forkserver",
    "distributed.worker.daemon": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.tick.limit": "1h",
}
# Where RMM is installed, one of Dask's default metrics asks it about the device, which initialises CUDA.
_CPU_OPTIONS: dict[str, Any] = {"metrics": {}}
_GPU_OPTIONS: dict[str, Any] = {
    "data": {},  # Nothing may spill from a device into the host's memory budget.
    "rmm_pool_size": "256MiB",  # It starts small and grows, as batches are sized by the memory outside it.
    "rmm_managed_memory": False,  # Managed memory would page into the host's budget rather than run out.
    "rmm_allocator_external_lib_list": ["cupy", "torch"],
}


async def serve(folder: Path, workers: int, memory_limit: int, gpus: list[str]) -> None:
    """Run a cluster of `workers` workers. One for each of `gpus` has that GPU, and the others have none."""
    import dask.config
    from distributed import LocalCluster

    from .dask_internals import NO_MESSAGE_LOG, ReportingNanny

    nanny_options: dict[str, Any] = {
        "host": "127.0.0.1",
        "local_directory": str(folder),
        "silence_logs": logging.WARNING,
    }
    options = nanny_options | {
        "threads_per_worker": 1,
        "worker_class": ReportingNanny,
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "asynchronous": True,
    }
    if gpus:
        try:
            from dask_cuda import LocalCUDACluster

            cluster = await LocalCUDACluster(
                CUDA_VISIBLE_DEVICES=gpus, memory_limit=memory_limit + GPU_RESIDENT, **_GPU_OPTIONS, **options
            )
            dask.config.set(NO_MESSAGE_LOG)
            nanny_options.update(nthreads=1, memory_limit=memory_limit, **_CPU_OPTIONS)
            address, without_gpu = cluster.scheduler_address, workers - len(gpus)
            cpu_workers = [ReportingNanny(address, **nanny_options) for _ in range(without_gpu)]
            # The cluster's own workers are awaited too, since it does not report one that fails to start.
            await asyncio.gather(*cluster.workers.values(), *cpu_workers)
        except Exception as error:
            tell_driver(folder, "failure", describe_error(error))
            raise
    else:
        cluster = await LocalCluster(n_workers=0, memory_limit=memory_limit, **_CPU_OPTIONS, **options)
        dask.config.set(NO_MESSAGE_LOG)
        tell_driver(folder, "listening", cluster.scheduler_address)
        cluster.scale(workers)
        await cluster
    tell_driver(folder, "ready", cluster.scheduler_address)
    await asyncio.Event().wait()


def main(folder: Path, workers: str, memory_limit: str, gpus: str, preload: str) -> None:
    if not gpus:  # Dask would watch the GPUs, from the moment that it is imported.
        os.environ["DASK_DISTRIBUTED__DIAGNOSTICS__NVML"] = "False"

    # Workers fork from a process that has imported and compiled everything, so they restart in a moment.
    multiprocessing.forkserver.set_forkserver_preload([preload])
    multiprocessing.forkserver.ensure_running()

    if not gpus:  # Dask would load pandas for its shuffles, which no run uses.
        sys.modules["pandas"] = None  # type: ignore[assignment]

    import dask.config

    dask.config.set(_SETTINGS)
    asyncio.run(serve(folder, int(workers), int(memory_limit), gpus.split()))
