"""Parquet and Arrow IPC files behind one interface: a schema, and rows that come in groups."""

import contextlib
import json
from collections.abc import Collection, Iterable, Iterator
from typing import IO, BinaryIO, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from ... import storage
from ...errors import DamagedSource
from ...sizes import MB
from ..streams import is_corruption
from .values import holds_others

SMALL_GROUP = 64 * MB  # a row group that a worker could hold whole
ARROW_FILE = b"ARROW1\0\0"

# The size that is assumed for a value without statistics, since writers omit them for values about this long.
_ASSUMED_VALUE_BYTES = 4096
_BUFFER = 1 << 20
_SMALLEST_BATCH = 1 << 16  # a minimum keeps it quick to reach a row deep in its group
_SAMPLE_ROWS = 32
_MAX_ROWS = 1 << 16
_WIDTHS = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8, "BYTE_ARRAY": 4}
# Under these encodings a string may take next to no room in the file, however long it is.
_DEDUPLICATING = {"PLAIN_DICTIONARY", "RLE_DICTIONARY", "DELTA_BYTE_ARRAY"}


def table_format(head: bytes) -> Literal["parquet", "arrow"] | None:
    if head.startswith(b"PAR1") and not head[4:5].isalnum() and not head[4:5].isspace():
        return "parquet"
    # A stream opens with a marker and the length of its schema.
    stream = head.startswith(b"\xff\xff\xff\xff") and head[7:8] == b"\0"
    return "arrow" if stream or head.startswith(ARROW_FILE) else None


@contextlib.contextmanager
def reporting_damage(uri: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        if not is_corruption(error):
            raise
        raise DamagedSource(uri, f"it is cut short or corrupt ({str(error).strip().rstrip('.')})") from None


def decoded_size(group: pq.RowGroupMetaData) -> int:
    """Estimate a row group's size in memory. The footer's figure counts a repeated text only once."""
    size = 0
    for column in map(group.column, range(group.num_columns)):
        repeated = 0
        if column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page:
            known = column.statistics
            if known and known.has_min_max:
                repeated = column.num_values * (len(known.min_raw) + len(known.max_raw)) // 2
            else:
                nulls = known.null_count if known and known.has_null_count else 0
                repeated = (column.num_values - nulls) * _ASSUMED_VALUE_BYTES
        size += max(column.total_uncompressed_size, repeated)
    return size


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
    """An open Parquet file. `group_rows` has the number of rows in each row group."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = open_parquet(file, _BUFFER)
        self._metadata = self._file.metadata
        self.schema = self._file.schema_arrow
        self.group_rows = [self._metadata.row_group(n).num_rows for n in range(self._metadata.num_row_groups)]

    def size(self) -> int:
        """Estimate the size of all rows in memory from the first, the middle and the last row group."""
        filled = [group for group, rows in enumerate(self.group_rows) if rows]
        sampled = {filled[0], filled[len(filled) // 2], filled[-1]} if filled else set()
        measured = sum(self._group_size(group, None) for group in sampled)
        stored = sum(self._stored_size(group) for group in sampled)
        return sum(map(self._stored_size, filled)) * measured // max(1, stored)

    def batches(self, group: int, names: list[str] | None, batch_bytes: int) -> Iterator[pa.RecordBatch]:
        """The rows of one group, with the columns `names` or else all, in batches of about `batch_bytes`."""
        batch_bytes = max(batch_bytes, _SMALLEST_BATCH)
        rows = self.group_rows[group] * batch_bytes // max(1, self._group_size(group, names))
        # In a large group, a run of rows far above the average could fill a worker, so few are read at once.
        is_small = decoded_size(self._metadata.row_group(group)) <= SMALL_GROUP
        most_rows = _MAX_ROWS if is_small else batch_bytes // 1024
        return self._read(group, names, min(max(rows, 1), most_rows))

    def groups(self) -> Iterator[pq.RowGroupMetaData]:
        return map(self._metadata.row_group, range(self._metadata.num_row_groups))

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
        """A group's size in memory. Where its encoding stores repeated strings once, rows are sampled."""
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
    """A staged copy, as `write_arrow` makes it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        reader = pa.ipc.open_file(file)
        self.schema = reader.schema
        notes = reader.get_batch_with_custom_metadata(reader.num_record_batches - 1).custom_metadata
        self.group_rows: list[int] = json.loads(notes["rows"])
        self._size = int(notes["size"])

    def size(self) -> int:
        return self._size

    def batches(self, group: int, names: list[str] | None, batch_bytes: int) -> Iterator[pa.RecordBatch]:
        indices = [index for index, name in enumerate(self.schema.names) if name in (names or ())]
        options = pa.ipc.IpcReadOptions(included_fields=indices, use_threads=False)
        batch = pa.ipc.open_file(self._file, options=options).get_batch(group)
        # Unlike Parquet, Arrow trusts the file's offsets, so a wrong one would crash the process.
        batch.validate(full=True)
        yield batch


def write_arrow(sink: IO[bytes], empty: pa.RecordBatch, batches: Iterable[pa.RecordBatch]) -> int:
    """Write compressed batches, and return their size in memory.

    Arrow's footer does not list the row counts of the batches. So the `empty` batch is written last, with
    those counts in its metadata.
    """
    options = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 3), use_threads=False)
    writer, rows, size = pa.ipc.new_file(sink, empty.schema, options=options), [], 0
    for batch in batches:
        writer.write_batch(batch)
        rows.append(batch.num_rows)
        size += size_of(batch)
    writer.write_batch(empty, custom_metadata={"rows": json.dumps(rows), "size": str(size)})
    writer.close()
    return size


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
        yield table_in(file)


def table_in(file: BinaryIO) -> Parquet | Arrow:
    return Arrow(file) if table_format(file.read(8)) == "arrow" else Parquet(file)
