"""Three stages that divide the records into overlapping clusters: `centroids`, `assign` and `list`."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ....infra.shards import Extent, Job, SpanResult, Stage
from ....infra.sizes import GB
from ....infra.storage.arrays import Column, groups
from ...scan.decisions import column
from ...sort.merging import for_readers, write_in_order
from ...sort.pieces import Piece
from ...sort.runs import ALL_KEYS, SortedRows
from ...step import RunContext
from .compare import work_in
from .members import Clusters, Group
from .search import CLUSTER, MEMBER, RECORD_BITS, Search

# With this few records, or this few new ones, comparing every pair is as quick as clustering.
_FEW_RECORDS = 1 << 15
_FEW_NEW = 1 << 12
# With this many clusters per square root of the new records, assigning costs about as much as comparing.
_CLUSTERS_PER_ROOT = 4
_MOST_CLUSTERS = 1 << 15
_SAMPLE = 1 << 17
_SAMPLE_PER_CLUSTER = 16
_SMALLEST_SAMPLE = 1 << 12
# A record also joins each cluster whose cosine is within a margin of its best. The margin is this share of
# the distance between two vectors that are exactly at the threshold.
_BORDER = 0.4
# The members' vectors in a group of clusters take about as much space as all records' vectors, or this much.
_SMALLEST_GROUP = 1 * GB


def find_clusters(search: Search, context: RunContext) -> Clusters:
    records, row_bytes, batch_bytes = len(search.corpus), search.vectors.dtype.itemsize, search.batch_bytes
    sample = Extent(search.work_key, "a sample", 1, min(records, _SAMPLE) * row_bytes)
    work = partial(_centroids, search)
    (centroids,) = context.run(
        Stage("semantic-centroids", [sample], work, int, batch_bytes, prefers_gpu=True)
    )

    # The later stages are cached by the centroids too, since computing them again may change their last bits.
    key = search.work_key + centroids.files["centroids"].checksum[-16:]
    # A shard sorts its members in memory. Counting them eight times keeps that within `array_bytes`.
    member_bytes = 8 * MEMBER.itemsize
    record_bytes = max(row_bytes, search.overlap * member_bytes) if centroids.value > 1 else member_bytes
    assign = Stage(
        "semantic-assign",
        [Extent(key, "records", records, records * record_bytes)],
        partial(_assign, search, centroids),
        list[Piece],
        batch_bytes,
        largest_shard=8 * search.array_bytes,
        prefers_gpu=True,
    )
    assigned = context.run(assign)
    members = SortedRows.of(MEMBER, assigned)
    clusters = Extent(key + members.content_key(), "all clusters", 1, members.size)
    members = for_readers(members, "semantic-merge", batch_bytes, context)
    listing = partial(_list_members, members, search.first_new, centroids.value, group_size(search))
    (listed,) = context.run(Stage("semantic-list", [clusters], listing, list[Group], batch_bytes))
    return Clusters(centroids.value, assigned, listed)


def group_size(search: Search) -> int:
    """The number of members whose vectors are copied at a time."""
    return max(len(search.corpus), _SMALLEST_GROUP // search.vectors.dtype.itemsize)


def _centroids(search: Search, job: Job) -> list[int]:
    """Choose the number of clusters, and store their centroids. The stage's value is that number."""
    sample, total, new = _draw_sample(search, job)
    few = total <= _FEW_RECORDS or new <= _FEW_NEW
    count = search.clusters or (1 if few else round(_CLUSTERS_PER_ROOT * math.sqrt(new)))
    count = min(count, _MOST_CLUSTERS)
    centroids = _fit(search, sample, count, job) if count > 1 else np.zeros(0, np.float32)
    with job.create("centroids") as sink:
        sink.write(centroids.ravel())
    return [max(1, len(centroids))]


