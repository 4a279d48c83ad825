"""The `scan` stage: read each byte once, run the record steps, and store what later stages need."""

import contextlib
import functools
import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ...infra.errors import DamagedSource, InputError, ShardwiseError
from ...infra.formats.batch import Batch, Lifted
from ...infra.formats.doubts import counts_in
from ...infra.formats.field_names import meaning_of
from ...infra.formats.json.lines import LineReader
from ...infra.formats.rejection import EXCERPT_CHARACTERS, Rejection, excerpt
from ...infra.formats.staging import Copy
from ...infra.formats.tables.files import open_table
from ...infra.output import takedowns
from ...infra.output.audit import PLACES
from ...infra.output.manifest import SPLITS
from ...infra.packed import Mapped, Packed
from ...infra.shards import POSTPONED, Extent, Job, Json, Span, SpanResult, Stage, cache_key
from ..kernels.text.lifting import lift
from ..read.sources import UNKNOWN_LENGTH, Readers, Source, for_each_source, unpack_spans
from ..records.edits import dump_edits
from ..records.encoded import Encoded
from ..records.fields import columns_of
from ..records.record import Record, Removal
from ..records.texts import TextFields, record_id
from ..step import RecordStep, ScanColumn, Step, converter, edits_any_field, redacted
from ..takedown.matching import Takedowns
from ..takedown.scanning import SourceCheck
from .archived import BEFORE_ARCHIVING, Known, before_cuts, known_records, mismatch
from .record_steps import StepRunner
from .results import RECORD, SOURCE_NAMES, Fate, Scanned, StepCounts
from .schema import SchemaCollector
from .signature_list import rows_key, stored_rows

# Each record costs half a kilobyte of signature however short it is, so batches are cut by count as well.
_RECORDS_AT_ONCE = 8192


@dataclass(frozen=True)
class Scan:
    steps: Sequence[Step]  # The record steps, and those corpus steps that read or add fields.
    columns: Sequence[ScanColumn]
    id_field: str
    with_schema: bool  # Parquet output needs one schema for all records.
    timeout: float
    # A stream that proves longer is postponed, so that it can be staged. See `Source.stream_limit`.
    longest_stream: int = UNKNOWN_LENGTH
    is_limit_chosen: bool = False  # The user's shard size holds for every format.
    of_references: bool = False  # Its steps then only make texts comparable, and filter nothing.
    takedowns: Takedowns | None = None

    @property
    def name(self) -> str:
        return "scan-references" if self.of_references else "scan"

    def __call__(self, job: Job) -> list[Scanned | DamagedSource]:
        with contextlib.ExitStack() as stack:
            values = for_each_source(job, _Scanner(self, job, stack).scan)
        if job.files["notes"].size:
            with job.create(SOURCE_NAMES) as sink:
                sink.write(json.dumps([span.extent.payload.file.name for span in job.spans]).encode())
        return values


def scan_stage(
    sources: Sequence[Source],
    scan: Scan,
    record_steps_data: Json,
    postpone: Callable[[Span], bool] | None = None,
) -> Stage[Scanned]:
    """The key leaves out the options of corpus steps, so that a new threshold scans nothing again.

    Nor does it say whether a source is streamed or staged, since both give the same records and places.
    """
    # A corpus step that only adds fields changes nothing that the scan stores.
    steps = [step for step in scan.steps if isinstance(step, RecordStep) or step.reads()]
    settings = cache_key(
        record_steps_data,
        [[step.name, step.reads(), list(step.adds())] for step in steps],
        [[column.name, column.cache_data] for column in scan.columns],
        scan.id_field,
        scan.with_schema,
    )

    def extent(key: str, s: Source) -> Extent:
        # Stored signatures are found by a record's number, which only a scan from the start knows.
        is_signed = bool(s.reference and s.reference.signatures_in)
        return Extent(key, s.uri, s.length, s.size, s, in_one_piece=s.is_streamed or is_signed)

    keys = Packed(
        cache_key(s.key, s.wanted_fields, s.fields.cache_data if s.fields else None, settings)
        for s in sources
    )
    return Stage(
        scan.name,
        Mapped(extent, keys, sources),
        scan,
        Scanned,
        large_values=scan.with_schema,
        needs=unpack_spans,
        cut=_between_records,
        keep_after_publish=True,
        may_reject_record=True,
        postpone=postpone,
    )


