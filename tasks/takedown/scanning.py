"""Takedowns in the scan, and in the scans that were cached before a takedown.

The scan's key leaves the takedowns out. Each result says instead which takedowns it has been through, and
which records they removed. Only the second reaches the keys of later stages, so a takedown redoes work only
for the sources that hold a copy.
"""

import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from ...infra import storage
from ...infra.output.takedowns import REASON
from ...infra.packed import Packed
from ...infra.shards import Extent, Job, SpanResult, Stage, cache_key
from ...infra.storage.arrays import Column, Rows
from ..kernels.dedup import minhash
from ..match.signatures import HASH_LANES
from ..read.sources import Source
from ..records.record import Record, Removal
from ..scan.results import Scanned
from ..step import REWRITTEN, RunContext, ScanColumn
from . import forms
from .matching import Columns, Takedowns

_HASH, _MINHASH = (np.dtype(("<u2", (lanes,))) for lanes in (HASH_LANES, minhash.HASHES))
_SHORTEST_FIELD = 32


class SourceCheck:
    """Removes the records of one source that were taken down. Call `before_steps` and `after_steps`."""

    def __init__(self, takedowns: Takedowns, source: Source) -> None:
        self._takedowns, self._is_reference = takedowns, source.reference is not None
        ids = takedowns.ids_in(source.file.name, source.fields)
        # The text may now be taken from other fields than the one that was remembered.
        self._ids, self.needs_all_fields = ids or set(), ids is not None

    def before_steps(self, records: Sequence[Record], ids: Sequence[str | None]) -> None:
        """Remove identical copies before any step edits them. A record's id is `ids[record.index]`."""
        if self._is_reference:
            return
        _remove(itertools.compress(records, self._takedowns.identical([r.content for r in records])))
        if self.needs_all_fields:
            _remove(r for r in records if ids[r.index] in self._ids or self._has_it_in_a_field(r))

    def after_steps(self, records: Sequence[Record]) -> None:
        """Remove the records whose edited text is an identical or a near copy.

        A reference's record may stay as a twin, unless storing its edits would put text into the work folder.
        """
        kept = [r for r in records if not r.outcome and (not self._is_reference or r.edits())]
        _remove(itertools.compress(kept, self._takedowns.matches([record.content for record in kept])))

    def covers_rejected(self, id: str | None, *excerpts: str) -> bool:
        """Whether a record that could not be read seems to be taken down, by its id or its excerpts."""
        return id in self._ids or any(map(self._takedowns.is_quoted_in, excerpts))

    def _has_it_in_a_field(self, record: Record) -> bool:
        values = (v for v in record.fields.values() if isinstance(v, str) and len(v) >= _SHORTEST_FIELD)
        return bool(self._takedowns.identical(list(map(forms.plain, values))).any())


def _remove(records: Iterable[Record]) -> None:
    for record in records:
        record.remove(Removal(REASON))


def discard_outdated(
    scan: Stage[Scanned], columns: Sequence[ScanColumn], takedowns: Takedowns, context: RunContext
) -> None:
    """Delete the cached shards of a scan that may keep a record which was taken down since."""
    cached = context.cached(scan)
    names = Columns.among((column.name, column.cache_data) for column in columns)
    outdated: set[str] = set()
    extents: Packed[Extent] = Packed()
    for result in cached:
        span, value = result.span, result.value
        if value.takedowns == takedowns.key or not value.records:
            continue
        if None in names or not _signatures_suffice(result, takedowns):
            outdated.add(result.folder)
        else:
            key = cache_key(span.extent.key, span.start, span.stop, value.takedowns, takedowns.key)
            rows = Rows(result.folder, value.first_row, value.records)
            extents.append(Extent(key, span.extent.label, 1, value.records * _MINHASH.itemsize, rows))
    work = functools.partial(_find_copies, takedowns, names)
    for checked in context.run(Stage("takedown-check", extents, work, bool, keep_after_publish=True)):
        if checked.value:
            outdated.add(checked.span.extent.payload.uri)
    if outdated:
        context.discard([scan.name], keep=(result for result in cached if result.folder not in outdated))


def _signatures_suffice(result: SpanResult[Scanned], takedowns: Takedowns) -> bool:
    """Whether a cached shard's signatures are enough to tell if it keeps a record that was taken down.

    They are not if a user's function rewrote texts, or if some records can be found only by their ids.
    """
    source: Source = result.span.extent.payload
    is_rewritten = any(REWRITTEN in counts.tally for counts in result.value.steps.values())
    return not is_rewritten and takedowns.ids_in(source.file.name, source.fields) is None


def _find_copies(takedowns: Takedowns, names: Columns, job: Job) -> list[bool]:
    def has_copy(rows: Rows) -> bool:
        hashes, minhashes = (
            Column(dtype, [Rows(storage.join(rows.uri, str(name)), rows.first, rows.count)])
            for name, dtype in zip(names, (_HASH, _MINHASH), strict=True)
        )
        at_once = max(1, job.batch_bytes // _MINHASH.itemsize)
        for start in range(0, rows.count, at_once):
            batch = minhashes.read(start, start + at_once)
            found = takedowns.has_similar(batch)
            if (found | takedowns.has_hashes(hashes.read(start, start + at_once))).any():
                return True
            job.progress(batch.nbytes)
        return False

    return [has_copy(span.extent.payload) for span in job.spans]
