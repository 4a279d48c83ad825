"""The `scan` stage: read each byte once, run the record steps, and store what later stages need."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from ...infra.errors import DamagedSource
from ...infra.formats.batch import Batch, Lifted
from ...infra.formats.doubts import counts_in
from ...infra.formats.field_names import meaning_of
from ...infra.formats.json.lines import LineReader
from ...infra.formats.rejection import EXCERPT_CHARACTERS, Rejection
from ...infra.formats.staging import Copy
from ...infra.formats.tables.files import open_table
from ...infra.output import takedowns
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
from .archived import scan_archived
from .files import RECORDS_AT_ONCE, BatchRows, ScanFiles
from .record_steps import StepRunner, as_record
from .results import SOURCE_NAMES, Fate, Scanned, StepCounts
from .schema import SchemaCollector


@dataclass(frozen=True)
class Scan:
    """The stage's function, with its settings."""

    steps: Sequence[Step]  # The record steps, and those corpus steps that read or add fields.
    columns: Sequence[ScanColumn]
    id_field: str
    with_schema: bool  # Parquet output needs one schema for all records.
    timeout: float
    # A stream that proves longer is postponed, so that it can be staged. See `Source.stream_limit`.
    longest_stream: int = UNKNOWN_LENGTH
    is_limit_chosen: bool = False  # The user set the shard size, so `longest_stream` holds for every format.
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

    def extent(key: str, source: Source) -> Extent:
        # Stored signatures are found by a record's number, which only a scan from the start knows.
        has_signatures = bool(source.reference and source.reference.signatures_in)
        in_one_piece = source.is_streamed or has_signatures
        return Extent(key, source.uri, source.length, source.size, source, in_one_piece)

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
    """Where to halve a span without cutting a record, or None if it cannot be halved."""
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


