"""The one loop that runs every stage."""

import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

from ...infra import storage
from ...infra.attempts import AttemptResult, Death, ShardAttempt, StagePayload, TaskError
from ...infra.budget import Budget
from ...infra.errors import ShardwiseError
from ...infra.output.folder import Output
from ...infra.shards import Shard, ShardResult, SpanResult, Stage, T
from ...infra.state.ledger import Ledger
from ..observer import Observer
from . import coverage
from .backlog import Backlog, WorkersKeepDying
from .cache import Cache
from .executor import Executor


@dataclass
class ShardLoop:
    executor: Executor
    ledger: Ledger
    output: Output
    budget: Budget
    observer: Observer
    bytes_done: Counter[str] = field(default_factory=Counter)  # By stage, without what was cached.
    splits: int = 0
    deaths: int = 0

    def __post_init__(self) -> None:
        self.cache = Cache(self.ledger, self.output, self.run)

    def run(self, stage: Stage[T]) -> list[SpanResult[T]]:
        """Cover the stage's extents, doing only what is not cached. Returns the results in order."""
        results = self.cached(stage)
        if gaps := coverage.gaps(stage, [result.span for result in results]):
            inputs = self.run(stage.needs(gaps)) if stage.needs else []
            size = self.budget.shard_bytes(sum(span.size for span in gaps), stage.largest_shard)
            shards = coverage.plan_shards(stage, [result.span for result in results], size)
            results += _StageRun(self, stage, shards, inputs, results).finish()
        position = {extent.key: n for n, extent in enumerate(stage.extents)}
        return sorted(results, key=lambda result: (position[result.span.extent.key], result.span.start))

    def cached(self, stage: Stage[T]) -> list[SpanResult[T]]:
        return self.cache.find(stage)

    def warn(self, text: str) -> None:
        self.observer.warn(text)


class _StageRun(Generic[T]):
    """Hands a stage's shards to idle workers until all are done, and records how each attempt ended."""

    def __init__(
        self,
        loop: ShardLoop,
        stage: Stage[T],
        shards: list[Shard],
        inputs: Sequence[SpanResult[Any]],
        cached: Sequence[SpanResult[T]],
    ) -> None:
        self._loop, self._stage, self._had_cached = loop, stage, bool(cached)
        self._payload = StagePayload.write(self._new_folder(), stage.work, inputs)
        self._backlog = Backlog(stage, shards, inputs, loop.budget, self._record_split)
        self._running: dict[str, tuple[Shard, int]] = {}  # Each shard and its attempt's id, by folder.
        self._results: list[SpanResult[T]] = []
        self._done = 0
        loop.ledger.add(stage.name, shards)
        loop.observer.stage_started(
            stage.name, sum(shard.size for shard in shards), sum(result.span.size for result in cached)
        )

    def finish(self) -> list[SpanResult[T]]:
        loop, backlog, executor = self._loop, self._backlog, self._loop.executor
        try:
            while backlog or self._running:
                for worker, device in executor.idle_workers(self._stage.prefers_gpu).items():
                    if backlog:
                        self._start(backlog.take(), worker, device)
                # Successes are recorded first, so that none is lost when another task fails the run.
                for ended in sorted(executor.wait(), key=lambda e: not isinstance(e.outcome, ShardResult)):
                    self._end(ended)
                running = (min(done, self._running[key][0].size) for key, done in executor.bytes_done.items())
                loop.observer.advanced(self._done + sum(running))
            if backlog.unconfirmed_rejections and not (backlog.succeeded or self._had_cached):
                raise backlog.workers_keep_dying()
        except WorkersKeepDying:
            loop.ledger.forget(backlog.unconfirmed_rejections)  # Those records were not to blame after all.
            raise
        loop.observer.stage_finished()
        return self._results

    def _start(self, shard: Shard, worker: str, device: str) -> None:
        attempt = ShardAttempt(
            f"{self._stage.name} {shard.id}",
            self._payload,
            shard.spans,
            max(1, self._stage.batch_bytes >> shard.halvings),
            self._new_folder(),
            self._backlog.reject_reasons.get(shard.id),
            self._loop.budget.resident,
            device,
        )
        self._running[attempt.folder] = shard, self._loop.ledger.begin_attempt(shard, worker)
        self._loop.executor.submit(worker, attempt)

    def _end(self, ended: AttemptResult) -> None:
        loop, stage, outcome, peak = self._loop, self._stage, ended.outcome, ended.peak_memory
        shard, attempt_id = self._running.pop(ended.attempt.folder)
        if isinstance(outcome, ShardResult):
            self._results += [stage.span_result(span, outcome, n) for n, span in enumerate(shard.spans)]
            loop.ledger.finish(shard, outcome, ended.attempt.reject_reason)
            loop.ledger.end_attempt(attempt_id, "done", None, peak)
            loop.cache.add(stage, shard.id)
            loop.bytes_done[stage.name] += shard.size
            self._backlog.finished(shard, peak or 0)
            self._done += shard.size
            return
        storage.remove_folder(ended.attempt.folder)
        loop.ledger.set_status(shard, "failed" if isinstance(outcome, ShardwiseError) else "pending")
        if isinstance(outcome, Death):
            loop.deaths += 1
            loop.ledger.end_attempt(attempt_id, "died", outcome.cause, peak)
            loop.observer.note(f"{stage.name}: {outcome.cause} on {shard}")
            self._backlog.died(shard, outcome)
        elif outcome is None:
            loop.ledger.end_attempt(attempt_id, "withdrawn", "its worker left", peak)
            self._backlog.put_back(shard)
        else:
            loop.ledger.end_attempt(attempt_id, "failed", str(outcome), peak)
            if isinstance(outcome, TaskError):
                raise ShardwiseError(f"{stage.name} failed on shard {shard.id}, {shard}: {outcome}")
            raise outcome

    def _record_split(self, shard: Shard, halves: list[Shard]) -> None:
        self._loop.splits += 1
        self._loop.ledger.add(self._stage.name, halves, parent=shard)

    def _new_folder(self) -> str:
        return storage.join(self._loop.output.work, f"{self._stage.name}-{uuid.uuid4().hex[:16]}")
