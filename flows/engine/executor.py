"""What the shard loop needs of whatever runs its tasks."""

from collections.abc import Mapping
from typing import Protocol

from ...infra.attempts import AttemptResult, ShardAttempt


class Executor(Protocol):
    """`infra.cluster.pool.Pool` runs Prefect tasks on Dask, and `InProcessExecutor` calls functions."""

    @property
    def bytes_done(self) -> int:
        """How many bytes of work the attempts that are still running have done."""

    @property
    def is_compiling(self) -> bool:
        """Whether one of those attempts is compiling a kernel."""

    def idle_workers(self, prefers_gpu: bool) -> Mapping[str, str]:
        """The workers that can take an attempt now, each with the device that it is to use."""

    def submit(self, worker: str, attempt: ShardAttempt) -> None:
        """Start an attempt on an idle worker."""

    def wait(self) -> list[AttemptResult]:
        """The attempts that have ended since the last call. It may return none after a short wait."""
