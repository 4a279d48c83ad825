"""The process that holds a run's Dask scheduler and nannies.

It is not the driver, so that nothing delays a nanny's kill, Dask's global settings stay out of the
caller's process, and workers never import the caller's main script.
"""

import asyncio
import logging
import multiprocessing.forkserver
from pathlib import Path

from .sidecar import attach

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


async def serve(folder: Path, workers: int, memory_limit: int) -> None:
    from distributed import LocalCluster

    from .deaths import ReportingNanny

    async with LocalCluster(
        n_workers=0,
        threads_per_worker=1,
        memory_limit=memory_limit,
        worker_class=ReportingNanny,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(folder),
        silence_logs=logging.WARNING,
        asynchronous=True,
    ) as cluster:
        cluster.scale(workers)
        await cluster
        (folder / "address.partial").write_text(cluster.scheduler_address)
        (folder / "address.partial").rename(folder / "address")
        await asyncio.Event().wait()


def main() -> None:
    folder, (workers, memory_limit, *preload) = attach()
    # Workers fork from a process that has imported and compiled everything, so they restart in a moment.
    multiprocessing.forkserver.set_forkserver_preload(preload)
    multiprocessing.forkserver.ensure_running()

    import dask.config

    dask.config.set(_SETTINGS)
    asyncio.run(serve(folder, int(workers), int(memory_limit)))


if __name__ == "__main__":
    main()
