"""The one loop that runs every stage."""

import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic

from ...infra import storage
from ...infra.attempts import AttemptResult, Death, Parcel, ShardAttempt, TaskError
from ...infra.budget import Budget
from ...infra.errors import ShardwiseError
from ...infra.heap import release_freed_memory
from ...infra.output.folder import Output
from ...infra.shards import Shard, ShardResult, SpanResult, Stage, T, span_result
from ...infra.state.ledger import Ledger
from ..observer import Observer, StageProgress
from .backlog import Backlog, WorkersKeepDying
from .cache import Cache
from .coverage import Coverage
from .executor import Executor

# Planning a stage with this many extents leaves megabytes of freed memory in the driver.
_MANY_EXTENTS = 10_000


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
        self._has_many_sources = False

    def run(self, stage: Stage[T]) -> Sequence[SpanResult[T]]:
        """Cover the stage's extents, doing only what is not cached. Returns the results in order."""
        coverage = self.cache.find(stage)
        if gaps := coverage.gaps():
            inputs = self.run(stage.needs(gaps)) if stage.needs else []
            stage = replace(stage, work=stage.prepare(gaps)) if stage.prepare else stage
            stage_run = _StageRun(self, stage, inputs, coverage, coverage.size_of(gaps.rows))
            self._has_many_sources |= len(stage.extents) >= _MANY_EXTENTS
            if self._has_many_sources:
                release_freed_memory()
            stage_run.finish()
        return coverage.results

    def cached(self, stage: Stage[T]) -> Sequence[SpanResult[T]]:
        return self.cache.find(stage).results

    def stored(self, name: str, value_type: type[T]) -> list[T]:
        return self.cache.values(name, value_type)

    def discard(self, names: Collection[str], keep: Iterable[SpanResult[Any]] = ()) -> None:
        self.cache.discard(names, {result.folder for result in keep})

    def warn(self, text: str) -> None:
        self.observer.warn(text)


class _StageRun(Generic[T]):
    """Hands a stage's shards to idle workers until all are done, and records how each attempt ended."""

    def __init__(
        self,
        loop: ShardLoop,
        stage: Stage[T],
        inputs: Sequence[SpanResult[Any]],
        coverage: Coverage[T],
        size: int,
    ) -> None:
        """`size` is the bytes of work that are left."""
        shards = coverage.plan_shards(
            max(stage.smallest_shard, loop.budget.shard_bytes(size, stage.largest_shard))
        )
        self._loop, self._stage, self._coverage = loop, stage, coverage
        self._had_cached = bool(coverage.results)
        self._parcels = self._new_folder()
        self._payload = Parcel.write(storage.join(self._parcels, "payload"), (stage.work, inputs))
        self._backlog = Backlog(stage, shards, loop.budget, self._record_split)
        # Each shard and its attempt's id, by folder. The search for a cut is not recorded, and has no id.
        self._running: dict[str, tuple[Shard, int | None]] = {}
        # Here `done` counts only finished shards. Running ones are added for each report.
        self._progress = StageProgress(stage.name, size, coverage.size_of(coverage.results.rows))
        self._was_compiling = False
        loop.ledger.add(stage.name, shards)

    def finish(self) -> None:
        loop, backlog, executor = self._loop, self._backlog, self._loop.executor
        loop.observer.progress(self._progress)
        try:
            while backlog or self._running:
                for worker, device in executor.idle_workers(self._stage.prefers_gpu).items():
                    if backlog and not (self._stage.in_order and self._running):
                        self._start(backlog.take(), worker, device)
                # Successes are recorded first, so that none is lost when another task fails the run.
                for ended in sorted(executor.wait(), key=lambda e: not isinstance(e.outcome, ShardResult)):
                    self._end(ended)
                self._report_progress()
            if backlog.unconfirmed_rejections and not (backlog.succeeded or self._had_cached):
                raise backlog.workers_keep_dying()
        except WorkersKeepDying:
            loop.ledger.forget(backlog.unconfirmed_rejections)  # Those records were not to blame after all.
            raise
        loop.observer.progress(replace(self._progress, state="finished"))

    def _report_progress(self) -> None:
        executor, observer = self._loop.executor, self._loop.observer
        if executor.is_compiling:
            observer.say_that_kernels_compile()
        done = self._progress.done + executor.bytes_done
        # The state stays "compiling" until some work is done, so that it does not flicker between kernels.
        self._was_compiling = (self._was_compiling or executor.is_compiling) and not done
        observer.progress(
            replace(self._progress, state="compiling" if self._was_compiling else "running", done=done)
        )

    def _start(self, shard: Shard, worker: str, device: str) -> None:
        attempt = ShardAttempt(
            f"{self._stage.name} {shard.id}",
            self._payload,
            tuple(shard.spans),
            max(1, self._stage.batch_bytes >> shard.halvings),
            self._new_folder(),
            self._backlog.reject_reasons.get(shard.id),
            self._loop.budget.resident + self._payload.size,
            device,
            self._before(shard) if self._stage.in_order else (),
        )
        attempt_id = None
        if self._backlog.seeks_cut(shard):
            attempt.name, attempt.cut = f"cut {attempt.name}", self._stage.cut
        else:
            attempt_id = self._loop.ledger.begin_attempt(shard, worker)
        attempt.send_bulk_as_file(storage.join(self._parcels, uuid.uuid4().hex))
        self._running[attempt.folder] = shard, attempt_id
        self._loop.executor.submit(worker, attempt)

    def _before(self, shard: Shard) -> list[SpanResult[T]]:
        return [result for result in self._coverage.results if result.span.start < shard.spans[0].start]

    def _end(self, ended: AttemptResult) -> None:
        loop, stage, outcome = self._loop, self._stage, ended.outcome
        shard, attempt_id = self._running.pop(ended.attempt.folder)
        if attempt_id is not None:
            self._record(attempt_id, shard, ended)
        if isinstance(outcome, ShardResult) and ended.attempt.cut:
            self._backlog.found_cut(shard, outcome.facts[0]["value"])
        elif isinstance(outcome, ShardResult):
            loop.cache.add(stage, shard.id)
            loop.bytes_done[stage.name] += shard.size
            self._backlog.finished(shard, ended.peak_memory or 0)
            self._progress.done += shard.size
        elif isinstance(outcome, Death):
            loop.deaths += 1
            loop.observer.note(f"{stage.name}: {outcome.cause} on {shard}")
            self._backlog.died(shard, outcome)
        elif outcome is None:
            self._backlog.put_back(shard)
        elif isinstance(outcome, TaskError):
            raise ShardwiseError(f"{stage.name} failed on shard {shard.id}, {shard}: {outcome}")
        else:
            raise outcome

    def _record(self, attempt_id: int, shard: Shard, ended: AttemptResult) -> None:
        outcome = ended.outcome
        if isinstance(outcome, ShardResult):  # A value of the wrong type must raise before it is cached.
            for span, facts in zip(ended.attempt.spans, outcome.facts, strict=True):
                span_result(span, outcome, facts, self._stage.value_type)
            self._coverage.add(shard.id, ended.attempt.spans, outcome)
        else:
            storage.remove_folder(ended.attempt.folder)
        self._loop.ledger.end_attempt(attempt_id, shard, ended)

    def _record_split(self, shard: Shard, halves: list[Shard]) -> None:
        self._loop.splits += 1
        self._loop.ledger.add(self._stage.name, halves, parent=shard)

    def _new_folder(self) -> str:
        return storage.join(self._loop.output.work, f"{self._stage.name}-{uuid.uuid4().hex[:16]}")
