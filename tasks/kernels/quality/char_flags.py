"""A table of bit flags for each code point, such as LETTER or SPACE, which the quality kernels look up."""

import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ..numba_internals import borrowing
from ..text.characters import ALONE, KIND_BITS, tables

Codes = NDArray[np.uint32]
Flags = NDArray[np.uint16]

SPACE, BREAK, LETTER, LOWER, UPPER, DIGIT, PUNCTUATION, TERMINAL = (1 << bit for bit in range(8))
# UNSPACED marks the scripts without spaces. An EDGE is split off either end of a word, an ICON is a symbol
# such as an emoji, and a TRAILING character may follow the mark that ends a sentence.
UNSPACED, QUOTE, EDGE, ICON, CURRENCY, TRAILING = (1 << bit for bit in range(8, 14))

# Higher code points are Han or not text, so they share this one's flags.
_LAST = 0x20000
_BLOCK = 16
_BY_CATEGORY = {
    **dict.fromkeys(("Lo", "Lm"), LETTER | LOWER | UPPER),
    **dict.fromkeys(("Lu", "Lt"), LETTER | UPPER),
    **dict.fromkeys(("Pc", "Pd", "Ps", "Pe", "Pi", "Pf", "Po"), PUNCTUATION),
    "Ll": LETTER | LOWER,
    "Mn": LOWER,
    "Mc": LOWER,
    "Nd": DIGIT,
    "So": ICON | EDGE,
    "Sc": CURRENCY,
    "Zs": SPACE,
}
_BY_CHARACTER = {
    SPACE: "\t\x1f",
    SPACE | BREAK: "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029",
    PUNCTUATION: "$+<=>^`|~´►━～" + "".join(map(chr, [*range(9), *range(14, 28), *range(127, 160)])),
    QUOTE | EDGE: "'\"“”„‘’‚`´«»「」『』（）〔〕【】《》〈〉⟦⟧,",
    EDGE: "…:;!?¿¡؟()[]{}<>_#*&。？！，、；：～·।،۔؛٪—–",  # split off either end of a word
}
_TERMINAL_NAMES = ("FULL STOP", "QUESTION MARK", "EXCLAMATION MARK", "DANDA", "INTERROBANG")


@cache
def flag_table() -> Flags:
    """The flags, indexed by code point. Memory: 256 KB."""
    categories = list(map(unicodedata.category, map(chr, range(_LAST + 1))))
    table = np.array([_BY_CATEGORY.get(category, 0) for category in categories], np.uint16)
    for code in np.flatnonzero(table & PUNCTUATION).tolist():
        name = unicodedata.name(chr(code), "")
        if "INVERTED" not in name and any(part in name for part in _TERMINAL_NAMES):
            table[code] |= TERMINAL
            if code > 127:  # the ASCII full stop also ends abbreviations, so the splitter has rules for it
                table[code] |= EDGE
    for flags, characters in _BY_CHARACTER.items():
        table[list(map(ord, characters))] |= flags
    table[tables().folds[: _LAST + 1] & ((1 << KIND_BITS) - 1) == ALONE] |= UNSPACED
    table[0x0F00:0x1000] |= UNSPACED  # Tibetan
    return table


@cache
def flag_table_with(full_stops: str) -> Flags:
    """For other languages: these marks end sentences too, and a quote or a direction mark may follow any."""
    table = flag_table().copy()
    table[list(map(ord, full_stops))] |= PUNCTUATION | TERMINAL | EDGE
    table[list(map(ord, "\"'«»‹›“”‘’\u200e\u200f\u061c\u202c\u2069"))] |= TRAILING
    return table


def code_points(text: str) -> Codes:
    """The array is writable, like those that kernels return, as Numba would recompile for a read-only one."""
    return np.frombuffer(bytearray(text, "utf-32-le", "surrogatepass"), np.uint32)


@borrowing
def flags_at(table: Flags, codes: Codes, at: int) -> int:
    return table[min(codes[np.uint64(at)], np.uint32(_LAST))]


@borrowing
def stripped(table: Flags, codes: Codes, start: int, stop: int) -> tuple[int, int]:
    while start < stop and flags_at(table, codes, start) & SPACE:
        start += 1
    while start < stop and flags_at(table, codes, stop - 1) & SPACE:
        stop -= 1
    return start, stop


@borrowing
def ends_sentence(table: Flags, codes: Codes, start: int, stop: int) -> bool:
    """Whether this line ends a sentence. Quotes may follow the full stop, in French even after a space."""
    while start < stop and flags_at(table, codes, stop - 1) & TRAILING:
        start, stop = stripped(table, codes, start, stop - 1)
    return start < stop and flags_at(table, codes, stop - 1) & TERMINAL != 0


@borrowing
def _is_printable_ascii(codes: Codes, start: int) -> bool:
    """Checks the _BLOCK characters from `start` on at once, with vector instructions."""
    is_other = False
    for n in range(_BLOCK):
        is_other |= bool(np.uint32(codes[np.uint64(start + n)] - 32) >= np.uint32(95))
    return not is_other


@borrowing
def next_line_feed(codes: Codes, start: int) -> int:
    """The position of the first line feed from `start` on, or the length of the text if there is none."""
    while start + _BLOCK <= len(codes):
        is_here = False
        for n in range(_BLOCK):
            is_here |= codes[np.uint64(start + n)] == np.uint32(10)
        if is_here:
            break
        start += _BLOCK
    while start < len(codes) and codes[np.uint64(start)] != 10:
        start += 1
    return start


@borrowing
def line_end(table: Flags, codes: Codes, start: int) -> tuple[int, int]:
    """Where the line stops and where the next starts, by the rules of `str.splitlines`."""
    while start < len(codes) and not flags_at(table, codes, start) & BREAK:
        start += 1
        while start + _BLOCK <= len(codes) and _is_printable_ascii(codes, start):
            start += _BLOCK
        for _ in range(min(_BLOCK, len(codes) - start)):
            if flags_at(table, codes, start) & BREAK:
                break
            start += 1
    return start, start + 1 + (start + 1 < len(codes) and codes[start] == 13 and codes[start + 1] == 10)
