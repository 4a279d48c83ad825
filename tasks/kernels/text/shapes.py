"""A prefilter for `pii`: finds the byte patterns ("shapes") that addresses and secret keys contain.

Its loops have no branches, so they run on vectors. Memory: a byte for each byte of the text.
"""

import numpy as np

from ..numba_internals import borrowing, kernel
from .words import Bytes

AT_SIGN, BACKSLASH, LONG_RUN, DOTTED_NUMBERS, HEX_GROUP, RULE, URL, MARKER = (1 << bit for bit in range(8))
LONG = 20

_DIGIT, _HEX, _IN_RUN, _DOT, _COLON, _DASH, _SLASH = (1 << bit for bit in range(7))


@borrowing
def _kind(byte: np.uint8) -> np.uint8:
    """The flags of a byte. A lookup table would keep the loop around this from running on vectors."""
    place = np.uint8((byte | 32) - ord("a"))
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


@kernel
def shapes_in(text: Bytes, markers: Bytes) -> int:
    """The flags of the shapes that the text has. `markers` has a row of three bytes for each MARKER.

    A LONG_RUN is LONG letters, digits and `_/+-`. DOTTED_NUMBERS is the middle of `1.23.4`, HEX_GROUP is as
    in `2001:d`, RULE is five dashes, and URL is `://`.
    """
    kinds, found = np.zeros(len(text) + LONG, np.uint8), np.uint8(0)
    for at in range(len(text)):
        byte = text[at]
        kinds[at] = _kind(byte)
        found = np.uint8(found | AT_SIGN * (byte == ord("@")) | BACKSLASH * (byte == ord("\\")))
    for at in range(len(text)):
        shared = kinds[at]
        for n in range(1, LONG):
            shared = np.uint8(shared & kinds[np.uint64(at + n)])
        found = np.uint8(found | LONG_RUN * (shared & _IN_RUN != 0))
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
