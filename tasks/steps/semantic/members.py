"""The members of the clusters, and the `copy` stage, which puts their vectors in the same order.

A cluster's members lie all over the corpus. Fetching them from there takes a read for each, or on S3 nearly
the whole corpus for each task. So `copy` reads the vectors in input order, and writes them as sorted runs.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....infra.shards import Extent, Job, SpanResult, Stage, cache_key
from ....infra.storage.arrays import Column, Rows
from ...scan.decisions import column
from ...sort.merging import for_readers
from ...sort.pieces import Piece
from ...sort.runs import SortedRows, SortingWriter
from ...step import RunContext
from .search import CLUSTER, MEMBER, RECORD_BITS, Search, records_of

COPY_STAGES = ("semantic-copy", "semantic-copy-merge")
# Merging the vectors doubles the disk space and the bytes moved. So it is put off until reads would be this
# many times shorter than those for which other stages merge.
_SHORTER_READS = 4


@dataclass(frozen=True)
class Group:
    """Neighbouring clusters, whose vectors are copied, compared and deleted before those of the next."""

    first: int
    stop: int
    members: int  # It counts only the clusters that have any work.
    work: int


@dataclass(frozen=True)
class Clusters:
    count: int
    assigned: Sequence[SpanResult[list[Piece]]]  # The sorted members among each range of records.
    listed: SpanResult[list[Group]]

    @property
    def key(self) -> str:
        return self.listed.files["members"].checksum

    def table(self) -> np.ndarray:
        return column(self.listed, "clusters", CLUSTER).read(0, self.count)


@dataclass(frozen=True)
class VectorCopy:
    """The vectors of those of the `clusters` that have new members, under the keys of the members."""

    clusters: Sequence[int] = ()
    rows: SortedRows = SortedRows(MEMBER)  # noqa: RUF009


def copy_vectors(
    search: Search, clusters: Clusters, chosen: Sequence[int], members: int, readers: int, context: RunContext
) -> VectorCopy:
    """Copy the vectors of the `chosen` clusters, which are ascending and have that many `members`."""
    if clusters.count == 1 or not chosen:  # The order of a single cluster is the input's.
        return VectorCopy()
    dtype, records = np.dtype([("key", "<i8"), ("vector", search.vectors.dtype)]), len(search.corpus)
    size = members * dtype.itemsize
    stage = Stage(
        COPY_STAGES[0],
        [Extent(cache_key(search.work_key, clusters.key, list(chosen)), "records", records, size)],
        functools.partial(_copy, search, clusters, chosen, dtype),
        list[Piece],
        search.array_bytes,
        smallest_shard=search.array_bytes,
    )
    at_once = min(search.rows_in(search.batch_bytes) * dtype.itemsize, size // readers)
    rows = SortedRows.of(dtype, context.run(stage))
    return VectorCopy(chosen, for_readers(rows, COPY_STAGES[1], _SHORTER_READS * at_once, context))


def _copy(
    search: Search, clusters: Clusters, chosen: Sequence[int], dtype: np.dtype, job: Job
) -> list[list[Piece]]:
    (span,), table = job.spans, clusters.table()
    wanted = np.isin(np.arange(len(table)), chosen) & (table["new"] < table["stop"])
    at_once = search.rows_in(job.batch_bytes // 4)
    with SortingWriter(job, "rows", job.batch_bytes) as writer:
        for part in clusters.assigned:
            if part.span.stop <= span.start or span.stop <= part.span.start:
                continue
            keys = SortedRows.of(MEMBER, [part]).between(
                chosen[0] << RECORD_BITS, (chosen[-1] + 1) << RECORD_BITS
            )["key"]
            records = records_of(keys)
            keys = keys[wanted[keys >> RECORD_BITS] & (span.start <= records) & (records < span.stop)]
            keys = keys[np.argsort(records_of(keys))]
            for first in range(0, len(keys), at_once):
                batch = keys[first : first + at_once]
                records, which = np.unique(records_of(batch), return_inverse=True)
                rows = np.empty(len(batch), dtype)
                rows["key"], rows["vector"] = batch, search.vectors.take(records)[which]
                writer.write(rows)
                job.progress(rows.nbytes)
            job.progress(0)
    return [writer.pieces]


class Members:
    """Reads the list of all members, in which a member has a **place**, and their vectors.

    It holds the keys and copied vectors of at most `at_once` neighbouring places, so that many small clusters
    share their reads. Any other vector is fetched from its place in the corpus.
    """

    def __init__(self, search: Search, clusters: Clusters, copy: VectorCopy, job: Job) -> None:
        self.clusters, self.at_once = clusters.table(), search.rows_at_once(job)
        self.last_cluster = 0  # Reading ahead ends with this cluster.
        self._vectors, self._list, self._copy = search.vectors, clusters.listed.uri("members"), copy.rows
        self._is_copied = np.isin(np.arange(clusters.count), copy.clusters)
        self._stops = self.clusters["stop"].copy()
        self._release()

    def hold(self, cluster: int, start: int, stop: int) -> None:
        """Load these places of a cluster, unless they are too many or it was not copied."""
        if not self._is_copied[cluster] or stop - start > self.at_once or self._holds(start, stop):
            return
        self._release()
        # As far as there is room, go back to the cluster's start, and on to the end of a whole cluster.
        if stop - (first := int(self.clusters["start"][cluster])) <= self.at_once:
            start = first
        last_that_fits = int(self._stops.searchsorted(start + self.at_once, "right")) - 1
        if (last := min(last_that_fits, max(cluster, self.last_cluster))) >= cluster:
            stop = int(self._stops[last])
        keys = self._column(start, stop).read(0, stop - start)["key"]
        self._rows = self._copy.between(int(keys[0]), int(keys[-1]) + 1)
        self._first, self._keys, self._row_keys = start, keys, self._rows["key"].copy()

    def records(self, start: int, stop: int) -> np.ndarray:
        if self._holds(start, stop):
            return records_of(self._keys[start - self._first : stop - self._first])
        return records_of(self._column(start, stop).read(0, stop - start)["key"])

    def vectors(self, cluster: int, records: np.ndarray) -> np.ndarray:
        """The vectors of these members of a cluster, which must be in ascending order."""
        keys = cluster << RECORD_BITS | records
        rows = self._row_keys.searchsorted(keys)
        if rows[-1] < len(self._row_keys) and (self._row_keys[rows] == keys).all():
            return self._rows["vector"][rows]
        return self._vectors.take(records)

    def place(self, cluster: int, record: int) -> int:
        """The place of the cluster's first member that is not before this record."""
        (start, _, stop), key = self.clusters[cluster].tolist(), cluster << RECORD_BITS | record
        if self._holds(start, stop):
            return self._first + int(self._keys.searchsorted(key))
        return start + self._column(start, stop).search("key", key)

    def _column(self, start: int, stop: int) -> Column:
        return Column(MEMBER, [Rows(self._list, start, stop - start)])

    def _holds(self, start: int, stop: int) -> bool:
        return self._first <= start and stop <= self._first + len(self._keys)

    def _release(self) -> None:
        self._first, self._rows = 0, np.zeros(0, self._copy.dtype)
        self._keys = self._row_keys = np.zeros(0, np.int64)
