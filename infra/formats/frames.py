"""Bytes in independent zstd frames, which can be read from any position.

The file ends with a table of its frames, as zstd's seekable format lays down, so `zstd -d` can read it too.
"""

import contextlib
import io
import struct
from collections.abc import Iterator
from typing import IO, BinaryIO, cast

import numpy as np

from .. import storage
from ..errors import ShardwiseError
from .streams import as_file, zstd

FRAME_BYTES = 1 << 20

_CACHED_FRAMES = 2
_OPTIONS = {zstd.CompressionParameter.compression_level: 3, zstd.CompressionParameter.checksum_flag: 1}
_PAIR = struct.Struct("<II")  # An entry of the table has a frame's size as stored, and then as unpacked.
_FOOTER = struct.Struct("<IBI")  # The number of frames, flags, and the mark.
_SKIPPABLE_FRAME, _SEEKABLE_MARK = 0x184D2A5E, 0x8F92EAB1


def write_frames(blocks: Iterator[bytes], sink: IO[bytes], frame_bytes: int = FRAME_BYTES) -> int:
    """Compress the blocks into `sink`, and return their size before compression."""
    file, compressor = as_file(blocks), zstd.ZstdCompressor(options=_OPTIONS)  # type: ignore[arg-type]
    table, size = bytearray(), 0
    while data := file.read(frame_bytes):
        sink.write(frame := compressor.compress(data, compressor.FLUSH_FRAME))
        table += _PAIR.pack(len(frame), len(data))
        size += len(data)
    table += _FOOTER.pack(len(table) // _PAIR.size, 0, _SEEKABLE_MARK)
    sink.write(_PAIR.pack(_SKIPPABLE_FRAME, len(table)) + table)
    return size


@contextlib.contextmanager
def open_frames(uri: str) -> Iterator[BinaryIO]:
    with storage.open_read(uri) as file:
        yield cast(BinaryIO, _UnpackedFile(uri, file))


class _UnpackedFile:
    """The uncompressed content of a file of frames, with `seek` and `read`.

    The last two frames are cached, since a reader of lines often steps back a little.
    """

    def __init__(self, uri: str, file: BinaryIO) -> None:
        self._uri, self._file, self._position = uri, file, 0
        end = file.seek(max(0, file.seek(0, io.SEEK_END) - _FOOTER.size))
        count, _, mark = _FOOTER.unpack(file.read().rjust(_FOOTER.size))
        if mark != _SEEKABLE_MARK or count * _PAIR.size > end:
            raise self._damaged()
        file.seek(end - count * _PAIR.size)
        sizes = np.frombuffer(bytes(_PAIR.size) + file.read(count * _PAIR.size), "<u4").reshape(-1, 2)
        # Where each frame starts in the file and in the content, followed by the end of the last frame.
        self._stored, self._unpacked = np.cumsum(sizes, axis=0, dtype=np.int64).T.copy()
        self._cached: dict[int, bytes] = {}

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        self._position = position + (int(self._unpacked[-1]) if whence == io.SEEK_END else 0)
        return self._position

    def read(self, size: int) -> bytes:
        pieces, stop = [], min(self._position + size, int(self._unpacked[-1]))
        while self._position < stop:
            index = int(np.searchsorted(self._unpacked, self._position, "right")) - 1
            first = int(self._unpacked[index])
            pieces.append(memoryview(self._frame(index))[self._position - first : stop - first])
            self._position += len(pieces[-1])
        return b"".join(pieces)

    def _frame(self, index: int) -> bytes:
        if index not in self._cached:
            start, stop = self._stored[index : index + 2].tolist()
            self._file.seek(start)
            try:
                data = zstd.decompress(self._file.read(stop - start))
            except zstd.ZstdError:
                raise self._damaged() from None
            if len(data) != self._unpacked[index + 1] - self._unpacked[index]:
                raise self._damaged()
            if len(self._cached) == _CACHED_FRAMES:
                del self._cached[next(iter(self._cached))]  # A dict keeps its oldest key first.
            self._cached[index] = data
        return self._cached[index]

    def _damaged(self) -> ShardwiseError:
        # This must not be a DamagedSource, or read.skip_damaged would leave out a source that is intact.
        return ShardwiseError(f"{self._uri}, the copy of a source, is damaged. Run again.")
