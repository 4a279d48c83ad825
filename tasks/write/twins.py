"""Naming the twins of removed records and of cuts, for the audit.

A twin may lie anywhere before its duplicate. If each batch of `write` looked its own up, each would read from
the whole scan. So for more than a few batches, `twins-sort` orders the decisions by twin, `twins-name` reads
the names in that order, and the names are sorted back into the order of the records.
"""

import functools
import itertools
from collections.abc import Sequence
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
_TWIN_BITS = 40
_NAMES_AT_ONCE = 1 << 14
_COPY = np.dtype([("twin", "<i8"), ("record", "<i8")])
# Rows have one width and ids have any, so an id takes as many rows as it needs.
_ID_BYTES = 27
_NAME = np.dtype(
    [
        ("record", "<i8"),
        ("twin", "<i8"),
        ("number", "<i8"),  # The twin's line or row in its source.
        ("part", "<u4"),
        ("size", "u1"),
        ("id", "u1", (_ID_BYTES,)),
    ]
)


@dataclass(frozen=True)
class Twins:
    """Tells `write` the id and the place of each twin."""

    corpus: Corpus
    names: SortedRows | None = None  # Without them, twins are looked up in the scan.

    def places(self, decided: np.ndarray) -> pa.Table:
        """For ascending removals or cuts: the id, source and record number of each twin, or nulls."""
        has_twin = decided["twin"] != NO_TWIN
        if self.names is None or not has_twin.any():
            twins, which = np.unique(decided["twin"].clip(min=0), return_inverse=True)
            places = self.corpus.identify(twins, self.corpus.rows.take(twins))
        else:
            places, which = self._stored(self.names, decided[has_twin]), np.cumsum(has_twin) - 1
        return places.take(pa.array(which, mask=~has_twin))

    def _stored(self, names: SortedRows, decided: np.ndarray) -> pa.Table:
        first, last = int(decided["record"][0]), int(decided["record"][-1])

        def pairs(rows: np.ndarray) -> np.ndarray:
            """Each row's record and twin, packed into one integer."""
            return ((rows["record"] - first) << _TWIN_BITS) | rows["twin"]

        wanted, which = np.unique(pairs(decided), return_inverse=True)
        rows = names.between(first, last + 1)
        rows = rows.compress(np.isin(pairs(rows), wanted))
        rows = rows.take(np.lexsort((rows["part"], pairs(rows))))
        # A record with several cuts may have had one twin named several times.
        rows = rows.take(np.union1d(runs(pairs(rows)), runs(rows["part"]))[:-1])
        bounds = runs(pairs(rows))
        firsts = bounds[:-1]
        if not np.array_equal(pairs(rows)[firsts], wanted):
            raise AssertionError("the twins of some records were not named")
        offsets = np.concatenate([[0], np.cumsum(rows["size"], dtype=np.int64)])[bounds]
        data = rows["id"][np.arange(_ID_BYTES) < rows["size"][:, None]]
        ids = pa.LargeStringArray.from_buffers(len(wanted), pa.py_buffer(offsets), pa.py_buffer(data))
        sources = self.corpus.source_uris(self.corpus.source_of(rows["twin"][firsts]))
        places = {"id": ids.cast(pa.string()), "source": sources, "record": rows["number"][firsts]}
        return pa.table(places).take(which)


def name_twins(corpus: Corpus, records: range, batches: int, context: RunContext) -> Twins:
    """Prepare for `write` to take these records in about this many batches."""
    removals = sum((decisions.all_removals for decisions in corpus.decisions), SortedRows(REMOVAL))
    cuts = (decisions.cuts.rows for decisions in corpus.decisions if decisions.cuts)
    decided = [
        SortedRows(
            rows.dtype, [p for p in rows.pieces if p.least < records.stop and p.greatest >= records.start]
        )
        for rows in (removals, *cuts)
    ]
    if batches <= _FEW_BATCHES or sum(map(len, decided)) <= batches:
        return Twins(corpus)
    key, batch_bytes = cache_key(corpus.key(), records.start, records.stop), context.budget.array_bytes // 4

    extent = Extent(key, "decisions", len(records), sum(rows.size for rows in decided))
    work = functools.partial(_sort, decided, records)
    copies = SortedRows.of(_COPY, context.run(Stage("twins-sort", [extent], work, list[Piece], batch_bytes)))
    if not len(copies):
        return Twins(corpus)

    reader_bytes = min(batch_bytes, context.budget.shard_bytes(copies.size))
    extent = Extent(key, "twins", records.stop, copies.size)
    work = functools.partial(_name, corpus, for_readers(copies, "twins-merge", reader_bytes, context))
    names = SortedRows.of(_NAME, context.run(Stage("twins-name", [extent], work, list[Piece], batch_bytes)))
    return Twins(corpus, for_readers(names, "twins-merge", names.size // batches, context))


def _sort(decided: Sequence[SortedRows], records: range, job: Job) -> list[list[Piece]]:
    (span,) = job.spans
    start, stop = records.start + span.start, records.start + span.stop
    with SortingWriter(job, "copies", 4 * job.batch_bytes) as writer:
        kinds = (rows.unsorted_batches(start, stop, job.batch_bytes, whole_keys=False) for rows in decided)
        for batch in itertools.chain.from_iterable(kinds):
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
                writer.write(_as_rows(some, places.take(which)))
                job.progress(some.nbytes)
    return [writer.pieces]


def _as_rows(copies: np.ndarray, places: pa.Table) -> np.ndarray:
    """The `_NAME` rows for these `_COPY` rows. `places` has the id and the record number of each twin."""
    ids = places["id"].cast(pa.large_binary()).combine_chunks()
    offsets = np.frombuffer(ids.buffers()[1], np.int64, len(ids) + 1, 8 * ids.offset)
    sizes = np.diff(offsets)
    counts = np.maximum(1, -(-sizes // _ID_BYTES))
    owner = np.repeat(np.arange(len(copies)), counts)
    parts = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
    rows = np.zeros(len(owner), _NAME)
    rows["record"], rows["twin"] = copies["record"][owner], copies["twin"][owner]
    rows["number"], rows["part"] = places["record"].to_numpy()[owner], parts
    rows["size"] = np.minimum(_ID_BYTES, sizes[owner] - parts * _ID_BYTES)
    data = np.frombuffer(ids.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    rows["id"][np.arange(_ID_BYTES) < rows["size"][:, None]] = data
    return rows
