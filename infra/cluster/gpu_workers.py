"""Which workers have a GPU that passed its probe, and so which workers a stage may use."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, KilledWorker

from ..errors import InputError, ShardwiseError
from .clock import AwakeClock
from .dask_internals import explain_death, started_by_dask_cuda, submit_pickled
from .gpus import describe_error

_PROBE_SECONDS = 300  # A first probe compiles kernels.
_RESTART_SECONDS = 120


@dataclass
class _Probe:
    future: Future
    nanny: str  # This identifies the GPU, as it stays the same when the worker is replaced.
    started: float
    missing_since: float | None = None


class GpuWorkers:
    """Runs `probe` on each new GPU worker before it gets work. Without a probe, no GPU is used.

    If the probe raises, crashes or hangs, that worker and its replacements do CPU work only. A stage that
    prefers a GPU waits for one that is being probed or restarted, and otherwise falls back to the CPU.
    A worker whose task meets a CUDA error is replaced and probed again, and its second error counts as a
    failed probe. If GPUs are `required`, every stage runs on them, and a failure stops the run.
    """

    def __init__(self, probe: Callable[[], None] | None, required: bool, warn: Callable[[str], None]) -> None:
        self._probe, self._required, self._warn = probe, required, warn
        self._devices: dict[str, str] = {}  # This and `_pending` are keyed by worker address.
        self._pending: dict[str, _Probe] = {}
        self._passed_nannies: set[str] = set()
        self._failed_nannies: set[str] = set()
        self._faulted_nannies: set[str] = set()
        self._nannies: dict[str, str] = {}  # By the address of each worker that has passed.
        self._no_gpu_since: float | None = None
        self._clock = AwakeClock()

    def assign(
        self, client: Client, workers: Mapping[str, Any], prefers_gpu: bool, replace: Callable[[str], None]
    ) -> dict[str, str]:
        """Return those of the live `workers` that may run a stage, each with the device to use."""
        if not self._probe:
            return dict.fromkeys(workers, "cpu")
        self._devices = {worker: device for worker, device in self._devices.items() if worker in workers}
        for worker in workers.keys() - self._devices.keys() - self._pending.keys():
            self._start_probe(client, worker, workers[worker])
        for worker in list(self._pending):
            self._poll_probe(client, worker, worker in workers, replace)
        on_cpu = dict.fromkeys(self._devices, "cpu")
        on_gpu = {worker: device for worker, device in self._devices.items() if device == "cuda"}
        if on_gpu:
            self._no_gpu_since = None
        if not (prefers_gpu or self._required):
            return on_cpu
        if on_gpu or self._pending or len(on_cpu) < max(len(workers), 1):
            return on_gpu
        if self._passed_nannies:  # A working GPU has left, so its worker is probably restarting.
            self._no_gpu_since = self._no_gpu_since or self._clock.now()
            if self._clock.now() - self._no_gpu_since < _RESTART_SECONDS:
                return {}
            self._passed_nannies.clear()
            self.give_up("GPU workers have left and not come back")
        if self._required:
            raise InputError(
                "--device cuda found no GPU worker on the cluster. Start some with `dask cuda worker`, "
                "or use --device cpu."
            )
        return on_cpu

    def faulted(self, worker: str, cause: str) -> None:
        """A task on this worker met a CUDA error. The caller replaces the worker, if it has a nanny."""
        nanny = self._nannies.pop(worker)
        self._devices[worker] = "cpu"
        if nanny == worker or nanny in self._faulted_nannies:
            self._fail(nanny, f"GPU worker {worker} keeps failing: {cause}")
        else:
            self._faulted_nannies.add(nanny)
            self._warn(f"GPU worker {worker} is replaced, and its shard runs again, after {cause}")

    def give_up(self, cause: str) -> None:
        if self._required:
            raise ShardwiseError(
                f"{cause}. Check that the cuda extra suits the driver, or run again with --device cpu."
            )
        self._warn(f"{cause}; falling back to other GPUs, or else to the CPU")

    def _start_probe(self, client: Client, worker: str, details: Mapping[str, Any]) -> None:
        if (nanny := details.get("nanny") or worker) in self._failed_nannies:
            self._devices[worker] = "cpu"
        else:
            # It is a task rather than a worker plug-in, so that a probe that kills its worker is reported.
            call = functools.partial(_run_probe, self._probe, bool(details["resources"].get("GPU")))
            self._pending[worker] = _Probe(submit_pickled(client, worker, call), nanny, self._clock.now())

    def _poll_probe(self, client: Client, worker: str, present: bool, replace: Callable[[str], None]) -> None:
        probe, now = self._pending[worker], self._clock.now()
        device = fault = None
        if probe.future.status == "finished" and present:
            with contextlib.suppress(TimeoutError):  # The worker just died, and its replacement is probed.
                device, fault = probe.future.result(timeout=2)
        elif probe.future.status == "error":
            error = probe.future.exception()
            died = isinstance(error, KilledWorker)
            fault = explain_death(client, worker, None).cause if died else repr(error)
        elif not present:
            probe.missing_since = probe.missing_since or now
            if now - probe.missing_since < 1:  # The scheduler may yet report that the probe killed it.
                return
        elif now - probe.started > _PROBE_SECONDS:
            fault = f"no answer in {_PROBE_SECONDS} seconds"
            replace(worker)
        else:
            return
        self._pending.pop(worker).future.cancel()
        if device:
            self._devices[worker] = device
        if device == "cuda":
            self._passed_nannies.add(probe.nanny)
            self._nannies[worker] = probe.nanny
        if fault:
            self._fail(probe.nanny, f"GPU worker {worker} failed its probe: {fault}")

    def _fail(self, nanny: str, cause: str) -> None:
        self._passed_nannies.discard(nanny)
        self._failed_nannies.add(nanny)
        self.give_up(cause)


def _run_probe(probe: Any, has_gpu_resource: bool) -> tuple[str, str | None]:
    """On a worker: return the device that it can use, and what is wrong with its GPU, if anything."""
    if not (has_gpu_resource or started_by_dask_cuda()):
        return "cpu", None
    try:
        probe()
    except Exception as error:
        return "cpu", describe_error(error)
    return "cuda", None
