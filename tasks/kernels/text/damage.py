"""A prefilter for `clean`: finds the bytes without which a text needs no cleaning.

Its loop has no branches, so it runs on vectors. Memory: nothing is allocated.
"""

import numpy as np

from ..numba_internals import kernel
from .words import Bytes, is_in

CONTROL, MOJIBAKE = 1, 2
PADDING = b"  "


@kernel
def possible_damage(text: Bytes) -> int:
    """The flags of what a text may have. The text is in UTF-8, and ends with PADDING.

    CONTROL stands for a byte-order mark, or a control character other than tab, line feed, form feed and
    carriage return. MOJIBAKE stands for two characters in a row that are not ASCII, for `Â` or `Ã`, or for
    a control character that is not ASCII.
    """
    found = np.uint8(0)
    for at in range(len(text) - 2):  # The last two bytes are the padding.
        first, second, third = text[at], text[at + 1], text[at + 2]
        is_spacing = is_in(first, 9, 10) | is_in(first, 12, 13)
        is_ascii_control = (is_in(first, 0, 31) & ~is_spacing) | is_in(first, 127, 127)
        is_other_control = is_in(first, 0xC2, 0xC2) & is_in(second, 0x80, 0x9F)
        is_mark = is_in(first, 0xEF, 0xEF) & is_in(second, 0xBB, 0xBB) & is_in(third, 0xBF, 0xBF)
        is_pair = is_in(first, 0x80, 0xBF) & is_in(second, 0xC0, 0xFF)
        is_lone_suspect = is_in(first, 0xC3, 0xC3) & is_in(second, 0x82, 0x83)
        found = np.uint8(
            found
            | CONTROL * (is_ascii_control | is_other_control | is_mark)
            | MOJIBAKE * (is_pair | is_lone_suspect | is_other_control)
        )
    return int(found)
