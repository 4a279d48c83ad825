"""UTF-8 JSON Lines, read by byte range. A range owns the lines that start in it."""

import codecs
import contextlib
import io
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ... import storage
from ...errors import ShardwiseError
from ..batch import Batch, Lifted, Places
from ..frames import open_frames
from ..line_feeds import line_feeds
from ..options import ReadOptions
from ..rejection import BROKEN_JSON, INVALID_UTF8, Rejection, excerpt, from_line, too_large
from ..text.encoding import with_last_line_ended
from . import codec as json_codec
from . import turn_lists

_BOM = codecs.BOM_UTF8
_SPACE = b" \t\r\n"
_CR, _OPEN, _CLOSE = b"\r{}"
STEP = 1 << 20  # the most that is held while looking for the end of a line
HEAD = 1 << 12  # enough of a line for an excerpt, or for all of a staged rejection
_OVERSHOOT = 1 << 12  # read past a batch in the hope that its last line ends there


class Line(NamedTuple):
    """The bounds of a line's content, without a byte-order mark or line ending."""

    start: int
    stop: int  # equal to `start` for a blank line
    end: int  # where the next line begins


class Block(NamedTuple):
    """Whole lines, with the records' offsets in `data`. A line that is too long has only its start there."""

    offset: int
    size: int
    data: bytes
    starts: Places
    stops: Places


def record_lines(uri: str, blocks: Iterator[bytes], layout: None, options: ReadOptions) -> Iterator[bytes]:
    """Lines are passed on unparsed, because the range reader checks each one, as it does in a plain file."""
    return with_last_line_ended(blocks)


def _pieces(file: BinaryIO, position: int) -> Iterator[bytes]:
    """The bytes from `position` on, in reads that start small because most lines are short."""
    file.seek(position)
    size = 256
    while piece := file.read(size):
        yield piece
        size = min(4 * size, STEP)


def _line_start(file: BinaryIO, start: int, stop: int) -> int:
    """Where the first line of the range begins; `stop` or later when it owns none."""
    if start == 0:
        return 0
    position = start - 1
    for piece in _pieces(file, position):
        if (found := piece.find(b"\n")) >= 0:
            return position + found + 1
        if (position := position + len(piece)) >= stop:
            break
    return stop


def _line_at(file: BinaryIO, position: int) -> Line:
    """Find the bounds of the line that begins at `position`, without holding it."""
    file.seek(position)
    start = position + len(_BOM) if file.read(len(_BOM)) == _BOM else position
    return bounds_of_line(_pieces(file, start), start)


def bounds_of_line(pieces: Iterable[bytes], start: int) -> Line:
    """`pieces` are the bytes from `start` on, which is behind any byte-order mark."""
    stop = end = start
    blank = True
    for piece in pieces:
        part, newline, _ = piece.partition(b"\n")
        if length := len(part.rstrip(b"\r")):
            stop = end + length
        blank = blank and not part.lstrip(_SPACE)
        end += len(part) + len(newline)
        if newline:
            break
    return Line(start, start if blank else stop, end)


def _first_record(file: BinaryIO, start: int, stop: int) -> int | None:
    """Where the range's first line that is not blank begins."""
    position = _line_start(file, start, stop)
    while position < stop:
        file.seek(position)
        if not (head := file.read(len(_BOM) + 1)):
            break
        # The first byte nearly always shows that a line is not blank, so a long one need not be read.
        if head.removeprefix(_BOM)[:1] not in _SPACE:
            return position
        line = _line_at(file, position)
        if line.stop > line.start:
            return position
        position = line.end
    return None


def split_lines(data: bytes, size: int) -> tuple[Places, Places]:
    """The bounds of the lines in the first `size` bytes, which end with a line feed."""
    codes = np.frombuffer(data, np.uint8, size)
    ends = line_feeds(data, size)
    starts = np.concatenate([[0], ends[:-1] + 1])
    stops = ends - (codes[ends - 1] == _CR)
    usual = (starts == stops) | ((codes[starts] == _OPEN) & (codes[stops - 1] == _CLOSE))
    file = io.BytesIO(data)
    for index in np.flatnonzero(~usual).tolist():
        starts[index], stops[index], _ = _line_at(file, int(starts[index]))
    return starts, stops


def _read_block(file: BinaryIO, position: int, wanted: int, longest: int) -> Block:
    """Lines that start within `wanted` bytes of `position`: at least one, and nearly always all."""
    file.seek(position)
    data = file.read(wanted + _OVERSHOOT)
    if size := data.find(b"\n", wanted - 1) + 1 or data.rfind(b"\n") + 1:
        return Block(position, size, data, *split_lines(data, size))
    del data
    line = _line_at(file, position)
    length = line.stop - line.start
    file.seek(line.start)
    data = file.read(length if length <= longest else min(length, HEAD))
    return Block(line.start, line.end - position, data, np.array([0]), np.array([length]))


