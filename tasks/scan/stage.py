"""The `scan` stage: read each byte once, run the per-record steps, and store what later stages need."""

import contextlib
import functools
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...infra.errors import InputError
from ...infra.formats.batch import Batch, Lifted
from ...infra.formats.json.lines import LineReader
from ...infra.formats.ranges import Reader
from ...infra.formats.rejection import EXCERPT_CHARACTERS, Rejection, excerpt
from ...infra.formats.tables.inferred_schema import InferredSchema
from ...infra.shards import Extent, Facts, Job, Span, SpanResult, Stage, cache_key
from ..kernels.text.lifting import lift
from ..read.sources import Readers, Source, guarded, unpack_stage
from ..records.edits import dump_edits
from ..records.encoded import Encoded
from ..records.texts import Text, TextFields, find_fields, record_id
from ..step import MatchStep, RecordStep, redacted
from ..steps.semantic.ready import ReadyVectors
from ..steps.semantic.vectors import VECTORS
from .corpus import RECORD, Fate
from .record_steps import Draft, Judges

# Each record costs half a kilobyte of signature however short it is, so batches are cut by count as well.
_RECORDS_AT_ONCE = 8192


@dataclass(frozen=True)
class Scan:
    record_steps: Sequence[RecordStep]
    match_steps: Sequence[MatchStep]
    text_fields: Sequence[str]
    id_field: str
    with_shape: bool  # Parquet output needs one schema for all records
    vectors: ReadyVectors | None = None

    def __call__(self, job: Job) -> list[Facts]:
        with contextlib.ExitStack() as stack:
            scanner = _Scanner(self, job, stack)
            return [guarded(span, scanner.scan) for span in job.spans]


def scan_stage(sources: Sequence[Source], scan: Scan, identities: Sequence[object]) -> Stage:
    """`identities` are those of the record steps. Match options are no part of the cache key."""
    settings = cache_key(
        identities,
        [step.signing() for step in scan.match_steps],
        scan.text_fields,
        scan.id_field,
        scan.with_shape,
        scan.vectors,
    )
    extents = [
        Extent(cache_key(source.key, source.fields, settings), source.uri, source.length, source.size, source)
        for source in sources
    ]
    return Stage(
        "scan",
        extents,
        scan,
        needs=unpack_stage,
        cut=_between_records,
        keep_after_publish=True,
        may_reject_record=True,
    )


def _between_records(span: Span, copies: Sequence[SpanResult]) -> int | None:
    return Readers(copies).open(span.extent.payload).midpoint(span.start, span.stop)


class _Sheet:
    """What is known of some records so far: their `RECORD` rows, and a note for those that need one."""

    def __init__(self, batch: Batch, part: slice) -> None:
        self.rows = np.zeros(len(batch.starts[part]), RECORD)
        for name, values in ("start", batch.starts), ("stop", batch.stops), ("number", batch.numbers):
            self.rows[name] = values[part]
        self.notes: dict[int, bytes] = {}

    def alive(self) -> np.ndarray:
        return np.flatnonzero(self.rows["fate"] == Fate.ALIVE)

    def settle(self, n: int, fate: Fate, cause: str, **note: object) -> None:
        self.rows["fate"][n], self.rows["cause"][n] = fate, zlib.crc32(cause.encode(errors="replace"))
        self.notes[n] = json.dumps(note).encode()


