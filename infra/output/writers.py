"""Output files in each format, written from what the range readers fetch, and read back.

`values` says how a table's values are spelled in JSON, and `inferred_schema` how JSON is typed in Parquet.
"""

import contextlib
import functools
import io
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from isal import igzip

from ..errors import InputError
from ..formats import streams
from ..formats.json import codec as json_codec
from ..formats.json.turn_lists import decode_record
from ..formats.options import OutputFormat
from ..formats.streams import zstd
from ..formats.tables import dictionaries, values
from ..formats.tables.files import size_of
from ..formats.tables.reader import TableReader
from . import offsets

# To read one record, the loader expands its whole frame or row group.
FRAME_BYTES = 1 << 16
ROW_GROUP_BYTES = 1 << 20
# Each column of each row group has an entry in the footer, so wide tables get larger groups.
_FEW_COLUMNS, _MANY_COLUMNS = 16, 256
_READ_BYTES = 1 << 20
_MAX_PENDING = 1024  # small batches cost far more memory than their rows do

Chunk: TypeAlias = bytes | pa.RecordBatch

_COMPRESSORS: dict[str, Callable[[Any], bytes]] = {
    "jsonl.gz": functools.partial(igzip.compress, compresslevel=2, mtime=0),
    "jsonl.zst": functools.partial(zstd.compress, options={zstd.CompressionParameter.checksum_flag: 1}),
}


def records_in(chunk: Chunk) -> int:
    if isinstance(chunk, bytes):  # NumPy counts many times faster than `bytes.count`.
        return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
    return int(chunk.num_rows)


def as_lines(chunk: Chunk) -> bytes:
    if not isinstance(chunk, pa.RecordBatch):
        return chunk
    if repeated := _repeated_names(chunk.schema):
        raise InputError(
            f"A source has several columns named {repeated[0]!r}; JSON can hold only one. Rename them."
        )
    return "".join([json_codec.encode(record) + "\n" for record in values.rows(chunk)]).encode()


def _repeated_names(schema: pa.Schema) -> list[str]:
    return [name for name, count in Counter(schema.names).items() if count > 1]


class LineWriter:
    """Writes uncompressed JSON Lines."""

    def __init__(self, sink: BinaryIO, index: BinaryIO | None) -> None:
        self._sink, self._index = sink, index

    def write(self, chunk: Chunk) -> None:
        lines = as_lines(chunk)
        if self._index:
            self._index.write(offsets.of_lines(lines, self._sink.tell()))
        self._sink.write(lines)


class FrameWriter:
    """Compresses whole lines in independent frames. Each ends with the line that fills it."""

    def __init__(self, sink: BinaryIO, index: BinaryIO | None, compress: Callable[[Any], bytes]) -> None:
        self._sink, self._index = sink, index
        self._compress = compress
        self._pending = bytearray()

    def write(self, chunk: Chunk) -> None:
        lines = as_lines(chunk)
        view, start = memoryview(lines), 0
        while stop := lines.find(b"\n", start + max(0, FRAME_BYTES - 1 - len(self._pending))) + 1:
            self._pending += view[start:stop]
            self._flush()
            start = stop
        self._pending += view[start:]

    def finish(self) -> None:
        # A file of no bytes is not valid gzip or zstd.
        if self._pending or not self._sink.tell():
            self._flush()

    def _flush(self) -> None:
        frame = self._compress(self._pending)
        if self._index:
            self._index.write(offsets.of_frame(self._pending, self._sink.tell(), len(frame)))
        self._sink.write(frame)
        self._pending = bytearray()


