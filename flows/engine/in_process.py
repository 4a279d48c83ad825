"""An executor that needs neither Prefect nor Dask."""

from ...infra.attempts import AttemptResult, ShardAttempt


class InProcessExecutor:
    """Runs one attempt at a time in the calling process. Nothing limits its memory or notices a hang."""

    def __init__(self) -> None:
        self.bytes_done = 0
        self.is_compiling = False  # The loop cannot read this while an attempt runs in its thread.
        self._waiting: list[ShardAttempt] = []

    def idle_workers(self, prefers_gpu: bool) -> dict[str, str]:
        return {} if self._waiting else {"this process": "cpu"}

    def submit(self, worker: str, attempt: ShardAttempt) -> None:
        self._waiting.append(attempt)

    def wait(self) -> list[AttemptResult]:
        attempt = self._waiting.pop(0)
        try:
            return [AttemptResult(attempt, attempt.run(lambda size: None))]
        except (Exception, SystemExit) as error:  # A custom function may call sys.exit().
            return [AttemptResult(attempt, attempt.explain(error))]
