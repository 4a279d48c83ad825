"""Three stages that divide the records into overlapping clusters: `centroids`, `assign` and `list`."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from ....infra.shards import Extent, Facts, Job, SpanResult, Stage
from ....infra.storage.arrays import merge
from ...match.files import column
from .compare import work_in
from .search import CLUSTER, MEMBER, RECORD_BITS, Search

# With so few records in all, or so few to judge, comparing every pair is as quick as clustering.
_FEW_RECORDS = 1 << 15
_FEW_NEW = 1 << 12
# Times the root of the records to judge, this makes assigning cost about as much as comparing.
_CLUSTERS_PER_ROOT = 4
_MOST_CLUSTERS = 1 << 15
_SAMPLE = 1 << 17
_SAMPLE_PER_CLUSTER = 16
_SMALLEST_SAMPLE = 1 << 12
# A record joins a further cluster whose cosine is this near its best, in distances between two duplicates.
_BORDER = 0.4


def centroids_stage(search: Search) -> Stage:
    size = min(len(search.corpus), _SAMPLE) * search.vectors.dtype.itemsize
    return Stage(
        "semantic-centroids",
        [Extent(search.work_key, "a sample", 1, size)],
        functools.partial(_centroids, search),
        search.batch_bytes,
        prefers_gpu=True,
    )


def _centroids(search: Search, job: Job) -> list[Facts]:
    sample, total, new = _draw(search, job)
    few = total <= _FEW_RECORDS or new <= _FEW_NEW
    count = search.step.clusters or (1 if few else round(_CLUSTERS_PER_ROOT * math.sqrt(new)))
    count = min(count, _MOST_CLUSTERS)
    centroids = search.vectors.take(np.sort(sample[:count]))
    centroids = centroids[centroids.any(axis=1)]
    if len(centroids) > 1:
        from ...kernels.vectors.kmeans import distinct, kmeans

        sample = np.sort(sample[: max(_SMALLEST_SAMPLE, count * _SAMPLE_PER_CLUSTER)])
        tiling, at_once = search.tiling(job), search.rows_at_once(job)

        def batches() -> Iterator[np.ndarray]:
            for first in range(0, len(sample), at_once):
                yield search.vectors.take(sample[first : first + at_once])
                job.progress(0)

        centroids = distinct(kmeans(batches, centroids, tiling), search.step.threshold, tiling)
    with job.create("centroids") as sink:
        sink.write(centroids.ravel())
    return [{"clusters": max(1, len(centroids))}]


def _draw(search: Search, job: Job) -> tuple[np.ndarray, int, int]:
    """A seeded sample of the candidates in random order, how many there are, and how many are new."""
    sample, lots = np.zeros(0, np.int64), np.zeros(0)
    rng, total, new = np.random.default_rng(0), 0, 0
    for records in search.candidates(0, len(search.corpus), _SAMPLE):
        total, new = total + len(records), new + int(np.count_nonzero(records >= search.first_new))
        sample, lots = np.append(sample, records), np.append(lots, rng.random(len(records)))
        drawn = np.argsort(lots, kind="stable")[:_SAMPLE]
        sample, lots = sample[drawn], lots[drawn]
        job.progress(0)
    return sample, total, new


def assign_stage(search: Search, centroids: SpanResult) -> Stage:
    records = len(search.corpus)
    # A shard sorts its members, which this keeps within an array's size.
    per_record = max(search.vectors.dtype.itemsize, 8 * search.step.overlap * MEMBER.itemsize)
    return Stage(
        "semantic-assign",
        [Extent(_made_with(search, centroids), "records", records, records * per_record)],
        functools.partial(_assign, search, centroids),
        search.batch_bytes,
        largest_shard=8 * search.array_bytes,
        prefers_gpu=True,
    )


def _assign(search: Search, piece: SpanResult, job: Job) -> list[Facts]:
    (span,) = job.spans
    centroids = None
    if (count := piece.facts["clusters"]) > 1:
        from ...kernels.vectors.kmeans import Centroids

        stored = column(piece, "centroids", search.vectors.dtype).read(0, count)
        centroids = Centroids(stored, search.tiling(job))
    border = _BORDER * math.sqrt(2 - 2 * search.step.threshold) + 1e-5
    batches = []
    for records in search.candidates(span.start, span.stop, search.rows_at_once(job)):
        vectors = search.vectors.take(records)
        embedded = np.asarray(vectors.any(axis=1))
        if centroids:
            clusters, cosines = centroids.nearest(vectors, search.step.overlap)
            joins = (cosines >= cosines[:, :1] - border) & embedded[:, None]
            batches.append((clusters << RECORD_BITS | records[:, None])[joins])
        else:
            batches.append(records[embedded])
        job.progress(vectors.nbytes)
    keys = np.concatenate(batches)
    keys.sort()
    with job.create("members") as sink:
        sink.write(keys)
    return [{}]


def list_stage(search: Search, centroids: SpanResult) -> Stage:
    size = len(search.corpus) * search.step.overlap * MEMBER.itemsize
    return Stage(
        "semantic-list",
        [Extent(_made_with(search, centroids), "all clusters", 1, size)],
        functools.partial(_list, search.first_new, centroids.facts["clusters"]),
        search.array_bytes // 4,
        needs=lambda spans: assign_stage(search, centroids),
    )


def _list(first_new: int, count: int, job: Job) -> list[Facts]:
    sizes, judged = np.zeros(count, np.int64), np.zeros(count, np.int64)
    with job.create("members") as sink:
        for parts in merge([column(piece, "members", MEMBER) for piece in job.given], "key", job.batch_bytes):
            keys = np.sort(np.concatenate([part["key"] for part in parts]))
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
    return [{"work": int(work_in(clusters).sum())}]


def _made_with(search: Search, centroids: SpanResult) -> str:
    """Centroids that were made again may differ in their last bits, and then nothing of the old ones fits."""
    return search.work_key + centroids.files["centroids"].checksum[-16:]
