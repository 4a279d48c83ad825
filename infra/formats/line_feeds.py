"""Finding the ends of lines in a block of bytes."""

import numpy as np

_BLOCK = 1 << 20
_SHORT_LINE = 600  # Below this mean length, comparing every byte at once beats a search for each line.
_FREE_SEARCHES = 32


def line_feeds(data: bytes | bytearray, size: int) -> np.ndarray:
    """The places of the line feeds in the first `size` bytes. Memory: 1 MB beside the result."""
    found: list[int] = []
    at = 0
    while len(found) < _FREE_SEARCHES + at // _SHORT_LINE:
        if (place := data.find(b"\n", at, size)) < 0:
            return np.array(found, np.int64)
        found.append(place)
        at = place + 1
    codes = np.frombuffer(data, np.uint8, size)
    rest = (np.flatnonzero(codes[start : start + _BLOCK] == 10) + start for start in range(at, size, _BLOCK))
    return np.concatenate([found, *rest])
