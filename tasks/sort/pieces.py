"""One piece: rows in the order of their keys, followed by the first key of each block of rows."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...infra import storage

BLOCK_BYTES = 8 << 10  # This is the least that is read to find a key.
_KEY = np.dtype("<u8")


@dataclass(frozen=True, slots=True)
class Piece:
    """Where a piece is stored. This is plain data, so that a stage can return it in its value."""

    file: str  # A name in the task's folder. `SortedRows` turns it into a location.
    offset: int  # In bytes.
    rows: int
    least: int  # Its first key.
    greatest: int  # Its last key.


def keys_of(rows: np.ndarray) -> np.ndarray:
    """The first field, which is a 64-bit integer and never negative."""
    return rows[(rows.dtype.names or ())[0]].view(_KEY)


def in_key_order(rows: np.ndarray) -> np.ndarray:
    """A sorted copy of the rows. Rows with equal keys come in any order."""
    return next(sorted_chunks(rows, len(rows))) if len(rows) > 1 else rows.copy()


def sorted_chunks(rows: np.ndarray, at_once: int) -> Iterator[np.ndarray]:
    """As `in_key_order`, in chunks of about `at_once` rows, so that there need be no copy of them all."""
    # NumPy sorts numbers much faster than it finds their order, so each row's place is packed below its key.
    # That may take the key's lowest bits, and the few rows that they would have told apart are sorted again.
    packed, place_bits = keys_of(rows) - keys_of(rows).min(), (len(rows) - 1).bit_length()
    lost_bits = max(0, int(packed.max()).bit_length() + place_bits - 64)
    packed >>= _KEY.type(lost_bits)
    packed <<= _KEY.type(place_bits)
    for start in range(0, len(rows), at_once):
        packed[start : start + at_once] |= np.arange(start, min(start + at_once, len(rows)), dtype=_KEY)
    packed.sort()
    place_mask = _KEY.type((1 << place_bits) - 1)
    while len(packed):
        # Rows whose packed keys are equal stay in one chunk, since they may have to be sorted again.
        count = packed.searchsorted(packed[:at_once][-1] | place_mask, "right")
        places, packed = packed[:count], packed[count:]
        places &= place_mask
        chunk = rows.take(places.view(np.int64))
        keys = keys_of(chunk)
        is_unsorted = lost_bits and (keys[1:] < keys[:-1]).any()
        yield chunk.take(np.argsort(keys, kind="stable")) if is_unsorted else chunk


def count_below(keys: np.ndarray, key: int) -> int:
    """How many of these ascending keys are less than `key`, which may be 2**64."""
    # NumPy would compare a Python integer with unsigned ones as floats.
    return int(keys.searchsorted(_KEY.type(key - 1), "right")) if key else 0


def block_rows(dtype: np.dtype) -> int:
    return max(1, BLOCK_BYTES // dtype.itemsize)


class PieceWriter:
    """Appends one piece to a file, from rows that arrive in order."""

    def __init__(self, sink: storage.Sink, file: str) -> None:
        self._sink, self._file, self._offset = sink, file, sink.size
        self._first_keys: list[np.ndarray] = []
        self._rows = self._greatest = 0

    def write(self, rows: np.ndarray) -> None:
        if len(rows):
            keys, block = keys_of(rows), block_rows(rows.dtype)
            if len(first_keys := keys[-self._rows % block :: block]):
                self._first_keys.append(first_keys.copy())
            self._rows, self._greatest = self._rows + len(rows), int(keys[-1])
            self._sink.write(rows.view(np.uint8))

    def finish(self) -> list[Piece]:
        """Returns the piece, or nothing if there were no rows."""
        if not self._rows:
            return []
        first_keys = np.concatenate(self._first_keys)
        self._sink.write(first_keys)
        return [Piece(self._file, self._offset, self._rows, int(first_keys[0]), self._greatest)]


@functools.lru_cache(maxsize=32)
def block_keys(piece: Piece, dtype: np.dtype) -> np.ndarray:
    """The first key of each block. No file is ever rewritten, so they can be remembered."""
    start, blocks = piece.offset + piece.rows * dtype.itemsize, -(-piece.rows // block_rows(dtype))
    if blocks == 1:
        return np.array([piece.least], _KEY)
    (data,) = storage.read_ranges(piece.file, [start], [start + blocks * _KEY.itemsize])
    return np.frombuffer(data, _KEY)


def read_rows(piece: Piece, dtype: np.dtype, first: int, last: int) -> np.ndarray:
    start, stop = (piece.offset + row * dtype.itemsize for row in (first, min(last, piece.rows)))
    return np.frombuffer(storage.read_ranges(piece.file, [start], [stop])[0], dtype)


def read_keys(piece: Piece, dtype: np.dtype, start: int, stop: int, at_once: int) -> Iterator[np.ndarray]:
    """The rows whose keys are at least `start` and less than `stop`, up to `at_once` of them in each read."""
    first, last, block = 0, piece.rows, block_rows(dtype)
    if start > piece.least:
        first = max(0, count_below(block_keys(piece, dtype), start) - 1) * block
    if stop <= piece.greatest:
        last = min(last, count_below(block_keys(piece, dtype), stop) * block)
    for row in range(first, last, at_once):
        rows = read_rows(piece, dtype, row, min(row + at_once, last))
        if (keys := keys_of(rows))[0] < start or keys[-1] >= stop:
            rows = rows[count_below(keys, start) : count_below(keys, stop)]
        if len(rows):
            yield rows
