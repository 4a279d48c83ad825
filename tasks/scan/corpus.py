"""All scanned records as one sequence in input order, whatever shards they were scanned in."""

import copy
import functools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...infra import storage
from ...infra.formats.tables import values as columns
from ...infra.output.writers import Chunk, records_in
from ...infra.packed import Mapped
from ...infra.shards import Extent, Job, Span, SpanResult, Stage, cache_key
from ...infra.storage.arrays import Column, Rows, gather, groups
from ..read.sources import Readers, Source, unpack_stage
from ..records import edits
from ..records.record import Edits, Record
from .decisions import Decided, Decisions, DecisionWriter
from .fetching import Fetched, fetch, parse
from .index import ScanIndex, SourceKeys
from .results import RECORD, Fate, Scanned
from .scores import Scores, with_scores
from .taken_fields import taken_field

Decide = Callable[[Job, DecisionWriter], None]

_ROWS_AT_ONCE = 1 << 15


class Corpus:
    """A record is known by its index in this sequence.

    The records of references come first. They count as removed, except in `with_references`.
    Workers get a copy. It takes about 130 bytes for each source, and nothing for a record.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        scanned: Iterable[SpanResult[Scanned]],
        dtypes: dict[str, Any],
        reusable: Mapping[str, str] | None = None,
    ) -> None:
        """`scanned` is in the order of `sources`. `dtypes` has the row type of each `ScanColumn`.

        `reusable` names the columns that depend on the text alone, each under its `rows_key`.
        """
        self._reusable = reusable or {}
        self.sources, self._dtypes = sources, dtypes | {"records": RECORD}
        self.decisions: tuple[Decisions, ...] = ()  # Those of the corpus steps that have run so far.
        index = ScanIndex(sources, scanned)
        self._parts, self._spans, self._names = index.parts, index.spans, index.names
        self._part_bounds = np.cumsum([0, *(part.count for part in self._parts)])
        self._scan_keys, self._identities = index.keys, index.identities
        self._is_archived = index.is_archived
        self.bounds = index.bounds  # Each source's first record, and then the end.
        self.sizes = index.sizes  # Each source's bytes, unpacked.
        self.step_counts = index.step_counts
        self.rejected, self.first_rejected = index.rejected, index.first_rejected
        self.files = len({part.uri for part in self._parts})  # How many files each column lies in.
        self.rows = self.column("records")
        self.unusable_references = np.array(index.unusable_references, np.int64)
        self.first_unusable_reference = index.first_unusable_reference
        self.references = len(self.unusable_references)  # This many of the sources are references.
        self.first_input = self._first_visible = int(self.bounds[self.references])
        self.first_judged = 0  # The records before this one `must_stay`, so they need not be compared.

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def after(self, decisions: Decisions | None) -> "Corpus":
        """The corpus as the next step sees it."""
        corpus = copy.copy(self)
        corpus.decisions += (decisions,) if decisions else ()
        return corpus

    @property
    def inputs(self) -> Sequence[Source]:
        return Mapped(self.sources.__getitem__, range(self.references, len(self.sources)))

    def with_references(self) -> "Corpus":
        """The corpus for a step that finds duplicates, to which the references count as kept."""
        corpus = copy.copy(self)
        live_inputs = self.references + np.flatnonzero(~self._is_archived[self.references :])
        first_live = live_inputs[0] if len(live_inputs) else len(self.sources)
        corpus._first_visible, corpus.first_judged = 0, int(self.bounds[first_live])
        return corpus

    def must_stay(self, records: np.ndarray) -> np.ndarray:
        """For each record, whether it is a reference or archived. No step may remove or change those."""
        if not self._is_archived.any():
            return records < self.first_input
        return (records < self.first_input) | self._is_archived[self.source_of(records)]

    def reusable_columns(self) -> dict[str, Column]:
        """The signatures and vectors of all records, by their `rows_key`."""
        later = {key: rows for decisions in self.decisions for key, rows in decisions.reusable.items()}
        return {key: self.column(name) for key, name in self._reusable.items()} | later

    def as_scanned(self) -> "Corpus":
        """The corpus without the decisions of any corpus step."""
        corpus = copy.copy(self)
        corpus.decisions = ()
        return corpus

    def has_changes(self) -> bool:
        """Whether any step has edited a record that the scan kept, or has added a field."""
        if any(decisions.has_edits or decisions.scores for decisions in self.decisions):
            return True
        rows = self.rows.read(self.first_input, len(self))
        return bool(np.any((rows["notes_size"] > 0) & (rows["fate"] == Fate.KEPT)))

    def source_keys(self) -> SourceKeys:
        """A cache key for each source's records as the steps have left them. Later sources do not count."""
        steps = cache_key([[decisions.step, decisions.reason] for decisions in self.decisions])
        hashes = [decisions.source_hashes(len(self.sources)) for decisions in self.decisions]
        return self._scan_keys.derived(steps, hashes)

    def key(self) -> str:
        return self.source_keys().of_all()

    def record_extents(self, keys: Sequence[str]) -> Sequence[Extent]:
        """An extent for each source, for a stage that covers its records."""

        def extent(n: int, key: str, source: Source) -> Extent:
            records = self.bounds.item(n + 1) - self.bounds.item(n)
            if source.reference and self._first_visible:  # It will not be read, so it needs no copy either.
                source = replace(source, size=1, staged=False)
            return _RecordExtent(key, f"{source.uri}, records", records, source.size, source, source=n)

        return Mapped(extent, range(len(self.sources)), keys, self.sources)

    def source_index(self, span: Span) -> int:
        """The number of the source that a span of `record_extents` lies in."""
        assert isinstance(span.extent, _RecordExtent)
        return span.extent.source

    def records_of(self, spans: Sequence[Span]) -> range:
        """The records from the first of these spans of `record_extents` to the last."""
        start, end = (self.bounds.item(self.source_index(span)) for span in (spans[0], spans[-1]))
        return range(start + spans[0].start, end + spans[-1].stop)

    def source_uris(self, numbers: np.ndarray) -> pa.Array:
        """The names that the audit gives to the sources with these numbers, which may be in any order."""
        used, which = np.unique(numbers, return_inverse=True)
        names = [self._names[n].encode(errors="backslashreplace") for n in used.tolist()]
        return pa.array(names, pa.string()).take(which)

    def decision_stage(
        self, name: str, key: str, decide: Decide, size: int = 0, adds: Collection[str] = (), **options: Any
    ) -> Stage[Decided]:
        """One task that decides on all records. Unless it `needs` something else, it can read them."""
        extent = Extent(key, "all records", 1, size or int(self.sizes.sum()))
        work = functools.partial(self._decide, decide, adds)
        # One pass in input order needs no copy of a stream.
        options.setdefault(
            "needs", lambda spans: unpack_stage(replace(s, staged=False) for s in self.sources)
        )
        return Stage(name, [extent], work, Decided, keep_after_publish=True, **options)

    def decision_writer(self, job: Job, adds: Collection[str] = ()) -> DecisionWriter:
        return DecisionWriter(job, self.bounds, self._identities, adds)

    def column(self, name: str) -> Column:
        """A file of the scan that has a row for each record, such as a `ScanColumn`."""
        parts = [Rows(storage.join(part.uri, name), part.first, part.count) for part in self._parts]
        return Column(np.dtype(self._dtypes[name]), parts)

    def source_of(self, records: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.bounds, records, "right") - 1

    def not_removed_mask(self, start: int, stop: int) -> np.ndarray:
        """For each record of a range, whether no corpus step has removed it. The scan may have."""
        mask = np.ones(stop - start, bool)
        mask[: max(0, self._first_visible - start)] = False
        for decisions in self.decisions:
            mask[decisions.removals(start, stop)["record"] - start] = False
        return mask

    def splits(self, start: int, stop: int) -> np.ndarray | None:
        """For each record of a range, the place of its split in SPLITS. None if no step has made splits."""
        columns = (decisions.splits for decisions in self.decisions)
        return next((column.read(start, stop) for column in columns if column is not None), None)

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
        return (batch.records() for batch in self.fetch(job, records, only_text))

    def fetch(self, job: Job, records: np.ndarray, only_text: bool = False) -> Iterator[Fetched]:
        """The batches of `read`, before they are parsed."""
        readers, rows = Readers.of(job), self.rows.take(records)
        for n, part in groups(self.source_of(records)):
            source, first = self.sources[n], part.start
            with source.unchanged():
                chunks = fetch(source, readers.open(source), rows[part], job.batch_bytes)
                edit = self._with_stored_edits if only_text else self.with_edits
                for chunk in edit(chunks, records[part], rows[part]):
                    own = slice(first, first + records_in(chunk))
                    yield Fetched(source, records[own], rows["fate"][own] == Fate.KEPT, chunk, only_text)
                    first = own.stop
                    job.progress(0)

    def with_edits(self, chunks: Iterable[Chunk], records: np.ndarray, rows: np.ndarray) -> Iterator[Chunk]:
        """Apply the edits and scores of all steps to these records, as they were fetched from one source."""
        edited = self._with_stored_edits(chunks, records, rows)
        for decisions in self.decisions:
            if decisions.scores:
                edited = self._with_scores(edited, records, decisions.step, decisions.scores)
        return edited

    def _with_scores(
        self, chunks: Iterable[Chunk], records: np.ndarray, step: str, scores: Scores
    ) -> Iterator[Chunk]:
        values = scores.values.take(records)
        for chunk in chunks:
            own, values = np.split(values, [records_in(chunk)])
            if not np.isnan(own).all():
                self._require_new(chunk, scores.field, records, step, scores.taken_field_advice)
                chunk = with_scores(chunk, scores.field, own)
            yield chunk

    def _require_new(
        self, chunk: Chunk, field: str, records: np.ndarray, step: str, advice: str = ""
    ) -> None:
        """Refuse records that have the field already.

        The scan checks this too, but a cached scan may have checked the field under another name.
        """
        if not isinstance(chunk, bytes):
            chunk = chunk.select([f.name for f in chunk.schema if f.name == field or columns.holds_others(f)])
        if any(field in fields for fields in parse(chunk, None)):
            raise taken_field(step, field, self.sources[int(self.source_of(records[0]))].uri, advice)

    def _with_stored_edits(
        self, chunks: Iterable[Chunk], records: np.ndarray, rows: np.ndarray
    ) -> Iterator[Chunk]:
        edited = (rows["notes_size"] > 0) & (rows["fate"] == Fate.KEPT)
        later = [decisions for decisions in self.decisions if decisions.has_edits]
        if not (later or edited.any()):
            yield from chunks
            return
        first = 0
        for chunk in chunks:
            last = first + records_in(chunk)
            within = np.flatnonzero(edited[first:last])
            blobs = self._blobs("notes", records[first + within], rows[first + within])
            in_scan = dict(
                zip(within.tolist(), (b.as_buffer() for array in blobs for b in array), strict=True)
            )
            if in_scan:
                chunk = edits.apply(chunk, _loaded(in_scan, chunk))
            for decisions in later:
                if loaded := _loaded(decisions.edits(records[first:last]), chunk):
                    for field in {name for edit in loaded.values() for name in edit.fields}:
                        self._require_new(chunk, field, records, decisions.step)
                    chunk = edits.apply(chunk, loaded)
            first = last
            yield chunk

    def identify(self, records: np.ndarray, rows: np.ndarray) -> pa.Table:
        """The id, source and record number of ascending records, from their `RECORD` rows."""
        span = np.searchsorted(self._spans.first_record, records, "right") - 1
        uris, lines_before = self.source_uris(self.source_of(records)), self._spans.lines_before[span]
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
        """The entries of these ascending records in the scan's file "ids" or "notes"."""
        for part, place in groups(self._part_of(records)):
            starts, sizes = rows[f"{file}_start"][place], rows[f"{file}_size"][place]
            yield gather(storage.join(self._parts[part].uri, file), starts, starts + sizes)

    def _part_of(self, records: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._part_bounds, records, "right") - 1


@dataclass(frozen=True)
class _RecordExtent(Extent):
    source: int = 0


def _loaded(stored: Mapping[int, Any], chunk: Chunk) -> dict[int, Edits]:
    load = edits.load_for_lines if isinstance(chunk, bytes) else edits.load_edits
    return {n: load(memoryview(blob)) for n, blob in stored.items()}
