"""MinHash signatures of word 5-grams. The share of equal lanes in two estimates their Jaccard similarity.

A shingle is the weighted sum of five word hashes, mixed and cut to an odd 32-bit number. A lane is one hash
function: it multiplies every shingle by its own odd number, modulo 2**32, which permutes the odd numbers. It
keeps the lowest product, so the order of work does not matter, and stores it as 16 mixed bits.
"""

import hashlib
import unicodedata

import numpy as np
from numpy.typing import NDArray

from ..numba_internals import borrowing, kernel
from ..text.words import BLOCK_WORDS, Bytes, Hashes, Offsets, word_blocks

HASHES = 256
SHINGLE_WORDS = 5
MIN_WORDS = 10

# Signatures are comparable only within one version. A newer Python knows more letters.
VERSION = f"1/unicode-{unicodedata.unidata_version}"


def _odd_numbers(name: bytes, dtype: str, count: int) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(name).digest(count * np.dtype(dtype).itemsize), dtype) | 1


WEIGHTS = _odd_numbers(b"weights", "<u8", SHINGLE_WORDS)
MULTIPLIERS = _odd_numbers(b"lanes", "<u4", HASHES)

_HIGHEST = 0xFFFFFFFF
# This many shingles stay in registers during one loop over the lanes.
_GROUP = 8


def sign(data: Bytes, offsets: Offsets, symbols: bool = False) -> NDArray[np.uint16]:
    """Computes each text's signature: HASHES lanes, all zero if and only if it has under MIN_WORDS words.

    Memory: a few MB besides the result, however long a text is.
    """
    signatures = np.zeros((max(len(offsets) - 1, 0), HASHES), np.uint16)
    lowest = np.full(HASHES, _HIGHEST, np.uint32)
    shingles = np.empty(MIN_WORDS + BLOCK_WORDS, np.uint32)
    done = 0
    # The overlap keeps the shingles that cross blocks, and shows that a continued text has MIN_WORDS words.
    # It repeats some shingles, which changes no minimum.
    for hashes, ends in word_blocks(data, offsets, overlap=MIN_WORDS, symbols=symbols):
        _sign_block(hashes, ends, shingles, lowest, signatures[done:])
        done += len(ends)
    return signatures


def sign_words(hashes: Hashes, ends: Offsets) -> NDArray[np.uint16]:
    """As `sign`, for texts that are already split into words. Each text ends at its index in `ends`."""
    signatures = np.zeros((len(ends), HASHES), np.uint16)
    lowest = np.full(HASHES, _HIGHEST, np.uint32)
    _sign_block(hashes, ends, np.empty(len(hashes), np.uint32), lowest, signatures)
    return signatures


def warm() -> None:
    """Builds the tables, and compiles or loads from Numba's cache all that `sign` needs."""
    sign(np.zeros(1, np.uint8), np.arange(2))


@kernel
def _sign_block(
    hashes: Hashes,
    ends: Offsets,
    shingles: NDArray[np.uint32],
    lowest: NDArray[np.uint32],
    signatures: NDArray[np.uint16],
) -> None:
    """Computes the signatures of the texts that end in this block. `lowest` keeps the next text's minima."""
    for place in range(len(hashes) - SHINGLE_WORDS + 1):
        total = np.uint64(0)
        for word in range(SHINGLE_WORDS):
            total += hashes[np.uint64(place + word)] * WEIGHTS[word]
        # Without this, texts made from one template would give shingles with linear relations.
        total = (total ^ total >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
        shingles[place] = total >> np.uint64(32) | np.uint64(1)

    start = np.int64(0)
    for text in range(len(ends) + 1):
        end = ends[text] if text < len(ends) else np.int64(len(hashes))
        if end - start >= MIN_WORDS:
            _update_minima(lowest, shingles, start, end - SHINGLE_WORDS + 1)
            if text < len(ends):
                _store_signature(lowest, signatures, text)
        start = end


@borrowing
def _update_minima(lowest: NDArray[np.uint32], shingles: NDArray[np.uint32], start: int, stop: int) -> None:
    """Lowers each lane to its least product with these shingles. The last one pads the last group."""
    last = stop - 1
    for at in range(start, stop, _GROUP):
        a, b = shingles[at], shingles[min(at + 1, last)]
        c, d = shingles[min(at + 2, last)], shingles[min(at + 3, last)]
        e, f = shingles[min(at + 4, last)], shingles[min(at + 5, last)]
        g, h = shingles[min(at + 6, last)], shingles[min(at + 7, last)]
        for lane in range(HASHES):
            m = MULTIPLIERS[lane]
            # Numba widens products to 64 bits; narrowing each lets the loop use 32-bit vectors.
            lowest[lane] = min(
                lowest[lane],
                min(np.uint32(a * m), np.uint32(b * m), np.uint32(c * m), np.uint32(d * m)),
                min(np.uint32(e * m), np.uint32(f * m), np.uint32(g * m), np.uint32(h * m)),
            )


@borrowing
def _store_signature(lowest: NDArray[np.uint32], signatures: NDArray[np.uint16], text: int) -> None:
    """Writes a text's row, with no lane zero, and resets `lowest` for the next text."""
    for lane in range(HASHES):
        mixed = np.uint32(lowest[lane] * np.uint32(0x9E3779B1))
        mixed = np.uint32(np.uint32(mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B))
        signatures[text, lane] = max(np.uint16(mixed >> 16), np.uint16(1))
        lowest[lane] = _HIGHEST
