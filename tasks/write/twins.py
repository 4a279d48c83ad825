"""Naming the twins of removed records, for the audit.

A twin may lie anywhere before its duplicate. If each batch of `write` looked its own up, each would read from
the whole scan. So for more than a few batches, `twins-sort` orders the removals by twin, `twins-name` reads
the names in that order, and the names are sorted back into the order of the removed records.
"""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...infra.shards import Extent, Job, Stage, cache_key
from ...infra.storage.arrays import runs
from ..scan.corpus import Corpus
from ..scan.decisions import NO_TWIN, REMOVAL
from ..sort.merging import for_readers
from ..sort.pieces import Piece, in_key_order
from ..sort.runs import SortedRows, SortingWriter
from ..step import RunContext

_FEW_BATCHES = 8
_NAMES_AT_ONCE = 1 << 14
_COPY = np.dtype([("twin", "<i8"), ("record", "<i8")])
# Rows have one width and ids have any, so an id takes as many rows as it needs.
_ID_BYTES = 27
_NAME = np.dtype(
    [
        ("record", "<i8"),
        ("number", "<i8"),  # The twin's line or row in its source.
        ("part", "<u4"),
        ("size", "u1"),
        ("id", "u1", (_ID_BYTES,)),
    ]
)


@dataclass(frozen=True)
class Twins:
    corpus: Corpus
    names: SortedRows | None = None  # Without them, twins are looked up in the scan.

    def places(self, removals: np.ndarray) -> pa.Table:
        """The id, source and record number of each removal's twin, or nulls where it has none."""
        has_twin = removals["twin"] != NO_TWIN
        if self.names is None or not has_twin.any():
            twins, which = np.unique(removals["twin"].clip(min=0), return_inverse=True)
            places = self.corpus.identify(twins, self.corpus.rows.take(twins))
        else:
            places, which = self._stored(self.names, removals[has_twin]), np.cumsum(has_twin) - 1
        return places.take(pa.array(which, mask=~has_twin))

    def _stored(self, names: SortedRows, removals: np.ndarray) -> pa.Table:
        records = removals["record"]
        rows = names.between(int(records[0]), int(records[-1]) + 1)
        rows = rows.compress(np.isin(rows["record"], records))
        rows = rows.take(np.lexsort((rows["part"], rows["record"])))
        bounds = runs(rows["record"])
        if not np.array_equal(rows["record"][bounds[:-1]], records):
            raise AssertionError("the twins of some removed records were not named")
        offsets = np.concatenate([[0], np.cumsum(rows["size"], dtype=np.int64)])[bounds]
        data = rows["id"][np.arange(_ID_BYTES) < rows["size"][:, None]]
        ids = pa.LargeStringArray.from_buffers(len(records), pa.py_buffer(offsets), pa.py_buffer(data))
        sources = self.corpus.source_uris(self.corpus.source_of(removals["twin"]))
        numbers = rows["number"][bounds[:-1]]
        return pa.table({"id": ids.cast(pa.string()), "source": sources, "record": numbers})


def name_twins(corpus: Corpus, records: range, batches: int, context: RunContext) -> Twins:
    """Prepare for `write` to take these records in about this many batches."""
    pieces = (piece for decisions in corpus.decisions for piece in decisions.all_removals.pieces)
    removals = SortedRows(
        REMOVAL, [p for p in pieces if p.least < records.stop and p.greatest >= records.start]
    )
    if batches <= _FEW_BATCHES or len(removals) <= batches:
        return Twins(corpus)
    key, batch_bytes = cache_key(corpus.key(), records.start, records.stop), context.budget.array_bytes // 4

    extent = Extent(key, "removals", len(records), removals.size)
    work = functools.partial(_sort, removals, records)
    copies = SortedRows.of(_COPY, context.run(Stage("twins-sort", [extent], work, list[Piece], batch_bytes)))
    if not len(copies):
        return Twins(corpus)

    reader_bytes = min(batch_bytes, context.budget.shard_bytes(copies.size))
    extent = Extent(key, "twins", records.stop, copies.size)
    work = functools.partial(_name, corpus, for_readers(copies, "twins-merge", reader_bytes, context))
    names = SortedRows.of(_NAME, context.run(Stage("twins-name", [extent], work, list[Piece], batch_bytes)))
    return Twins(corpus, for_readers(names, "twins-merge", names.size // batches, context))


def _sort(removals: SortedRows, records: range, job: Job) -> list[list[Piece]]:
    (span,) = job.spans
    start, stop = records.start + span.start, records.start + span.stop
    with SortingWriter(job, "copies", 4 * job.batch_bytes) as writer:
        for batch in removals.unsorted_batches(start, stop, job.batch_bytes, whole_keys=False):
            copies = np.empty(len(batch), _COPY)
            copies["twin"], copies["record"] = batch["twin"], batch["record"]
            writer.write(copies.compress(copies["twin"] != NO_TWIN))
            job.progress(batch.nbytes)
    return [writer.pieces]


def _name(corpus: Corpus, copies: SortedRows, job: Job) -> list[list[Piece]]:
    (span,) = job.spans
    at_once = max(1, min(_NAMES_AT_ONCE, job.batch_bytes // _NAME.itemsize))
    with SortingWriter(job, "names", 4 * job.batch_bytes) as writer:
        for batch in copies.unsorted_batches(span.start, span.stop, job.batch_bytes, whole_keys=False):
            ordered = in_key_order(batch)
            for first in range(0, len(ordered), at_once):
                some = ordered[first : first + at_once]
                twins, which = np.unique(some["twin"], return_inverse=True)
                places = corpus.identify(twins, corpus.rows.take(twins)).select(["id", "record"])
                writer.write(_as_rows(some["record"], places.take(which)))
                job.progress(some.nbytes)
    return [writer.pieces]


def _as_rows(records: np.ndarray, places: pa.Table) -> np.ndarray:
    ids = places["id"].cast(pa.large_binary()).combine_chunks()
    offsets = np.frombuffer(ids.buffers()[1], np.int64, len(ids) + 1, 8 * ids.offset)
    sizes = np.diff(offsets)
    counts = np.maximum(1, -(-sizes // _ID_BYTES))
    owner = np.repeat(np.arange(len(records)), counts)
    parts = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
    rows = np.zeros(len(owner), _NAME)
    rows["record"], rows["number"], rows["part"] = records[owner], places["record"].to_numpy()[owner], parts
    rows["size"] = np.minimum(_ID_BYTES, sizes[owner] - parts * _ID_BYTES)
    data = np.frombuffer(ids.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    rows["id"][np.arange(_ID_BYTES) < rows["size"][:, None]] = data
    return rows
