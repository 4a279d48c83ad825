"""The scan of a source that is gone. What became of each record is known already, so no step runs."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...infra.errors import ShardwiseError
from ...infra.formats.batch import Batch
from ...infra.output.archive import Row
from ...infra.output.audit import PLACES
from ...infra.output.manifest import SPLITS
from ...infra.output.takedowns import STEP as TAKEDOWN
from ...infra.shards import Job
from ..read.sources import UNKNOWN_LENGTH, Readers, Source
from ..records.encoded import Encoded
from ..records.record import Record
from ..records.texts import Text
from ..takedown.matching import Takedowns
from .files import RECORDS_AT_ONCE, BatchRows, ScanFiles
from .record_steps import as_record
from .results import Fate, Scanned
from .schema import SchemaCollector

_BEFORE_ARCHIVING = "removed before its source was archived"  # The report's reason for all such records.


class _Known(NamedTuple):
    """A record as the output's audit describes it."""

    fate: str  # "kept", "removed" or "rejected"
    row: Row
    # Only a kept record has these: its place among the published ones, and its fields.
    start: int = 0
    stop: int = 0
    fields: Any = None


def scan_archived(
    source: Source, job: Job, files: ScanFiles, with_schema: bool, takedowns: Takedowns | None
) -> Scanned:
    """The kept records get their signatures, and the others their rows of the audit."""
    if job.reject_reason:
        raise ShardwiseError(f"The published records of {source.uri} cannot be read: {job.reject_reason}.")
    readers, scanned = Readers.of(job), Scanned(files.rows_written, None, {})
    # No check is needed, because each takedown removed its published copies when it was made.
    scanned.takedowns = takedowns.key if takedowns else None
    table = readers.locate(source) if source.format.tabular else None
    schema = SchemaCollector(table, []) if with_schema else None
    for known in _known_records(source, readers.open(source).read(0, UNKNOWN_LENGTH, job.batch_bytes)):
        rows, kept = _rows_of(known, scanned), list(_kept_records(source, known))
        places = [record.index for record in kept]
        rows.rows["characters"][places] = [len(record.text) for record in kept]
        for column in files.columns:
            if column.from_records:
                files.store_column(column, column.from_records(kept), places, rows)
        texts = [_before_cuts(record, known[record.index].row["cuts"]) for record in kept]
        files.store_text_columns(Encoded.of(texts), rows)
        files.store(rows, [one.row["id"] for one in known])
        if schema:
            schema.add(kept)
        job.progress(int(rows.rows["characters"].sum()))
    scanned.records = files.rows_written - scanned.first_row
    if schema:
        schema.store_in(scanned)
    return scanned


def _rows_of(known: Sequence[_Known], scanned: Scanned) -> BatchRows:
    rows = BatchRows(*np.array([(one.start, one.stop, one.row["record"] - 1) for one in known]).T)
    for n, (fate, row, *_) in enumerate(known):
        note = {name: value for name, value in row.items() if name not in PLACES.names}
        if fate == "kept":
            rows.rows["split"][n] = SPLITS.index(row["split"]) + 1 if row["split"] else 0
        elif fate == "rejected":
            rows.set_fate(n, Fate.REJECTED, row["reason"], **note)
        elif row["step"] == TAKEDOWN:
            rows.set_fate(n, Fate.REMOVED, TAKEDOWN + row["reason"], **note, kind=row["reason"])
            scanned.note_takedown(row["record"])
        else:
            rows.set_fate(n, Fate.REMOVED, row["step"], **note, kind=_BEFORE_ARCHIVING)
    return rows


def _kept_records(source: Source, known: Sequence[_Known]) -> Iterator[Record]:
    for n, one in enumerate(known):
        if one.fate == "kept":
            if not isinstance(record := as_record(source, one.fields, n), Record):
                raise _mismatch(source)
            yield record


def _known_records(source: Source, published: Iterable[Batch]) -> Iterator[list[_Known]]:
    """Batches of all its records, in input order. `published` has the kept ones."""
    assert source.archived
    kept = (
        (n == 0, start, stop, fields)
        for batch in published
        for n, (start, stop, fields) in enumerate(
            zip(batch.starts.tolist(), batch.stops.tolist(), batch.records, strict=True)
        )
    )
    held: list[_Known] = []
    count = 0
    for fate, row in source.archived.archive.audit():
        known, starts_batch = _Known(fate, row), False
        if fate == "kept":
            starts_batch, start, stop, fields = next(kept, (False, 0, 0, None))
            if not isinstance(fields, dict):
                raise _mismatch(source)
            known = _Known(fate, row, start, stop, fields)
        if held and (starts_batch or len(held) == RECORDS_AT_ONCE):
            yield held
            held = []
        held.append(known)
        count += 1
    if count != source.archived.read or next(kept, None):
        raise _mismatch(source)
    yield held


def _mismatch(source: Source) -> ShardwiseError:
    return ShardwiseError(
        f"The output does not hold the records of {source.uri} as its manifest says. "
        "Add that source back, or run `shardwise verify`."
    )


def _before_cuts(record: Record, cuts: Sequence[Row]) -> Text:
    """The text with its cut lines put back, since duplicates are compared with the uncut text.

    The blank lines within a cut are both in the cut's text and in the record, and are taken only once.
    """
    if not cuts:
        return record.content
    pieces = [record.text] if record.content.is_plain else record.text_fields.strings(record.fields)
    left, lines = iter("\n".join(pieces).split("\n")), list[str]()
    for cut in cuts:
        lines += itertools.islice(left, max(0, cut["first_line"] - 1 - len(lines)))
        for line in cut["text"].split("\n") if cut["text"] else ():
            lines.append(line if line.strip(" \t\r") else next(left, line))
    return Text(text := "\n".join([*lines, *left]), text)
