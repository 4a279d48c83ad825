"""Whether a Parquet or Arrow file can be read by range as it is, judged from its footer."""

import contextlib
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from ... import storage
from ...errors import DamagedSource
from ...sizes import MB
from ...storage import FileInfo
from ..streams import is_corruption

MAX_GROUP_BYTES = 64 * MB  # the largest row group or batch that a stage is asked to hold
ARROW_FILE = b"ARROW1\0\0"

_UNKNOWN_VALUE = 4096  # writers leave statistics out for values about this long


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
    except (pa.ArrowInvalid, OSError, struct.error) as error:
        if not is_corruption(error):
            raise
        raise DamagedSource(uri, f"it is cut short or corrupt ({str(error).strip().rstrip('.')})") from None


def has_small_row_groups(file: FileInfo, head: bytes) -> bool:
    with storage.open_read(file.uri) as source, reporting_damage(file.uri):
        if table_format(head) == "parquet":
            metadata = pq.read_metadata(source)
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            return all(decoded_size(group) <= MAX_GROUP_BYTES for group in groups)
        return head.startswith(ARROW_FILE) and _has_small_batches(source, file.size)


def decoded_size(group: Any) -> int:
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
                repeated = (column.num_values - nulls) * _UNKNOWN_VALUE
        size += max(column.total_uncompressed_size, repeated)
    return size


def _has_small_batches(source: BinaryIO, size: int) -> bool:
    """pyarrow tells a batch's size only by loading it, so this follows Arrow's File.fbs and Message.fbs."""

    def read(start: int, length: int) -> bytes:
        source.seek(start)
        return source.read(length)

    pa.ipc.open_file(source)  # checks the footer
    (length,) = struct.unpack("<i", read(size - 10, 4))
    footer = read(size - 10 - length, length)
    if not (at := _child(footer, _root(footer), 3)):  # Footer.recordBatches
        return True
    (count,) = struct.unpack_from("<I", footer, at)
    blocks = list(struct.iter_unpack("<qi4xq", footer[at + 4 : at + 4 + 24 * count]))
    if not blocks:
        return True
    start, header_length, _ = blocks[0]
    message = read(start, header_length).removeprefix(b"\xff\xff\xff\xff")[4:]
    compressed = _child(message, _child(message, _root(message), 2), 3)  # Message.header.compression
    return not compressed and all(body <= MAX_GROUP_BYTES for _, _, body in blocks)


def _root(buffer: bytes) -> int:
    return int.from_bytes(buffer[:4], "little")


def _child(buffer: bytes, table: int, field: int) -> int:
    """Where a field of a FlatBuffers table points; 0 when it is absent."""
    vtable = table - struct.unpack_from("<i", buffer, table)[0]
    slot = 4 + 2 * field
    if slot >= struct.unpack_from("<H", buffer, vtable)[0]:
        return 0
    (offset,) = struct.unpack_from("<H", buffer, vtable + slot)
    return table + offset + struct.unpack_from("<I", buffer, table + offset)[0] if offset else 0
