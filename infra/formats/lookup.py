"""One record of a source by its number, for showing to a person."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ..errors import ShardwiseError
from ..storage import FileInfo, no_progress
from . import ranges, staging
from .detect import detect
from .options import ReadOptions


def record_at(
    file: FileInfo,
    options: ReadOptions,
    number: int,
    text_fields: Sequence[str] = (),
    page_formats: Collection[str] = (),
) -> dict[str, Any]:
    """`number` counts lines or rows from 1. The source is read from its start, in bounded memory."""
    format = detect(file, options, text_fields, page_formats)
    with tempfile.NamedTemporaryFile() as copy:
        uri, start = copy.name, number - 1
        if not format.tabular:
            copy.writelines(_line_after(start, staging.staged_lines(file.uri, format, options, no_progress)))
            start = 0
        elif format.direct:
            uri = file.uri
        else:
            staging.stage(file.uri, format, options, copy, no_progress)
        copy.flush()
        for batch in ranges.reader(uri, format.tabular, options).read(start, start + 1, 1):
            for record in batch.records:
                if isinstance(record, dict):
                    return record
    raise ShardwiseError(f"{file.uri} has no readable record {number}.")


def _line_after(skip: int, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The pieces of the line that follows the first `skip` lines."""
    for block in blocks:
        if (ends := block.count(b"\n")) >= skip:
            piece, end, _ = block.split(b"\n", skip)[-1].partition(b"\n")
            yield piece
            if end:
                return
        skip = max(0, skip - ends)
