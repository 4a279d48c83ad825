"""Two stages that link each record to the earlier ones that it may duplicate.

`band` stores sorted band keys for a range of records. `bucket` then takes one range of keys from all of them.
A bucket is the set of records that share a key.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...infra.shards import Extent, Job, Stage
from ...infra.storage.arrays import Column, groups, runs
from ..kernels.dedup.matching import CROWDED, agreeing, band_keys
from ..scan.corpus import Corpus
from ..scan.decisions import column
from .grouping import ENTRY, group

# In a bucket of at most SMALL records every pair is verified. In a crowded one, a record is compared with
# the first SLOTS members that were kept. SLOTS is the larger, so a growing bucket changes no past decision.
SMALL = 8
SLOTS = 64
_SPACE_BITS = 32  # The shards of `bucket` are ranges of this many leading bits of the keys.

# The kernel `keep_first` explains the fields. Only the UNSEARCHED links of `semantic` have a `cluster`.
LINK = np.dtype(
    [
        ("record", "<i8"),
        ("other", "<i8"),
        ("score", "<f4"),
        ("kind", "u1"),
        ("slots", "u1"),
        ("cluster", "<u2"),
    ]
)


@dataclass(frozen=True)
class Match:
    """What all the stages of one matching step need to know."""

    name: str  # The step's name, which its signatures also have among the scan's columns.
    key: str
    corpus: Corpus
    # Records are compared when all `rows` lanes (16-bit numbers) of any of their `bands` agree.
    bands: int
    rows: int
    least: int  # A duplicate agrees with its twin in at least this many of all lanes.
    array_bytes: int

    @property
    def signatures(self) -> Column:
        return self.corpus.column(self.name)

    @property
    def size(self) -> int:
        """The band keys take at most this many bytes."""
        removed = sum(len(decisions.all_removals) for decisions in self.corpus.decisions)
        return (len(self.corpus) - removed) * self.bands * ENTRY.itemsize


def _band_stage(match: Match) -> Stage[None]:
    records = len(match.corpus)
    extent = Extent(match.key, "records", records, records * match.bands * ENTRY.itemsize)
    work = functools.partial(_band, match)
    return Stage(f"{match.name}-band", [extent], work, largest_shard=match.array_bytes)


def _band(match: Match, job: Job) -> list[None]:
    (span,) = job.spans
    signatures = match.signatures
    at_once = max(1, job.batch_bytes // signatures.dtype.itemsize)
    present = match.corpus.not_removed_mask(span.start, span.stop)
    batches = []
    for first in range(span.start, span.stop, at_once):
        batch = signatures.read(first, min(first + at_once, span.stop))
        wanted = present[first - span.start :][: len(batch)]
        # This changes `present` too. A signature of zeros belongs to a record that takes no part.
        wanted &= batch.view(np.uint64).any(axis=1)
        batches.append(band_keys(batch, np.flatnonzero(wanted), match.bands, match.rows))
        job.progress(len(batch) * match.bands * ENTRY.itemsize)
    keys = np.concatenate(batches).ravel()
    del batches
    order = np.argsort(keys)
    entries = np.empty(len(keys), ENTRY)
    entries["key"] = keys[order]
    entries["record"] = (np.flatnonzero(present) + span.start)[order // match.bands]
    with job.create("entries") as sink:
        sink.write(entries.view(np.uint8))
    return [None]


def bucket_stage(match: Match) -> Stage[int]:
    """Its value is the number of slots that a shard's crowded buckets have."""
    return Stage(
        f"{match.name}-bucket",
        [Extent(match.key, "keys", 1 << _SPACE_BITS, match.size)],
        functools.partial(_bucket, match),
        int,
        batch_bytes=match.array_bytes // 2,
        largest_shard=match.array_bytes,
        needs=lambda spans: _band_stage(match),
    )


def _bucket(match: Match, job: Job) -> list[int]:
    keys, records, sizes = group(map(_without_excess, _entries(job)), job.device)
    small = sizes <= SMALL
    with job.create("pairs") as sink:
        pairs = _verify(match, records[np.repeat(small, sizes)], sizes[small], job)
        sink.write(pairs.view(np.uint8))
    crowded, slots = keys[~small], np.minimum(sizes[~small], SLOTS)
    first_slots = np.cumsum(slots) - slots
    with job.create("members") as sink:
        if not len(crowded):
            return [0]
        # The band shards are in input order, so sorting each one's members sorts them all.
        for entries in _entries(job):
            bucket = np.searchsorted(crowded, entries["key"]).clip(max=len(crowded) - 1)
            members = np.flatnonzero(crowded[bucket] == entries["key"])
            members = members[np.argsort(entries["record"][members])]
            links = np.zeros(len(members), LINK)
            links["record"], links["kind"] = entries["record"][members], CROWDED
            links["other"], links["slots"] = first_slots[bucket[members]], slots[bucket[members]]
            sink.write(links.view(np.uint8))
    return [int(slots.sum())]


def _entries(job: Job) -> Iterator[np.ndarray]:
    """From each shard of `band`, the entries whose keys lie in this job's range."""
    (span,) = job.spans
    shift = 64 - _SPACE_BITS
    for band in job.inputs:
        yield column(band, "entries", ENTRY).between("key", span.start << shift, span.stop << shift)
        job.progress(0)


def _without_excess(entries: np.ndarray) -> np.ndarray:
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
    # Close copies meet in many bands, so each pair is numbered, and each number is compared only once.
    numbered = np.sort(np.concatenate(candidates))
    later, earlier = np.divmod(numbered[runs(numbered)[:-1]], len(distinct))
    taken = signatures.take(distinct)
    lanes = agreeing(taken, later, earlier)
    similar = lanes >= least
    pairs = np.zeros(np.count_nonzero(similar), LINK)
    pairs["record"], pairs["other"] = distinct[later[similar]], distinct[earlier[similar]]
    pairs["score"] = lanes[similar] / taken.shape[1]
    return pairs
