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


class Need(NamedTuple):
    size: int
    cause: str
    cure: str  # How to save the file so that it needs less.


def footer_need(uri: str) -> Need:
    """This reads only the footer's length."""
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
    """One page of each column is held, both as it is stored and unpacked. Small pages are not counted."""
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
        number, kind = number + (byte >> 4) if byte >> 4 else _signed(_varint(data)), byte & 15
        if kind in (4, 5, 6):
            fields[number] = _signed(_varint(data))
        elif kind == 8:  # Bytes.
            data.seek(_varint(data), io.SEEK_CUR)
        elif kind == 12:
            _thrift_struct(data)
        elif kind not in (1, 2):  # True and false have no further bytes.
            raise ValueError(f"type {kind} in a page header")
    return fields


def _varint(data: io.BytesIO) -> int:
    value = shift = 0
    while (byte := data.read(1)[0]) & 128:
        value, shift = value | (byte & 127) << shift, shift + 7
    return value | byte << shift


def _signed(value: int) -> int:
    return (value >> 1) ^ -(value & 1)
