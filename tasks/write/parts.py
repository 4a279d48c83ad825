"""The output files of one `write` shard. A file that would be empty is never made."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...infra.formats.options import OutputFormat
from ...infra.output import audit, offsets
from ...infra.output.folder import published_name
from ...infra.output.writers import open_writer
from ...infra.shards import Job

_ROW_GROUP = 1 << 16


@dataclass(frozen=True)
class Written:
    """What became of the records of one span."""

    fates: dict[str, int]  # Counted as "kept", as "rejected", or under the step that removed them.


class Parts(contextlib.ExitStack):
    def __init__(
        self, job: Job, source: int, record: int, format: OutputFormat, schema: pa.Schema | None
    ) -> None:
        """The files are named after the shard's first `source` and `record`."""
        super().__init__()
        self._job, self._start, self._format, self._schema = job, (source, record), format, schema
        self._kinds: dict[str, tuple[str, Callable[[Any], contextlib.AbstractContextManager[Any]]]] = {
            "data": (format, self._data_writer),
            "offsets": (offsets.SUFFIX, contextlib.nullcontext),
            "index": (audit.PLACES_SUFFIX, lambda sink: _AuditTable(sink, audit.PLACES)),
            "removed": ("parquet", lambda sink: _AuditTable(sink, audit.REMOVED)),
            "rejected": ("jsonl", contextlib.nullcontext),
        }
        self._writers: dict[str, Any] = {}
        self._records: Counter[str] = Counter()

    def write(self, folder: str, content: Any, records: int) -> None:
        if folder not in self._writers:
            self._writers[folder] = self.enter_context(self._open(folder))
        self._writers[folder].write(content)
        self._records[folder] += records

    @contextlib.contextmanager
    def _open(self, name: str, beside: tuple[str, str] | None = None) -> Iterator[Any]:
        """For a file that describes another, `beside` gives its folder and the name of that other file."""
        (suffix, writer), (folder, counted) = self._kinds[name], beside or (name, name)
        with self._job.create(name, durable=True) as sink, writer(sink) as opened:
            yield opened
        path = f"{folder}/{published_name(*self._start, sink.checksum, suffix)}"
        self._job.files[name] = replace(self._job.files[name], published=path, records=self._records[counted])

    @contextlib.contextmanager
    def _data_writer(self, sink: Any) -> Iterator[Any]:
        tabular = self._format == "parquet"
        with (
            contextlib.nullcontext() if tabular else self._open("offsets", ("index", "data")) as index,
            open_writer(self._format, sink, self._schema, index) as writer,
        ):
            yield writer


class _AuditTable(contextlib.AbstractContextManager["_AuditTable"]):
    """Gathers rows, so that thousands of small sources do not make thousands of row groups."""

    def __init__(self, sink: Any, schema: pa.Schema) -> None:
        repeating = [name for name in schema.names if name.endswith(("source", "step", "reason", "score"))]
        self._writer = pq.ParquetWriter(sink, schema, compression="zstd", use_dictionary=repeating)
        self._held: list[pa.Table] = []
        self._rows = 0

    def write(self, table: pa.Table) -> None:
        self._held.append(table)
        self._rows += len(table)
        if self._rows >= _ROW_GROUP:
            self._flush()

    def __exit__(self, *error: object) -> None:
        with self._writer:
            self._flush()

    def _flush(self) -> None:
        if self._held:
            self._writer.write_table(pa.concat_tables(self._held))
        self._held, self._rows = [], 0
