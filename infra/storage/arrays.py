"""Arrays on storage: flat files of fixed-width rows, read by position and never mapped into memory."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from .. import storage

_GATHER_BYTES = 8 << 20  # bytes read at once by `gather`, the gaps between ranges included


def runs(values: np.ndarray) -> np.ndarray:
    """The index at which each run of equal values starts, followed by `len(values)`."""
    if not len(values):
        return np.zeros(1, np.int64)
    return np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1, [len(values)]])


def groups(values: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Yield the value and the slice of each run of equal integers."""
    for start, stop in itertools.pairwise(runs(values).tolist()):
        yield int(values[start]), slice(start, stop)


def gather(uri: str, starts: np.ndarray, stops: np.ndarray) -> pa.LargeBinaryArray:
    """Read ascending, disjoint byte ranges of a file. Ranges that lie close together share one read."""
    if not len(starts):
        return pa.array([], pa.large_binary())
    gap = 4096 if storage.is_local(uri) else 1 << 20
    apart = (starts[1:] - stops[:-1] > gap) | (starts[1:] // _GATHER_BYTES != starts[:-1] // _GATHER_BYTES)
    # The number of the read that covers each range.
    read_of = np.concatenate([[0], np.cumsum(apart)])
    firsts = runs(read_of)
    read_starts, read_stops = starts[firsts[:-1]], stops[firsts[1:] - 1]
    # The bytes of all reads before each one.
    before = np.cumsum(read_stops - read_starts) - (read_stops - read_starts)
    found = []
    for _, reads in groups(before // _GATHER_BYTES):
        data = b"".join(storage.read_ranges(uri, read_starts[reads].tolist(), read_stops[reads].tolist()))
        wanted = slice(firsts[reads.start], firsts[reads.stop])
        shift = (before - read_starts - before[reads.start])[read_of[wanted]]
        # View the bytes as an Arrow array in which wanted ranges and gaps alternate, and take the former.
        borders = np.column_stack([starts[wanted] + shift, stops[wanted] + shift]).ravel()
        both = pa.LargeBinaryArray.from_buffers(
            pa.large_binary(), len(borders) - 1, [None, pa.py_buffer(borders), pa.py_buffer(data)]
        )
        # The indices are passed as a buffer, because converting a NumPy array makes Arrow import pandas.
        even = np.arange(0, len(both), 2, dtype=np.int64)
        found.append(both.take(pa.Array.from_buffers(pa.int64(), len(even), [None, pa.py_buffer(even)])))
    return pa.concat_arrays(found) if len(found) > 1 else found[0]


@dataclass(frozen=True)
class Rows:
    """`count` consecutive rows of a file, from its row `first` on."""

    uri: str
    first: int
    count: int


class Column:
    """One array whose rows lie in several files."""

    def __init__(self, dtype: np.dtype, parts: Sequence[Rows]) -> None:
        self.dtype = dtype
        self.parts = parts
        self._bounds = np.cumsum([0, *(part.count for part in parts)])

    @classmethod
    def of_file(cls, dtype: np.dtype, uri: str, size: int) -> "Column":
        return cls(dtype, [Rows(uri, 0, size // dtype.itemsize)])

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def read(self, start: int, stop: int) -> np.ndarray:
        width, stop, blocks = self.dtype.itemsize, min(stop, len(self)), []
        while start < stop:
            index = int(np.searchsorted(self._bounds, start, "right")) - 1
            part, end = self.parts[index], min(stop, int(self._bounds[index + 1]))
            first = part.first + start - int(self._bounds[index])
            blocks += storage.read_ranges(part.uri, [first * width], [(first + end - start) * width])
            start = end
        return np.frombuffer(b"".join(blocks), self.dtype)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Read the rows with these numbers, which must be ascending and distinct."""
        width, taken = self.dtype.itemsize, np.empty(len(rows), self.dtype)
        for index, place in groups(np.searchsorted(self._bounds, rows, "right") - 1):
            part = self.parts[index]
            starts = (rows[place] - self._bounds[index] + part.first) * width
            data = gather(part.uri, starts, starts + width).buffers()[2]
            taken[place] = np.frombuffer(data, self.dtype, len(starts))
        return taken

    def search(self, field: str, value: int) -> int:
        """The first row whose `field`, by which the column is sorted, is `value` or more."""
        low, high = 0, len(self)
        while (high - low) * self.dtype.itemsize > 1 << 16:
            middle = (low + high) // 2
            if int(self.read(middle, middle + 1)[field][0]) < value:
                low = middle + 1
            else:
                high = middle
        return low + int(np.count_nonzero(self.read(low, high)[field] < value))
