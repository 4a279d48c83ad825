"""The `settle` stage: one pass in input order that applies the keep-first rule.

Whether a record is kept depends on every record before it, so this cannot be split. It holds one bit for
each record; the kept members of crowded buckets wait in a scratch file.
"""

import functools
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import xxhash

from ...infra import storage
from ...infra.columns import groups, merge
from ...infra.shards import Extent, Facts, Job, Stage
from ..corpus import Corpus
from ..kernels.matching import keep_first
from .bucket import bucket_stage
from .files import DUPLICATE, LINK, SEATS, Match, column


def settle_stage(match: Match) -> Stage:
    return Stage(
        f"{match.step.name}-settle",
        [Extent(match.key, "all records", 1, match.size)],
        functools.partial(_settle, match),
        batch_bytes=match.array_bytes // 4,
        needs=lambda spans: bucket_stage(match),
        lasting=True,
    )


def _settle(match: Match, job: Job) -> list[Facts]:
    digests = _Digests(match.corpus)
    # The system's temporary folder is often in memory.
    scratch = job.folder if storage.is_local(job.folder) else None
    with job.create("duplicates") as sink, tempfile.TemporaryFile(dir=scratch) as seats:
        walk, passed = _Walk(match, seats.fileno(), job.batch_bytes), 0
        for links in _links(job):
            for duplicates in walk.judge(links):
                sink.write(duplicates.view(np.uint8))
                digests.add(duplicates)
                job.progress(0)
            reached = match.size * int(links["record"][-1]) // len(match.corpus)
            job.progress(reached - passed)
            passed = reached
    return [{"removed": sink.size // DUPLICATE.itemsize, "capped": walk.capped, "digests": digests.result()}]


def _links(job: Job) -> Iterator[np.ndarray]:
    """The links of all bucket shards in input order, with their seats numbered throughout."""
    columns, first_seats, seats = [], [], 0
    for piece in job.given:
        columns += [column(piece, "pairs", LINK), column(piece, "members", LINK)]
        first_seats += [0, seats]
        seats += piece.facts["seats"]
    for parts in merge(columns, "record", job.batch_bytes):
        if sum(sizes := [len(part) for part in parts]):
            links = np.concatenate(parts)
            links["other"] += np.repeat(first_seats, sizes)
            yield links[np.argsort(links["record"], kind="stable")]


class _Walk:
    def __init__(self, match: Match, seats_file: int, batch_bytes: int) -> None:
        self.capped = 0
        self._least = match.step.banding().least
        self._signatures = match.corpus.signatures(match.step)
        self._seat = np.dtype([("seated", "<i8"), ("signature", self._signatures.dtype)])
        self._file = seats_file
        self._batch_bytes = batch_bytes
        self._removed = np.zeros(len(match.corpus) // 8 + 1, np.uint8)

    def judge(self, links: np.ndarray) -> Iterator[np.ndarray]:
        """Decide on the records of these links, in as many parts as their buckets need to fit a batch."""
        crowded = np.flatnonzero(links["seats"])
        buckets, first, bucket = np.unique(links["other"][crowded], return_index=True, return_inverse=True)
        seats = links["seats"][crowded[first]]
        members, member = np.unique(links["record"][crowded], return_inverse=True)
        if len(members) > 1 and (int(seats.sum()) + len(members)) * self._seat.itemsize > self._batch_bytes:
            half = np.searchsorted(links["record"], members[len(members) // 2])
            yield from self.judge(links[:half])
            yield from self.judge(links[half:])
            return

        bounds = np.concatenate([[0], np.cumsum(seats)])
        table = np.zeros(bounds[-1], self._seat)
        width, raw = self._seat.itemsize, table.view(np.uint8).data
        for place, start, stop in zip(buckets.tolist(), bounds.tolist(), bounds[1:].tolist(), strict=False):
            os.preadv(
                self._file, [raw[start * width : stop * width]], place * width
            )  # free seats read as zeros
        others, own = links["other"].copy(), np.zeros(len(links), np.int64)
        others[crowded], own[crowded] = bounds[bucket], member
        seated, signatures = table["seated"].copy(), table["signature"].copy()
        found = keep_first(
            links["record"].copy(),
            others,
            links["score"].copy(),
            links["seats"].copy(),
            own,
            self._signatures.take(members),
            seated,
            signatures,
            self._least,
            self._removed,
        )
        taken = np.flatnonzero(seated != table["seated"])
        table["seated"][taken], table["signature"][taken] = seated[taken], signatures[taken]
        for n, part in groups(np.searchsorted(bounds, taken, "right") - 1):
            start, stop = int(taken[part.start]), int(taken[part.stop - 1]) + 1
            self._store(raw[start * width : stop * width], int(buckets[n] + start - bounds[n]) * width)
            self.capped += bool(stop - bounds[n] == SEATS)
        duplicates = np.empty(len(found[0]), DUPLICATE)
        duplicates["record"], duplicates["twin"], duplicates["score"] = found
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
        facts = np.column_stack(
            [records - bounds[source], self._source_keys[twin_source], twins - bounds[twin_source]]
        )
        for n, part in groups(source):
            self._hashes[n].update(facts[part].tobytes())

    def result(self) -> dict[str, str]:
        return {str(source): digest.hexdigest() for source, digest in self._hashes.items()}
