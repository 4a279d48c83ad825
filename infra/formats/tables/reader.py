"""Parquet and Arrow IPC files, read by row range."""

import weakref
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ... import storage
from ...errors import ShardwiseError
from ..batch import Batch, Places
from ..rejection import Rejection
from . import values
from .files import Arrow, Parquet, present, reporting_damage, size_of, table_in

_UNPARSED_ROWS = 4096


@dataclass
class _Cursor:
    """How far a row group has been decoded."""

    group: int
    names: list[str] | None
    batches: Iterator[pa.RecordBatch]
    row: int  # The first row of `batch`, counted from the start of the file.
    batch: pa.RecordBatch | None


class TableReader:
    """Reads the records in row ranges of a table, with the methods that `LineReader` describes.

    It keeps its file open, and each `read` or `fetch` goes on decoding from where the last one stopped.
    """

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._cursor: _Cursor | None = None

    @cached_property
    def table(self) -> Parquet | Arrow:
        file = storage.open_read(self.uri)
        weakref.finalize(self, file.close)
        with reporting_damage(self.uri):
            return table_in(file)

    def extent(self) -> tuple[int, int]:
        with reporting_damage(self.uri):
            return self._rows(), self.table.size()

    def read(
        self, start: int, stop: int, batch_bytes: int, fields: Collection[str] | None = None
    ) -> Iterator[Batch]:
        done = start
        for row, piece, size in self._range(start, stop, batch_bytes, fields):
            done = row + piece.num_rows
            yield _batch(values.rows(piece), row, start, size)
        if done == start:
            yield _batch([], start, start, 0)

    def rows(
        self, start: int, stop: int, batch_bytes: int, fields: Collection[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Like `read`, but the rows stay in Arrow batches."""
        return (piece for _, piece, _ in self._range(start, stop, batch_bytes, fields))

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
        return sum(self.table.group_rows)

    def _range(
        self, start: int, stop: int, batch_bytes: int, fields: Collection[str] | None
    ) -> Iterator[tuple[int, pa.RecordBatch, int]]:
        return self._pieces(lambda first, last: (max(first, start), min(last, stop)), batch_bytes, fields)

    def _pieces(
        self, bounds: Callable[[int, int], tuple[int, int]], batch_bytes: int, fields: Collection[str] | None
    ) -> Iterator[tuple[int, pa.RecordBatch, int]]:
        """Runs of rows, each with its first row's number and its size. `bounds` narrows a group's rows."""
        with reporting_damage(self.uri):
            names = present(self.table.schema, fields)
            end = 0
            for group, rows in enumerate(self.table.group_rows):
                first, end = end, end + rows
                start, stop = bounds(first, end)
                if start >= stop:
                    continue
                # The cursor is detached while in use, so that no other call moves it or finds it half read.
                cursor, self._cursor = self._cursor, None
                if not (cursor and (cursor.group, cursor.names) == (group, names) and cursor.row <= start):
                    batches = self.table.batches(group, names, batch_bytes)
                    cursor = _Cursor(group, names, batches, first, next(batches, None))
                while cursor.batch is not None:
                    if len(part := cursor.batch[max(0, start - cursor.row) : stop - cursor.row]):
                        yield from _cut(max(cursor.row, start), part, size_of(part), batch_bytes)
                    if (following := cursor.row + cursor.batch.num_rows) >= stop:
                        self._cursor = cursor
                        break
                    cursor.row, cursor.batch = following, next(cursor.batches, None)


def _cut(row: int, batch: pa.RecordBatch, size: int, limit: int) -> Iterator[tuple[int, pa.RecordBatch, int]]:
    """Halve a batch until each piece has at most `limit` bytes or a single row."""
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
    """Copy the rows at these ascending indices. A slice would keep its whole row group in memory."""
    try:
        return batch.take(indices)
    except pa.ArrowNotImplementedError:
        # Arrow cannot pick rows from string views, which Polars writes, but it can slice them.
        runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
        return pa.concat_batches([batch.slice(run[0], len(run)) for run in runs])


def _batch(records: list[Any], row: int, start: int, size: int) -> Batch:
    places = np.arange(row, row + len(records), dtype=np.int64)
    return Batch(records, places, places + 1, places - start, row + len(records) - start, size)