class _Scanner:
    def __init__(self, scan: Scan, job: Job, stack: contextlib.ExitStack) -> None:
        self._scan, self._job, self._readers = scan, job, Readers.of(job)
        # No step is loaded to reject a record that kills workers, since loading may be what kills them.
        self._steps = StepRunner(
            [] if job.reject_reason else scan.steps, lambda: job.progress(0), scan.timeout, scan.of_references
        )
        self._declared = None if edits_any_field(scan.steps) else {n for s in scan.steps for n in s.adds()}
        self._files = ScanFiles(job, scan.columns, stack)
        self._table: pa.Schema | None = None  # The current source's schema, for `BatchContext.table`.
        self._check: SourceCheck | None = None  # It checks the current source, if there are takedowns.

    def scan(self, source: Source, span: Span) -> Scanned:
        scan, job = self._scan, self._job
        self._files.begin(source, from_its_start=span.start == 0)
        if source.archived:
            return scan_archived(source, job, self._files, scan.with_schema, scan.takedowns)
        if source.is_streamed and source.length == UNKNOWN_LENGTH and span.stop - span.start < source.length:
            return POSTPONED  # Only a copy can tell which bytes a share of the stream stands for.
        scanned = Scanned(self._files.rows_written, job.reject_reason, self._steps.new_counts())
        if scan.takedowns:
            self._check, scanned.takedowns = SourceCheck(scan.takedowns, source), scan.takedowns.key
        table = self._readers.locate(source) if source.format.tabular else None
        schema = SchemaCollector(table, scan.steps) if scan.with_schema else None
        self._table = None
        if table and source.converted:
            with open_table(table) as opened:
                self._table = opened.schema
        longest = scan.longest_stream if scan.is_limit_chosen else source.stream_limit(scan.longest_stream)
        for batch in self._batches(source, span):
            for first in range(0, len(batch.records), RECORDS_AT_ONCE):
                part = slice(first, first + RECORDS_AT_ONCE)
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
        scanned.records = self._files.rows_written - scanned.first_row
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
        only_hashed = not (
            scan.steps or scan.with_schema or self._check or any(c.from_records for c in scan.columns)
        )
        if field and only_hashed and not scan.id_field.startswith(field) and isinstance(reader, LineReader):
            reader = replace(reader, lift=functools.partial(lift, field.encode(errors="replace")))
        wanted = None
        needs_all = edits_any_field(scan.steps) or (self._check and self._check.needs_all_fields)
        if source.fields and not needs_all:
            paths = [scan.id_field, *(path for step in scan.steps for path in (*step.reads(), *step.adds()))]
            wanted = [
                *_text_columns(source.fields, scan),
                *(column for path in paths for column in columns_of(path)),
                *source.fields.empty,
            ]
        return reader.read(start, stop, job.batch_bytes, wanted)

    def _scan_lifted(self, batch: Batch, lifted: Lifted, part: slice) -> None:
        parsed: list[Any] = batch.records[part]
        rows = _rows_of(batch, part)
        rows.rows["characters"] = lifted.characters[part]
        self._files.store_text_columns(Encoded(lifted.data, lifted.offsets[part.start : part.stop + 1]), rows)
        self._files.store(rows, [record_id(fields, self._scan.id_field) for fields in parsed])

    def _scan_parsed(
        self, source: Source, batch: Batch, part: slice, scanned: Scanned, schema: SchemaCollector | None
    ) -> None:
        scan, rows, parsed = self._scan, _rows_of(batch, part), batch.records[part]
        # The ids are taken first, since a step may edit the field that names the record.
        ids = [record_id(fields, scan.id_field) if isinstance(fields, dict) else None for fields in parsed]
        found = [as_record(source, fields, n) for n, fields in enumerate(parsed)]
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
                self._files.store_column(column, column.from_records(kept), [r.index for r in kept], rows)
        kept = [record for record in kept if not record.outcome]

        if len(kept) < len(found):
            self._note_outcomes(found, ids, removed_by, rows, scanned)
        if scan.steps:
            self._note_edits(kept, rows, source.holds_pages)
        if schema:
            schema.add(kept)
        if any(column.from_texts for column in scan.columns):
            self._files.store_text_columns(Encoded.of([record.content for record in kept]), rows)
        self._files.store(rows, ids)

    def _note_outcomes(
        self,
        found: Sequence[Record | Rejection],
        ids: Sequence[str | None],
        removed_by: dict[int, str],
        rows: BatchRows,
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
        if not self._check:
            return False
        return self._check.covers_rejected(id, rejection.excerpt, self._redacted_excerpt(rejection))

    def _redacted_excerpt(self, rejection: Rejection) -> str:
        return redacted(self._scan.steps, rejection.excerpt, len(rejection.excerpt) >= EXCERPT_CHARACTERS)

    def _note_edits(self, kept: Sequence[Record], rows: BatchRows, whole: bool) -> None:
        """Pages are stored `whole`, since fetching their few other fields would mean decoding their HTML."""
        for record in kept:
            if edits := record.edits():
                if whole:
                    edits = edits._replace(strings={}, fields=record.fields)
                if self._declared is not None:
                    edits.require_declared(self._declared)
                rows.notes[record.index] = dump_edits(edits)
                rows.rows["cause"][record.index] = record.changed_by

    def _reject(self, n: int, rejection: Rejection, rows: BatchRows, scanned: Scanned) -> None:
        reason = redacted(self._scan.steps, rejection.reason)
        rows.set_fate(n, Fate.REJECTED, reason, reason=reason, excerpt=self._redacted_excerpt(rejection))
        scanned.note_rejection(int(rows.rows["number"][n]), reason)


def _rows_of(batch: Batch, part: slice) -> BatchRows:
    return BatchRows(batch.starts[part], batch.stops[part], batch.numbers[part])


def _text_columns(fields: TextFields, scan: Scan) -> Sequence[str]:
    """The columns of a table that the scan must read for the text.

    Pictures and sounds beside an example matter only to the steps that compare examples.
    Beside a single string they are always read, since they are what makes it an example.
    """
    if scan.columns or (len(fields.names) == 1 and meaning_of(fields.names[0]) != "chat"):
        return fields.columns
    return [name for name in fields.columns if name in fields.columns_with_words or name in fields.names]
