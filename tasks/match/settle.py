"""The `settle` stage: one pass in input order that applies the keep-first rule.

Whether a record is kept depends on every record before it, so this cannot be split. It holds one bit for
each record; the kept members of crowded buckets wait in a scratch file.
"""

import functools
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...infra import storage
from ...infra.shards import Job
from ...infra.storage.arrays import Column, groups, merge
from ..kernels.dedup.matching import CROWDED, NO_SLOTS, keep_first
from ..scan.decisions import REMOVAL, Decisions, DecisionWriter, column
from ..step import RunContext
from .bucket import LINK, SLOTS, Match, bucket_stage


def find_duplicates(match: Match, reason: str, context: RunContext) -> Decisions:
    stage = match.corpus.decision_stage(
        f"{match.name}-settle",
        match.key,
        functools.partial(_settle, match),
        match.size,
        batch_bytes=match.array_bytes // 4,
        needs=lambda spans: bucket_stage(match),
    )
    return Decisions(match.name, reason, context.run(stage))


def _settle(match: Match, job: Job, writer: DecisionWriter) -> None:
    columns, first_slots, slots = [], [], 0
    for bucket in job.inputs:  # Slots are numbered consecutively over all bucket shards.
        columns += [column(bucket, "pairs", LINK), column(bucket, "members", LINK)]
        first_slots += [0, slots]
        slots += bucket.value
    # The system's temporary folder is often in memory, so the task's own is preferred.
    with tempfile.TemporaryFile(dir=job.folder if storage.is_local(job.folder) else None) as slots_file:
        settler = _BucketSettler(match, slots_file.fileno(), job.batch_bytes)
        batches = in_input_order(columns, job.batch_bytes, first_slots)
        store((found for links in batches for found in settler.settle(links)), len(match.corpus), job, writer)
    writer.capped_buckets = settler.capped


def in_input_order(
    columns: Sequence[Column], batch_bytes: int, shifts: Sequence[int] = ()
) -> Iterator[np.ndarray]:
    """Merge sorted columns of links, never splitting a record's links. Each shift is added to `other`."""
    for parts in merge(columns, "record", batch_bytes):
        if sum(sizes := [len(part) for part in parts]):
            links = np.concatenate(parts)
            if shifts:
                links["other"] += np.repeat(shifts, sizes)
            yield links[np.argsort(links["record"], kind="stable")]


def store(batches: Iterable[np.ndarray], records: int, job: Job, writer: DecisionWriter) -> None:
    """Write the duplicates. Progress is the position of the latest one among all `records`."""
    passed = 0
    for duplicates in batches:
        writer.remove_all(duplicates)
        reached = max(passed, job.spans[0].size * int(duplicates["record"].max(initial=0)) // records)
        job.progress(reached - passed)
        passed = reached


class KeepFirst:
    """The keep-first rule: a record is removed if it is similar to an earlier record that was kept.

    It remembers its removals as one bit for each record, so links must come in input order.
    """

    def __init__(self, records: int) -> None:
        self._bits = np.zeros(records // 8 + 1, np.uint8)

    @staticmethod
    def arrays(links: np.ndarray) -> list[np.ndarray]:
        """The fields of the links as contiguous arrays, which is how `keep_first` takes them."""
        return [links[name].copy() for name in ("record", "other", "score", "kind", "slots")]

    def apply(self, arrays: Sequence[np.ndarray], slots: tuple = NO_SLOTS) -> tuple[np.ndarray, int]:
        """The duplicates, and how many links were used. The arguments are those of `keep_first`."""
        records, twins, scores, used = keep_first(tuple(arrays), slots, self._bits)
        duplicates = np.empty(len(records), REMOVAL)
        duplicates["record"], duplicates["twin"], duplicates["score"] = records, twins, scores
        return duplicates, used

    def was_removed(self, records: np.ndarray) -> np.ndarray:
        return self._bits[records >> 3] >> (records & 7) & 1 == 1


class _BucketSettler:
    """Applies the rule to a batch of links, with the slots of their crowded buckets loaded from a file."""

    def __init__(self, match: Match, slots_file: int, batch_bytes: int) -> None:
        self.capped = 0  # The buckets whose slots have all been taken.
        self._least, self._signatures = match.least, match.signatures
        self._slot = np.dtype([("occupant", "<i8"), ("signature", self._signatures.dtype)])
        self._file = slots_file
        self._batch_bytes = batch_bytes
        self._rule = KeepFirst(len(match.corpus))

    def settle(self, links: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the duplicates among these links. They are halved until their buckets' slots fit a batch."""
        crowded = np.flatnonzero(links["kind"] == CROWDED)
        buckets, first, bucket = np.unique(links["other"][crowded], return_index=True, return_inverse=True)
        slots = links["slots"][crowded[first]].astype(np.int64)
        members, member = np.unique(links["record"][crowded], return_inverse=True)
        if len(members) > 1 and (int(slots.sum()) + len(members)) * self._slot.itemsize > self._batch_bytes:
            half = np.searchsorted(links["record"], members[len(members) // 2])
            yield from self.settle(links[:half])
            yield from self.settle(links[half:])
            return

        bounds = np.concatenate([[0], np.cumsum(slots)])
        table = np.zeros(bounds[-1], self._slot)
        width, raw = self._slot.itemsize, table.view(np.uint8).data
        for place, start, stop in zip(buckets.tolist(), bounds.tolist(), bounds[1:].tolist(), strict=False):
            # Slots that were never written read as zeros, which means free.
            os.preadv(self._file, [raw[start * width : stop * width]], place * width)
        arrays, own = KeepFirst.arrays(links), np.zeros(len(links), np.int64)
        others = arrays[1]  # The kernel needs places in `table`, not in the file.
        others[crowded], own[crowded] = bounds[bucket], member
        occupants, signatures = table["occupant"].copy(), table["signature"].copy()
        duplicates, _ = self._rule.apply(
            arrays, (own, self._signatures.take(members), occupants, signatures, self._least)
        )
        taken = np.flatnonzero(occupants != table["occupant"])
        table["occupant"][taken], table["signature"][taken] = occupants[taken], signatures[taken]
        for n, part in groups(np.searchsorted(bounds, taken, "right") - 1):
            start, stop = int(taken[part.start]), int(taken[part.stop - 1]) + 1
            self._store(raw[start * width : stop * width], int(buckets[n] + start - bounds[n]) * width)
            self.capped += bool(stop - bounds[n] == SLOTS)
        yield duplicates

    def _store(self, data: memoryview, place: int) -> None:
        while data:  # A nearly full disk takes only a part before it reports an error.
            written = os.pwrite(self._file, data, place)
            data, place = data[written:], place + written
