"""The one loop that runs every stage."""

import uuid
from collections import Counter
from collections.abc import Sequence

from ...infra import storage
from ...infra.attempts import AttemptResult, Death, ShardAttempt, StagePayload, TaskError
from ...infra.budget import Budget
from ...infra.cluster.pool import Pool
from ...infra.errors import ShardwiseError
from ...infra.output.folder import Output
from ...infra.shards import Result, Shard, SpanResult, Stage
from ...infra.state.ledger import Ledger
from ..observer import Observer
from . import coverage
from .backlog import Backlog, WorkersKeepDying
from .cache import Cache


class ShardLoop:
    def __init__(
        self, pool: Pool, ledger: Ledger, output: Output, budget: Budget, observer: Observer
    ) -> None:
        self.pool, self.ledger, self.output, self.budget, self.observer = (
            pool,
            ledger,
            output,
            budget,
            observer,
        )
        self.cache = Cache(ledger, output, self.run)
        self.bytes_done: Counter[str] = Counter()  # by stage, without what came from the cache
        self.splits = 0
        self.deaths = 0

    def run(self, stage: Stage) -> list[SpanResult]:
        """Cover the stage's extents, doing only what is not cached. Returns the pieces in order."""
        pieces = self.cache.find(stage)
        if gaps := coverage.gaps(stage, pieces):
            given = self.run(stage.needs(gaps)) if stage.needs else []
            size = self.budget.shard_bytes(sum(span.size for span in gaps), stage.largest_shard)
            pieces += _StageRun(self, stage, coverage.cut(stage, gaps, size), given, pieces).finish()
        return coverage.in_order(stage, pieces)


class _StageRun:
    def __init__(
        self,
        loop: ShardLoop,
        stage: Stage,
        shards: list[Shard],
        given: Sequence[SpanResult],
        cached: Sequence[SpanResult],
    ) -> None:
        self._loop, self._stage, self._had_cached = loop, stage, bool(cached)
        self._payload = StagePayload.write(self._new_folder(), stage.work, given)
        self._backlog = Backlog(stage, shards, given, loop.budget, self._record_split)
        self._running: dict[str, tuple[Shard, int]] = {}  # with its attempt, by folder
        self._pieces: list[SpanResult] = []
        self._done = 0
        loop.ledger.add(stage.name, shards)
        loop.observer.stage_started(
            stage.name, sum(shard.size for shard in shards), sum(piece.span.size for piece in cached)
        )

    def finish(self) -> list[SpanResult]:
        loop, backlog = self._loop, self._backlog
        try:
            while backlog or self._running:
                for worker, device in loop.pool.idle_workers(self._stage.prefers_gpu).items():
                    if backlog:
                        self._start(backlog.take(), worker, device)
                # Successes first, so that none is lost when another task fails the run.
                for ended in sorted(
                    loop.pool.wait(), key=lambda ended: not isinstance(ended.outcome, Result)
                ):
                    self._end(ended)
                started = (
                    min(done, self._running[key][0].size) for key, done in loop.pool.bytes_done.items()
                )
                loop.observer.advanced(self._done + sum(started))
            if backlog.unconfirmed_rejections and not (backlog.succeeded or self._had_cached):
                raise backlog.hopeless()
        except WorkersKeepDying:
            loop.ledger.forget(backlog.unconfirmed_rejections)  # those records were not to blame after all
            raise
        loop.observer.stage_finished()
        return self._pieces

    def _start(self, shard: Shard, worker: str, device: str) -> None:
        attempt = ShardAttempt(
            f"{self._stage.name} {shard.id}",
            self._payload,
            shard.spans,
            self._backlog.batch_bytes(shard),
            self._new_folder(),
            self._backlog.giving_up(shard),
            self._loop.budget.resident,
            device,
        )
        self._running[attempt.folder] = shard, self._loop.ledger.begin_attempt(shard, worker)
        self._loop.pool.submit(worker, attempt)

    def _end(self, ended: AttemptResult) -> None:
        loop, outcome, peak = self._loop, ended.outcome, ended.peak_memory
        shard, attempt_id = self._running.pop(ended.attempt.folder)
        if isinstance(outcome, Result):
            loop.ledger.finish(shard, outcome, ended.attempt.reject_reason)
            loop.ledger.end_attempt(attempt_id, "done", None, peak)
            loop.cache.add(self._stage, shard.id)
            loop.bytes_done[self._stage.name] += shard.size
            self._backlog.finished(shard, peak or 0)
            self._done += shard.size
            for span, facts in zip(shard.spans, outcome.facts, strict=True):
                self._pieces.append(SpanResult(span, facts, outcome.folder, outcome.files))
            return
        storage.remove_folder(ended.attempt.folder)
        loop.ledger.set_status(shard, "failed" if isinstance(outcome, ShardwiseError) else "pending")
        if isinstance(outcome, Death):
            loop.deaths += 1
            loop.ledger.end_attempt(attempt_id, "died", outcome.cause, peak)
            loop.observer.note(f"{self._stage.name}: {outcome.cause} on {shard}")
            self._backlog.died(shard, outcome)
        elif outcome is None:
            loop.ledger.end_attempt(attempt_id, "withdrawn", "its worker left", peak)
            self._backlog.put_back(shard)
        else:
            loop.ledger.end_attempt(attempt_id, "failed", str(outcome), peak)
            if isinstance(outcome, TaskError):
                raise ShardwiseError(f"{self._stage.name} failed on shard {shard.id}, {shard}: {outcome}")
            raise outcome

    def _record_split(self, shard: Shard, halves: list[Shard]) -> None:
        self._loop.splits += 1
        self._loop.ledger.add(self._stage.name, halves, parent=shard)

    def _new_folder(self) -> str:
        return storage.join(self._loop.output.work, f"{self._stage.name}-{uuid.uuid4().hex[:16]}")
