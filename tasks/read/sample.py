"""Reading a source outside the stages that unpack it: benchmark files, and the samples of a trial."""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from ...infra.formats import ranges, staging
from .sources import Source


@dataclass(frozen=True)
class Peek:
    reader: ranges.Reader
    share: float  # of the source that the reader covers


class _Enough(Exception):
    pass


class _Head(io.RawIOBase):
    """A sink that stops its writer at the end of a line, once that has taken `limit` stored bytes."""

    def __init__(self, target: IO[bytes], limit: int) -> None:
        self._target, self._limit = target, limit
        self.taken = self._before = 0

    def took(self, size: int) -> None:
        if size:
            self._before, self.taken = self.taken, self.taken + size

    def write(self, data: Any) -> int:
        block = bytes(data)
        if self._before >= self._limit and (end := block.find(b"\n") + 1):
            self._target.write(block[:end])
            self.taken = self._before  # next to nothing of the last block taken has been written
            raise _Enough
        return self._target.write(block)


@contextlib.contextmanager
def peek(source: Source, limit: int | None = None) -> Iterator[Peek]:
    """A source that cannot be entered in the middle is copied; of lines, only about `limit` stored bytes."""
    tabular, share = source.format.tabular, 1.0
    if source.format.direct:
        yield Peek(ranges.reader(source.uri, tabular, source.options), share)
        return
    with tempfile.NamedTemporaryFile() as copy:
        head = _Head(copy, limit or 0)
        sink: Any = copy if tabular or limit is None else head
        try:
            staging.stage(source.uri, source.format, source.options, sink, head.took)
        except _Enough:
            share = head.taken / source.file.size
        copy.flush()
        yield Peek(ranges.reader(copy.name, tabular, source.options), share)
