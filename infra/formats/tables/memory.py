"""What a reader of a Parquet file must hold whole, however few rows it reads: the footer, and some pages."""

import io
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import pyarrow.parquet as pq

from ... import storage
from ...sizes import MB, format_size

# A parsed footer takes about 950 bytes for each column of each row group, whose entry has 80 to 115 bytes.
_FOOTER_GROWTH = 11
_LARGE_CHUNK = 16 * MB
_PAGES_LOOKED_AT = 3  # Writers fill the pages of a column alike, and each look is a request on S3.
_LONGEST_HEADER = 1 << 16

# The codes of types in Thrift's compact protocol.
_THRIFT_BOOLEANS = (1, 2)
_THRIFT_INTEGERS = (4, 5, 6)
_THRIFT_BYTES = 8
_THRIFT_STRUCT = 12


class Need(NamedTuple):
    """Memory that reading a file takes, with the words for an error if a worker does not have it."""

    size: int
    cause: str
    cure: str  # How to save the file so that it needs less.


def footer_need(uri: str) -> Need:
    """The memory that the parsed footer would take. Only the footer's length is read."""
    with storage.open_read(uri) as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(max(0, size - 8))
        end = file.read(8)
    length = int.from_bytes(end[:4], "little")
    if not end.endswith(b"PAR1") or length > size:  # Opening the file will report the damage.
        length = 0
    cause = f"its footer of {format_size(length)}"
    return Need(_FOOTER_GROWTH * length, cause, "with fewer and larger row groups")


def pages_need(uri: str, group: pq.RowGroupMetaData) -> Need:
    """The memory that the pages of a row group take.

    A reader holds one page of each column, both as stored and decompressed. Small columns are not counted.
    """
    chunks = [
        c for c in map(group.column, range(group.num_columns)) if c.total_uncompressed_size > _LARGE_CHUNK
    ]
    if not chunks:
        return Need(0, "", "")
    with storage.open_read(uri) as file:
        pages = [(max(_page_sizes(file, chunk), default=0), chunk.path_in_schema) for chunk in chunks]
    size, column = max(pages)
    cause = f"its column {column!r}, which is stored in pages of {format_size(size)}"
    return Need(2 * sum(size for size, _ in pages), cause, "with row groups of fewer rows")


def _page_sizes(file: BinaryIO, chunk: pq.ColumnChunkMetaData) -> Iterator[int]:
    """The unpacked sizes of the first pages. The footer has only their sum, and pyarrow does not tell."""
    position = (chunk.has_dictionary_page and chunk.dictionary_page_offset) or chunk.data_page_offset
    end = position + chunk.total_compressed_size
    for _ in range(_PAGES_LOOKED_AT):
        if not 0 < position < end:
            return
        file.seek(position)
        header = io.BytesIO(file.read(_LONGEST_HEADER))
        try:
            fields = _thrift_struct(header)
            unpacked, stored = fields[2], fields[3]
        except (LookupError, ValueError, OverflowError, RecursionError):  # Reading the page reports damage.
            return
        yield min(unpacked, chunk.total_uncompressed_size)
        position += header.tell() + stored


def _thrift_struct(data: io.BytesIO) -> dict[int, int]:
    """The integer fields of a struct in Thrift's compact protocol. It knows only what page headers use."""
    fields, number = {}, 0
    while byte := data.read(1)[0]:
        step, kind = divmod(byte, 16)
        number = number + step if step else _signed(_varint(data))
        if kind in _THRIFT_INTEGERS:
            fields[number] = _signed(_varint(data))
        elif kind == _THRIFT_BYTES:
            data.seek(_varint(data), io.SEEK_CUR)
        elif kind == _THRIFT_STRUCT:
            _thrift_struct(data)
        elif kind not in _THRIFT_BOOLEANS:  # A boolean has no further bytes.
            raise ValueError(f"type {kind} in a page header")
    return fields


def _varint(data: io.BytesIO) -> int:
    value = shift = 0
    while (byte := data.read(1)[0]) & 128:
        value |= (byte & 127) << shift
        shift += 7
    return value | byte << shift


def _signed(value: int) -> int:
    """Undo zigzag encoding."""
    return (value >> 1) ^ -(value & 1)
