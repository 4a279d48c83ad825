"""The output files of one `write` shard. A file that would be empty is never made."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...infra.formats.options import OutputFormat
from ...infra.output import audit, offsets
from ...infra.output.folder import Place, published_name
from ...infra.output.writers import open_writer
from ...infra.shards import Job

# This file is not published. It has the number of each record of a data file, counted from its shard's first.
NUMBERS = "numbers"

_ROW_GROUP = 1 << 16
_ROW_GROUP_BYTES = 16 << 20
_AUDIT_TABLES = {"index": audit.PLACES, "removed": audit.REMOVED, "cuts": audit.CUTS}


@dataclass(frozen=True)
class Written:
    """What became of the records of one span."""

    fates: dict[str, int]  # Counted as "kept", as "rejected", or under the step that removed them.
    splits: dict[str, int] = field(default_factory=dict)  # The kept records by split, if there are splits.
    # For each step, how many records it removed as duplicates of a reference.
    referenced: dict[str, int] = field(default_factory=dict)

    def kept(self) -> Iterator[tuple[str | None, int]]:
        """For each data file that got records of the span: its split, and how many it got."""
        if self.splits:
            yield from self.splits.items()
        elif count := self.fates.get("kept"):
            yield None, count


def stored_name(kind: str, split: str | None) -> str:
    """The name of a shard's "data", "offsets", "index" or NUMBERS file among the results of `write`."""
    return f"{split}-{kind}" if split else kind


class Parts(contextlib.ExitStack):
    """Opens each file on its first write, and gives it its published name when it is closed."""

    def __init__(self, job: Job, start: Place, format: OutputFormat | None, schema: pa.Schema | None) -> None:
        """The files are named after the `start` of the shard."""
        super().__init__()
        self._job, self._start, self._format, self._schema = job, start, format, schema
        self._suffixes = {
            "data": format or "",
            "offsets": offsets.SUFFIX,
            "index": audit.PLACES_SUFFIX,
            "removed": "parquet",
            "cuts": "parquet",
            "rejected": "jsonl",
        }
        self._writers: dict[tuple[str, str | None], Any] = {}
        self._records: Counter[tuple[str, str | None]] = Counter()

    def write(self, folder: str, content: Any, records: int, split: str | None = None) -> None:
        if (folder, split) not in self._writers:
            self._writers[folder, split] = self._open_writer(folder, split)
        self._writers[folder, split].write(content)
        self._records[folder, split] += records

    def _open_writer(self, folder: str, split: str | None) -> Any:
        if folder == NUMBERS:
            return self.enter_context(self._job.create(stored_name(folder, split)))
        sink = self.enter_context(self._create(folder, split))
        if folder == "rejected":
            return sink
        if folder != "data":
            return self.enter_context(_AuditTable(sink, _AUDIT_TABLES[folder]))
        assert self._format
        index = None if self._format == "parquet" else self.enter_context(self._create("offsets", split))
        return self.enter_context(open_writer(self._format, sink, self._schema, index))

    @contextlib.contextmanager
    def _create(self, kind: str, split: str | None) -> Iterator[Any]:
        name = stored_name(kind, split)
        with self._job.create(name, durable=True) as sink:
            yield sink
        folder, counted = ("index", "data") if kind == "offsets" else (kind, kind)
        published = published_name(self._start._replace(split=split), sink.checksum, self._suffixes[kind])
        self._job.files[name] = replace(
            self._job.files[name], published=f"{folder}/{published}", records=self._records[counted, split]
        )


class _AuditTable(contextlib.AbstractContextManager["_AuditTable"]):
    """Gathers rows, so that thousands of small sources do not make thousands of row groups."""

    def __init__(self, sink: Any, schema: pa.Schema) -> None:
        repeating = [name for name in schema.names if name.endswith(("source", "step", "reason", "score"))]
        self._writer = pq.ParquetWriter(sink, schema, compression="zstd", use_dictionary=repeating)
        self._held: list[pa.Table] = []
        self._rows = self._text_bytes = 0

    def write(self, table: pa.Table) -> None:
        self._held.append(table)
        self._rows += len(table)
        if "text" in table.schema.names:
            self._text_bytes += table["text"].nbytes
        if self._rows >= _ROW_GROUP or self._text_bytes >= _ROW_GROUP_BYTES:
            self._flush()

    def __exit__(self, *error: object) -> None:
        with self._writer:
            self._flush()

    def _flush(self) -> None:
        if self._held:
            self._writer.write_table(pa.concat_tables(self._held))
        self._held, self._rows, self._text_bytes = [], 0, 0
