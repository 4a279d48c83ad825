"""Why a worker or its task died."""

import contextlib
import os
import signal
import time
from typing import Any

from distributed import Client, Nanny, Scheduler

from ..attempts import Death

_EXITS = "shardwise-worker-exit"
_MEMORY_KILLS = "worker-restart-memory"


class ReportingNanny(Nanny):
    """Tells the scheduler how its worker ended, which Dask only writes to a log."""

    async def _on_worker_exit(self, exitcode: int) -> None:
        self.log_event(_EXITS, {"worker": self.worker_address, "status": exitcode})
        await super()._on_worker_exit(exitcode)


def kill_worker(dask_worker: Nanny) -> None:
    """Run on a nanny, which then starts a fresh worker. Dask's own restart waits for a hung task."""
    if dask_worker.pid:
        with contextlib.suppress(ProcessLookupError):
            os.kill(dask_worker.pid, signal.SIGKILL)


def was_killed(client: Client, task: object) -> bool:
    """Whether a task's worker died under it. A scheduler that is not ours says so only at the fourth time."""
    return bool(client.run_on_scheduler(_deaths_of, task))


def _deaths_of(task: Any, dask_scheduler: Scheduler) -> int:
    return dask_scheduler.tasks[task].suspicious if task in dask_scheduler.tasks else 0


def inquire(client: Client, worker: str, last_seen_memory: int | None) -> Death:
    for _ in range(40):  # the nanny's word can arrive just after the scheduler's
        for _, event in client.get_events(_MEMORY_KILLS):
            if event["worker"] == worker:
                return Death("memory", "out of memory (stopped at the worker's limit)", event["rss"])
        for _, event in client.get_events(_EXITS):
            if event["worker"] == worker:
                return Death("crash", _describe(event["status"]), last_seen_memory)
        time.sleep(0.05)
    return Death("crash", "the worker vanished", last_seen_memory)


def _describe(status: int) -> str:
    if status >= 0:
        return f"the worker exited with status {status}"
    try:
        name = signal.Signals(-status).name
    except ValueError:
        name = f"signal {-status}"
    return "segmentation fault (SIGSEGV)" if name == "SIGSEGV" else f"killed by {name}"