def _between_records(span: Span, copies: Sequence[SpanResult[Copy]]) -> int | None:
    source: Source = span.extent.payload
    if source.archived:
        return None
    if source.format.tabular:
        return (span.start + span.stop) // 2 if span.stop - span.start > 1 else None
    if source.is_streamed:
        return None
    reader = Readers(copies).open(source)
    length = reader.extent()[0] if source.length == UNKNOWN_LENGTH else source.length
    cut = reader.midpoint(*_range(span, length))
    return None if cut is None else -(-cut * source.length // length)  # `_range` turns it into `cut` again.


def _range(span: Span, length: int) -> tuple[int, int]:
    """The bytes or rows that a span stands for, in a source that has `length` of them."""
    return span.start * length // span.extent.length, span.stop * length // span.extent.length


class _Rows:
    """The `RECORD` rows of part of a batch, and a note for those that need one."""

    def __init__(self, batch: Batch, part: slice) -> None:
        self.rows = np.zeros(len(batch.starts[part]), RECORD)
        for name, values in ("start", batch.starts), ("stop", batch.stops), ("number", batch.numbers):
            self.rows[name] = values[part]
        self.notes: dict[int, bytes] = {}

    @classmethod
    def of_known(cls, known: Sequence[Known]) -> "_Rows":
        starts, stops, numbers = np.array([(one.start, one.stop, one.row["record"] - 1) for one in known]).T
        made = cls(Batch([], starts, stops, numbers, 0, 0), slice(None))
        for n, (fate, row, *_) in enumerate(known):
            note = {name: value for name, value in row.items() if name not in PLACES.names}
            if fate == "kept":
                made.rows["split"][n] = SPLITS.index(row["split"]) + 1 if row["split"] else 0
            elif fate == "removed":
                kind = row["reason"] if row["step"] == takedowns.STEP else BEFORE_ARCHIVING
                made.set_fate(n, Fate.REMOVED, row["step"], **note, kind=kind)
            else:
                made.set_fate(n, Fate.REJECTED, row["reason"], **note)
        return made

    def set_fate(self, n: int, fate: Fate, cause: str, **note: object) -> None:
        self.rows["fate"][n], self.rows["cause"][n] = fate, zlib.crc32(cause.encode(errors="replace"))
        self.notes[n] = json.dumps(note).encode()

    def remove(self, n: int, step: str, removal: Removal) -> None:
        reason = f"{removal.reason} {removal.detail}" if removal.detail else removal.reason
        note = {"step": step, "reason": reason, "kind": removal.reason, "score": removal.score}
        self.set_fate(n, Fate.REMOVED, step + removal.reason, **note)


class _Scanner:
    def __init__(self, scan: Scan, job: Job, stack: contextlib.ExitStack) -> None:
        self._scan, self._job, self._readers = scan, job, Readers.of(job)
        names = ["records", "ids", "notes", *(column.name for column in scan.columns)]
        self._sinks = {name: stack.enter_context(job.create(name)) for name in names}
        # No step is loaded to reject a record that kills workers, since loading may be what kills them.
        self._steps = StepRunner(
            [] if job.reject_reason else scan.steps, lambda: job.progress(0), scan.timeout, scan.of_references
        )
        self._declared = None if edits_any_field(scan.steps) else {n for s in scan.steps for n in s.adds()}
        self._rows_written = 0
        self._table: pa.Schema | None = None  # That of the present source, for `BatchContext.table`.
        self._whole: tuple[Source, int] | None = None  # The present source and its first row, if it has one.
        self._check: SourceCheck | None = None  # That of the present source, if there are takedowns.

    def scan(self, source: Source, span: Span) -> Scanned:
        scan, job = self._scan, self._job
        if source.archived:
            return self._scan_archived(source)
        if source.is_streamed and span.stop - span.start < source.length == UNKNOWN_LENGTH:
            return POSTPONED  # Only a copy can tell which bytes a share of the stream stands for.
        scanned = Scanned(self._rows_written, job.reject_reason, self._steps.new_counts())
        if scan.takedowns:
            self._check, scanned.takedowns = SourceCheck(scan.takedowns, source), scan.takedowns.key
        table = self._readers.locate(source) if source.format.tabular else None
        schema = SchemaCollector(table, scan.steps) if scan.with_schema else None
        self._table, self._whole = None, (source, self._rows_written) if span.start == 0 else None
        if table and source.converted:
            with open_table(table) as opened:
                self._table = opened.schema
        longest = scan.longest_stream if scan.is_limit_chosen else source.stream_limit(scan.longest_stream)
        for batch in self._batches(source, span):
            for first in range(0, len(batch.records), _RECORDS_AT_ONCE):
                part = slice(first, first + _RECORDS_AT_ONCE)
                if batch.lifted:
                    self._scan_lifted(batch, batch.lifted, part)
                else:
                    self._scan_parsed(source, batch, part, scanned, schema)
            if source.fields:
                scanned.late_prose = source.fields.add_late_prose(scanned.late_prose, batch.records)
            scanned.lines, scanned.size = batch.seen, scanned.size + batch.size
            job.progress(batch.size)
            if source.is_streamed and scanned.size > longest:
                return POSTPONED
        scanned.doubts = self._readers.doubts(source) | scanned.doubts
        # Every span of a copy gets the counts of the whole source, so only the first takes them.
        if span.start == 0 and (step := converter(scan.steps)):
            counts = StepCounts(tally=counts_in(scanned.doubts))
            scanned.steps.setdefault(step.name, StepCounts()).add(counts)
        scanned.records = self._rows_written - scanned.first_row
        if schema:
            schema.store_in(scanned)
        return scanned

    def _scan_archived(self, source: Source) -> Scanned:
        """No step runs. The kept records get their signatures, and the others their rows of the audit."""
        job, scanned = self._job, Scanned(self._rows_written, None, {})
        if job.reject_reason:
            raise ShardwiseError(
                f"The published records of {source.uri} cannot be read: {job.reject_reason}."
            )
        table = self._readers.locate(source) if source.format.tabular else None
        schema = SchemaCollector(table, []) if self._scan.with_schema else None
        # A takedown has taken its copies out of the published records at once.
        self._whole, scanned.takedowns = None, self._scan.takedowns.key if self._scan.takedowns else None
        for known in known_records(
            source, self._readers.open(source).read(0, UNKNOWN_LENGTH, job.batch_bytes)
        ):
            rows, kept = _Rows.of_known(known), []
            for n, fields in ((n, one.fields) for n, one in enumerate(known) if one.fate == "kept"):
                if not isinstance(record := _as_record(source, fields, n), Record):
                    raise mismatch(source)
                kept.append(record)
            places = [record.index for record in kept]
            rows.rows["characters"][places] = [len(record.text) for record in kept]
            for column in self._scan.columns:
                if column.from_records:
                    self._store_column(column, column.from_records(kept), places, rows)
            texts = [before_cuts(record, known[record.index].row["cuts"]) for record in kept]
            self._store_text_columns(Encoded.of(texts), rows)
            self._store(rows, [one.row["id"] for one in known])
            for row in (one.row for one in known if one.row.get("step") == takedowns.STEP):
                scanned.note_takedown(row["record"])
            if schema:
                schema.add(kept)
            job.progress(int(rows.rows["characters"].sum()))
        scanned.records = self._rows_written - scanned.first_row
        if schema:
            schema.store_in(scanned)
        return scanned

    def _batches(self, source: Source, span: Span) -> Iterator[Batch]:
        scan, job, reader = self._scan, self._job, self._readers.open(source)
        start, stop = span.start, span.stop
        if source.is_streamed and stop == source.length:
            stop = UNKNOWN_LENGTH  # Some doubts are raised only once the end has been seen.
        elif source.length == UNKNOWN_LENGTH:
            start, stop = _range(span, reader.extent()[0])
        if job.reject_reason:
            return reader.read_unparsed(start, stop, job.reject_reason)
        # Where the text is only to be hashed, it need not pass through a Python string.
        field = source.fields.only if source.fields else None
        only_hashed = not (scan.steps or scan.with_schema or any(c.from_records for c in scan.columns))
        only_hashed &= not self._check
        if field and only_hashed and not scan.id_field.startswith(field) and isinstance(reader, LineReader):
            reader = replace(reader, lift=functools.partial(lift, field.encode(errors="replace")))
        wanted = None
        needs_all = edits_any_field(scan.steps) or (self._check and self._check.needs_all_fields)
        if source.fields and not needs_all:
            paths = [scan.id_field, *(path for step in scan.steps for path in (*step.reads(), *step.adds()))]
            wanted = [
                *_text_columns(source.fields, scan),
                *(column for path in paths for column in columns_of(path)),
            ]
            wanted += source.fields.empty
        return reader.read(start, stop, job.batch_bytes, wanted)

    def _scan_lifted(self, batch: Batch, lifted: Lifted, part: slice) -> None:
        parsed: list[Any] = batch.records[part]
        rows = _Rows(batch, part)
        rows.rows["characters"] = lifted.characters[part]
        self._store_text_columns(Encoded(lifted.data, lifted.offsets[part.start : part.stop + 1]), rows)
        self._store(rows, [record_id(fields, self._scan.id_field) for fields in parsed])

    def _scan_parsed(
        self, source: Source, batch: Batch, part: slice, scanned: Scanned, schema: SchemaCollector | None
    ) -> None:
        scan, rows, parsed = self._scan, _Rows(batch, part), batch.records[part]
        # The ids are taken first, since a step may edit the field that names the record.
        ids = [record_id(fields, scan.id_field) if isinstance(fields, dict) else None for fields in parsed]
        found = [_as_record(source, fields, n) for n, fields in enumerate(parsed)]
        kept = [record for record in found if isinstance(record, Record)]
        rows.rows["characters"][[record.index for record in kept]] = [len(r.content.body) for r in kept]

        if self._check:
            self._check.before_steps(kept, ids)
        present = [record for record in kept if not record.outcome] if self._check else kept
        removed_by = self._steps.run(source.uri, present, scanned.steps, self._table)
        if self._check:
            self._check.after_steps(present)
        if source.raw:  # Lengths are those of the texts, as the steps left them.
            lengths = [0 if record.text_fields.raw else len(record.text) for record in kept]
            rows.rows["characters"][[record.index for record in kept]] = lengths
        for column in scan.columns:
            if column.from_records:
                kept = [record for record in kept if not record.outcome]
                self._store_column(column, column.from_records(kept), [r.index for r in kept], rows)
        kept = [record for record in kept if not record.outcome]

        if len(kept) < len(found):
            self._note_outcomes(found, ids, removed_by, rows, scanned)
        if scan.steps:
            self._note_edits(kept, rows, source.holds_pages)
        if schema:
            schema.add(kept)
        if any(column.from_texts for column in scan.columns):
            self._store_text_columns(Encoded.of([record.content for record in kept]), rows)
        self._store(rows, ids)

    def _note_outcomes(
        self,
        found: Sequence[Record | Rejection],
        ids: Sequence[str | None],
        removed_by: dict[int, str],
        rows: _Rows,
        scanned: Scanned,
    ) -> None:
        for n, record in enumerate(found):
            outcome = record.outcome if isinstance(record, Record) else record
            if isinstance(outcome, Rejection) and self._is_taken_down(ids[n], outcome):
                outcome, removed_by[n] = Removal(takedowns.REASON), takedowns.STEP
            if isinstance(outcome, Rejection):
                self._reject(n, outcome, rows, scanned)
            elif outcome and self._scan.of_references:
                self._reject(n, Rejection(outcome.reason, ""), rows, scanned)
            elif outcome:
                # A record that no step has removed was taken down.
                rows.remove(n, step := removed_by.get(n, takedowns.STEP), outcome)
                if step == takedowns.STEP:
                    scanned.note_takedown(int(rows.rows["start"][n]))

    def _is_taken_down(self, id: str | None, rejection: Rejection) -> bool:
        return bool(self._check and self._check.covers_rejected(id, rejection.excerpt, self._head(rejection)))

    def _head(self, rejection: Rejection) -> str:
        return redacted(self._scan.steps, rejection.excerpt, len(rejection.excerpt) >= EXCERPT_CHARACTERS)

    def _note_edits(self, kept: Sequence[Record], rows: _Rows, whole: bool) -> None:
        """Pages are stored `whole`, since fetching their few other fields would mean decoding their HTML."""
        for record in kept:
            if edits := record.edits():
                edits = edits._replace(strings={}, fields=record.fields) if whole else edits
                if self._declared is not None:
                    edits.require_declared(self._declared)
                rows.notes[record.index] = dump_edits(edits)
                rows.rows["cause"][record.index] = record.changed_by

    def _reject(self, n: int, rejection: Rejection, rows: _Rows, scanned: Scanned) -> None:
        reason = redacted(self._scan.steps, rejection.reason)
        rows.set_fate(n, Fate.REJECTED, reason, reason=reason, excerpt=self._head(rejection))
        scanned.note_rejection(int(rows.rows["number"][n]), reason)

    def _store_text_columns(self, texts: Encoded, rows: _Rows) -> None:
        kept = np.flatnonzero(rows.rows["fate"] == Fate.KEPT)
        for column in self._scan.columns:
            if column.from_texts:
                stored = self._stored(column, len(rows.rows))
                values = column.from_texts(texts, self._job.device) if stored is None else stored[kept]
                self._store_column(column, values, kept, rows)

    def _stored(self, column: ScanColumn, count: int) -> np.ndarray | None:
        """The column's next rows, if the source is a reference whose own run has stored them."""
        if not (self._scan.of_references and self._whole):
            return None
        source, first = self._whole[0], self._rows_written - self._whole[1]
        key = rows_key(column.name, column.cache_data)
        return stored_rows(self._job, source, key, np.dtype(column.dtype), range(first, first + count))

    def _store_column(self, column: ScanColumn, values: np.ndarray, places: Any, rows: _Rows) -> None:
        if len(values) < len(rows.rows):
            some, values = values, np.zeros(len(rows.rows), column.dtype)
            values[places] = some
        self._sinks[column.name].write(values)

    def _store(self, rows: _Rows, ids: list[str | None]) -> None:
        noted = sorted(rows.notes)
        rows.rows["has_id"] = [id is not None for id in ids]
        self._append("ids", rows.rows, slice(None), [id.encode() if id else b"" for id in ids])
        self._append("notes", rows.rows, noted, [rows.notes[n] for n in noted])
        self._sinks["records"].write(rows.rows.view(np.uint8))
        self._rows_written += len(ids)

    def _append(self, file: str, rows: np.ndarray, which: slice | list[int], values: list[bytes]) -> None:
        sizes = np.fromiter(map(len, values), np.int64, len(values))
        rows[f"{file}_start"][which] = self._sinks[file].size + np.cumsum(sizes) - sizes
        rows[f"{file}_size"][which] = sizes
        self._sinks[file].write(b"".join(values))


def _text_columns(fields: TextFields, scan: Scan) -> Sequence[str]:
    """Pictures and sounds beside an example matter only to the steps that compare examples.

    Beside a single string they are always read, since they are what makes it an example.
    """
    if scan.columns or (len(fields.names) == 1 and meaning_of(fields.names[0]) != "chat"):
        return fields.columns
    return [name for name in fields.columns if name in fields.columns_with_words or name in fields.names]


def _as_record(source: Source, fields: dict[str, Any] | Rejection, index: int) -> Record | Rejection:
    if isinstance(fields, Rejection):
        return fields
    try:
        text_fields = source.text_fields(fields)
    except InputError as error:
        return Rejection(excerpt(str(error)), "")
    content = text_fields.extract(fields)
    return content if isinstance(content, Rejection) else Record(fields, text_fields, content, index)
