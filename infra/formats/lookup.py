"""A few records of a source by their numbers, outside a run."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import ShardwiseError
from ..storage import FileInfo, no_progress
from . import ranges, staging
from .detect import Format, detect
from .options import ReadOptions

_BATCH_BYTES = 1 << 18


def record_at(
    file: FileInfo,
    options: ReadOptions,
    number: int,
    text_fields: Sequence[str] = (),
    page_formats: Collection[str] = (),
) -> dict[str, Any]:
    """The record on this line or row, counted from 1. It reads from the start, in bounded memory."""
    for _, record in records_at(file, detect(file, options, text_fields, page_formats), options, [number]):
        return record
    raise ShardwiseError(f"{file.uri} has no readable record {number}.")


def records_at(
    file: FileInfo, format: Format, options: ReadOptions, numbers: Sequence[int]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Those of the records with these ascending numbers that can be read, in one pass over the source."""
    with tempfile.NamedTemporaryFile() as copy:
        if not format.tabular:
            copy.writelines(_lines_at(numbers, staging.staged_lines(file.uri, format, options, no_progress)))
        elif not format.direct:
            staging.stage(file.uri, format, options, copy, no_progress)
        copy.flush()
        uri = file.uri if format.tabular and format.direct else copy.name
        reader = ranges.reader(uri, format.tabular, options)
        if format.tabular:
            runs = np.split(np.array(numbers), np.flatnonzero(np.diff(numbers) > 1) + 1)
            found = (
                (int(row) + 1, record)
                for run in runs
                for batch in reader.read(int(run[0]) - 1, int(run[-1]), _BATCH_BYTES)
                for row, record in zip(batch.starts, batch.records, strict=True)
            )
        else:
            found = (
                (numbers[line], record)
                for batch in reader.read(0, copy.tell(), _BATCH_BYTES)
                for line, record in zip(batch.numbers.tolist(), batch.records, strict=True)
            )
        yield from ((number, record) for number, record in found if isinstance(record, dict))


def _lines_at(numbers: Sequence[int], blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The pieces of the lines with these ascending numbers."""
    line, taken = 1, 0  # The line in which the next block starts, and how many of `numbers` are done.
    for block in blocks:
        last = line + block.count(b"\n")
        pieces = block.split(b"\n") if numbers[taken] <= last else []
        while numbers[taken] < last:
            yield pieces[numbers[taken] - line] + b"\n"
            taken += 1
            if taken == len(numbers):
                return
        if numbers[taken] == last:
            yield pieces[-1]
        line = last
