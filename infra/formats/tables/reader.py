"""Parquet and Arrow IPC files, read by row range."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import ShardwiseError
from ..batch import Batch, Places
from ..rejection import Rejection
from . import values
from .files import open_table, present, size_of

_UNPARSED_ROWS = 4096


@dataclass(frozen=True)
class TableReader:
    uri: str

    def extent(self) -> tuple[int, int]:
        with open_table(self.uri) as table:
            return sum(table.group_rows), table.size()

    def read(
        self, start: int, stop: int, batch_bytes: int, fields: Collection[str] | None = None
    ) -> Iterator[Batch]:
        done = start
        pieces = self._pieces(lambda first, last: (max(first, start), min(last, stop)), batch_bytes, fields)
        for row, piece, size in pieces:
            done = row + piece.num_rows
            yield _batch(values.rows(piece), row, start, size)
        if done == start:
            yield _batch([], start, start, 0)

    def read_unparsed(self, start: int, stop: int, reason: str) -> Iterator[Batch]:
        # There is no excerpt: any look at a row decodes all of it.
        stop = min(stop, self._rows())
        for row in range(start, max(stop, start + 1), _UNPARSED_ROWS):
            yield _batch([Rejection(reason, "")] * min(_UNPARSED_ROWS, stop - row), row, start, 0)

    def midpoint(self, start: int, stop: int) -> int | None:
        stop = min(stop, self._rows())
        return (start + stop) // 2 if stop - start > 1 else None

    def fetch(self, starts: Places, stops: Places, batch_bytes: int) -> Iterator[pa.RecordBatch]:
        def within(first: int, last: int) -> Places:
            return starts[np.searchsorted(starts, first) : np.searchsorted(starts, last)]

        def bounds(first: int, last: int) -> tuple[int, int]:
            wanted = within(first, last)
            return (int(wanted[0]), int(wanted[-1]) + 1) if len(wanted) else (first, first)

        fetched = 0
        for row, piece, _ in self._pieces(bounds, batch_bytes, None):
            if len(wanted := within(row, row + piece.num_rows)):
                fetched += len(wanted)
                yield take(piece, wanted - row)
        if fetched < len(starts):
            raise ShardwiseError(f"{self.uri} lost rows during the run. Run again once it is complete.")

    def _rows(self) -> int:
        with open_table(self.uri) as table:
            return sum(table.group_rows)

    def _pieces(
        self, bounds: Callable[[int, int], tuple[int, int]], batch_bytes: int, fields: Collection[str] | None
    ) -> Iterator[tuple[int, pa.RecordBatch, int]]:
        """Runs of rows, each with its first row's number and its size. `bounds` narrows a group's rows."""
        with open_table(self.uri) as table:
            names = present(table.schema, fields)
            end = 0
            for group, rows in enumerate(table.group_rows):
                row, end = end, end + rows
                start, stop = bounds(row, end)
                if start >= stop:
                    continue
                for batch in table.batches(group, names, batch_bytes):
                    if len(part := batch[max(0, start - row) : stop - row]):
                        yield from _cut(max(row, start), part, size_of(part), batch_bytes)
                    if (row := row + batch.num_rows) >= stop:
                        break


def _cut(row: int, batch: pa.RecordBatch, size: int, limit: int) -> Iterator[tuple[int, pa.RecordBatch, int]]:
    if size <= limit or batch.num_rows == 1:
        yield row, batch, size
        return
    half = batch.num_rows // 2
    left, right = batch[:half], batch[half:]
    # The size is divided in proportion, because both halves may count a buffer that they share.
    left_size, right_size = size_of(left), size_of(right)
    share = size * left_size // max(1, left_size + right_size)
    yield from _cut(row, left, share, limit)
    yield from _cut(row + half, right, size - share, limit)


def take(batch: pa.RecordBatch, indices: Places) -> pa.RecordBatch:
    """A copy, since a slice would keep its whole group in memory."""
    try:
        return batch.take(indices)
    except pa.ArrowNotImplementedError:
        # Arrow cannot pick rows from string views, which Polars writes, but it can slice them.
        runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
        return pa.concat_batches([batch.slice(run[0], len(run)) for run in runs])


def _batch(records: list[Any], row: int, start: int, size: int) -> Batch:
    places = np.arange(row, row + len(records), dtype=np.int64)
    return Batch(records, places, places + 1, places - start, row + len(records) - start, size)
