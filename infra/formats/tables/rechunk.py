"""Any Parquet or Arrow source as an Arrow file of small batches, however large its own groups are."""

import contextlib
import mmap
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from ... import storage
from ...errors import DamagedSource
from ...sizes import MB
from ..streams import BLOCK, read_blocks
from .dictionaries import Detacher, own_bytes
from .layout import ARROW_FILE, decoded_size, reporting_damage

_BATCH = 4 * MB
_MOST_ROWS = 128  # to a read, since a run of rows can be far larger than their average

# Rows, and the share of the source that has been consumed with them. The first has none, for the schema.
_Pieces = Iterator[tuple[pa.RecordBatch, float]]


def rechunk(
    uri: str, parquet: bool, compression: Sequence[str], sink: IO[bytes], progress: Callable[[int], None]
) -> None:
    with contextlib.ExitStack() as stack:
        file: IO[bytes]
        if compression or not (parquet or storage.is_local(uri)):
            # Parquet must be entered at its end, and a large Arrow batch can be sliced only when mapped.
            file = stack.enter_context(tempfile.TemporaryFile())
            file.writelines(read_blocks(uri, compression, progress))
            file.flush()
            size = 0
        else:
            file = stack.enter_context(storage.open_read(uri))
            size = file.seek(0, 2)
        pieces = _parquet_pieces(uri, file) if parquet else _arrow_pieces(uri, file)
        schema = next(pieces)[0].schema
        writer = pa.ipc.new_file(sink, schema, options=pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True))
        detacher = Detacher(uri)
        held: list[pa.RecordBatch] = []
        held_bytes = reported = 0
        for piece, share in pieces:
            held.append(detacher.detach(piece))
            held_bytes += sum(map(own_bytes, held[-1].columns))
            if held_bytes >= _BATCH:
                _write(writer, detacher, held)
                held, held_bytes = [], 0
            progress(int(share * size) - reported)
            reported = int(share * size)
        _write(writer, detacher, held)
        writer.close()
        progress(size - reported)


def _write(writer: pa.ipc.RecordBatchFileWriter, detacher: Detacher, held: list[pa.RecordBatch]) -> None:
    if held:
        # Detaching again gives every piece the latest dictionaries, which joining then leaves alone.
        writer.write_batch(pa.concat_batches([detacher.detach(piece) for piece in held]))


def _rows_per_read(rows: int, size: int) -> int:
    return max(1, min(_MOST_ROWS, rows * MB // max(size, 1)))


def _parquet_pieces(uri: str, file: IO[bytes]) -> _Pieces:
    with reporting_damage(uri):
        # Without a buffer size, or with pre-buffering, each column of a row group is read whole.
        source = pq.ParquetFile(
            file, buffer_size=BLOCK // 4, pre_buffer=False, page_checksum_verification=True
        )
        yield pa.RecordBatch.from_pylist([], source.schema_arrow), 0
        done, total = 0, source.metadata.num_rows
        for index in range(source.num_row_groups):
            group = source.metadata.row_group(index)
            rows = _rows_per_read(group.num_rows, decoded_size(group))
            for batch in source.iter_batches(rows, row_groups=[index], use_threads=False):
                done += batch.num_rows
                yield batch, done / total


def _arrow_pieces(uri: str, file: IO[bytes]) -> _Pieces:
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    source = pa.BufferReader(pa.py_buffer(mapping))
    with reporting_damage(uri):
        if is_file := mapping[: len(ARROW_FILE)] == ARROW_FILE:
            reader = pa.ipc.open_file(source)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(source)
        yield pa.RecordBatch.from_pylist([], reader.schema), 0
        done = 0
        for batch in batches:
            size = batch.get_total_buffer_size()
            rows = _rows_per_read(batch.num_rows, size)
            for start in range(0, batch.num_rows, rows):
                piece = batch.slice(start, rows)
                piece.validate(full=True)  # the bytes are used as they lie, so a wrong offset would crash
                yield piece, min(1, (done + size * start / batch.num_rows) / len(mapping))
                mapping.madvise(mmap.MADV_DONTNEED)  # mapped pages count against the budget
            done += size
        if not is_file and (source.tell() < len(mapping) or mapping[-8:] != b"\xff" * 4 + b"\0" * 4):
            raise DamagedSource(uri, "its Arrow stream does not end with the end marker")
