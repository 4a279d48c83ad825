"""Staging a table as an Arrow file of small compressed batches, however large its own are."""

import contextlib
import io
import mmap
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

import pyarrow as pa

from ... import storage
from ...errors import DamagedSource, InputError
from ...sizes import MB
from ...storage import Progress
from ..streams import BLOCK, read_blocks
from . import dictionaries
from .files import ARROW_FILE, decoded_size, open_parquet, reporting_damage, write_arrow

_BATCH = 4 * MB
_MAX_ROWS_PER_READ = 128  # few, because some rows can be far larger than the average
# Each read of a dictionary column makes and frees a copy of the dictionary. Small pieces that stay behind
# between those copies keep the system's allocator from using the gaps again, so they are joined early.
_MAX_PIECES = 16
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"

# Each item is some rows and the share of the source consumed so far. The first is empty and gives the schema.
_Pieces = Iterator[tuple[pa.RecordBatch, float]]


def rechunk(
    uri: str,
    parquet: bool,
    compression: Sequence[str],
    sink: IO[bytes],
    progress: Progress,
    shrink: int = 1,
) -> int:
    """Copy a table to `sink`, and return the size of its rows in memory.

    All batches are `shrink` times smaller than usual.
    """
    with contextlib.ExitStack() as stack:
        file: IO[bytes]
        if compression or not (parquet or storage.is_local(uri)):
            # Parquet needs a seekable file, and a large Arrow batch can be sliced only if it is mapped.
            file = stack.enter_context(tempfile.TemporaryFile())
            file.writelines(read_blocks(uri, compression, progress))
            file.flush()
            size = 0
        else:
            file = stack.enter_context(storage.open_read(uri))
            size = file.seek(0, io.SEEK_END)
        read = _parquet_pieces if parquet else _arrow_pieces
        empty = _with_all_categories(uri, _decoded(read(uri, file, shrink)), progress)
        pieces = _with_progress(_decoded(read(uri, file, shrink)), size, progress)
        return write_arrow(sink, empty, _joined(pieces, empty, _BATCH // shrink))


def _with_progress(pieces: _Pieces, size: int, progress: Progress) -> Iterator[pa.RecordBatch]:
    reported = 0
    for piece, share in pieces:
        yield piece
        progress(int(share * size) - reported)
        reported = int(share * size)
    progress(size - reported)


def _joined(pieces: Iterator[pa.RecordBatch], empty: pa.RecordBatch, size: int) -> Iterator[pa.RecordBatch]:
    held, held_bytes = [empty], 0  # concatenating with it gives every batch the same dictionaries
    for piece in pieces:
        held.append(piece)
        held_bytes += piece.nbytes
        if held_bytes >= size:
            yield pa.concat_batches(held)
            held, held_bytes = [empty], 0
        elif len(held) > _MAX_PIECES:
            held = [pa.concat_batches(held)]
    if any(map(len, held)):
        yield pa.concat_batches(held)


def _decoded(pieces: _Pieces) -> _Pieces:
    schema = None
    for piece, share in pieces:
        schema = schema or dictionaries.decoded_schema(piece.schema)
        columns = list(map(dictionaries.decode, piece.columns, schema.types))
        yield pa.record_batch(columns, schema=schema), share


def _with_all_categories(uri: str, pieces: _Pieces, progress: Progress) -> pa.RecordBatch:
    """An empty batch with the complete dictionary of each column that is not decoded.

    An Arrow file has one dictionary for a column, while each row group of the source may bring its own.
    """
    empty, _ = next(pieces)
    columns = empty.columns
    encoded = [(n, field) for n, field in enumerate(empty.schema) if dictionaries.has_dictionary(field.type)]
    if not encoded:
        return empty
    for piece, _ in pieces:
        for n, field in encoded:
            try:
                columns[n] = pa.concat_arrays([columns[n], piece.column(n)[:0]])
            except pa.ArrowInvalid:
                raise InputError(
                    f"The categories of the column {field.name!r} of {uri} do not fit one {field.type}. "
                    "Save it as plain values or with wider indices."
                ) from None
        progress(0)
    return pa.record_batch(columns, schema=empty.schema)


def _empty(schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(0, kind) for kind in schema.types], schema=schema)


def _rows_per_read(rows: int, size: int, shrink: int) -> int:
    return max(1, min(_MAX_ROWS_PER_READ, rows * MB // max(size, 1)) // shrink)


def _parquet_pieces(uri: str, file: IO[bytes], shrink: int) -> _Pieces:
    with reporting_damage(uri):
        source = open_parquet(file, BLOCK // 4)
        yield _empty(source.schema_arrow), 0
        done, total = 0, source.metadata.num_rows
        for index in range(source.num_row_groups):
            group = source.metadata.row_group(index)
            rows = _rows_per_read(group.num_rows, decoded_size(group), shrink)
            for batch in source.iter_batches(rows, row_groups=[index], use_threads=False):
                done += batch.num_rows
                yield batch, done / total


def _arrow_pieces(uri: str, file: IO[bytes], shrink: int) -> _Pieces:
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    source = pa.BufferReader(pa.py_buffer(mapping))
    with reporting_damage(uri):
        if is_file := mapping[: len(ARROW_FILE)] == ARROW_FILE:
            reader = pa.ipc.open_file(source)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(source)
        yield _empty(reader.schema), 0
        done = 0
        for batch in batches:
            size = batch.get_total_buffer_size()
            rows = _rows_per_read(batch.num_rows, size, shrink)
            for start in range(0, batch.num_rows, rows):
                piece = batch.slice(start, rows)
                piece.validate(full=True)  # Arrow trusts the file's offsets, so a wrong one would crash
                yield piece, min(1, (done + size * start / batch.num_rows) / len(mapping))
                mapping.madvise(mmap.MADV_DONTNEED)  # mapped pages count against the memory budget
            done += size
        if not is_file and (source.tell() < len(mapping) or mapping[-8:] != _END_OF_STREAM):
            raise DamagedSource(uri, "its Arrow stream does not end with the end marker")