@dataclass(frozen=True)
class LineReader:
    """Reads the records in byte ranges of a JSON Lines file. It keeps no file open between calls."""

    uri: str
    options: ReadOptions
    # A fast path that cuts the texts out of a block of lines before parsing. They come as `Batch.lifted`.
    lift: Callable[[bytes, Places, Places], Lifted | None] | None = None
    reject_all: str | None = None  # if set, no record is parsed, and each is rejected for this reason
    framed: bool = False  # the file is a staged copy, as `frames` writes it

    def extent(self) -> tuple[int, int]:
        """The length in units (bytes or rows), and about how many bytes that is in memory."""
        with self._open() as file:
            size = file.seek(0, io.SEEK_END)
        return size, size

    def read(
        self, start: int, stop: int, batch_bytes: int, fields: Collection[str] | None = None
    ) -> Iterator[Batch]:
        """The records that the range owns, in one batch or more. Fields beyond `fields` may be left out."""
        longest = self.options.max_record_size if self.reject_all is None else 0
        seen = 0
        with self._open() as file:
            position, stop = self._bounds(file, start, stop)
            while position < stop:
                if not (block := self._block(file, position, min(batch_bytes, stop - position), longest)):
                    break
                filled = np.flatnonzero(block.stops > block.starts)
                starts, stops = block.starts[filled], block.stops[filled]
                records, lifted = self._records(block.data, starts, stops)
                offset, numbers, size = block.offset, filled + seen, block.size
                seen += len(block.starts)
                position += size
                del block  # a long line need not stay in memory twice while the caller works on it
                yield Batch(records, starts + offset, stops + offset, numbers, seen, size, lifted)
                del records, lifted  # otherwise this batch would stay in memory while the next is parsed
        if not seen:
            nothing = np.empty(0, np.int64)
            yield Batch([], nothing, nothing, nothing, 0, 0)

    def read_unparsed(self, start: int, stop: int, reason: str) -> Iterator[Batch]:
        """Like `read`, but every record is rejected for `reason`, and none is held in memory whole."""
        return replace(self, reject_all=reason).read(start, stop, _OVERSHOOT)

    def midpoint(self, start: int, stop: int) -> int | None:
        """A cut near the middle that leaves a record on each side; None when there are fewer than two."""
        with self._open() as file:
            if (first := _first_record(file, start, stop)) is None:
                return None
            middle = max((first + stop) // 2, first + 1)
            if (cut := _first_record(file, middle, stop)) is not None:
                return cut
            # One long record fills the second half. Cutting just before it isolates it in one step.
            last, limit = first, middle
            while last + 1 < limit:
                probe = (last + limit + 1) // 2
                found = _first_record(file, probe, limit)
                last, limit = (last, probe) if found is None else (found, limit)
            return last if last > first else None

    def fetch(self, starts: Places, stops: Places, batch_bytes: int) -> Iterator[bytes]:
        """The records at these ascending places, unchanged: whole lines, or rows with every column."""
        with self._open() as file:
            first = 0
            while first < len(starts):
                last = max(first + 1, int(np.searchsorted(stops, starts[first] + batch_bytes, "right")))
                yield self._copy(file, starts[first:last], stops[first:last])
                first = last

    def _open(self) -> contextlib.AbstractContextManager[BinaryIO]:
        return open_frames(self.uri) if self.framed else storage.open_read(self.uri)

    def _bounds(self, file: BinaryIO, start: int, stop: int) -> tuple[int, int]:
        """Where the first line of the range begins, and where the range ends."""
        stop = min(stop, file.seek(0, io.SEEK_END))
        return _line_start(file, start, stop), stop

    def _block(self, file: BinaryIO, position: int, wanted: int, longest: int) -> Block | None:
        """The next lines, or None at the end of a source whose length is not known."""
        if not (block := _read_block(file, position, wanted, longest)).size:
            raise self._shrunk()
        return block

    def _shrunk(self) -> ShardwiseError:
        return ShardwiseError(f"{self.uri} got shorter during the run. Run again once it is complete.")

    def _copy(self, file: BinaryIO, starts: Places, stops: Places) -> bytes:
        offset, size = int(starts[0]), int(stops[-1] - starts[0])
        file.seek(offset)
        view = memoryview(file.read(size))
        if len(view) < size:
            raise self._shrunk()
        # Records with only a line feed between them are copied as one piece.
        apart = starts[1:] != stops[:-1] + 1
        begins = (starts[np.append(True, apart)] - offset).tolist()
        ends = (stops[np.append(apart, True)] - offset).tolist()
        return b"\n".join([*(view[begin:end] for begin, end in zip(begins, ends, strict=True)), b""])

    def _records(self, data: bytes, starts: Places, stops: Places) -> tuple[list[Any], Lifted | None]:
        """Parse a block. The fast path of `lift` is used only if none of its records is rejected."""
        whole = self.reject_all is None and (stops - starts <= self.options.max_record_size).all()
        if whole and self.lift and (lifted := self.lift(data, starts, stops)):
            records = self._parse(lifted.rests.data, lifted.rest_offsets[:-1], lifted.rest_offsets[1:])
            if Rejection not in map(type, records):
                return records, lifted
        return self._parse(memoryview(data), starts, stops), None

    def _parse(self, view: memoryview, starts: Places, stops: Places) -> list[Any]:
        longest, deepest, reject_all = self.options.max_record_size, self.options.max_depth, self.reject_all
        too_deep = f"nested more than {deepest} levels deep (read.max_depth)"
        decode = json_codec.decode
        records: list[Any] = []
        reasons: dict[int, str] = {}
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
            try:
                if reject_all is not None or stop - start > longest:
                    reason = reject_all or too_large(longest)
                elif type(record := decode(view[start:stop])) is dict:
                    records.append(record)
                    continue
                elif turn_lists.is_turn_list(record):
                    records.append(turn_lists.as_record(record))
                    continue
                else:
                    reason = f"{json_codec.kind_of(record)}, not a JSON object"
            except UnicodeDecodeError:
                reason = INVALID_UTF8
            except json.JSONDecodeError:
                reason = BROKEN_JSON
            except RecursionError:
                reason = too_deep
            reasons[len(records)] = reason
            records.append(None)
        if json_codec.nested_deeper(records, deepest):
            deep = (n for n, record in enumerate(records) if json_codec.nested_deeper([record], deepest))
            reasons.update(dict.fromkeys(deep, too_deep))
        for index, reason in reasons.items():
            head = bytes(view[starts[index] : stops[index]][:HEAD])
            records[index] = from_line(head) or Rejection(reason, excerpt(head))
        return records
