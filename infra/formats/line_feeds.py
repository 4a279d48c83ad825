"""Finding the ends of lines in a block of bytes."""

import numpy as np

_BLOCK = 1 << 20
_SHORT_LINE = 600  # Below this mean length, comparing every byte at once beats a search for each line.
_FIRST_SEARCHES = 32  # This many lines are searched for one by one, however short they are.


def line_feeds(data: bytes | bytearray, size: int) -> np.ndarray:
    """The positions of the line feeds in the first `size` bytes.

    It searches for one at a time while the lines are long, and compares all bytes with NumPy once they turn
    out to be short. Memory: 1 MB, and a few times the result.
    """
    found: list[int] = []
    at = 0
    while len(found) < _FIRST_SEARCHES + at // _SHORT_LINE:
        if (place := data.find(b"\n", at, size)) < 0:
            return np.array(found, np.int64)
        found.append(place)
        at = place + 1
    codes = np.frombuffer(data, np.uint8, size)
    rest = (np.flatnonzero(codes[start : start + _BLOCK] == 10) + start for start in range(at, size, _BLOCK))
    return np.concatenate([found, *rest])
