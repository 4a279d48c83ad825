"""Lookup tables by code point for the word kernels, built from Python's Unicode data."""

from functools import cache, partial
from typing import NamedTuple
from unicodedata import category, combining, normalize

import numpy as np
from numpy.typing import NDArray

CODE_POINTS = 0x110000

# A fold is a character after NFKC and case folding, stored as `code point << KIND_BITS | kind`. A GAP lies
# between words, a LETTER is part of one, and an ALONE is a whole word. A character that becomes SEVERAL has
# an index into `expansions` instead of a code point; the folds of its parts run from there up to an END.
GAP, LETTER, ALONE, SEVERAL = range(4)
KIND_BITS = 2
END = SEVERAL

# A context holds the combining classes of the first and the last part of a decomposed character, and two
# flags: TAKES if it may compose with a later character, and JOINS if it may compose with an earlier one.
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
# Only these ranges are looked up, to save time. The rest is unassigned, private, or Han that never changes.
_LOOKED_UP = ((0, 0x3400), (0xA000, 0x20000), (0x2F800, 0x30000), (0xE0000, 0xE1000))


class Tables(NamedTuple):
    folds: NDArray[np.uint32]
    expansions: NDArray[np.uint32]
    contexts: NDArray[np.uint32]


def tables(symbols: bool = False) -> Tables:
    """Folds and contexts are indexed by code point. Memory: 9 MB, most of which is never touched.

    With `symbols`, each punctuation mark and symbol is a word, rather than a gap between words.
    """
    return _tables(symbols)


@cache
def _tables(symbols: bool) -> Tables:
    codes = np.concatenate([np.arange(*limits, dtype=np.uint32) for limits in _LOOKED_UP])
    characters = "".join(map(chr, codes.tolist()))
    kind_of = dict.fromkeys("LNM", LETTER) | dict.fromkeys("PS", ALONE if symbols else GAP)
    kinds = np.fromiter((kind_of.get(category(c)[0], GAP) for c in characters), np.uint32, len(codes))
    decomposed = {
        c: parts
        for c, parts in zip(characters, map(partial(normalize, "NFKD"), characters), strict=True)
        if parts != c or c.casefold() != c or combining(c)
    }
    normal = {c: normalize("NFKC", c) for c in decomposed}
    folds, expansions = _folds(codes[kinds != GAP], kinds[kinds != GAP], normal)
    return Tables(folds, expansions, _contexts(decomposed, normal))


def _folds(
    codes: NDArray[np.uint32], kinds: NDArray[np.uint32], normal: dict[str, str]
) -> tuple[NDArray[np.uint32], ...]:
    folds = np.zeros(CODE_POINTS, np.uint32)
    folds[codes] = codes << KIND_BITS | kinds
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
