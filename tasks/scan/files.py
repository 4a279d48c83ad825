"""Writing the files of one shard of the scan, which results.py describes."""

import contextlib
import json
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...infra.formats.batch import Places
from ...infra.shards import Job
from ..read.sources import Source
from ..records.encoded import Encoded
from ..records.record import Removal
from ..step import ScanColumn
from .results import RECORD, Fate
from .signature_list import rows_key, stored_rows

# Each record costs half a kilobyte of signature however short it is, so batches are cut by count as well.
RECORDS_AT_ONCE = 8192


class BatchRows:
    """The `RECORD` rows of part of a batch, and a note for those that need one."""

    def __init__(self, starts: Places, stops: Places, numbers: Places) -> None:
        self.rows = np.zeros(len(starts), RECORD)
        self.rows["start"], self.rows["stop"], self.rows["number"] = starts, stops, numbers
        self.notes: dict[int, bytes] = {}

    def set_fate(self, n: int, fate: Fate, cause: str, **note: object) -> None:
        self.rows["fate"][n], self.rows["cause"][n] = fate, zlib.crc32(cause.encode(errors="replace"))
        self.notes[n] = json.dumps(note).encode()

    def remove(self, n: int, step: str, removal: Removal) -> None:
        reason = f"{removal.reason} {removal.detail}" if removal.detail else removal.reason
        note = {"step": step, "reason": reason, "kind": removal.reason, "score": removal.score}
        self.set_fate(n, Fate.REMOVED, step + removal.reason, **note)


class ScanFiles:
    """For each batch, store every column, and then call `store`."""

    def __init__(self, job: Job, columns: Sequence[ScanColumn], stack: contextlib.ExitStack) -> None:
        self._job, self.columns, self.rows_written = job, columns, 0
        names = ["records", "ids", "notes", *(column.name for column in columns)]
        self._sinks = {name: stack.enter_context(job.create(name)) for name in names}
        self._reference: tuple[Source, int] | None = None  # The present source, and its first row.

    def begin(self, source: Source, from_its_start: bool) -> None:
        """Call this before each span of a source."""
        self._reference = (source, self.rows_written) if source.reference and from_its_start else None

    def store_text_columns(self, texts: Encoded, rows: BatchRows) -> None:
        """Store the columns that are computed from texts. `texts` has one for each kept record."""
        kept = np.flatnonzero(rows.rows["fate"] == Fate.KEPT)
        for column in self.columns:
            if column.from_texts:
                stored = self._stored_before(column, len(rows.rows))
                values = column.from_texts(texts, self._job.device) if stored is None else stored[kept]
                self.store_column(column, values, kept, rows)

    def store_column(self, column: ScanColumn, values: np.ndarray, places: Any, rows: BatchRows) -> None:
        """Store `values` for the records at these `places` of the batch, and zeros for the others."""
        if len(values) < len(rows.rows):
            some, values = values, np.zeros(len(rows.rows), column.dtype)
            values[places] = some
        self._sinks[column.name].write(values)

    def store(self, rows: BatchRows, ids: Sequence[str | None]) -> None:
        noted = sorted(rows.notes)
        rows.rows["has_id"] = [id is not None for id in ids]
        self._append("ids", rows.rows, slice(None), [id.encode() if id else b"" for id in ids])
        self._append("notes", rows.rows, noted, [rows.notes[n] for n in noted])
        self._sinks["records"].write(rows.rows.view(np.uint8))
        self.rows_written += len(ids)

    def _stored_before(self, column: ScanColumn, count: int) -> np.ndarray | None:
        """The column's next rows, if the source is a reference whose own run has stored them."""
        if not self._reference:
            return None
        source, first = self._reference[0], self.rows_written - self._reference[1]
        key = rows_key(column.name, column.cache_data)
        return stored_rows(self._job, source, key, np.dtype(column.dtype), range(first, first + count))

    def _append(self, file: str, rows: np.ndarray, which: slice | list[int], values: list[bytes]) -> None:
        sizes = np.fromiter(map(len, values), np.int64, len(values))
        rows[f"{file}_start"][which] = self._sinks[file].size + np.cumsum(sizes) - sizes
        rows[f"{file}_size"][which] = sizes
        self._sinks[file].write(b"".join(values))
