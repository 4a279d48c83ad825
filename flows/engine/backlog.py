"""The shards that a stage has yet to finish, and what a death does to them."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...infra.attempts import Death
from ...infra.budget import Budget
from ...infra.errors import ShardwiseError
from ...infra.shards import Shard, Span, SpanResult, Stage, middle
from ...infra.sizes import KB, format_size

# A record is given up after dying alone this often, since any one death may be none of its doing.
_TRIES_ALONE = {"memory": 2, "timeout": 2, "crash": 3}
# Other work that cannot be split gets smaller batches instead, this many times.
_TRIES_UNSPLIT = 5
# Strikes add up until some shard succeeds. Memory deaths earn none, as halving is expected to cure them.
_STRIKES = {"memory": 0, "timeout": 3, "crash": 1}
_STRIKES_PER_RECORD = 6
_STRIKES_ALLOWED = 24
_LARGE_RECORD = 64 * KB
_MOST_CARRIED_OVER = 8
_CALM_SHARDS_TO_GROW = 4


class WorkersKeepDying(ShardwiseError):
    """Workers die whatever they are given."""


class Backlog:
    def __init__(
        self,
        stage: Stage,
        shards: Sequence[Shard],
        given: Sequence[SpanResult],
        budget: Budget,
        on_split: Callable[[Shard, list[Shard]], None],
    ) -> None:
        self._stage, self._given, self._budget, self._on_split = stage, given, budget, on_split
        self._waiting = deque(shards)
        self._next: deque[Shard] = deque()  # tried before the rest: halves of a shard that died
        self._tries: Counter[int] = Counter()
        self._giving_up: dict[int, str] = {}
        self._too_large: Shard | None = None
        self._halvings = 0  # that every shard gets before it runs
        self._calm = 0
        self._strikes = 0
        self._last_cause = ""
        self.succeeded = False
        self.unconfirmed_rejections: list[int] = []  # shards given up since the last success

    def __bool__(self) -> bool:
        return bool(self._next or self._waiting)

    def take(self) -> Shard:
        shard = (self._next or self._waiting).popleft()
        while shard.halvings < self._halvings and not self._tries[shard.id]:
            if not (halves := self._split(shard)):
                shard.halvings = self._halvings
                break
            shard = halves[0]
            self._waiting.appendleft(halves[1])
        return shard

    def put_back(self, shard: Shard) -> None:
        self._next.appendleft(shard)

    def batch_bytes(self, shard: Shard) -> int:
        return max(1, self._stage.batch_bytes >> shard.halvings)

    def giving_up(self, shard: Shard) -> str | None:
        return self._giving_up.get(shard.id)

    def finished(self, shard: Shard, peak_memory: int) -> None:
        if self.giving_up(shard):
            self.unconfirmed_rejections.append(shard.id)
            return
        self.succeeded, self._strikes, self.unconfirmed_rejections = True, 0, []
        resident = self._budget.resident
        roomy = peak_memory - resident < (self._budget.worker_memory - resident) * 0.6
        self._calm = self._calm + 1 if roomy else 0
        if self._calm >= _CALM_SHARDS_TO_GROW and self._halvings:
            self._halvings, self._calm, self._too_large = self._halvings - 1, 0, None

    def died(self, shard: Shard, death: Death) -> None:
        self._last_cause = death.cause
        self._strike(_STRIKES[death.kind])
        if not self._tries[shard.id] and (halves := self._split(shard)):
            if death.kind != "crash":
                self._carry_over(shard)
            # Both halves run before either's own halves, so one bad record makes no long row of deaths.
            self._waiting.extendleft(reversed(self._next_but_one()))
            self._next.extend(halves)
            return
        self._tries[shard.id] += 1
        if not self._stage.may_reject_record or self.giving_up(shard):
            if self._tries[shard.id] > _TRIES_UNSPLIT and death.kind == "memory":
                raise ShardwiseError(
                    f"{self._stage.name} needs more than the {format_size(self._budget.worker_memory)} that "
                    f"a worker has, for {shard}: {death.cause}. Run again with fewer --workers, or with "
                    f"--memory {format_size(2 * self._budget.memory)} or more."
                )
            shard.halvings += death.kind == "memory"
        elif self._tries[shard.id] >= _TRIES_ALONE[death.kind]:
            self._give_up(shard, death)
        self._next.append(shard)

    def hopeless(self) -> WorkersKeepDying:
        return WorkersKeepDying(
            f"Workers keep dying in {self._stage.name}, whatever records they are given. The last cause: "
            f"{self._last_cause}. Check any custom function, --memory and --task-timeout; "
            "`shardwise status` lists the deaths."
        )

    def _next_but_one(self) -> list[Shard]:
        """Make room among the shards that go next, or a stage where all die would search breadth first."""
        return [self._next.pop() for _ in range(len(self._next) - 1)][::-1]

    def _give_up(self, shard: Shard, death: Death) -> None:
        memory = death.kind == "memory"
        self._giving_up[shard.id] = (
            f"too large for the memory budget: {death.cause}"
            if memory
            else f"kills its worker: {death.cause}"
        )
        explained = memory and self.succeeded and shard.size >= _LARGE_RECORD
        self._strike(1 if explained else _STRIKES_PER_RECORD)
        # The record explains the deaths that led here, so they say nothing about the size of other shards.
        self._halvings, self._too_large = 0, None
        if self._waiting:  # from far away, to tell a patch of bad records from a run where all fail
            self._next.append(self._waiting.pop())

    def _strike(self, strikes: int) -> None:
        self._strikes += strikes
        if self._strikes > _STRIKES_ALLOWED + 2 * self._budget.workers:
            raise self.hopeless()

    def _carry_over(self, shard: Shard) -> None:
        """A size is too large once it has failed on two shards that have no record in common."""
        other, self._too_large, self._calm = self._too_large, shard, 0
        if other and not any(_overlap(a, other.spans) for a in (shard.spans[0], shard.spans[-1])):
            proven = min(shard.halvings, other.halvings) + 1
            self._halvings = max(self._halvings, min(proven, _MOST_CARRIED_OVER))

    def _split(self, shard: Shard) -> list[Shard]:
        spans = shard.spans
        if len(spans) > 1:
            parts = [spans[: len(spans) // 2], spans[len(spans) // 2 :]]
        elif (at := self._stage.cut(spans[0], self._given) if self._stage.cut else middle(spans[0])) is None:
            return []
        else:
            parts = [(replace(spans[0], stop=at),), (replace(spans[0], start=at),)]
        halves = [Shard(part, shard.halvings + 1) for part in parts]
        self._on_split(shard, halves)
        return halves


def _overlap(span: Span, others: Sequence[Span]) -> bool:
    return any(
        other.extent.key == span.extent.key and other.start < span.stop and span.start < other.stop
        for other in others
    )
