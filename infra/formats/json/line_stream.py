"""JSON Lines that can only be read forward, such as those of a compressed file.

Records and their places are exactly those that `LineReader` finds in a file with the same bytes.
"""

import codecs
import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .lines import HEAD, STEP, Block, LineReader, bounds_of_line, split_lines


class Stream:
    """Blocks of bytes as a file. Seeking forward passes over them, and seeking back starts them anew."""

    def __init__(self, start: Callable[[], Iterator[bytes]]) -> None:
        self._start = start
        self._blocks: Iterator[bytes] | None = None
        self._block, self._at = b"", 0
        self.position = 0

    def seek(self, position: int) -> None:
        if position < self.position:
            self._blocks, self._block, self._at, self.position = None, b"", 0, 0
        for _ in self._pieces(position - self.position):
            pass

    def read(self, size: int) -> bytes:
        return b"".join(self._pieces(size))

    def read_lines(self, size: int, further: int) -> bytes:
        """`size` bytes, and then the rest of the last line, but no more than `further` bytes of it."""
        return b"".join(itertools.chain(self._pieces(size - 1), self._pieces(1 + further, one_line=True)))

    def put_back(self, data: bytes) -> None:
        """Undo the reading of these last bytes."""
        if data:
            self._block, self._at = data + self._block[self._at :], 0
            self.position -= len(data)

    def rest_of_line(self) -> Iterator[bytes]:
        while piece := self.read_lines(1, STEP):
            yield piece
            if piece.endswith(b"\n"):
                break

    def _pieces(self, size: int, one_line: bool = False) -> Iterator[memoryview]:
        while size > 0 and self._fill():
            stop = min(self._at + size, len(self._block))
            if one_line and (end := self._block.find(b"\n", self._at, stop) + 1):
                stop, size = end, 0
            piece = memoryview(self._block)[self._at : stop]
            self._at, self.position, size = stop, self.position + len(piece), size - len(piece)
            yield piece

    def _fill(self) -> bool:
        if self._at == len(self._block):
            self._blocks = self._blocks or filter(None, self._start())
            self._block, self._at = next(self._blocks, b""), 0
        return bool(self._block)


@dataclass(frozen=True)
class StreamReader(LineReader):
    """Each `read` or `fetch` goes on from where the last one stopped, unless it asks for an earlier place.

    It has no `extent` and no `midpoint`. A range may reach past the end.
    """

    stream: Stream = field(kw_only=True)

    def _open(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext(self.stream)

    def _bounds(self, file: Any, start: int, stop: int) -> tuple[int, int]:
        self.stream.seek(max(0, start - 1))
        if start:
            for _ in self.stream.rest_of_line():  # This line belongs to the range before.
                pass
        return self.stream.position, stop

    def _block(self, file: Any, position: int, wanted: int, longest: int) -> Block | None:
        """A line that is too long to end in the block is put off until the next call."""
        stream = self.stream
        data = stream.read_lines(wanted, STEP)
        if size := data.rfind(b"\n") + 1:
            stream.put_back(data[size:])
            return Block(position, size, data, *split_lines(data, size))
        return _long_line(data, stream, position, longest) if data else None


def _long_line(first: bytes, stream: Stream, position: int, longest: int) -> Block:
    """Read the line that begins with `first` to its end, and return it as a block of its own.

    A stream shows a line's length only at its end, so up to `longest` bytes are collected in case it fits.
    """
    mark = len(codecs.BOM_UTF8) if first.startswith(codecs.BOM_UTF8) else 0
    held = bytearray()

    def pieces() -> Iterator[bytes]:
        for piece in itertools.chain([first[mark:]], stream.rest_of_line()):
            if len(held) <= max(longest, HEAD):
                held.extend(piece)
            yield piece

    line = bounds_of_line(pieces(), position + mark)
    length = line.stop - line.start
    del held[length if length <= longest else min(length, HEAD) :]
    return Block(line.start, line.end - position, bytes(held), np.array([0]), np.array([length]))
