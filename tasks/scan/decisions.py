"""What a corpus step decided: its removals, edits, cuts, scores and splits, stored by record number."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from ...infra.shards import Job, SpanResult, cache_key
from ...infra.storage import Sink
from ...infra.storage.arrays import Column, Rows, gather
from ..records.edits import dump_edits
from ..records.record import Edits, Record
from ..sort.pieces import Piece, PieceWriter
from ..sort.runs import SortedRows
from .cuts import CUT_ROWS, CUT_TEXTS, Cuts
from .scores import Scores

NO_TWIN = -1
REMOVAL = np.dtype([("record", "<i8"), ("twin", "<i8"), ("score", "<f4")])  # The score may be NaN.
_EDIT = np.dtype([("record", "<i8"), ("start", "<i8"), ("stop", "<i8")])  # A place in the file `edits`.
_HASH = np.dtype("<u8")
_SPLITS = "splits"  # The file with a byte for each record: the place of its split in SPLITS.


def column(result: SpanResult[Any], name: str, dtype: np.dtype) -> Column:
    return Column.of_file(dtype, result.uri(name), result.files[name].size)


@dataclass(frozen=True)
class Decided:
    """One task's decisions."""

    removals: list[Piece]
    edited: list[Piece]
    cuts: list[Piece]
    # From `first_source` on, a hash of the decisions on each source. `write` redoes the sources whose hash
    # has changed. It is a sum over the decisions, so it does not depend on how tasks shared them.
    first_source: int
    hashes: bytes
    capped_buckets: int | None


@dataclass(frozen=True)
class Decisions:
    step: str
    reason: str  # What the audit says of each record that was removed.
    results: Sequence[SpanResult[Any]]  # Their values are `Decided`, and their records do not overlap.
    scores: Scores | None = None  # A step that gives these has no results.
    cuts: Cuts | None = None
    tally: Mapping[str, int] = field(default_factory=dict)  # Whatever it wants counted in the manifest.
    # Rows that it computed from each record's text, by their `rows_key`. See signature_list.py.
    reusable: Mapping[str, Column] = field(default_factory=dict)

    @cached_property
    def all_removals(self) -> SortedRows:
        """The stored removals. Only those that follow from `scores` are missing, and they have no twin."""
        return SortedRows.of(REMOVAL, self.results, lambda decided: decided.removals)

    @cached_property
    def splits(self) -> Column | None:
        """The split of every record, if the step gave them any. Its results are then in input order."""
        parts = [Rows(r.uri(_SPLITS), 0, r.files[_SPLITS].size) for r in self.results if _SPLITS in r.files]
        return Column(np.dtype(np.uint8), parts) if parts else None

    @property
    def has_edits(self) -> bool:
        return bool(self._edited[0])

    @cached_property
    def _edited(self) -> tuple[list[SpanResult[Any]], np.ndarray]:
        """The results that have edits, and a row for each with its first and its last edited record."""
        results = [result for result in self.results if result.value.edited]
        return results, np.array([(r.value.edited[0].least, r.value.edited[-1].greatest) for r in results])

    @property
    def capped_buckets(self) -> int | None:
        counts = [r.value.capped_buckets for r in self.results if r.value.capped_buckets is not None]
        return sum(counts) if counts else None

    def removals(self, start: int, stop: int) -> np.ndarray:
        if not self.scores or self.scores.cutoff is None:
            return self.all_removals.between(int(start), int(stop))
        scores = self.scores.read(int(start), int(stop))
        below = np.flatnonzero(scores < self.scores.cutoff)
        removals = np.empty(len(below), REMOVAL)
        removals["record"], removals["twin"] = start + below, NO_TWIN
        removals["score"] = np.where(np.isfinite(scores[below]), scores[below], np.nan)
        return removals

    def edits(self, records: np.ndarray) -> dict[int, bytes]:
        """The stored edits of these ascending records, by their position among them."""
        found: dict[int, bytes] = {}
        results, ranges = self._edited
        firsts, lasts = ranges.reshape(-1, 2).T
        for n in np.flatnonzero((firsts <= records[-1]) & (lasts >= records[0])).tolist():
            result = results[n]
            edited = SortedRows.of(_EDIT, [result], lambda decided: decided.edited)
            index = edited.between(int(records[0]), int(records[-1]) + 1)
            index = index[np.isin(index["record"], records)]
            stored = gather(result.uri("edits"), index["start"], index["stop"]).to_pylist()
            found.update(zip(np.searchsorted(records, index["record"]).tolist(), stored, strict=True))
        return found

    def source_hashes(self, sources: int) -> np.ndarray:
        """A hash of the decisions on each source, which is zero where there were none."""
        if scores := self.scores:
            settings = xxhash.xxh3_64_intdigest(cache_key(scores.field, scores.cutoff).encode())
            return np.where(scores.hashes != 0, scores.hashes + _HASH.type(settings), scores.hashes)
        hashes = np.zeros(sources, _HASH)
        for result in self.results:
            part = np.frombuffer(result.value.hashes, _HASH)
            hashes[result.value.first_source :][: len(part)] += part
        return hashes


