"""What a corpus step decided: its removals and edits, stored by record number."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from ...infra.shards import Job, SpanResult
from ...infra.storage.arrays import Column, gather, groups
from ..records.edits import dump_edits
from ..records.record import Record

NO_TWIN = -1
REMOVAL = np.dtype([("record", "<i8"), ("twin", "<i8"), ("score", "<f4")])  # The score may be NaN.
_EDIT = np.dtype([("record", "<i8"), ("start", "<i8"), ("stop", "<i8")])  # A place in the file `edits`.


def column(result: SpanResult[Any], name: str, dtype: np.dtype) -> Column:
    return Column.of_file(dtype, result.uri(name), result.files[name].size)


@dataclass(frozen=True)
class Decided:
    removed: int
    # For each source, a hash of the decisions on it. `write` redoes only the sources whose hash has changed.
    hashes: dict[int, str]
    capped_buckets: int | None


@dataclass(frozen=True)
class Decisions:
    step: str
    reason: str  # What the audit says of each record that was removed.
    result: SpanResult[Decided]

    def removals(self, start: int, stop: int) -> np.ndarray:
        return column(self.result, "removals", REMOVAL).between("record", start, stop)

    def edits(self, records: np.ndarray) -> dict[int, bytes]:
        """The stored edits of these ascending records, by their position among them."""
        index = column(self.result, "edited", _EDIT).between("record", records[0], records[-1] + 1)
        index = index[np.isin(index["record"], records)]
        stored = gather(self.result.uri("edits"), index["start"], index["stop"]).to_pylist()
        return dict(zip(np.searchsorted(records, index["record"]).tolist(), stored, strict=True))


class DecisionWriter(contextlib.ExitStack):
    """Takes a step's decisions: at most one for each record, and in input order."""

    def __init__(
        self, job: Job, bounds: np.ndarray, source_keys: Sequence[str], adds: Collection[str]
    ) -> None:
        super().__init__()
        self._sinks = {name: self.enter_context(job.create(name)) for name in ("removals", "edited", "edits")}
        self._bounds, self._adds, self._last = bounds, adds, -1
        self._source_ids = np.array([int(key[:15], 16) for key in source_keys], np.int64)
        self._hashes: dict[int, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        self.capped_buckets: int | None = None

    def remove(self, record: Record, score: float = np.nan) -> None:
        self.remove_all(np.array([(record.index, NO_TWIN, score)], REMOVAL))

    def remove_all(self, removals: np.ndarray) -> None:
        self._require_order(removals["record"])
        self._sinks["removals"].write(removals.view(np.uint8))
        source, row = self._place(removals["record"])
        # A twin is named by its source's key, so that the hash does not depend on any other source.
        twin_source, twin_row = self._place(removals["twin"].clip(min=0))
        twin_ids = np.where(removals["twin"] == NO_TWIN, 0, self._source_ids[twin_source])
        hashed = np.column_stack([row, twin_ids, twin_row, removals["score"].view(np.int32)])
        for n, part in groups(source):
            self._hashes[n].update(hashed[part].tobytes())

    def save(self, record: Record) -> None:
        """Store what the step has added to a record or rewritten in it."""
        if record.outcome:
            raise AssertionError("a corpus step removes a record with DecisionWriter.remove")
        if edits := record.edits():
            edits.require_declared(self._adds)
            self._require_order(np.array([record.index]))
            start, stored = self._sinks["edits"].size, dump_edits(edits)
            stop = start + self._sinks["edits"].write(stored)
            self._sinks["edited"].write(np.array([(record.index, start, stop)], _EDIT).view(np.uint8))
            source, row = self._place(np.array(record.index))
            self._hashes[int(source)].update(row.tobytes() + stored)

    def summary(self) -> Decided:
        hashes = {source: hashed.hexdigest() for source, hashed in self._hashes.items()}
        return Decided(self._sinks["removals"].size // REMOVAL.itemsize, hashes, self.capped_buckets)

    def _require_order(self, records: np.ndarray) -> None:
        if (np.diff(records, prepend=self._last) <= 0).any():
            raise AssertionError("a corpus step must decide on each record once, in input order")
        self._last = records.max(initial=self._last)

    def _place(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        source = np.searchsorted(self._bounds, records, "right") - 1
        return source, records - self._bounds[source]
