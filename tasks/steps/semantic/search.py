"""What the stages of `semantic` know and hand to each other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ....infra.shards import Job, Json, SpanResult, Stage, T, cache_key
from ....infra.storage.arrays import Column
from ...scan.corpus import Corpus
from ...scan.decisions import Decisions
from ...step import RunContext

# Raise this when the same vectors would give other twins.
_VERSION = 2
# This file of the scan or of `embed` has a unit vector for each record, or zeros if the record takes no part.
VECTORS = "vectors"
# A member's key is `cluster << RECORD_BITS | record`, so sorted keys list each cluster in input order.
MEMBER = np.dtype([("key", "<i8")])
RECORD_BITS = 40
# Where a cluster's members lie in that list, and the first of them that no earlier run has judged.
CLUSTER = np.dtype([("start", "<i8"), ("new", "<i8"), ("stop", "<i8")])


def records_of(keys: np.ndarray) -> np.ndarray:
    return keys & ((1 << RECORD_BITS) - 1)


def finished(stage: Stage[T], context: RunContext) -> Sequence[SpanResult[T]]:
    """The cached results of a stage with one extent, or none unless they cover all of it."""
    results = context.cached(stage)
    if sum(result.span.stop - result.span.start for result in results) < stage.extents[0].length:
        return ()
    return sorted(results, key=lambda result: result.span.start)


def row_type(width: int) -> np.dtype:
    return np.dtype(("<f4", (width,)))


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Each row scaled to length 1, or zeros if it has no direction."""
    with np.errstate(all="ignore"):
        # Scale the largest value to 1 first, so that no square overflows or vanishes.
        rows = (vectors / np.abs(vectors).max(axis=1, keepdims=True)).astype(np.float32)
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        rows /= lengths[:, None]
    rows[~np.isfinite(lengths)] = 0
    return rows


@dataclass(frozen=True)
class Search:
    """The vectors and the options of one search for similar records, which all its stages share."""

    corpus: Corpus
    vectors: Column
    embedding: Json  # What the vectors depend on beside the corpus.
    threshold: float
    clusters: int | None
    overlap: int
    array_bytes: int
    corpus_key: str = ""  # The key of all its records, from `prefix_keys`.
    # When sources were appended, `settled` has the decisions on the records before `first_new`. They stand.
    settled: Decisions | None = None
    first_new: int = 0

    def key(self, corpus_key: str, first_new: int) -> str:
        """The cache key of the same search in this corpus or in its first records."""
        options = [self.threshold, self.clusters, self.overlap]
        return cache_key(_VERSION, options, self.embedding, corpus_key, first_new)

    @property
    def work_key(self) -> str:
        return self.key(self.corpus_key, self.first_new)

    @property
    def batch_bytes(self) -> int:
        return self.array_bytes // 2

    def rows_at_once(self, job: Job) -> int:
        return self.rows_in(job.batch_bytes)

    def rows_in(self, size: int) -> int:
        return max(2, size // max(self.vectors.dtype.itemsize, 1024))

    def tile_share(self, job: Job) -> float:
        """The loop halves a job's batches when it runs out of memory, and the tiles shrink with them."""
        return job.batch_bytes / self.batch_bytes

    def candidates(self, start: int, stop: int, at_once: int) -> Iterator[np.ndarray]:
        """Batches of the records that nothing has removed so far."""
        corpus = self.corpus.after(self.settled)
        return (corpus.kept(first, min(first + at_once, stop)) for first in range(start, stop, at_once))
