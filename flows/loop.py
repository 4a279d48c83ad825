"""The one loop that runs every stage."""

import uuid
from collections import Counter
from collections.abc import Sequence

from ..infra import storage
from ..infra.budget import Budget
from ..infra.cluster.deaths import Death
from ..infra.cluster.pool import Ending, Pool
from ..infra.cluster.task import Briefing, Order, TaskError
from ..infra.errors import ShardwiseError
from ..infra.output import Output
from ..infra.shards import Piece, Result, Shard, Stage
from ..infra.state.ledger import Ledger
from . import coverage
from .backlog import Backlog, Hopeless
from .cache import Cache
from .observer import Observer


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

    def run(self, stage: Stage) -> list[Piece]:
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
        given: Sequence[Piece],
        cached: Sequence[Piece],
    ) -> None:
        self._loop, self._stage, self._had_cached = loop, stage, bool(cached)
        self._briefing = Briefing.write(self._new_folder(), stage.work, given)
        self._backlog = Backlog(stage, shards, given, loop.budget, self._record_split)
        self._running: dict[str, tuple[Shard, int]] = {}  # with its attempt, by folder
        self._pieces: list[Piece] = []
        self._done = 0
        loop.ledger.add(stage.name, shards)
        loop.observer.stage_started(
            stage.name, sum(shard.size for shard in shards), sum(piece.span.size for piece in cached)
        )

    def finish(self) -> list[Piece]:
        loop, backlog = self._loop, self._backlog
        try:
            while backlog or self._running:
                for worker, device in loop.pool.idle_workers(self._stage.prefers_gpu).items():
                    if backlog:
                        self._start(backlog.take(), worker, device)
                # Successes first, so that none is lost when another task fails the run.
                for ending in sorted(
                    loop.pool.wait(), key=lambda ending: not isinstance(ending.outcome, Result)
                ):
                    self._end(ending)
                started = (
                    min(done, self._running[key][0].size) for key, done in loop.pool.bytes_done.items()
                )
                loop.observer.advanced(self._done + sum(started))
            if backlog.doubtful and not (backlog.succeeded or self._had_cached):
                raise backlog.hopeless()
        except Hopeless:
            loop.ledger.forget(backlog.doubtful)  # those records were not to blame after all
            raise
        loop.observer.stage_finished()
        return self._pieces

    def _start(self, shard: Shard, worker: str, device: str) -> None:
        order = Order(
            f"{self._stage.name} {shard.id}",
            self._briefing,
            shard.spans,
            self._backlog.batch_bytes(shard),
            self._new_folder(),
            self._backlog.giving_up(shard),
            self._loop.budget.resident,
            device,
        )
        self._running[order.folder] = shard, self._loop.ledger.begin_attempt(shard, worker)
        self._loop.pool.submit(worker, order)

    def _end(self, ending: Ending) -> None:
        loop, outcome, peak = self._loop, ending.outcome, ending.peak_memory
        shard, attempt = self._running.pop(ending.order.folder)
        if isinstance(outcome, Result):
            loop.ledger.finish(shard, outcome, ending.order.give_up)
            loop.ledger.end_attempt(attempt, "done", None, peak)
            loop.cache.add(self._stage, shard.id)
            loop.bytes_done[self._stage.name] += shard.size
            self._backlog.finished(shard, peak or 0)
            self._done += shard.size
            for span, facts in zip(shard.spans, outcome.facts, strict=True):
                self._pieces.append(Piece(span, facts, outcome.folder, outcome.files))
            return
        storage.remove_folder(ending.order.folder)
        loop.ledger.set_status(shard, "failed" if isinstance(outcome, ShardwiseError) else "pending")
        if isinstance(outcome, Death):
            loop.deaths += 1
            loop.ledger.end_attempt(attempt, "died", outcome.cause, peak)
            loop.observer.note(f"{self._stage.name}: {outcome.cause} on {shard}")
            self._backlog.died(shard, outcome)
        elif outcome is None:
            loop.ledger.end_attempt(attempt, "withdrawn", "its worker left", peak)
            self._backlog.put_back(shard)
        else:
            loop.ledger.end_attempt(attempt, "failed", str(outcome), peak)
            if isinstance(outcome, TaskError):
                raise ShardwiseError(f"{self._stage.name} failed on shard {shard.id}, {shard}: {outcome}")
            raise outcome

    def _record_split(self, shard: Shard, halves: list[Shard]) -> None:
        self._loop.splits += 1
        self._loop.ledger.add(self._stage.name, halves, parent=shard)

    def _new_folder(self) -> str:
        return storage.join(self._loop.output.work, f"{self._stage.name}-{uuid.uuid4().hex[:16]}")
