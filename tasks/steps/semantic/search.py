"""What the stages that search for twins know and hand to each other."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ....infra.shards import Job, SpanResult, cache_key
from ....infra.storage.arrays import Column
from ...scan.corpus import Corpus
from ...scan.decisions import Decisions, column

if TYPE_CHECKING:
    from ...kernels.vectors.tiles import Tiling

# A record's place in a cluster. Sorted by key, these list each cluster in input order.
MEMBER = np.dtype([("key", "<i8")])
RECORD_BITS = 40
# Where a cluster's members lie in that list, and the first of them that has not been judged yet.
CLUSTER = np.dtype([("start", "<i8"), ("new", "<i8"), ("stop", "<i8")])


class Settings(NamedTuple):
    threshold: float
    clusters: int | None
    overlap: int


@dataclass(frozen=True)
class Search:
    settings: Settings
    corpus: Corpus
    vectors: Column
    key: str  # It names the decisions.
    array_bytes: int
    # When sources were appended: the decisions on the records before `first_new`, which stand.
    settled: Decisions | None = None
    first_new: int = 0

    @property
    def work_key(self) -> str:
        return cache_key(self.key, self.first_new)

    @property
    def batch_bytes(self) -> int:
        return self.array_bytes // 2

    def rows_at_once(self, job: Job) -> int:
        return max(2, job.batch_bytes // max(self.vectors.dtype.itemsize, 1024))

    def tiling(self, job: Job) -> "Tiling":
        """The loop halves a job's batches when it runs out of memory, and the tile with them."""
        from ...kernels.vectors.tiles import Tiling

        return Tiling.of(job.device, job.batch_bytes / self.batch_bytes)

    def candidates(self, start: int, stop: int, at_once: int) -> Iterator[np.ndarray]:
        """Batches of the records that nothing has removed so far."""
        corpus = self.corpus.after(self.settled)
        return (corpus.kept(first, min(first + at_once, stop)) for first in range(start, stop, at_once))


class Members:
    """The result of the `list` stage."""

    def __init__(self, listed: SpanResult[int]) -> None:
        self.clusters = column(listed, "clusters", CLUSTER).read(0, listed.files["clusters"].size)
        self._members = column(listed, "members", MEMBER)

    def records(self, start: int, stop: int) -> np.ndarray:
        return self._members.read(start, stop)["key"] & (1 << RECORD_BITS) - 1

    def place(self, cluster: int, record: int) -> int:
        """Where the cluster's members from this record on begin."""
        return self._members.search("key", cluster << RECORD_BITS | record)
