"""The `bucket` stage: for one range of keys, link each record to those that it may duplicate."""

import functools
from collections.abc import Iterator

import numpy as np

from ...infra.shards import Extent, Job, Stage
from ...infra.storage.arrays import Column, groups, runs
from ..kernels.dedup.matching import CROWDED, agreeing
from ..scan.decisions import column
from .band import band_stage
from .files import ENTRY, LINK, SLOTS, SMALL, Match
from .grouping import group

_SPACE_BITS = 32  # Shards are ranges of the keys' leading bits.


def bucket_stage(match: Match) -> Stage[int]:
    """Its value is the number of slots that a shard's crowded buckets have."""
    return Stage(
        f"{match.name}-bucket",
        [Extent(match.key, "keys", 1 << _SPACE_BITS, match.size)],
        functools.partial(_bucket, match),
        int,
        batch_bytes=match.array_bytes // 2,
        largest_shard=match.array_bytes,
        needs=lambda spans: band_stage(match),
    )


def _bucket(match: Match, job: Job) -> list[int]:
    keys, records, sizes = group(map(_trimmed, _entries(job)), job.device)
    small = sizes <= SMALL
    with job.create("pairs") as sink:
        pairs = _verify(match, records[np.repeat(small, sizes)], sizes[small], job)
        sink.write(pairs.view(np.uint8))
    crowded, slots = keys[~small], np.minimum(sizes[~small], SLOTS)
    first_slots = np.cumsum(slots) - slots
    with job.create("members") as sink:
        # The band shards are in input order, so sorting each one's members sorts them all.
        for entries in _entries(job) if len(crowded) else ():
            bucket = np.searchsorted(crowded, entries["key"]).clip(max=len(crowded) - 1)
            members = np.flatnonzero(crowded[bucket] == entries["key"])
            members = members[np.argsort(entries["record"][members])]
            links = np.zeros(len(members), LINK)
            links["record"], links["kind"] = entries["record"][members], CROWDED
            links["other"], links["slots"] = first_slots[bucket[members]], slots[bucket[members]]
            sink.write(links.view(np.uint8))
    return [int(slots.sum())]


def _entries(job: Job) -> Iterator[np.ndarray]:
    """What each band shard holds of this job's keys."""
    (span,) = job.spans
    shift = 64 - _SPACE_BITS
    for band in job.inputs:
        yield column(band, "entries", ENTRY).between("key", span.start << shift, span.stop << shift)
        job.progress(0)


def _trimmed(entries: np.ndarray) -> np.ndarray:
    """Keep only enough of a bucket to see that it is crowded. That bounds memory for any bucket size."""
    excess = SLOTS + np.flatnonzero(entries["key"][SLOTS:] == entries["key"][:-SLOTS])
    return np.delete(entries, excess) if len(excess) else entries


def _verify(match: Match, records: np.ndarray, sizes: np.ndarray, job: Job) -> np.ndarray:
    """The similar pairs inside small buckets, sorted by their later record."""
    signatures = match.signatures
    bucket = np.repeat(np.arange(len(sizes)), sizes)
    at_once = max(SMALL, job.batch_bytes // (signatures.dtype.itemsize + SMALL * LINK.itemsize))
    found = [np.zeros(0, LINK)]
    for _, part in groups((np.cumsum(sizes) // at_once)[bucket]):
        found.append(_similar_pairs(signatures, records[part], bucket[part], match.least))
        job.progress(job.spans[0].size * (part.stop - part.start) // len(records))
    pairs = np.concatenate(found)
    return pairs[np.argsort(pairs["record"])]


def _similar_pairs(signatures: Column, records: np.ndarray, bucket: np.ndarray, least: int) -> np.ndarray:
    distinct, row = np.unique(records, return_inverse=True)
    candidates = []
    for distance in range(1, SMALL):
        together = bucket[distance:] == bucket[:-distance]
        a, b = row[distance:][together], row[:-distance][together]
        candidates.append(np.maximum(a, b) * len(distinct) + np.minimum(a, b))
    # Close copies meet in many bands.
    numbered = np.sort(np.concatenate(candidates))
    later, earlier = np.divmod(numbered[runs(numbered)[:-1]], len(distinct))
    taken = signatures.take(distinct)
    lanes = agreeing(taken, later, earlier)
    similar = lanes >= least
    pairs = np.zeros(np.count_nonzero(similar), LINK)
    pairs["record"], pairs["other"] = distinct[later[similar]], distinct[earlier[similar]]
    pairs["score"] = lanes[similar] / taken.shape[1]
    return pairs
