"""Where the scan put each source's records, as arrays, since there may be millions of sources."""

import hashlib
import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...infra.packed import LazyList, Packed
from ...infra.shards import Json, SpanResult, cache_key
from ...infra.storage.arrays import Rows
from ..read.sources import Source
from .results import Scanned, StepCounts

_KEY_BYTES = 16


class SourceKeys(LazyList[str]):
    """A cache key for each source. It is made when it is asked for, from a name and a row of each array."""

    def __init__(self, name: str, arrays: Sequence[np.ndarray]) -> None:
        self._name, self._arrays = name, arrays

    def derived(self, name: str, arrays: Sequence[np.ndarray]) -> "SourceKeys":
        """Keys that also depend on a name, and on each source's row of more arrays."""
        return SourceKeys(cache_key(self._name, name), [*self._arrays, *arrays])

    def of_all(self) -> str:
        return cache_key(self._name, [hashlib.sha256(rows.data).hexdigest() for rows in self._arrays])

    def __len__(self) -> int:
        return len(self._arrays[0])

    def _item(self, index: int) -> str:
        parts = [self._name.encode(), *(rows[index].tobytes() for rows in self._arrays)]
        return hashlib.sha256(b"".join(parts)).hexdigest()[: 2 * _KEY_BYTES]


class ScannedSpans(NamedTuple):
    first_record: np.ndarray
    lines_before: np.ndarray  # The lines of its source before each span.


def _identity(source: Source) -> bytes:
    """Eight bytes that name its content as a twin. They stay the same when it is archived."""
    file = source.file
    return bytes.fromhex(cache_key(file.name, file.fingerprint, file.sample, bool(source.reference))[:16])


class ScanIndex:
    """One pass over the scan's results, which come in the order of the sources."""

    def __init__(self, sources: Sequence[Source], scanned: Iterable[SpanResult[Scanned]]) -> None:
        self.parts: list[Rows] = []  # Spans that follow each other in one shard's files share a part.
        self.names: Packed[str] = Packed()
        self.bounds, self.sizes = np.zeros(len(sources) + 1, np.int64), np.zeros(len(sources), np.int64)
        self.is_archived = np.zeros(len(sources), bool)
        identities = bytearray()
        self.step_counts: dict[str, StepCounts] = defaultdict(StepCounts)
        self.rejected = 0  # This and `step_counts` leave out the references.
        self._records = 0
        self.first_rejected: str | None = None
        self.unusable_references = array("q")  # The rejected records of each source that is a reference.
        self.first_unusable_reference: str | None = None
        self._first_record, self._lines_before, keys = array("q"), array("q"), bytearray()

        by_source = itertools.groupby(scanned, lambda result: result.span.extent.payload.uri)
        uri, results = next(by_source, (None, ()))
        for n, source in enumerate(sources):
            is_scanned = source.uri == uri  # An empty source has no result.
            keys += bytes.fromhex(self._add_source(source, results if is_scanned else ()))
            self.names.append(source.file.name)
            self.is_archived[n] = bool(source.archived)
            identities += _identity(source)
            self.bounds[n + 1], self.sizes[n] = self._records, source.size
            if is_scanned:
                uri, results = next(by_source, (None, ()))
        if uri is not None:
            raise AssertionError(f"the scan's results for {uri} are out of order")
        self.spans = ScannedSpans(np.array(self._first_record), np.array(self._lines_before))
        self.keys = SourceKeys("scan", [np.frombuffer(keys, f"V{_KEY_BYTES}")])
        self.identities = np.frombuffer(identities, np.int64)

    def _add_source(self, source: Source, results: Iterable[SpanResult[Scanned]]) -> str:
        """Add a source's spans, and return a cache key for all that the scan stored of it."""
        first, lines, taken_down = self._records, 0, 0
        key_data: list[Json] = []
        if source.reference:
            self.unusable_references.append(0)
        for result in results:
            span = result.value
            if not key_data:
                key_data.append(result.span.extent.key)
            if span.reject_reason:  # The scan's key determines neither this nor what was taken down.
                key_data.append([self._records - first, span.reject_reason])
            self._count(source, span, lines)
            self._add_part(Rows(result.folder, span.first_row, span.records))
            self._first_record.append(self._records)
            self._lines_before.append(lines)
            self._records += span.records
            lines += span.lines
            taken_down += span.taken_down
        return cache_key(key_data, taken_down) if taken_down else cache_key(key_data)

    def _count(self, source: Source, span: Scanned, lines_before: int) -> None:
        first = None
        if span.first_rejected:
            line, reason = span.first_rejected
            first = f"{source.uri}:{lines_before + line + 1} ({reason})"
        if source.reference:
            self.unusable_references[-1] += span.rejected
            self.first_unusable_reference = self.first_unusable_reference or first
            return
        self.rejected += span.rejected
        self.first_rejected = self.first_rejected or first
        for step, counts in span.steps.items():
            self.step_counts[step].add(counts)

    def _add_part(self, part: Rows) -> None:
        last = self.parts[-1] if self.parts else None
        if last and (last.uri, last.first + last.count) == (part.uri, part.first):
            self.parts[-1] = Rows(last.uri, last.first, last.count + part.count)
        else:
            self.parts.append(part)
