"""Parquet and Arrow IPC files behind one interface: a schema, and rows that come in groups."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import IO, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from ... import storage
from .layout import reporting_damage, table_format
from .values import holds_others

_BUFFER = 1 << 20
_SAMPLE_ROWS = 32
_MAX_ROWS = 1 << 16
_WIDTHS = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8, "BYTE_ARRAY": 4}
# Under these encodings a string may take next to no room in the file, however long it is.
_DEDUPLICATING = {"PLAIN_DICTIONARY", "RLE_DICTIONARY", "DELTA_BYTE_ARRAY"}


def size_of(batch: pa.RecordBatch) -> int:
    """About how many bytes the rows hold once each has its own copy of its dictionary values."""
    return sum(
        len(column) * (4 + column.dictionary.nbytes // max(1, len(column.dictionary)))
        if pa.types.is_dictionary(column.type)
        else column.nbytes
        for column in batch.columns
    )


def open_parquet(file: IO[bytes], buffer_size: int) -> pq.ParquetFile:
    # Without a buffer size, or with pre-buffering, each column of a row group is read whole.
    return pq.ParquetFile(file, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True)


class Parquet:
    def __init__(self, file: BinaryIO) -> None:
        self._file = open_parquet(file, _BUFFER)
        self._metadata = self._file.metadata
        self.schema = self._file.schema_arrow
        self.group_rows = [self._metadata.row_group(n).num_rows for n in range(self._metadata.num_row_groups)]

    def size(self) -> int:
        filled = [group for group, rows in enumerate(self.group_rows) if rows]
        sampled = {filled[0], filled[len(filled) // 2], filled[-1]} if filled else set()
        measured = sum(self._group_size(group, None) for group in sampled)
        stored = sum(self._stored_size(group) for group in sampled)
        return sum(map(self._stored_size, filled)) * measured // max(1, stored)

    def batches(self, group: int, names: list[str] | None, batch_bytes: int) -> Iterator[pa.RecordBatch]:
        # A minimum batch size keeps it quick to reach a row deep in the group.
        rows = self.group_rows[group] * max(batch_bytes, _BUFFER) // max(1, self._group_size(group, names))
        return self._read(group, names, min(max(rows, 1), _MAX_ROWS))

    def _read(self, group: int, names: list[str] | None, rows: int) -> Iterator[pa.RecordBatch]:
        return self._file.iter_batches(rows, row_groups=[group], columns=names, use_threads=False)

    def _chunks(self, group: int) -> list[pq.ColumnChunkMetaData]:
        metadata = self._metadata.row_group(group)
        return [metadata.column(index) for index in range(metadata.num_columns)]

    def _stored_size(self, group: int) -> int:
        return sum(
            max(chunk.total_uncompressed_size, chunk.num_values * _WIDTHS.get(chunk.physical_type, 1))
            for chunk in self._chunks(group)
        )

    def _group_size(self, group: int, names: list[str] | None) -> int:
        size = self._stored_size(group)
        if any(
            c.physical_type == "BYTE_ARRAY" and _DEDUPLICATING & set(c.encodings) for c in self._chunks(group)
        ):
            sizes: list[int] = []
            for sample in self._read(group, names, 1):  # one at a time, for any of them may be huge
                sizes.append(size_of(sample))
                if len(sizes) == _SAMPLE_ROWS or sum(sizes) > _BUFFER:
                    break
            size = max(size, sum(sizes) * self.group_rows[group] // max(1, len(sizes)))
        return size


class Arrow:
    def __init__(self, file: BinaryIO, info: storage.FileInfo) -> None:
        self._file = file
        self._info = info
        self.schema = pa.ipc.open_file(file).schema
        self.group_rows = _batch_rows(info)

    def size(self) -> int:
        # The file may be compressed, and only reading a batch tells by how much.
        for group, rows in enumerate(self.group_rows):
            if rows:
                sample = next(self.batches(group, None, 0))
                return max(self._info.size, size_of(sample) * sum(self.group_rows) // rows)
        return 0

    def batches(self, group: int, names: list[str] | None, batch_bytes: int) -> Iterator[pa.RecordBatch]:
        indices = [index for index, name in enumerate(self.schema.names) if name in (names or ())]
        batch = _open_arrow(self._file, indices).get_batch(group)
        # Unlike Parquet, Arrow trusts the file's offsets, so a wrong one would crash the process.
        batch.validate(full=True)
        yield batch


def _open_arrow(source: BinaryIO | pa.NativeFile, indices: list[int]) -> pa.ipc.RecordBatchFileReader:
    return pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(included_fields=indices, use_threads=False))


@functools.lru_cache(maxsize=16)
def _batch_rows(info: storage.FileInfo) -> Sequence[int]:
    """The footer does not say how long each batch is. Mapping the file finds out from their headers alone."""
    with pa.memory_map(info.uri) if storage.is_local(info.uri) else storage.open_read(info.uri) as source:
        kinds = pa.ipc.open_file(source).schema.types
        narrow = [index for index, kind in enumerate(kinds) if pa.types.is_primitive(kind)]
        reader = _open_arrow(source, narrow[:1] or [0][: len(kinds)])
        return [reader.get_batch(group).num_rows for group in range(reader.num_record_batches)]


def present(schema: pa.Schema, fields: Collection[str] | None) -> list[str] | None:
    """The columns to read for these fields, or None for all of them.

    If no field has a column, all are read, so that a message can show what the records hold instead.
    """
    if fields is None or not any(name in fields for name in schema.names):
        return None
    return [column.name for column in schema if column.name in fields or holds_others(column)]


@contextlib.contextmanager
def open_table(uri: str) -> Iterator[Parquet | Arrow]:
    """Whatever shows the file to be corrupt while it is open is raised as DamagedSource."""
    with storage.open_read(uri) as file, reporting_damage(uri):
        is_arrow = table_format(file.read(8)) == "arrow"
        yield Arrow(file, info) if is_arrow and (info := storage.info(uri)) else Parquet(file)