class _Scanner:
    """Writes one shard's files: `records`, the `ids` and `notes` that they point into, and signatures."""

    def __init__(self, scan: Scan, job: Job, stack: contextlib.ExitStack) -> None:
        self._scan, self._job = scan, job
        self._readers = Readers(job.given)
        names = ["records", "ids", "notes", *(step.name for step in scan.match_steps)]
        names += [VECTORS] if scan.vectors else []
        self._sinks = {name: stack.enter_context(job.create(name)) for name in names}
        self._judges = Judges([] if job.reject_reason else scan.record_steps)
        self._rows = 0

    def scan(self, span: Span) -> Facts:
        source: Source = span.extent.payload
        job, reader = self._job, self._open(source)
        if job.reject_reason:
            batches = reader.read_unparsed(span.start, span.stop, job.reject_reason)
        else:
            id_columns = [self._scan.id_field, self._scan.id_field.partition(".")[0]]
            vector_columns = self._scan.vectors.columns if self._scan.vectors else ()
            columns = [*source.fields.columns, *id_columns, *vector_columns] if source.fields else None
            batches = reader.read(span.start, span.stop, job.batch_bytes, columns)
        facts: Facts = {"first_row": self._rows, "lines": 0, "rejected": 0, **self._judges.new_facts()}
        shape = InferredSchema()
        for batch in batches:
            for first in range(0, len(batch.records), _RECORDS_AT_ONCE):
                part = slice(first, first + _RECORDS_AT_ONCE)
                if batch.lifted:
                    self._scan_lifted(batch, batch.lifted, part)
                    continue
                kept = self._scan_part(source, batch, part, facts)
                if self._scan.with_shape and not source.format.tabular:
                    shape.add(kept)
            facts["lines"] = batch.seen
            job.progress(batch.size)
        if self._scan.with_shape:
            facts["shape"] = (
                InferredSchema.of_table(self._readers.locate(source)) if source.format.tabular else shape
            ).dump()
        return facts | {"records": self._rows - facts["first_row"], "given_up": job.reject_reason}

    def _open(self, source: Source) -> Reader:
        """Where the text is only to be hashed, it need not pass through a Python string."""
        reader, scan = self._readers.open(source), self._scan
        field = source.fields.only if source.fields else None
        only_hashed = not (scan.record_steps or scan.with_shape or scan.vectors)
        if field and only_hashed and not scan.id_field.startswith(field) and isinstance(reader, LineReader):
            return replace(reader, lift=functools.partial(lift, field.encode(errors="replace")))
        return reader

    def _scan_lifted(self, batch: Batch, lifted: Lifted, part: slice) -> None:
        records: list[Any] = batch.records[part]
        sheet = _Sheet(batch, part)
        sheet.rows["characters"] = lifted.characters[part]
        self._sign(Encoded(lifted.data, lifted.offsets[part.start : part.stop + 1]), sheet)
        self._store(sheet, [record_id(record, self._scan.id_field) for record in records])

    def _scan_part(self, source: Source, batch: Batch, part: slice, facts: Facts) -> list[Any]:
        """Returns the records that are still alive, as the steps left them."""
        records: list[Any] = batch.records[part]
        sheet = _Sheet(batch, part)
        extract = source.fields.extract if source.fields else self._extract_unsurveyed
        texts: list[Any] = [record if type(record) is Rejection else extract(record) for record in records]
        if self._scan.vectors:
            self._sinks[VECTORS].write(self._scan.vectors.take(records, texts))
        self._reject(texts, sheet, facts)
        # Taken first, since a step may edit the field that names the record.
        field = self._scan.id_field
        ids = [None if type(record) is Rejection else record_id(record, field) for record in records]

        alive = sheet.alive()
        if sheet.notes:
            records, texts = [records[n] for n in alive], [texts[n] for n in alive]
        sheet.rows["characters"][alive] = [len(text.body) for text in texts]
        if self._judges:
            drafts = [
                Draft(record, source.fields or self._fields(record), text)
                for record, text in zip(records, texts, strict=True)
            ]
            del texts  # or a long text would be held both as it was and as it is
            drafts = self._judge(drafts, sheet, facts)
            records, texts = [draft.record for draft in drafts], [draft.text for draft in drafts]
        if self._scan.match_steps:
            self._sign(Encoded.of(texts), sheet)
        self._store(sheet, ids)
        return records

    def _reject(self, texts: list[Text | Rejection], sheet: _Sheet, facts: Facts) -> None:
        steps = self._scan.record_steps
        for n, text in enumerate(texts):
            if type(text) is Rejection:
                reason = redacted(steps, text.reason)
                head = redacted(steps, text.excerpt, len(text.excerpt) >= EXCERPT_CHARACTERS)
                sheet.settle(n, Fate.REJECTED, reason, reason=reason, excerpt=head)
                facts["rejected"] += 1
                facts.setdefault("first_rejected", [int(sheet.rows["number"][n]), reason])

    def _judge(self, drafts: list[Draft], sheet: _Sheet, facts: Facts) -> list[Draft]:
        """Returns the drafts that no step removed."""
        self._judges.run(drafts, facts)
        for n, draft in zip(sheet.alive().tolist(), drafts, strict=True):
            if draft.removal:
                name, removal = draft.removal
                sheet.settle(n, Fate.REMOVED, name + removal.reason, step=name, **removal.as_note())
            elif draft.edits:
                sheet.notes[n] = dump_edits(draft.edits)
        return [draft for draft in drafts if not draft.removal]

    def _sign(self, texts: Encoded, sheet: _Sheet) -> None:
        for step in self._scan.match_steps:
            signatures = step.sign(texts, self._job.device)
            if len(signatures) < len(sheet.rows):
                signed, signatures = signatures, np.zeros((len(sheet.rows), step.lanes), np.uint16)
                signatures[sheet.alive()] = signed
            self._sinks[step.name].write(signatures)

    def _store(self, sheet: _Sheet, ids: list[str | None]) -> None:
        rows, noted = sheet.rows, sorted(sheet.notes)
        rows["has_id"] = [id is not None for id in ids]
        self._append("ids", rows, slice(None), [id.encode() if id else b"" for id in ids])
        self._append("notes", rows, noted, [sheet.notes[n] for n in noted])
        self._sinks["records"].write(rows.view(np.uint8))
        self._rows += len(rows)

    def _append(self, file: str, rows: np.ndarray, which: slice | list[int], values: list[bytes]) -> None:
        sizes = np.fromiter(map(len, values), np.int64, len(values))
        rows[f"{file}_start"][which] = self._sinks[file].size + np.cumsum(sizes) - sizes
        rows[f"{file}_size"][which] = sizes
        self._sinks[file].write(b"".join(values))

    def _fields(self, record: dict[str, Any]) -> TextFields:
        return find_fields("no text", [record], self._scan.text_fields)

    def _extract_unsurveyed(self, record: dict[str, Any]) -> Text | Rejection:
        """For a source whose first records were too large or too broken to show where its text is."""
        try:
            return self._fields(record).extract(record)
        except InputError as error:
            return Rejection(excerpt(str(error)), "")