def _fit(search: Search, sample: np.ndarray, count: int, job: Job) -> np.ndarray:
    """Find at most `count` centroids for the sampled records by k-means.

    The sample lies all over the corpus, so it is first copied to one file, which each round reads.
    """
    from ...kernels.vectors.kmeans import Tiling, distinct, kmeans

    seeds, at_once = sample[:count], search.rows_at_once(job)
    sample = np.sort(sample[: max(_SMALLEST_SAMPLE, count * _SAMPLE_PER_CLUSTER)])
    found = [np.zeros(0, search.vectors.dtype)]
    with job.create("sample") as sink:
        for first in range(0, len(sample), at_once):
            records = sample[first : first + at_once]
            vectors = search.vectors.take(records)
            sink.write(vectors.ravel())
            found.append(vectors[np.isin(records, seeds) & vectors.any(axis=1)])
            job.progress(vectors.nbytes)
    centroids, stored = np.concatenate(found), Column.of_file(search.vectors.dtype, sink.uri, sink.size)
    del found
    if len(centroids) <= 1:
        return centroids

    def batches() -> Iterator[np.ndarray]:
        for first in range(0, len(stored), at_once):
            yield stored.read(first, first + at_once)
            job.progress(0)

    tiling = Tiling.of(job.device, search.tile_share(job))
    return distinct(kmeans(batches, centroids, tiling), search.threshold, tiling)


def _draw_sample(search: Search, job: Job) -> tuple[np.ndarray, int, int]:
    """A seeded sample of the candidates in random order, how many there are, and how many are new."""
    sample, ranks = np.zeros(0, np.int64), np.zeros(0)
    rng, total, new = np.random.default_rng(0), 0, 0
    for records in search.candidates(0, len(search.corpus), _SAMPLE):
        total, new = total + len(records), new + int(np.count_nonzero(records >= search.first_new))
        sample, ranks = np.append(sample, records), np.append(ranks, rng.random(len(records)))
        drawn = np.argsort(ranks, kind="stable")[:_SAMPLE]
        sample, ranks = sample[drawn], ranks[drawn]
        job.progress(0)
    return sample, total, new


def _assign(search: Search, result: SpanResult[int], job: Job) -> list[list[Piece]]:
    (span,) = job.spans
    centroids = None
    if (count := result.value) > 1:
        from ...kernels.vectors.kmeans import Centroids, Tiling

        stored = column(result, "centroids", search.vectors.dtype).read(0, count)
        centroids = Centroids(stored, Tiling.of(job.device, search.tile_share(job)))
    border = _BORDER * math.sqrt(2 - 2 * search.threshold) + 1e-5
    batches = []
    for records in search.candidates(span.start, span.stop, search.rows_at_once(job)):
        if centroids:
            vectors = search.vectors.take(records)
            clusters, cosines = centroids.nearest(vectors, search.overlap)
            joins = (cosines >= cosines[:, :1] - border) & vectors.any(axis=1, keepdims=True)
            batches.append((clusters << RECORD_BITS | records[:, None])[joins])
        else:  # All join cluster 0, so no vector is read. A vector of zeros joins too, but matches nothing.
            batches.append(records)
        job.progress(span.size * len(records) // (span.stop - span.start))
    keys = np.concatenate(batches)
    keys.sort()
    return [write_in_order(job, "members", [keys.view(MEMBER)])]


def _list_members(
    members: SortedRows, first_new: int, count: int, per_group: int, job: Job
) -> list[list[Group]]:
    sizes, judged = np.zeros(count, np.int64), np.zeros(count, np.int64)
    with job.create("members") as sink:
        for batch in members.unsorted_batches(0, ALL_KEYS, job.batch_bytes, whole_keys=True):
            keys = np.sort(batch["key"])
            owners, records = np.divmod(keys, 1 << RECORD_BITS)
            sizes += np.bincount(owners, minlength=count)
            judged += np.bincount(owners[records < first_new], minlength=count)
            job.progress(sink.write(keys))
    clusters = np.empty(count, CLUSTER)
    clusters["stop"] = np.cumsum(sizes)
    clusters["start"] = clusters["stop"] - sizes
    clusters["new"] = clusters["start"] + judged
    with job.create("clusters") as sink:
        sink.write(clusters.view(np.uint8))
    return [_in_groups(clusters, per_group)]


def _in_groups(clusters: np.ndarray, per_group: int) -> list[Group]:
    """Equal groups of about `per_group` members or fewer. A cluster without new members does not count."""
    work = work_in(clusters)
    sizes = np.where(work > 0, clusters["stop"] - clusters["start"], 0)
    total = max(1, int(sizes.sum()))
    numbers = (np.cumsum(sizes) - sizes) * -(-total // per_group) // total
    found = (
        Group(part.start, part.stop, int(sizes[part].sum()), int(work[part].sum()))
        for _, part in groups(numbers)
    )
    return [group for group in found if group.work]
