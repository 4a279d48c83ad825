"""The `bucket` stage: within one range of keys, find the records that share a key with a new record.

A bucket is the set of records that share a key. A small one gives its pairs as candidates. A crowded one gets
slots for its first kept members, and each member gets a link to them.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...infra.shards import Extent, Job, SpanResult, Stage
from ..kernels.dedup.matching import CROWDED
from ..sort.pieces import Piece
from ..sort.runs import SortedRows, SortingWriter
from .grouping import group
from .index import look_up, lookup_bytes
from .links import CANDIDATE, LINK
from .match import KEY_RANGES, SLOTS, SMALL, Match, keys_in

# A shard counts its slots in this many bits of a link's `other`. The bits above hold the start of its span.
_SLOT_BITS = 33


@dataclass(frozen=True)
class Bucketed:
    candidates: list[Piece]
    members: list[Piece]  # The links of the members of crowded buckets.
    slots: int


class SlotNumbers:
    """Numbers the slots of all shards in the order of their keys, which is the same for any shards."""

    def __init__(self, bucketed: Sequence[SpanResult[Bucketed]]) -> None:
        self._starts = np.array([result.span.start for result in bucketed], np.int64)
        self._before = np.cumsum([0, *(result.value.slots for result in bucketed)])

    def of(self, others: np.ndarray) -> np.ndarray:
        """Turns the `other` of CROWDED links, which counts within one shard, into slot numbers."""
        shards = np.searchsorted(self._starts, others >> _SLOT_BITS)
        return self._before[shards] + (others & (1 << _SLOT_BITS) - 1)


def bucket_stage(match: Match, keys: SortedRows, index: SortedRows) -> Stage[Bucketed]:
    """`keys` are those of the new records, and `index` has those of the settled ones."""
    size = keys.size + lookup_bytes(index, len(keys))
    extents = [Extent(match.key, "keys", KEY_RANGES, size)] if len(keys) else []
    work = functools.partial(_bucket, match.records.start, keys, index)
    return match.stage("bucket", extents, work, Bucketed)


def _bucket(first_new: int, keys: SortedRows, index: SortedRows, job: Job) -> list[Bucketed]:
    (span,) = job.spans
    with (
        SortingWriter(job, "candidates", job.batch_bytes) as candidates,
        SortingWriter(job, "members", job.batch_bytes) as members,
    ):
        crowded = _CrowdedBuckets(span.start, members)
        for batch in keys.unsorted_batches(*keys_in(span), job.batch_bytes, whole_keys=False):
            entries = crowded.without_continued(batch)
            shared, records, sizes = group([look_up(index, entries["key"], job), entries], job.device)
            small = sizes <= SMALL
            in_small = np.repeat(small, sizes)
            _write_pairs(records[in_small], sizes[small], first_new, candidates)
            crowded.add(shared[~small], records[~in_small], sizes[~small])
            job.progress(batch.nbytes * span.extent.size // keys.size)
    return [Bucketed(candidates.pieces, members.pieces, crowded.slots)]


def _write_pairs(records: np.ndarray, sizes: np.ndarray, first_new: int, writer: SortingWriter) -> None:
    """Every pair within a bucket, unless both its records are settled."""
    bucket = np.repeat(np.arange(len(sizes)), sizes)
    for distance in range(1, SMALL):
        together = bucket[distance:] == bucket[:-distance]
        a, b = records[distance:][together], records[:-distance][together]
        pairs = np.empty(len(a), CANDIDATE)
        pairs["earlier"], pairs["later"] = np.minimum(a, b), np.maximum(a, b)
        writer.write(pairs.compress(pairs["later"] >= first_new))


class _CrowdedBuckets:
    """Gives slots to the crowded buckets of one shard, and links their members to them."""

    def __init__(self, span_start: int, writer: SortingWriter) -> None:
        self.slots = 0
        self._writer, self._first_slot = writer, span_start << _SLOT_BITS
        self._last_key: np.uint64 | None = None

    def add(self, keys: np.ndarray, records: np.ndarray, sizes: np.ndarray) -> None:
        if len(keys):
            slots = np.minimum(sizes, SLOTS)
            firsts = self.slots + np.cumsum(slots) - slots
            self._link(records, np.repeat(firsts, sizes), np.repeat(slots, sizes))
            self.slots, self._last_key = self.slots + int(slots.sum()), keys[-1]

    def without_continued(self, entries: np.ndarray) -> np.ndarray:
        """Link the entries that continue a bucket which was too large for one batch. Return the rest."""
        if self._last_key is None or not (continued := entries["key"] == self._last_key).any():
            return entries
        self._link(entries["record"][continued], self.slots - SLOTS, SLOTS)
        return entries.compress(~continued)

    def _link(self, records: np.ndarray, firsts: np.ndarray | int, slots: np.ndarray | int) -> None:
        links = np.zeros(len(records), LINK)
        links["record"], links["kind"] = records, CROWDED
        links["other"], links["slots"] = self._first_slot + firsts, slots
        self._writer.write(links)
