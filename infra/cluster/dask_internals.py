"""Every use of a private or undocumented part of Dask. test_dask_internals.py notices when one changes.

The scheduler imports this module, so it must not import Prefect.
"""

import asyncio
import contextlib
import os
import pickle
import signal
import time
from collections.abc import Callable
from typing import Any

import cloudpickle
import psutil
from distributed import Client, Future, Nanny, Scheduler, get_worker

from ..attempts import Death

_EXIT_EVENT = "shardwise-worker-exit"
_MEMORY_KILL_EVENT = "worker-restart-memory"  # Dask's nanny logs this when it enforces the memory limit.
# Each connection would keep its last 1,000 messages, which are whole tasks. A scheduler sizes its store of
# events by the same setting, so it must be made before this applies.
NO_MESSAGE_LOG = {"distributed.admin.low-level-log-length": 0}

_FASTEST_GROWTH = 10e9  # The bytes a second by which a worker's memory is assumed to grow at most.
_SHORTEST_WAIT, _LONGEST_WAIT = 0.02, 0.25  # The seconds between two readings of a worker's memory.


class ReportingNanny(Nanny):
    """Tells the scheduler how its worker ended, which Dask only writes to a log.

    It also replaces Dask's periodic check of the worker's memory, which takes several percent of a core when
    made fifty times a second. This nanny reads the memory itself, less often while the worker is far below
    its limit, and calls Dask's check only to kill a worker that is over it.
    """

    _watched: psutil.Process | None = None

    def start_periodic_callbacks(self) -> None:
        if self.periodic_callbacks.pop("memory_monitor", None):
            self._watch_memory()
        super().start_periodic_callbacks()

    def _watch_memory(self) -> None:
        room = 0
        try:
            with contextlib.suppress(psutil.Error):
                if pid := self.pid:
                    if self._watched is None or self._watched.pid != pid:
                        self._watched = psutil.Process(pid)
                    room = (self.memory_manager.memory_limit or 0) - self._watched.memory_info().rss
            if room < 0:
                self.memory_manager.memory_monitor(self)
        finally:
            wait = min(max(room / _FASTEST_GROWTH, _SHORTEST_WAIT), _LONGEST_WAIT)
            asyncio.get_running_loop().call_later(wait, self._watch_memory)

    async def _on_worker_exit(self, exitcode: int) -> None:
        self.log_event(_EXIT_EVENT, {"worker": self.worker_address, "status": exitcode})
        await super()._on_worker_exit(exitcode)


def list_workers(client: Client) -> dict[str, Any]:
    """Unlike `scheduler_info`, which would return its last answer, this raises if the scheduler is gone."""
    return client.sync(client.scheduler.identity, n_workers=-1)["workers"]


def submit_pickled(client: Client, worker: str, call: Callable[[], Any]) -> Future:
    """Send a call as bytes that only the worker unpickles.

    The scheduler unpickles every task. Given the call itself, it would import Prefect and all of Shardwise,
    which takes seconds of start-up and 150 MB of the budget.
    """
    return client.submit(_run_pickled, cloudpickle.dumps(call), workers=[worker], pure=False)


def _run_pickled(call: bytes) -> Any:
    return pickle.loads(call)()


def add_to_heartbeats(name: str, read: Callable[[], object]) -> None:
    """On a worker: make the latest value of `read` appear among its metrics in `list_workers`."""
    get_worker().metrics[name] = lambda _: read()


def started_by_dask_cuda() -> bool:
    return any(type(plugin).__module__.startswith("dask_cuda.") for plugin in get_worker().plugins.values())


def kill_worker(dask_worker: Nanny) -> None:
    """Run this on a nanny, which then starts a fresh worker. Dask's own restart waits for a hung task."""
    if dask_worker.pid:
        with contextlib.suppress(ProcessLookupError):
            os.kill(dask_worker.pid, signal.SIGKILL)


def count_deaths(key: Any, dask_scheduler: Scheduler) -> int:
    """Run this on the scheduler to learn how many workers died while they had the task."""
    return dask_scheduler.tasks[key].suspicious if key in dask_scheduler.tasks else 0


def explain_death(client: Client, worker: str, last_seen_memory: int | None) -> Death:
    for _ in range(40):  # The nanny's event can arrive just after the scheduler reports the death.
        for _, event in client.get_events(_MEMORY_KILL_EVENT):
            if event["worker"] == worker:
                return Death("memory", "out of memory (stopped at the worker's limit)", event["rss"])
        for _, event in client.get_events(_EXIT_EVENT):
            if event["worker"] == worker:
                return Death("crash", _describe_exit(event["status"]), last_seen_memory)
        time.sleep(0.05)
    return Death("crash", "the worker vanished", last_seen_memory)


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"the worker exited with status {status}"
    name = {known.value: known.name for known in signal.Signals}.get(-status, f"signal {-status}")
    return "segmentation fault (SIGSEGV)" if name == "SIGSEGV" else f"killed by {name}"