class TableWriter:
    """Collects rows, with their dictionaries decoded, until they fill a row group."""

    def __init__(self, file: pq.ParquetWriter) -> None:
        self._file = file
        self._schema = dictionaries.decoded_schema(file.schema)
        self._pending: list[pa.Table] = []
        self._size = 0
        columns = min(max(len(file.schema), _FEW_COLUMNS), _MANY_COLUMNS)
        self._group_bytes = ROW_GROUP_BYTES * columns // _FEW_COLUMNS

    def write(self, chunk: Chunk) -> None:
        schema = self._schema
        if isinstance(chunk, pa.RecordBatch):
            table = _conform(chunk, schema)
        else:
            records = [decode_record(line) for line in io.BytesIO(chunk)]
            table = pa.table([_from_records(records, field, schema) for field in schema], schema=schema)
        self._pending.append(table)
        # A few rows can keep a large dictionary or buffer alive.
        self._size += max(sum(map(size_of, table.to_batches())), table.get_total_buffer_size())
        if self._size >= self._group_bytes or len(self._pending) >= _MAX_PENDING:
            self.finish()

    def finish(self) -> None:
        if sum(map(len, self._pending)):
            table = pa.concat_tables(self._pending)
            groups = max(1, sum(map(size_of, table.to_batches())) // self._group_bytes)
            self._write_groups(table, math.ceil(len(table) / groups))
        self._pending, self._size = [], 0

    def _write_groups(self, table: pa.Table, rows: int) -> None:
        for start in range(0, len(table), rows):
            group = table.slice(start, rows)
            try:
                encoded = dictionaries.encode(group, self._file.schema)
            except pa.ArrowInvalid:
                if rows == 1:
                    raise
                # The group has more distinct values than a column's index type can number.
                self._write_groups(group, math.ceil(len(group) / 2))
            else:
                self._file.write_table(encoded, rows)


def from_values(items: list[Any], field: pa.Field) -> pa.Array:
    if all(item is None for item in items):
        # The column may come from another source, with a type that cannot be built from Python values.
        return pa.nulls(len(items), field.type)
    if values.is_json(field):
        items = [None if item is None else json_codec.encode(item) for item in items]
    return pa.array(items, field.type)


def _from_records(records: list[dict[str, Any]], field: pa.Field, schema: pa.Schema) -> pa.Array:
    name = field.name
    if not values.holds_others(field):
        return from_values([record.get(name) for record in records], field)
    placed = set(schema.names) - {name}
    return from_values([{k: v for k, v in record.items() if k not in placed} for record in records], field)


def _conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    """The batch with the columns and types of the run's schema."""
    if values.alike(batch.schema, schema):
        return pa.table(batch.columns, schema=schema)
    has_others = any(map(values.holds_others, batch.schema))
    output_has_others = any(map(values.holds_others, schema))
    repeated = [name for name in _repeated_names(batch.schema) if output_has_others or name in schema.names]
    if repeated:
        # Such columns cannot be looked up by name, so they can be matched only by their positions.
        if batch.schema.names != schema.names:
            raise InputError(
                f"A source has several columns named {repeated[0]!r}, so they cannot be matched with the "
                "columns of the output. Rename them."
            )
        return pa.table(list(map(_convert, batch.columns, batch.schema, schema)), schema=schema)
    records = values.rows(batch) if has_others or output_has_others else []

    def column(field: pa.Field) -> pa.Array:
        index = batch.schema.get_field_index(field.name)
        if index >= 0 and not any(map(values.holds_others, (field, batch.field(index)))):
            return _convert(batch.column(index), batch.field(index), field)
        if has_others or values.holds_others(field):
            return _from_records(records, field, schema)
        return pa.nulls(batch.num_rows, field.type)

    return pa.table([column(field) for field in schema], schema=schema)


def _convert(array: pa.Array, given: pa.Field, target: pa.Field) -> pa.Array:
    if values.is_json(given) == values.is_json(target):
        if given.type == target.type:
            return array
        if dictionaries.decoded_type(given.type) == target.type:
            return dictionaries.decode(array, target.type)
    if array.null_count == len(array):
        return pa.nulls(len(array), target.type)
    kind = given.type.value_type if pa.types.is_dictionary(given.type) else given.type
    spelled = pa.types.is_temporal(kind) or pa.types.is_decimal(kind) or isinstance(kind, pa.UuidType)
    if spelled and values.is_string(target.type):
        # Arrow's cast would spell these differently from the JSON output.
        return from_values(json_codec.decode(json_codec.encode(values.values(array, given))), target)
    if values.is_json(given) or values.is_json(target) or pa.types.is_nested(target.type):
        return from_values(values.values(array, given), target)
    return array.cast(target.type)


@contextlib.contextmanager
def open_writer(
    format: OutputFormat, sink: BinaryIO, schema: pa.Schema | None, index: BinaryIO | None = None
) -> Iterator[LineWriter | FrameWriter | TableWriter]:
    """Write to `sink`, which stays open. Parquet needs a schema that was inferred from every record.

    The other formats write their records' offsets to `index`.
    """
    if format == "jsonl":
        yield LineWriter(sink, index)
    elif format == "parquet":
        with pq.ParquetWriter(sink, schema, compression="zstd", write_page_checksum=True) as file:
            yield (tables := TableWriter(file))
            tables.finish()
    else:
        yield (frames := FrameWriter(sink, index, _COMPRESSORS[format]))
        frames.finish()


def read_records(uri: str) -> Iterator[dict[str, Any]]:
    """The records of an output file. From Parquet, a field that a record lacked comes back as None."""
    head = streams.read_head(uri, [], 8)
    if head.startswith(b"PAR1"):
        for batch in TableReader(uri).read(0, sys.maxsize, _READ_BYTES):
            yield from cast(list[dict[str, Any]], batch.records)
    else:
        layers = [layer] if (layer := streams.compression_of(head)) else []
        yield from map(decode_record, streams.as_file(streams.read_blocks(uri, layers)))
