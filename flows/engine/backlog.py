"""The shards that a stage has yet to finish, and what a worker's death does to them."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ...infra.attempts import TOO_LARGE, Death
from ...infra.budget import Budget
from ...infra.errors import ShardwiseError
from ...infra.shards import Shard, Span, Stage
from ...infra.sizes import KB, format_at_least, format_size

_DEATHS_TO_REJECT = {"memory": 2, "timeout": 2, "crash": 3}
_DEATHS_WITH_SMALLER_BATCHES = 5
# What each event adds to the count of failures. Halving is expected to cure running out of memory.
_FAILURES_FOR_DEATH = {"memory": 0, "timeout": 1, "crash": 1}
# Timeouts are slow to come, so a stage in which nothing has worked yet is given up after fewer of them.
_FAILURES_FOR_EARLY_TIMEOUT = 3
_FAILURES_FOR_REJECTION = 6
_MOST_FAILURES = 24
_MOST_POSTPONED = 4
_LARGE_RECORD = 64 * KB
_MOST_HALVINGS_AHEAD = 8
_EASY_SHARDS_TO_GROW = 4


class WorkersKeepDying(ShardwiseError):
    """Workers die whatever they are given."""


class Backlog:
    """A shard whose worker dies is halved, until it succeeds or cannot be halved any more.

    A single record that dies several times is rejected, if the stage may do that; one death could be chance.
    Other work that cannot be halved gets smaller batches instead. When a size fails on two unrelated shards,
    all later shards are halved in advance, and they grow back after some shards have had memory to spare.
    Failures add up until a shard succeeds. Too many stop the run, since then no record is to blame.
    The deaths of a record that an earlier run rejected are expected, and do not count.
    The stage may postpone a shard that died. If only that keeps happening, all that is left is postponed,
    so that the next run of the stage can find out whether the records are to blame.

    Where only the data shows how to halve a span, a worker is first sent to look: see `seeks_cut`.
    """

    def __init__(
        self,
        stage: Stage[Any],
        shards: Sequence[Shard],
        budget: Budget,
        on_split: Callable[[Shard, list[Shard]], None],
    ) -> None:
        self._stage, self._budget, self._on_split = stage, budget, on_split
        self._waiting = deque(shards)
        self._urgent: deque[Shard] = deque()  # These go first. Most are halves of a shard that died.
        self._deaths: Counter[int] = Counter()  # For each shard that cannot be halved.
        # The shards that seek their cut, each with its death unless it is halved in advance.
        self._seeking: dict[int, Death | None] = {}
        self._cuts: dict[int, int | None] = {}  # What they found.
        self._too_large: Shard | None = None
        self._halvings_ahead = self._easy_shards = self._failures = self._postponed = 0
        self._last_cause = ""
        self.succeeded = False
        self.reject_reasons: dict[int, str] = {}  # By shard.
        self.unconfirmed_rejections: list[int] = []  # The shards rejected since the last success.

    def __bool__(self) -> bool:
        return bool(self._urgent or self._waiting)

    def take(self) -> Shard:
        if self._stage.in_order:
            self._waiting = deque(sorted([*self._urgent, *self._waiting], key=lambda s: s.spans[0].start))
            self._urgent.clear()
        shard = (self._urgent or self._waiting).popleft()
        while shard.halvings < self._halvings_ahead and not self._deaths[shard.id]:
            if self._lacks_cut(shard):
                self._seeking.setdefault(shard.id, None)
                break
            if not (halves := self._split(shard)):
                shard.halvings = self._halvings_ahead
                break
            shard = halves[0]
            self._waiting.appendleft(halves[1])
        return shard

    def put_back(self, shard: Shard) -> None:
        self._urgent.appendleft(shard)

    def seeks_cut(self, shard: Shard) -> bool:
        """Whether its attempt is only to call `Stage.cut`. The answer goes to `found_cut`."""
        return shard.id in self._seeking

    def found_cut(self, shard: Shard, at: int | None) -> None:
        self._cuts[shard.id] = at
        if death := self._seeking.pop(shard.id):
            self._retry(shard, death)
        else:
            self._waiting.appendleft(shard)

    def finished(self, shard: Shard, peak_memory: int) -> None:
        if shard.id in self.reject_reasons:
            if not shard.was_rejected:
                self.unconfirmed_rejections.append(shard.id)
            return
        self.succeeded, self._failures, self.unconfirmed_rejections = True, 0, []
        self._postponed = 0
        resident = self._budget.resident
        was_easy = peak_memory - resident < (self._budget.worker_memory - resident) * 0.6
        self._easy_shards = self._easy_shards + 1 if was_easy else 0
        if self._easy_shards >= _EASY_SHARDS_TO_GROW and self._halvings_ahead:
            self._halvings_ahead, self._easy_shards, self._too_large = self._halvings_ahead - 1, 0, None

    def died(self, shard: Shard, death: Death) -> None:
        self._last_cause = death.cause
        if self.seeks_cut(shard):  # That takes next to no memory, so every kind of death counts.
            self._count_failures(max(1, self._failures_for(death)))
            self.put_back(shard)
            return
        if len(shard.spans) == 1 and self._stage.postpone and self._stage.postpone(shard.spans[0]):
            self._postpone(shard, death)
            return
        if not shard.was_rejected:
            self._count_failures(self._failures_for(death))
        if self._lacks_cut(shard):
            self._seeking[shard.id] = death
            self.put_back(shard)
        else:
            self._retry(shard, death)

    def _retry(self, shard: Shard, death: Death) -> None:
        if not self._deaths[shard.id] and (halves := self._split(shard)):
            if death.kind != "crash":
                self._note_too_large(shard)
            # Both halves run before either's own halves, so one bad record causes no long row of deaths.
            # Timeouts leave few tries to find a shard that works, so there one pair is followed at a time.
            if death.kind == "timeout" and len(self._urgent) > 1:
                self._waiting.extendleft(reversed(halves))
                return
            # Only one older shard stays urgent, or a stage in which all die would be searched breadth first.
            while len(self._urgent) > 1:
                self._waiting.appendleft(self._urgent.pop())
            self._urgent.extend(halves)
            return
        self._deaths[shard.id] += 1
        if not self._stage.may_reject_record or shard.id in self.reject_reasons:
            if self._deaths[shard.id] > _DEATHS_WITH_SMALLER_BATCHES and death.kind == "memory":
                raise self._needs_more_memory(shard, death)
        elif self._deaths[shard.id] >= _DEATHS_TO_REJECT[death.kind]:
            self._reject(shard, death)
        if death.kind != "crash":
            shard.halvings += 1  # The shard stays whole, but its batches become half as large.
        self._urgent.append(shard)

    def workers_keep_dying(self) -> WorkersKeepDying:
        return WorkersKeepDying(
            f"Workers keep dying in {self._stage.name}, whatever records they are given. The last cause: "
            f"{self._last_cause}. Check any function of your own, --memory and --task-timeout; "
            "`shardwise status` lists the deaths."
        )

    def _needs_more_memory(self, shard: Shard, death: Death) -> ShardwiseError:
        """A larger budget alone would be spent on more workers, so the advice names their number."""
        budget = self._budget
        fewer = f"--workers {budget.workers // 2}, or with " if budget.workers > 1 else ""
        return ShardwiseError(
            f"{self._stage.name} needs more than the {format_size(budget.worker_memory)} that a worker has, "
            f"for {shard}: {death.cause}. Run again with {fewer}--workers {budget.workers} and "
            f"--memory {format_at_least(2 * budget.memory)} or more."
        )

    def _postpone(self, shard: Shard, death: Death) -> None:
        self._on_split(shard, [])
        if death.kind != "crash":
            self._note_too_large(shard)
        self._postponed += 1
        if self._postponed > _MOST_POSTPONED + self._budget.workers:
            while self:
                self._on_split((self._urgent or self._waiting).pop(), [])

    def _reject(self, shard: Shard, death: Death) -> None:
        is_memory = death.kind == "memory"
        problem = TOO_LARGE if is_memory else "kills its worker"
        self.reject_reasons[shard.id] = f"{problem}: {death.cause}"
        if shard.was_rejected:
            return
        explained = is_memory and self.succeeded and shard.size >= _LARGE_RECORD
        self._count_failures(1 if explained else _FAILURES_FOR_REJECTION)
        # The record explains the deaths that led here, so they say nothing about the size of other shards.
        self._halvings_ahead, self._too_large = 0, None
        # Trying a distant shard next tells a patch of bad records from a run in which all fail.
        if self._waiting:
            self._urgent.append(self._waiting.pop())

    def _failures_for(self, death: Death) -> int:
        is_early_timeout = death.kind == "timeout" and not self.succeeded
        return _FAILURES_FOR_EARLY_TIMEOUT if is_early_timeout else _FAILURES_FOR_DEATH[death.kind]

    def _count_failures(self, failures: int) -> None:
        self._failures += failures
        if self._failures > _MOST_FAILURES + 2 * self._budget.workers:
            raise self.workers_keep_dying()

    def _note_too_large(self, shard: Shard) -> None:
        other, self._too_large, self._easy_shards = self._too_large, shard, 0
        if other and not any(_overlap(a, other.spans) for a in (shard.spans[0], shard.spans[-1])):
            proven = min(shard.halvings, other.halvings) + 1
            self._halvings_ahead = max(self._halvings_ahead, min(proven, _MOST_HALVINGS_AHEAD))

    def _lacks_cut(self, shard: Shard) -> bool:
        is_known = shard.id in self._cuts or shard.was_rejected  # A single record has none.
        return self._stage.cut is not None and len(shard.spans) == 1 and not is_known

    def _split(self, shard: Shard) -> list[Shard]:
        spans = shard.spans
        if len(spans) > 1:
            parts = [spans[: len(spans) // 2], spans[len(spans) // 2 :]]
        elif (at := self._cuts.get(shard.id) if self._stage.cut else _middle(spans[0])) is None:
            return []
        else:
            parts = [(replace(spans[0], stop=at),), (replace(spans[0], start=at),)]
        halves = [Shard(part, shard.halvings + 1) for part in parts]
        self._on_split(shard, halves)
        return halves


def _middle(span: Span) -> int | None:
    return (span.start + span.stop) // 2 if span.stop - span.start > 1 else None


def _overlap(span: Span, others: Sequence[Span]) -> bool:
    return any(
        other.extent.key == span.extent.key and other.start < span.stop and span.start < other.stop
        for other in others
    )
