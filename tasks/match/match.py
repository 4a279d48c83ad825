"""What all the stages of one matching step need to know."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...infra.budget import Budget
from ...infra.shards import Extent, Job, Span, Stage, T
from ...infra.sizes import MB
from ...infra.storage.arrays import Column
from ..scan.corpus import Corpus
from ..sort.merging import for_readers
from ..sort.runs import SortedRows
from ..step import RunContext
from .banding import Banding

# In a bucket of at most SMALL records every pair is verified. In a crowded one, a record is compared with
# the first SLOTS members that were kept. SLOTS is the larger, so a growing bucket changes no past decision.
SMALL = 8
SLOTS = 64
_SMALLEST_SHARD = 128 * MB  # A smaller shard would take no longer to run than to start.
# Keys are divided by their leading bits into this many ranges, of which the shards of a stage are made.
KEY_RANGES = 1 << 30
_KEYS_IN_RANGE = (1 << 64) // KEY_RANGES


def keys_in(span: Span) -> tuple[int, int]:
    """The least key of a span, and the least one beyond it."""
    return span.start * _KEYS_IN_RANGE, span.stop * _KEYS_IN_RANGE


@dataclass(frozen=True)
class Pass:
    """The work of one step on the records that are new to it."""

    name: str  # The step's name, which is the prefix of its stages' names.
    corpus: Corpus
    records: range  # The records to be judged. Earlier runs have settled all before them.
    key: str
    budget: Budget

    @property
    def batch_bytes(self) -> int:
        """A task holds up to two dozen arrays of this size."""
        return self.budget.array_bytes // 4

    def stage(
        self, name: str, extents: Sequence[Extent], work: Callable[[Job], list[T]], value_type: type[T]
    ) -> Stage[T]:
        smallest = 0 if self.budget.shard_size else _SMALLEST_SHARD
        return Stage(
            f"{self.name}-{name}", extents, work, value_type, self.batch_bytes, smallest_shard=smallest
        )

    def merged(self, rows: SortedRows, work: int, context: RunContext) -> SortedRows:
        """Prepare rows for a stage that reads them in batches, and has `work` bytes of work in all."""
        tasks = max(1, -(-work // self.budget.shard_bytes(work)))
        return for_readers(rows, f"{self.name}-merge", min(self.batch_bytes, rows.size // tasks), context)


@dataclass(frozen=True)
class Match(Pass):
    """A pass that compares signatures, which the scan has stored in a column named after the step."""

    banding: Banding

    @property
    def signatures(self) -> Column:
        return self.corpus.column(self.name)
