"""Reading a WARC file from its start without parsing the JSON that was just made of each page."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..batch import Batch
from ..doubts import Doubt, Doubts
from ..json.line_stream import StreamReader
from . import warc
from .html import PageLine


@dataclass(frozen=True)
class WarcReader(StreamReader):
    """A quicker `read` for WARC files. It finds the same records at the same places as `StreamReader`.

    Parsing a page's line would cost a twelfth of the time that it takes to extract its text.
    """

    blocks: Callable[[], Iterator[bytes]] = field(kw_only=True)  # The unpacked file.
    doubts: Doubts = field(kw_only=True)  # Doubts that come up during reading are added to these.

    def read(
        self, start: int, stop: int, batch_bytes: int, fields: Collection[str] | None = None
    ) -> Iterator[Batch]:
        if start or self.reject_all is not None:
            yield from super().read(start, stop, batch_bytes, fields)
            return
        records: list[Any] = []
        places: list[tuple[int, int, int]] = []
        position = batch_start = seen = 0
        for line in warc.record_lines(self.uri, self.blocks(), None, self.options):
            if isinstance(line, Doubt):
                self.doubts.setdefault(line.kind, line.detail)
                continue
            if position >= stop:
                break
            if size := len(line) - 1:
                records.append(self._record_of(line, size))
                places.append((position, position + size, seen))
            position, seen = position + len(line), seen + 1
            del line  # A long one need not stay in memory while the caller works on its page.
            if position - batch_start >= batch_bytes:
                yield _batch(records, places, seen, position - batch_start)
                records, places, batch_start = [], [], position
        if position > batch_start or not seen:
            yield _batch(records, places, seen, position - batch_start)

    def _record_of(self, line: bytes, size: int) -> Any:
        if isinstance(line, PageLine) and size <= self.options.max_record_size:
            return line.record
        return self._parse(memoryview(line), np.array([0]), np.array([size]))[0]


def _batch(records: list[Any], places: list[tuple[int, int, int]], seen: int, size: int) -> Batch:
    starts, stops, numbers = np.array(places, np.int64).reshape(-1, 3).T.copy()
    return Batch(records, starts, stops, numbers, seen, size)
