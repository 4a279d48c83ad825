"""Rows that many tasks wrote as sorted pieces, and reading them back in the order of their keys."""

import bisect
import contextlib
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...infra.shards import Job, SpanResult, cache_key
from .pieces import Piece, PieceWriter, in_key_order, keys_of, read_keys, sorted_chunks

ALL_KEYS = 1 << 64
# A key is spread over batches only if the first of them has more than this many of its rows.
WHOLE_KEY_ROWS = 64
_CHUNK_BYTES = 1 << 20


class SortingWriter(contextlib.ExitStack):
    """Takes rows in any order, and writes a piece for each `batch_bytes` of them.

    It holds twice a piece's size, or three times if most rows have one key. `pieces` is complete after the
    `with` block. If there are no rows, no file is made.
    """

    def __init__(self, job: Job, file: str, batch_bytes: int) -> None:
        super().__init__()
        self.pieces: list[Piece] = []
        self._job, self._file, self._batch_bytes = job, file, batch_bytes
        # Every piece uses the same buffer, since getting new memory from the system takes as long as sorting.
        self._buffer = bytearray()
        self._held_bytes = 0

    def write(self, rows: np.ndarray) -> None:
        if len(rows):
            assert not self._held_bytes or rows.dtype == self._dtype
            self._dtype: np.dtype = rows.dtype
            start, self._held_bytes = self._held_bytes, self._held_bytes + rows.nbytes
            self._buffer += bytes(max(0, self._held_bytes - len(self._buffer)))
            content = np.ascontiguousarray(rows).view(np.uint8).data
            memoryview(self._buffer)[start : self._held_bytes] = content
            if self._held_bytes >= self._batch_bytes:
                self._flush()

    def __exit__(self, *error: Any) -> None:
        try:
            if self._held_bytes and error[0] is None:
                self._flush()
        finally:
            self._buffer = bytearray()
            super().__exit__(*error)

    def _flush(self) -> None:
        rows = np.frombuffer(self._buffer, self._dtype, self._held_bytes // self._dtype.itemsize)
        self._held_bytes = 0
        if not self.pieces:
            self._sink = self.enter_context(self._job.create(self._file))
        writer = PieceWriter(self._sink, self._file)
        for chunk in sorted_chunks(rows, max(1, _CHUNK_BYTES // rows.itemsize)):
            writer.write(chunk)
        self.pieces += writer.finish()


@dataclass(frozen=True)
class SortedRows:
    """All the rows in some pieces, which can be read by ranges of keys."""

    dtype: np.dtype
    pieces: Sequence[Piece] = ()

    @classmethod
    def of(
        cls,
        dtype: np.dtype,
        results: Iterable[SpanResult[Any]],
        pieces: Callable[[Any], Sequence[Piece]] = lambda value: value,
    ) -> "SortedRows":
        """The rows that a stage wrote. `pieces` finds them in a span's value."""
        return cls(dtype, [replace(p, file=r.uri(p.file)) for r in results for p in pieces(r.value)])

    def __add__(self, other: "SortedRows") -> "SortedRows":
        return SortedRows(self.dtype, [*self.pieces, *other.pieces])

    def __len__(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    @property
    def size(self) -> int:
        return len(self) * self.dtype.itemsize

    def content_key(self) -> str:
        """Every task's folder has a name of its own, so the places of the pieces identify their content."""
        return cache_key([[piece.file, piece.offset] for piece in self.pieces])

    def runs(self, start: int = 0, stop: int = ALL_KEYS) -> list[list[Piece]]:
        """The pieces that may have keys in this range, chained into as few runs as possible."""
        runs: list[list[Piece]] = []
        ends: list[tuple[int, int]] = []  # A heap of each run's greatest key, with its number.
        wanted = (piece for piece in self.pieces if piece.least < stop and piece.greatest >= start)
        for piece in sorted(wanted, key=lambda piece: piece.least):
            if ends and ends[0][0] <= piece.least:
                _, number = heapq.heappop(ends)
                runs[number].append(piece)
            else:
                number = len(runs)
                runs.append([piece])
            heapq.heappush(ends, (piece.greatest, number))
        return runs

    def between(self, start: int, stop: int) -> np.ndarray:
        """All rows whose keys are at least `start` and less than `stop`, in order."""
        runs = self.runs(start, stop)
        parts = [rows for run in runs for rows in self._read(run, start, stop, len(self))]
        rows = np.concatenate([np.zeros(0, self.dtype), *parts])
        return in_key_order(rows) if len(runs) > 1 else rows

    def batches(self, start: int, stop: int, batch_bytes: int) -> Iterator[np.ndarray]:
        """The same rows, in sorted batches. All rows of a key are in one batch, however many they are."""
        return map(in_key_order, self.unsorted_batches(start, stop, batch_bytes, whole_keys=True))

    def unsorted_batches(
        self, start: int, stop: int, batch_bytes: int, whole_keys: bool
    ) -> Iterator[np.ndarray]:
        """Batches for successive ranges of keys, each in no order. About twice `batch_bytes` are held.

        Without `whole_keys`, a batch's greatest key may go on in the next batches: see WHOLE_KEY_ROWS.
        """
        runs = self.runs(start, stop)
        share = max(2 * WHOLE_KEY_ROWS + 2, batch_bytes // self.dtype.itemsize // max(1, len(runs)))
        cursors = [_Cursor(self._read(run, start, stop, share), share) for run in runs]
        while cursors := [cursor for cursor in cursors if cursor.fill(whole_keys)]:
            # No row that is yet to be read has a key below this one.
            frontier = min(cursor.frontier for cursor in cursors)
            parts = [cursor.take_below(frontier) for cursor in cursors]
            if not any(map(len, parts)):  # One key fills a whole buffer.
                parts = [cursor.take_below(frontier + 1) for cursor in cursors]
            yield np.concatenate(parts)

    def _read(self, run: Sequence[Piece], start: int, stop: int, at_once: int) -> Iterator[np.ndarray]:
        return itertools.chain.from_iterable(read_keys(p, self.dtype, start, stop, at_once) for p in run)


class _Cursor:
    """The next rows of one run."""

    def __init__(self, reads: Iterator[np.ndarray], share: int) -> None:
        self._reads, self._share = reads, share
        self._rows = next(reads, np.zeros(0))
        self._ended = False

    def fill(self, whole_keys: bool) -> bool:
        """Read on if few rows are held, or only those of one key. Returns whether any rows are left."""
        while not self._ended and (
            len(self._rows) <= self._share // 2 or (whole_keys and self._key(0) == self._key(-1))
        ):
            if (more := next(self._reads, None)) is None:
                self._ended = True
            else:
                self._rows = np.concatenate([self._rows, more])
        return len(self._rows) > 0

    @property
    def frontier(self) -> int:
        return ALL_KEYS if self._ended else self._key(-1)

    def take_below(self, key: int) -> np.ndarray:
        # NumPy's search would first copy all the keys out of the rows.
        count = bisect.bisect_left(keys_of(self._rows), key, key=int)
        taken, self._rows = self._rows[:count], self._rows[count:]
        return taken

    def _key(self, row: int) -> int:
        return int(keys_of(self._rows)[row])
