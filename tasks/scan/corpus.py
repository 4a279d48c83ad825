"""All scanned records as one sequence in input order, whatever shards they were scanned in."""

import copy
import functools
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...infra import storage
from ...infra.errors import ShardwiseError
from ...infra.formats.json.turn_lists import decode_record
from ...infra.formats.rejection import Rejection
from ...infra.formats.tables import values as columns
from ...infra.formats.tables.files import present
from ...infra.output.writers import Chunk
from ...infra.shards import Extent, Job, Json, SpanResult, Stage, cache_key
from ...infra.storage.arrays import Column, Rows, gather, groups
from ..read.sources import Readers, Source, unpack_stage
from ..records import edits
from ..records.record import Record
from .decisions import Decided, Decisions, DecisionWriter
from .results import RECORD, Fate, Scanned, StepCounts

Decide = Callable[[Job, DecisionWriter], None]

_ROWS_AT_ONCE = 1 << 15


class Corpus:
    """A record is known by its index in this sequence. Nothing here grows with the number of records."""

    def __init__(
        self, sources: Sequence[Source], scanned: Sequence[SpanResult[Scanned]], dtypes: dict[str, Any]
    ) -> None:
        """`dtypes` has the row type of each `ScanColumn`."""
        self.sources, self._dtypes = sources, dtypes | {"records": RECORD}
        self.decisions: tuple[Decisions, ...] = ()  # Those of the corpus steps that have run so far.
        self.step_counts: dict[str, StepCounts] = defaultdict(StepCounts)
        self.rejected = 0
        self.first_rejected: str | None = None
        self._parts: list[Rows] = []
        position = {source.uri: n for n, source in enumerate(sources)}
        records, lines, places = [0] * len(sources), [0] * len(sources), []
        key_data: list[list[Json]] = [[] for _ in sources]
        for result in scanned:
            span, n = result.value, position[result.span.extent.payload.uri]
            self._parts.append(Rows(result.folder, span.first_row, span.records))
            places.append((n, lines[n]))
            key_data[n][:1] = [result.span.extent.key]
            if span.reject_reason:  # This is the one result that the scan's key does not determine.
                key_data[n].append([records[n], span.reject_reason])
            if span.first_rejected and not self.first_rejected:
                line, reason = span.first_rejected
                self.first_rejected = f"{sources[n].uri}:{lines[n] + line + 1} ({reason})"
            records[n] += span.records
            lines[n] += span.lines
            self.rejected += span.rejected
            for step, counts in span.steps.items():
                self.step_counts[step].add(counts)
        self._part_bounds = np.cumsum([0, *(part.count for part in self._parts)])
        self._part_places = np.array(places, np.int64).reshape(-1, 2)
        self.bounds = np.cumsum([0, *records])  # Each source's first record, and then the end.
        self._scan_keys = list(map(cache_key, key_data))
        self.rows = self.column("records")

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def after(self, decisions: Decisions | None) -> "Corpus":
        """The corpus as the next step sees it."""
        corpus = copy.copy(self)
        corpus.decisions += (decisions,) if decisions else ()
        return corpus

    def source_keys(self) -> list[str]:
        """Names each source's records as the steps so far have left them, whatever sources come after it."""
        hashes = [(d.step, d.reason, d.source_hashes(len(self.sources))) for d in self.decisions]
        return [
            cache_key(key, [[step, reason, int(by_source[n])] for step, reason, by_source in hashes])
            for n, key in enumerate(self._scan_keys)
        ]

    def key(self) -> str:
        return cache_key(self.source_keys())

    def record_extents(self, keys: Sequence[str]) -> list[Extent]:
        """For a stage that covers the records of each source."""
        return [
            Extent(key, f"{source.uri}, records", int(records), source.size, source)
            for key, source, records in zip(keys, self.sources, np.diff(self.bounds), strict=True)
        ]

    def decision_stage(
        self, name: str, key: str, decide: Decide, size: int = 0, adds: Collection[str] = (), **options: Any
    ) -> Stage[Decided]:
        """One task that decides on all records. Unless it `needs` something else, it can read them."""
        extent = Extent(key, "all records", 1, size or sum(source.size for source in self.sources))
        work = functools.partial(self._decide, decide, adds)
        options.setdefault("needs", lambda spans: unpack_stage(self.sources))
        return Stage(name, [extent], work, Decided, keep_after_publish=True, **options)

    def decision_writer(self, job: Job, adds: Collection[str] = ()) -> DecisionWriter:
        return DecisionWriter(job, self.bounds, self._scan_keys, adds)

    def column(self, name: str) -> Column:
        """A file of the scan that has a row for each record, such as a `ScanColumn`."""
        parts = [Rows(storage.join(part.uri, name), part.first, part.count) for part in self._parts]
        return Column(np.dtype(self._dtypes[name]), parts)

    def source_of(self, records: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.bounds, records, "right") - 1

    def not_removed_mask(self, start: int, stop: int) -> np.ndarray:
        """For each record of a range, whether no corpus step has removed it. The scan may have."""
        mask = np.ones(stop - start, bool)
        for decisions in self.decisions:
            mask[decisions.removals(start, stop)["record"] - start] = False
        return mask

    def kept(self, start: int, stop: int) -> np.ndarray:
        """The records of a range that no step has removed so far."""
        scanned = self.rows.read(start, stop)["fate"] == Fate.KEPT
        return start + np.flatnonzero(scanned & self.not_removed_mask(start, stop))

    def kept_records(self, job: Job) -> Iterator[Record]:
        """Every record that no step has removed so far, in input order."""
        for start in range(0, len(self), _ROWS_AT_ONCE):
            for batch in self.read(job, self.kept(start, min(start + _ROWS_AT_ONCE, len(self)))):
                yield from batch

    def read(self, job: Job, records: np.ndarray, only_text: bool = False) -> Iterator[list[Record]]:
        """Batches of these ascending records, as the steps left them. The job's inputs come from `unpack`."""
        readers, rows = Readers(job.inputs), self.rows.take(records)
        for n, part in groups(self.source_of(records)):
            source, indices = self.sources[n], iter(records[part].tolist())
            wanted = source.fields.columns if only_text and source.fields else None
            with source.unchanged():
                chunks = readers.open(source).fetch(rows["start"][part], rows["stop"][part], job.batch_bytes)
                for chunk in self.with_edits(chunks, records[part], rows[part]):
                    yield [_as_record(source, fields, next(indices)) for fields in _parse(chunk, wanted)]
                    job.progress(0)

    def with_edits(self, chunks: Iterable[Chunk], records: np.ndarray, rows: np.ndarray) -> Iterator[Chunk]:
        """Apply the edits of all steps to these records, as they were fetched from their source."""
        edited = (rows["notes_size"] > 0) & (rows["fate"] == Fate.KEPT)
        later = [decisions for decisions in self.decisions if decisions.has_edits]
        if not (later or edited.any()):
            yield from chunks
            return
        first = 0
        for chunk in chunks:
            last = first + (chunk.count(b"\n") if isinstance(chunk, bytes) else chunk.num_rows)
            within = np.flatnonzero(edited[first:last])
            blobs = self._blobs("notes", records[first + within], rows[first + within])
            in_scan = dict(
                zip(within.tolist(), (b.as_buffer() for array in blobs for b in array), strict=True)
            )
            for stored in filter(None, [in_scan, *(step.edits(records[first:last]) for step in later)]):
                chunk = edits.apply(chunk, {n: edits.load_edits(memoryview(b)) for n, b in stored.items()})
            first = last
            yield chunk

    def identify(self, records: np.ndarray, rows: np.ndarray) -> pa.Table:
        """The id, source and record number of ascending records, from their `RECORD` rows."""
        source, lines_before = self._part_places[self._part_of(records)].T
        used, which = np.unique(source, return_inverse=True)
        names = [self.sources[n].uri.encode(errors="backslashreplace") for n in used]
        uris = pa.array(names, pa.string()).take(which)
        numbers = pa.array(lines_before + rows["number"] + 1)
        ids = pa.chunked_array(self._blobs("ids", records, rows), pa.large_binary()).cast(pa.string())
        if not rows["has_id"].all():
            places = pc.binary_join_element_wise(uris, numbers.cast(pa.string()), ":")
            ids = pc.if_else(pa.array(rows["has_id"]), ids, places)
        return pa.table({"id": ids, "source": uris, "record": numbers})

    def notes(self, records: np.ndarray, rows: np.ndarray) -> list[dict[str, Any]]:
        """Why the scan rejected or removed these records."""
        return [
            json.loads(note) for blobs in self._blobs("notes", records, rows) for note in blobs.to_pylist()
        ]

    def _decide(self, decide: Decide, adds: Collection[str], job: Job) -> list[Decided]:
        with self.decision_writer(job, adds) as writer:
            decide(job, writer)
            return [writer.finish()]

    def _blobs(self, file: str, records: np.ndarray, rows: np.ndarray) -> Iterator[pa.Array]:
        for part, place in groups(self._part_of(records)):
            starts, sizes = rows[f"{file}_start"][place], rows[f"{file}_size"][place]
            yield gather(storage.join(self._parts[part].uri, file), starts, starts + sizes)

    def _part_of(self, records: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._part_bounds, records, "right") - 1


def _parse(chunk: Chunk, wanted: Sequence[str] | None) -> list[dict[str, Any]]:
    if isinstance(chunk, bytes):
        return [decode_record(line) for line in chunk.split(b"\n")[:-1]]
    return columns.rows(chunk.select(names) if (names := present(chunk.schema, wanted)) else chunk)


def _as_record(source: Source, fields: dict[str, Any], index: int) -> Record:
    text_fields = source.text_fields(fields)
    if isinstance(content := text_fields.extract(fields), Rejection):
        raise ShardwiseError(f"A record of {source.uri} is not as the scan found it: {content.reason}.")
    return Record(fields, text_fields, content, index)
