"""The offsets in `index/`, by which any record of a JSON Lines data file is found in one read.

Row n describes record n. A frame is a run of whole lines that can be read alone: a gzip member, a zstd frame,
or in an uncompressed file the line itself. Parquet needs no offsets, as its footer lists its row groups.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np
from isal import igzip

from .. import storage
from ..formats.json.turn_lists import as_record, decode_record
from ..formats.line_feeds import line_feeds
from ..formats.streams import zstd
from ..storage.arrays import Column, Rows, gather, groups, runs

SUFFIX = "offsets"
OFFSET = np.dtype([("start", "<i8"), ("size", "<u4"), ("line", "<u4")])  # a frame, and an offset within it

_DECOMPRESS: dict[str, Callable[[Any], bytes]] = {"jsonl.gz": igzip.decompress, "jsonl.zst": zstd.decompress}
_decode_strictly = msgspec.json.Decoder().decode_lines
_BLOCK = 1 << 20
_HELD = 2 << 20  # bytes of frames that are read at once
_RECORDS_PER_READ = 2048  # this also bounds the gaps that are read along with the records
_LARGEST_FRAME = np.iinfo(np.uint32).max


def _line_offsets(lines: bytes | bytearray) -> np.ndarray:
    """Where each line starts, and then the end."""
    return np.concatenate([[0], line_feeds(lines, len(lines)) + 1])


def _rows(count: int, start: Any, size: Any, line: Any) -> bytes:
    if count and np.max(size) > _LARGEST_FRAME:
        raise OverflowError("a record of 4 GiB or more cannot be indexed; lower read.max_record_size")
    rows = np.empty(count, OFFSET)
    rows["start"], rows["size"], rows["line"] = start, size, line
    return rows.tobytes()


def of_lines(lines: bytes, position: int) -> bytes:
    """The rows for lines that are written as they are, from `position` on."""
    starts = _line_offsets(lines)
    return _rows(len(starts) - 1, position + starts[:-1], np.diff(starts), 0)


def of_frame(lines: bytearray, position: int, size: int) -> bytes:
    """The rows for lines that were compressed to `size` bytes at `position`."""
    starts = _line_offsets(lines)[:-1]
    return _rows(len(starts), position, size, starts)


def read_joined(uri: str, starts: np.ndarray, stops: np.ndarray) -> memoryview:
    """Ascending, disjoint byte ranges, back to back."""
    if (starts[1:] == stops[:-1]).all():
        return memoryview(storage.read_ranges(uri, [int(starts[0])], [int(stops[-1])])[0])
    return memoryview(gather(uri, starts, stops).buffers()[2]).cast("B")[: int((stops - starts).sum())]


def split(joined: memoryview, sizes: np.ndarray) -> list[memoryview]:
    return [joined[start:stop] for start, stop in itertools.pairwise([0, *np.cumsum(sizes).tolist()])]


def _decode(lines: memoryview, sizes: np.ndarray) -> list[dict[str, Any]]:
    try:
        values = _decode_strictly(lines)
    except (msgspec.DecodeError, ValueError):
        return list(map(decode_record, split(lines, sizes)))
    return list(map(as_record, values)) if list in map(type, values) else values


class IndexedLines:
    """A data file with its offsets. It holds no file open."""

    def __init__(
        self, uri: str, offsets_uri: str, records: int, format: str, read_once: bool = False
    ) -> None:
        """With `read_once`, what has been read is not left in the system's cache."""
        self._read_once = read_once
        self._uri, self._decompress = uri, _DECOMPRESS.get(format)
        self._offsets = Column(OFFSET, [Rows(offsets_uri, 0, records)])

    def take(self, numbers: np.ndarray) -> list[dict[str, Any]]:
        """The records with these numbers, which are ascending and distinct."""
        records = []
        for some in np.split(numbers, range(_RECORDS_PER_READ, len(numbers), _RECORDS_PER_READ)):
            first, last = int(some[0]), int(some[-1])
            consecutive = last - first + 1 == len(some)
            rows = self._offsets.read(first, last + 1) if consecutive else self._offsets.take(some)
            records += [record for batch, _ in self._batches(rows, _HELD) for record in batch]
        return records

    def read(self, start: int, stop: int, batch_bytes: int) -> Iterator[tuple[list[dict[str, Any]], int]]:
        """A range of records in batches of about `batch_bytes`, each with its size before parsing."""
        for rows in self._offset_rows(start, stop):
            yield from self._batches(rows, batch_bytes)

    def unparsed(self, start: int, stop: int, batch_bytes: int) -> Iterator[bytes]:
        """The lines of a range of records, in blocks of whole lines."""
        for rows in self._offset_rows(start, stop):
            for stored, sizes, firsts in self._read_frames(rows, batch_bytes):
                if not self._decompress:
                    yield bytes(stored)
                    continue
                for n, frame in enumerate(map(self._decompress, split(stored, sizes))):
                    begin, last = rows["line"][[firsts[n], firsts[n + 1] - 1]].tolist()
                    yield frame[begin : frame.index(b"\n", last) + 1]

    def _offset_rows(self, start: int, stop: int) -> Iterator[np.ndarray]:
        at_once = _BLOCK // OFFSET.itemsize
        for first in range(start, stop, at_once):
            yield self._offsets.read(first, min(first + at_once, stop))

    def _read_frames(
        self, rows: np.ndarray, batch_bytes: int
    ) -> Iterator[tuple[memoryview, np.ndarray, np.ndarray]]:
        """Read the frames that hold these rows, about `batch_bytes` at a time.

        Each item has the stored frames back to back, their sizes, and the index in `rows` of each frame's
        first row, followed by the index after the last frame's rows.
        """
        firsts = runs(rows["start"])
        starts, sizes = rows["start"][firsts[:-1]], rows["size"][firsts[:-1]].astype(np.int64)
        for _, some in groups(np.cumsum(sizes) // batch_bytes):
            stops = starts[some] + sizes[some]
            yield read_joined(self._uri, starts[some], stops), sizes[some], firsts[some.start : some.stop + 1]
            if self._read_once:
                storage.drop_cached_pages(self._uri, int(starts[0]), int(stops[-1]))

    def _batches(self, rows: np.ndarray, batch_bytes: int) -> Iterator[tuple[list[dict[str, Any]], int]]:
        records: list[dict[str, Any]] = []
        size = 0
        for stored, sizes, firsts in self._read_frames(rows, batch_bytes):
            if not self._decompress:
                batch = _decode(stored, sizes)
                del stored  # The lines need not stay in memory while the caller works on the records.
                yield batch, int(sizes.sum())
                del batch
                continue
            for n, frame in enumerate(split(stored, sizes)):
                size += self._parse(frame, rows["line"][firsts[n] : firsts[n + 1]], records)
                if size >= batch_bytes:
                    yield records, size
                    records, size = [], 0
        if records:
            yield records, size

    def _parse(self, frame: memoryview, lines: np.ndarray, records: list[dict[str, Any]]) -> int:
        """Append the frame's records that start at the offsets `lines`, and return their size."""
        assert self._decompress
        content = self._decompress(frame)
        wanted = [memoryview(content)[start : content.find(b"\n", start)] for start in lines.tolist()]
        records += map(decode_record, wanted)
        return sum(map(len, wanted))
