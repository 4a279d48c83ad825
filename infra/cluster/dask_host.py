"""The process that holds a run's Dask scheduler and nannies.

It is not the driver, so that nothing delays a nanny's kill, Dask's global settings stay out of the
caller's process, and workers never import the caller's main script.
"""

import asyncio
import logging
import multiprocessing.forkserver
import sys
from pathlib import Path
from typing import Any

from .gpus import GPU_RESIDENT, describe
from .sidecar import attach

# The pool grows on demand. It starts small, as batches are sized by what the driver says is free.
_FIRST_POOL = "256MiB"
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
    "distributed.worker.memory.monitor-interval": "20ms",
    "distributed.worker.multiprocessing-method": "forkserver",
    "distributed.worker.daemon": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.tick.limit": "1h",
}


async def serve(folder: Path, workers: int, memory_limit: int, gpus: list[str]) -> None:
    """Of the workers, one for each of `gpus` has that GPU."""
    from distributed import LocalCluster

    from .deaths import ReportingNanny

    for_workers: dict[str, Any] = {
        "host": "127.0.0.1",
        "local_directory": str(folder),
        "silence_logs": logging.WARNING,
    }
    options = for_workers | {
        "threads_per_worker": 1,
        "worker_class": ReportingNanny,
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "asynchronous": True,
    }
    try:
        if gpus:
            cluster = await _cuda_cluster(gpus, memory_limit, options)
            others = [
                ReportingNanny(
                    cluster.scheduler_address, nthreads=1, memory_limit=memory_limit, **for_workers
                )
                for _ in range(workers - len(gpus))
            ]
            # Its own too, as the cluster keeps quiet about a worker that could not start.
            await asyncio.gather(*cluster.workers.values(), *others)
        else:
            cluster = await LocalCluster(n_workers=0, memory_limit=memory_limit, **options)
            cluster.scale(workers)
            await cluster
    except Exception as error:
        if gpus:
            _announce(folder / "gpu_failure", describe(error))
        raise
    _announce(folder / "address", cluster.scheduler_address)
    await asyncio.Event().wait()


def _cuda_cluster(gpus: list[str], memory_limit: int, options: dict[str, Any]) -> Any:
    from dask_cuda import LocalCUDACluster

    return LocalCUDACluster(
        CUDA_VISIBLE_DEVICES=gpus,
        memory_limit=memory_limit + GPU_RESIDENT,
        data={},  # nothing may spill from a device into the budget
        rmm_pool_size=_FIRST_POOL,
        rmm_managed_memory=False,  # it would page into the budget rather than run out
        rmm_allocator_external_lib_list=["cupy", "torch"],
        **options,
    )


def _announce(file: Path, text: str) -> None:
    file.with_suffix(".partial").write_text(text)
    file.with_suffix(".partial").rename(file)


def main() -> None:
    folder, (workers, memory_limit, gpus, *preload) = attach()
    # Workers fork from a process that has imported and compiled everything, so they restart in a moment.
    multiprocessing.forkserver.set_forkserver_preload(preload)
    multiprocessing.forkserver.ensure_running()

    if not gpus:  # Dask would load pandas for its shuffles, which no run uses
        sys.modules["pandas"] = None  # type: ignore[assignment]

    import dask.config

    dask.config.set(_SETTINGS)
    asyncio.run(serve(folder, int(workers), int(memory_limit), gpus.split()))


if __name__ == "__main__":
    main()
