"""The `settle` stage: one pass in input order that applies the keep-first rule.

Whether a record is kept depends on every record before it, so this cannot be split. It holds one bit for
each record; the kept members of crowded buckets wait in a scratch file.
"""

import functools
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from ...infra import storage
from ...infra.shards import Extent, Facts, Job, Stage
from ...infra.storage.arrays import Column, groups, merge
from ..kernels.dedup.matching import NO_SLOTS, keep_first
from ..scan.corpus import Corpus
from .bucket import bucket_stage
from .files import DUPLICATE, LINK, SLOTS, Match, column


def settle_stage(match: Match) -> Stage:
    return Stage(
        f"{match.step.name}-settle",
        [Extent(match.key, "all records", 1, match.size)],
        functools.partial(_settle, match),
        batch_bytes=match.array_bytes // 4,
        needs=lambda spans: bucket_stage(match),
        keep_after_publish=True,
    )


def _settle(match: Match, job: Job) -> list[Facts]:
    columns, first_slots, slots = [], [], 0
    for piece in job.given:  # seats are numbered throughout, over all bucket shards
        columns += [column(piece, "pairs", LINK), column(piece, "members", LINK)]
        first_slots += [0, slots]
        slots += piece.facts["slots"]
    # The system's temporary folder is often in memory.
    if scratch := job.folder if storage.is_local(job.folder) else None:
        os.makedirs(scratch, exist_ok=True)
    with tempfile.TemporaryFile(dir=scratch) as slots_file:
        walk = _Walk(match, slots_file.fileno(), job.batch_bytes)
        batches = in_input_order(columns, job.batch_bytes, first_slots)
        facts = store((found for links in batches for found in walk.judge(links)), match.corpus, job)
    return [facts | {"capped": walk.capped}]


def in_input_order(
    columns: Sequence[Column], batch_bytes: int, shifts: Sequence[int] = ()
) -> Iterator[np.ndarray]:
    """The links of sorted columns, in batches that part no record's. `shifts` are added to their `other`."""
    for parts in merge(columns, "record", batch_bytes):
        if sum(sizes := [len(part) for part in parts]):
            links = np.concatenate(parts)
            if shifts:
                links["other"] += np.repeat(shifts, sizes)
            yield links[np.argsort(links["record"], kind="stable")]


def store(batches: Iterable[np.ndarray], corpus: Corpus, job: Job) -> Facts:
    """Write a step's duplicates, which come in input order, for `Duplicates` to read."""
    digests, passed = _Digests(corpus), 0
    with job.create("duplicates") as sink:
        for duplicates in batches:
            sink.write(duplicates.view(np.uint8))
            digests.add(duplicates)
            reached = max(passed, job.spans[0].size * int(duplicates["record"].max(initial=0)) // len(corpus))
            job.progress(reached - passed)
            passed = reached
    return {"removed": sink.size // DUPLICATE.itemsize, "digests": digests.result()}


class Removed:
    """One bit for each record, which the keep-first rule sets."""

    def __init__(self, records: int) -> None:
        self._bits = np.zeros(records // 8 + 1, np.uint8)

    def walk(
        self, links: Sequence[np.ndarray], slot_arguments: Sequence[Any] = NO_SLOTS
    ) -> tuple[np.ndarray, int]:
        """The duplicates, and how many links were walked. The arguments are those of `keep_first`."""
        records, twins, scores, walked = keep_first(*links, *slot_arguments, self._bits)
        duplicates = np.empty(len(records), DUPLICATE)
        duplicates["record"], duplicates["twin"], duplicates["score"] = records, twins, scores
        return duplicates, walked

    def holds(self, records: np.ndarray) -> np.ndarray:
        return self._bits[records >> 3] >> (records & 7) & 1 == 1


class _Walk:
    def __init__(self, match: Match, slots_file: int, batch_bytes: int) -> None:
        self.capped = 0
        self._least = match.step.banding().least
        self._signatures = match.corpus.signatures(match.step)
        self._slot = np.dtype([("occupant", "<i8"), ("signature", self._signatures.dtype)])
        self._file = slots_file
        self._batch_bytes = batch_bytes
        self._removed = Removed(len(match.corpus))

    def judge(self, links: np.ndarray) -> Iterator[np.ndarray]:
        """Decide on the records of these links, in as many parts as their buckets need to fit a batch."""
        crowded = np.flatnonzero(links["slots"])
        buckets, first, bucket = np.unique(links["other"][crowded], return_index=True, return_inverse=True)
        slots = links["slots"][crowded[first]]
        members, member = np.unique(links["record"][crowded], return_inverse=True)
        if len(members) > 1 and (int(slots.sum()) + len(members)) * self._slot.itemsize > self._batch_bytes:
            half = np.searchsorted(links["record"], members[len(members) // 2])
            yield from self.judge(links[:half])
            yield from self.judge(links[half:])
            return

        bounds = np.concatenate([[0], np.cumsum(slots)])
        table = np.zeros(bounds[-1], self._slot)
        width, raw = self._slot.itemsize, table.view(np.uint8).data
        for place, start, stop in zip(buckets.tolist(), bounds.tolist(), bounds[1:].tolist(), strict=False):
            os.preadv(
                self._file, [raw[start * width : stop * width]], place * width
            )  # free seats read as zeros
        others, own = links["other"].copy(), np.zeros(len(links), np.int64)
        others[crowded], own[crowded] = bounds[bucket], member
        occupants, signatures = table["occupant"].copy(), table["signature"].copy()
        duplicates, _ = self._removed.walk(
            (links["record"].copy(), others, links["score"].copy(), links["slots"].copy()),
            (own, self._signatures.take(members), occupants, signatures, self._least),
        )
        taken = np.flatnonzero(occupants != table["occupant"])
        table["occupant"][taken], table["signature"][taken] = occupants[taken], signatures[taken]
        for n, part in groups(np.searchsorted(bounds, taken, "right") - 1):
            start, stop = int(taken[part.start]), int(taken[part.stop - 1]) + 1
            self._store(raw[start * width : stop * width], int(buckets[n] + start - bounds[n]) * width)
            self.capped += bool(stop - bounds[n] == SLOTS)
        yield duplicates

    def _store(self, data: memoryview, place: int) -> None:
        while data:  # a nearly full disk takes only a part before it says so
            written = os.pwrite(self._file, data, place)
            data, place = data[written:], place + written


class _Digests:
    """A hash of each source's removals. `write` is cached by these, so it redoes only affected sources."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._source_keys = np.array([int(key[:15], 16) for key in corpus.source_keys], np.int64)
        self._hashes: dict[int, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)

    def add(self, duplicates: np.ndarray) -> None:
        records, twins, bounds = duplicates["record"], duplicates["twin"], self._corpus.bounds
        source, twin_source = self._corpus.source_of(records), self._corpus.source_of(twins)
        scores = duplicates["score"].view(np.int32)  # another model may find the same twins
        facts = np.column_stack(
            [records - bounds[source], self._source_keys[twin_source], twins - bounds[twin_source], scores]
        )
        for n, part in groups(source):
            self._hashes[n].update(facts[part].tobytes())

    def result(self) -> dict[str, str]:
        return {str(source): digest.hexdigest() for source, digest in self._hashes.items()}
