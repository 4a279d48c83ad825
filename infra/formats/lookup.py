"""One record of a source by its number, for showing to a person."""

import contextlib
import io
import tempfile
from typing import IO, Any

from ..errors import ShardwiseError
from ..storage import FileInfo, read_blocks
from . import ranges, staging
from .detect import detect
from .options import ReadOptions


class _Found(Exception):
    pass


class _OneLine(io.RawIOBase):
    """A sink that passes on only one line, and then stops the writer."""

    def __init__(self, number: int, target: IO[bytes]) -> None:
        self._before, self._target = number - 1, target

    def write(self, data: Any) -> int:
        block = bytes(data)
        if (ends := block.count(b"\n")) < self._before:
            self._before -= ends
            return len(block)
        line, end, _ = block.split(b"\n", self._before)[-1].partition(b"\n")
        self._before = 0
        self._target.write(line)
        if end:
            raise _Found
        return len(block)


def record_at(file: FileInfo, options: ReadOptions, number: int) -> dict[str, Any]:
    """`number` counts lines or rows from 1. The source is read from its start, in bounded memory."""
    format = detect(file, options)
    with tempfile.NamedTemporaryFile() as copy:
        sink: Any = copy if format.tabular else _OneLine(number, copy)
        with contextlib.suppress(_Found):
            if not format.direct:
                staging.stage(file.uri, format, options, sink, lambda size: None)
            elif not format.tabular:
                for block in read_blocks(file.uri):
                    sink.write(block)
        copy.flush()
        start = number - 1 if format.tabular else 0
        uri = file.uri if format.tabular and format.direct else copy.name
        for batch in ranges.reader(uri, format.tabular, options).read(start, start + 1, 1):
            for record in batch.records:
                if isinstance(record, dict):
                    return record
    raise ShardwiseError(f"{file.uri} has no readable record {number}.")