class DecisionWriter(contextlib.ExitStack):
    """Takes a step's decisions: at most one for each record, and in input order. Call `finish` last."""

    def __init__(self, job: Job, bounds: np.ndarray, identities: np.ndarray, adds: Collection[str]) -> None:
        super().__init__()
        self._job, self._bounds, self._adds, self._last = job, bounds, adds, -1
        self._removals = PieceWriter(self.enter_context(job.create("removals")), "removals")
        self._edited: PieceWriter | None = None  # Few steps edit, so their files are made when needed.
        self._cuts: PieceWriter | None = None
        self._splits: Sink | None = None
        self._source_ids = identities
        self._hashes = np.zeros(len(bounds), _HASH)
        self.capped_buckets: int | None = None

    def remove(self, record: Record, score: float = np.nan) -> None:
        self.remove_all(np.array([(record.index, NO_TWIN, score)], REMOVAL))

    def remove_all(self, removals: np.ndarray) -> None:
        self.decide({}, removals)

    def save(self, record: Record) -> None:
        """Store what the step has added to a record or rewritten in it."""
        if record.outcome:
            raise AssertionError("a corpus step removes a record with DecisionWriter.remove")
        if edits := record.edits():
            self.decide({record.index: edits}, np.zeros(0, REMOVAL))

    def decide(self, changed: Mapping[int, Edits], removals: np.ndarray) -> None:
        """Edit some records of a batch and remove others, which is much quicker than one at a time."""
        stored = [self._dump(edits) for edits in changed.values()]
        edited = np.array([(index, 0, 0) for index in changed], _EDIT)
        self._require_order(edited["record"], removals["record"])
        if len(removals):
            self._removals.write(removals)
            self._add_to_hashes(
                removals["record"], *self._name_twins(removals), removals["score"].view(np.int32)
            )
        if stored:
            if not self._edited:
                self._edited = PieceWriter(self.enter_context(self._job.create("edited")), "edited")
                self._edits = self.enter_context(self._job.create("edits"))
            self._add_to_hashes(edited["record"], _append(self._edits, stored, edited))
            self._edited.write(edited)

    def cut(self, cuts: np.ndarray, texts: Sequence[bytes | memoryview]) -> None:
        """Note these `CUT` rows and their lines for the audit. Their records must be saved or removed too."""
        if not self._cuts:
            self._cuts = PieceWriter(self.enter_context(self._job.create(CUT_ROWS)), CUT_ROWS)
            self._cut_texts = self.enter_context(self._job.create(CUT_TEXTS))
        cuts = cuts.copy()  # `_append` writes to the rows.
        digests = _append(self._cut_texts, texts, cuts)
        self._add_to_hashes(
            cuts["record"], *self._name_twins(cuts), cuts["first_line"], cuts["reason"], digests
        )
        self._cuts.write(cuts)

    def assign(self, start: int, splits: np.ndarray) -> None:
        """Give the records from `start` on their places in SPLITS. Removed records need one too."""
        self._splits = self._splits or self.enter_context(self._job.create(_SPLITS))
        self._splits.write(splits.astype(np.uint8))
        self._add_to_hashes(start + np.arange(len(splits)), splits)

    def finish(self) -> Decided:
        decided = np.flatnonzero(self._hashes)
        first, stop = (int(decided[0]), int(decided[-1]) + 1) if len(decided) else (0, 0)
        edited, cuts = (writer.finish() if writer else [] for writer in (self._edited, self._cuts))
        hashes = self._hashes[first:stop].tobytes()
        return Decided(self._removals.finish(), edited, cuts, first, hashes, self.capped_buckets)

    def _dump(self, edits: Edits) -> bytes:
        edits.require_declared(self._adds)
        return dump_edits(edits)

    def _require_order(self, edited: np.ndarray, removed: np.ndarray) -> None:
        both = np.sort(np.concatenate([edited, removed]), kind="stable")
        if any((np.diff(records, prepend=self._last) <= 0).any() for records in (edited, removed, both)):
            raise AssertionError("a corpus step must decide on each record once, in input order")
        self._last = both.max(initial=self._last)

    def _add_to_hashes(self, records: np.ndarray, *decided: np.ndarray) -> None:
        source, row = self._place(records)
        np.add.at(self._hashes, source, hash_rows(row, *decided))

    def _name_twins(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A twin is named by its source's identity, so that a hash depends on no other source."""
        source, row = self._place(rows["twin"].clip(min=0))
        return np.where(rows["twin"] == NO_TWIN, 0, self._source_ids[source]), row

    def _place(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        source = np.searchsorted(self._bounds, records, "right") - 1
        return source, records - self._bounds[source]


def _append(sink: Sink, blobs: Sequence[bytes | memoryview], rows: np.ndarray) -> np.ndarray:
    """Write the blobs, and set the `start` and `stop` of a row for each. Returns their hashes."""
    sizes = np.fromiter(map(len, blobs), np.int64, len(blobs))
    rows["stop"] = sink.size + np.cumsum(sizes)
    rows["start"] = rows["stop"] - sizes
    sink.write(b"".join(blobs))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, blobs), _HASH, len(blobs))


def hash_rows(*columns: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row of these integer columns."""
    hashes = np.zeros(len(columns[0]), _HASH)
    for values in columns:
        hashes += values.astype(_HASH) + _HASH.type(0x9E3779B97F4A7C15)
        for multiplier in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:
            hashes = (hashes ^ hashes >> _HASH.type(31)) * _HASH.type(multiplier)
        hashes ^= hashes >> _HASH.type(31)
    return hashes
