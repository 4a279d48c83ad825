"""A prefilter for `pii`: finds the byte patterns ("shapes") that addresses and secret keys contain.

Its loops run on vectors. Memory: three bytes for each byte of the text.
"""

from collections.abc import Iterable

import numpy as np

from .. import simd
from ..numba_internals import borrowing, kernel
from .words import LOWER_CASE, Bytes

AT_SIGN, BACKSLASH, NAMED_RUN, DOTTED_NUMBERS, HEX_GROUP, RULE, URL, MARKER = (1 << bit for bit in range(8))
LONG, REACH = 20, 32

_DIGIT, _HEX, _IN_RUN, _DOT, _COLON, _DASH, _SLASH = (1 << bit for bit in range(7))
_PADDING = simd.WIDTH + REACH


def outlines(names: Iterable[bytes]) -> Bytes:
    """For `shapes_in`: a row with each name's first two bytes, its last two, and its length.

    A name has from 2 to REACH bytes. Other words with the same outline count as that name, in any case.
    """
    rows = [[*(byte | LOWER_CASE for byte in name[:2] + name[-2:]), len(name)] for name in names]
    return np.array(rows, np.uint8)


@borrowing
def _kind(byte: np.uint8) -> np.uint8:
    """The flags of a byte. A lookup table would keep the loop around this from running on vectors."""
    place = np.uint8((byte | LOWER_CASE) - ord("a"))
    digit, dash, slash = np.uint8(byte - ord("0")) < 10, byte == ord("-"), byte == ord("/")
    in_run = digit | (place < 26) | dash | slash | (byte == ord("_")) | (byte == ord("+"))
    marks = _DOT * (byte == ord(".")) | _COLON * (byte == ord(":")) | _DASH * dash | _SLASH * slash
    return np.uint8(_DIGIT * digit | _HEX * (digit | (place < 6)) | _IN_RUN * in_run | marks)


@borrowing
def _matches(kinds: Bytes, at: int, wanted: tuple[int, ...]) -> bool:
    """Whether each byte from `at` on has any of the kinds that are wanted in its place."""
    found = True
    for n in range(len(wanted)):
        found &= np.uint8(kinds[np.uint64(at + n)] & wanted[n]) != 0
    return found


@borrowing
def _has_name_near_run(lowered: Bytes, runs: Bytes, names: Bytes) -> bool:
    """Whether a name starts in a block that has a run, or that has one within REACH bytes after it."""
    for block in range(0, len(runs) - _PADDING, simd.WIDTH):
        if simd.between(runs, block, 1, 255) | simd.between(runs, block + REACH, 1, 255):
            for name in range(len(names)):
                places, length = ~np.uint64(0), int(np.int64(names[name, 4]))
                for n, offset in enumerate((0, 1, length - 2, length - 1)):
                    places &= simd.between(lowered, block + offset, names[name, n], names[name, n])
                if places:
                    return True
    return False


@kernel
def shapes_in(text: Bytes, markers: Bytes, names: Bytes) -> int:
    """The flags of the shapes that the text has. `markers` has a row of three bytes for each MARKER.

    A NAMED_RUN is LONG letters, digits and `_/+-` that begin at most REACH bytes after the start of one of
    the `names`, which are `outlines`. A run that is merely near a name may count too. DOTTED_NUMBERS is the
    middle of `1.23.4`, HEX_GROUP is as in `2001:d`, RULE is five dashes, and URL is `://`.
    """
    kinds, found = np.zeros(len(text) + LONG, np.uint8), np.uint8(0)
    lowered, runs = np.zeros(len(text) + _PADDING, np.uint8), np.zeros(len(text) + _PADDING, np.uint8)
    for at in range(len(text)):
        byte = text[at]
        kinds[at], lowered[at] = _kind(byte), byte | LOWER_CASE
        found = np.uint8(found | AT_SIGN * (byte == ord("@")) | BACKSLASH * (byte == ord("\\")))
    for at in range(len(text)):
        shared = kinds[at]
        for n in range(1, LONG):
            shared = np.uint8(shared & kinds[np.uint64(at + n)])
        runs[at] = shared & _IN_RUN
    found = np.uint8(found | NAMED_RUN * _has_name_near_run(lowered, runs, names))
    for at in range(len(text)):
        is_dotted = _matches(kinds, at, (_DIGIT, _DOT, _DIGIT)) & (
            _matches(kinds, at + 3, (_DOT, _DIGIT))
            | _matches(kinds, at + 3, (_DIGIT, _DOT, _DIGIT))
            | _matches(kinds, at + 3, (_DIGIT, _DIGIT, _DOT, _DIGIT))
        )
        found = np.uint8(
            found
            | DOTTED_NUMBERS * is_dotted
            | HEX_GROUP * _matches(kinds, at, (_DIGIT, _HEX, _HEX, _HEX, _COLON, _HEX | _COLON))
            | RULE * _matches(kinds, at, (_DASH, _DASH, _DASH, _DASH, _DASH))
            | URL * _matches(kinds, at, (_COLON, _SLASH, _SLASH))
        )
    for marker in range(len(markers)):
        first, second, third = markers[marker, 0], markers[marker, 1], markers[marker, 2]
        for at in range(len(text) - 2):
            is_here = (text[at] == first) & (text[at + 1] == second) & (text[at + 2] == third)
            found = np.uint8(found | MARKER * is_here)
    return int(found)
