"""Which workers have a GPU that passed its probe, and so which workers a stage may use."""

import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, KilledWorker, get_worker

from ..errors import InputError, ShardwiseError
from .deaths import inquire
from .gpus import describe

_PROBE_SECONDS = 300  # a first probe compiles kernels
_RESTART_SECONDS = 120


@dataclass
class _Probe:
    future: Future
    seat: str  # the worker's nanny, which stays the same when the worker is replaced
    started: float
    missing_since: float | None = None


class GpuWorkers:
    def __init__(
        self,
        probe: Callable[[], None] | None = None,
        required: bool = False,
        warn: Callable[[str], None] = lambda text: None,
    ) -> None:
        """`probe` runs on each new GPU worker, and raises if it is unfit. With none, no GPU is used."""
        self._probe, self._required, self._warn = probe, required, warn
        self._devices: dict[str, str] = {}  # by worker
        self._exams: dict[str, _Probe] = {}
        self._fit: set[str] = set()  # seats
        self._unfit: set[str] = set()
        self._missed_since: float | None = None

    def assign(
        self, client: Client, workers: Mapping[str, Any], prefers_gpu: bool, replace: Callable[[str], None]
    ) -> dict[str, str]:
        """Those of the live `workers` that may run a stage, each with the device that it is to use."""
        if not self._probe:
            return dict.fromkeys(workers, "cpu")
        self._examine(client, workers)
        for worker in list(self._exams):
            self._mark(client, worker, worker in workers, replace)
        on_cpu = dict.fromkeys(self._devices, "cpu")
        on_gpu = {worker: device for worker, device in self._devices.items() if device == "cuda"}
        if on_gpu:
            self._missed_since = None
        if not (prefers_gpu or self._required):
            return on_cpu
        if on_gpu or self._exams or len(on_cpu) < max(len(workers), 1):
            return on_gpu
        if self._fit:  # a GPU that is being restarted is worth the wait
            self._missed_since = self._missed_since or time.monotonic()
            if time.monotonic() - self._missed_since < _RESTART_SECONDS:
                return {}
            self._fit.clear()
            self.give_up("GPU workers have left and not come back")
        if self._required:
            raise InputError(
                "--device cuda found no GPU worker on the cluster. Start some with `dask cuda worker`, "
                "or use --device cpu."
            )
        return on_cpu

    def give_up(self, cause: str) -> None:
        if self._required:
            raise ShardwiseError(
                f"{cause}. Check that the cuda extra suits the driver, or run again with --device cpu."
            )
        self._warn(f"{cause}; falling back to other GPUs, or else to the CPU")

    def _examine(self, client: Client, workers: Mapping[str, Any]) -> None:
        self._devices = {worker: device for worker, device in self._devices.items() if worker in workers}
        for worker in workers.keys() - self._devices.keys() - self._exams.keys():
            if (seat := workers[worker].get("nanny") or worker) in self._unfit:
                self._devices[worker] = "cpu"
            else:
                # A task rather than a plug-in, so that a probe which kills its worker is reported too.
                future = client.submit(_run_probe, self._probe, workers=[worker], pure=False)
                self._exams[worker] = _Probe(future, seat, time.monotonic())

    def _mark(self, client: Client, worker: str, present: bool, replace: Callable[[str], None]) -> None:
        exam, now = self._exams[worker], time.monotonic()
        device = fault = None
        if exam.future.status == "finished" and present:
            with contextlib.suppress(TimeoutError):  # it died just now, and is examined when it is back
                device, fault = exam.future.result(timeout=2)
        elif exam.future.status == "error":
            error = exam.future.exception()
            fault = inquire(client, worker, None).cause if isinstance(error, KilledWorker) else repr(error)
        elif not present:
            exam.missing_since = exam.missing_since or now
            if now - exam.missing_since < 1:  # word of its death may still come
                return
        elif now - exam.started > _PROBE_SECONDS:
            fault = f"no answer in {_PROBE_SECONDS} seconds"
            replace(worker)
        else:
            return
        self._exams.pop(worker).future.cancel()
        if device:
            self._devices[worker] = device
        if device == "cuda":
            self._fit.add(exam.seat)
        if fault:
            self._fit.discard(exam.seat)
            self._unfit.add(exam.seat)
            self.give_up(f"GPU worker {worker} failed its probe: {fault}")


def _run_probe(probe: Callable[[], None]) -> tuple[str, str | None]:
    """On a worker: the device that it can use, and what is wrong with its GPU."""
    worker = get_worker()
    from_dask_cuda = any(
        type(plugin).__module__.startswith("dask_cuda.") for plugin in worker.plugins.values()
    )
    if not (from_dask_cuda or worker.state.total_resources.get("GPU")):
        return "cpu", None
    try:
        probe()
    except Exception as error:
        return "cpu", describe(error)
    return "cuda", None
