"""What the word kernels need to know of each code point, as tables built from Python's Unicode data."""

from functools import cache, partial
from typing import NamedTuple
from unicodedata import category, combining, normalize

import numpy as np
from numpy.typing import NDArray

CODE_POINTS = 0x110000

# A fold is `value << KIND_BITS | kind`. The value is the folded code point, except that for SEVERAL it is
# a place in `expansions`, where the folds of the parts follow one another up to an END.
GAP, LETTER, ALONE, SEVERAL = range(4)
KIND_BITS = 2
END = SEVERAL

# A context holds the combining classes of the first and the last part of a character, and two flags:
# whether it may compose with something that follows it, and with something before it.
CLASS_BITS = 8
TAKES = 1 << 2 * CLASS_BITS
JOINS = TAKES << 1

# Thai and Lao, Myanmar, Khmer, kana, and Han: written without spaces, so each character is a word.
_UNSPACED = (
    (0x0E00, 0x0F00),
    (0x1000, 0x10A0),
    (0x1780, 0x1800),
    (0x3040, 0x3100),
    (0x3400, 0xA000),
    (0x20000, 0x40000),
)
# The rest is Han that never changes, unassigned or private; asking about it would only cost time.
_VARIED = ((0, 0x3400), (0xA000, 0x20000), (0x2F800, 0x30000), (0xE0000, 0xE1000))


class Tables(NamedTuple):
    folds: NDArray[np.uint32]
    expansions: NDArray[np.uint32]
    contexts: NDArray[np.uint32]


@cache
def tables() -> Tables:
    """Folds and contexts are indexed by code point. Most of their 9 MB is never touched."""
    codes = np.concatenate([np.arange(*span, dtype=np.uint32) for span in _VARIED])
    characters = "".join(map(chr, codes.tolist()))
    in_words = np.fromiter((category(c)[0] in "LNM" for c in characters), bool, len(codes))
    decomposed = {
        c: parts
        for c, parts in zip(characters, map(partial(normalize, "NFKD"), characters), strict=True)
        if parts != c or c.casefold() != c or combining(c)
    }
    normal = {c: normalize("NFKC", c) for c in decomposed}
    folds, expansions = _folds(codes[in_words], normal)
    return Tables(folds, expansions, _contexts(decomposed, normal))


def _folds(letters: NDArray[np.uint32], normal: dict[str, str]) -> tuple[NDArray[np.uint32], ...]:
    folds = np.zeros(CODE_POINTS, np.uint32)
    folds[letters] = letters << KIND_BITS | LETTER
    for start, stop in _UNSPACED:
        folds[start:stop] = np.arange(start, stop) << KIND_BITS | ALONE

    # Text is folded once, so every part is looked up before any entry changes.
    changed = {}
    expansions: list[int] = []
    for character, text in normal.items():
        parts = [folds.item(ord(part)) for part in text.casefold()]
        if len(parts) == 1:
            changed[ord(character)] = parts[0]
        else:
            changed[ord(character)] = len(expansions) << KIND_BITS | SEVERAL
            expansions += [*parts, END]
    folds[list(changed)] = list(changed.values())
    return folds, np.array(expansions, np.uint32)


def _contexts(decomposed: dict[str, str], normal: dict[str, str]) -> NDArray[np.uint32]:
    composites = [parts for c, parts in decomposed.items() if normal[c] == c and len(parts) > 1]
    takers = {normalize("NFC", head) for head in {parts[:-1] for parts in composites}}
    joiners = {parts[-1] for parts in composites}

    found = {}
    for character in {*decomposed, *takers, *joiners}:
        parts = decomposed.get(character, character)
        first, last = combining(parts[0]), combining(parts[-1])
        takes = not takers.isdisjoint(normal.get(character, character))
        joins = not joiners.isdisjoint(parts if first else parts[0])
        found[ord(character)] = first | last << CLASS_BITS | takes * TAKES | joins * JOINS
    contexts = np.zeros(CODE_POINTS, np.uint32)
    contexts[list(found)] = list(found.values())
    return contexts
