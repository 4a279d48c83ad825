"""The one definition of words: after NFKC and case folding, runs of letters, digits and marks,
and in scripts written without spaces, each character.

A batch of texts is `data`, their UTF-8 back to back, and `offsets`: text i is data[offsets[i]:offsets[i+1]].
`compose` settles the few places where normalising depends on a neighbour. After it, a table gives each
character's folded form on its own, so a text can be entered anywhere.

A word's hash starts at 0 and becomes `(hash + code point) * BASE`, modulo 2**64, with each folded character.
Its low bits are not mixed.
"""

import unicodedata
from collections.abc import Iterator

import numpy as np
from numba import njit
from numpy.typing import NDArray

from .characters import ALONE, CLASS_BITS, CODE_POINTS, END, JOINS, KIND_BITS, LETTER, SEVERAL, TAKES, tables

BASE = np.uint64(0x9E3779B97F4A7C15)

# Small enough for a block's hashes to stay in the processor's cache.
_BLOCK_BYTES = 1 << 17
# The squared katakana for "kilometre" is six words in three bytes.
_MOST_WORDS_PER_BYTE = 2
# Where one place needs composing, more tend to follow, and they can share a call.
_SPAN_BYTES = 256
# Sorting a pile of marks takes quadratic time, so one that is taller than any language needs is cut.
_LONGEST_SPAN_BYTES = 1024
_STRIDE_BYTES = 64

_KIND_MASK = (1 << KIND_BITS) - 1
_CLASS_MASK = (1 << CLASS_BITS) - 1

Bytes = NDArray[np.uint8]
Hashes = NDArray[np.uint64]
Offsets = NDArray[np.int64]


def word_hashes(data: Bytes, offsets: Offsets) -> tuple[Hashes, Offsets]:
    """The hash of every word, and offsets into the hashes by text. Peaks at 16 bytes a word."""
    hashes, word_offsets, count = [np.empty(0, np.uint64)], [np.zeros(1, np.int64)], 0
    for block, ends in word_blocks(data, offsets):
        hashes.append(block)
        word_offsets.append(ends + count)
        count += len(block)
    return np.concatenate(hashes), np.concatenate(word_offsets)


def word_blocks(data: Bytes, offsets: Offsets) -> Iterator[tuple[Hashes, Offsets]]:
    """Word hashes a block at a time, each with the places in it at which texts end.

    Words after the last end belong to a text that goes on in the next block. Needs a few MB,
    and a copy of the batch if `compose` changes it.
    """
    data, offsets = compose(data, offsets)
    folds, expansions, _ = tables()
    scratch = np.empty((_BLOCK_BYTES + 8) * _MOST_WORDS_PER_BYTE, np.uint64)
    unfinished = np.zeros(2, np.uint64)
    position, ends = int(offsets[0]), offsets[1:]
    while len(ends):
        stop = position + _BLOCK_BYTES
        word_ends = np.empty(np.searchsorted(ends, stop, "right"), np.int64)
        position, count = _hash_words(
            data, position, stop, ends, folds, expansions, unfinished, scratch, word_ends
        )
        ends = ends[len(word_ends) :]
        yield scratch[:count].copy(), word_ends


def compose(data: Bytes, offsets: Offsets) -> tuple[Bytes, Offsets]:
    """An equivalent batch, in which NFKC of each character in turn is NFKC of the text."""
    data, offsets = _frozen(data, np.uint8), _frozen(offsets, np.int64)
    if not len(offsets) or offsets[0] < 0 or offsets[-1] > len(data) or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"Expected one offset more than texts, ascending, from 0 to at most {len(data)}.")

    contexts = tables().contexts
    composed, source = bytearray(), data.data
    growth = np.zeros(len(offsets), np.int64)
    text, copied = 0, int(offsets[0])
    while True:
        text, start, stop = _next_span(data, offsets, text, copied, contexts)
        if start == stop:
            break
        span = str(source[start:stop], "utf-8", "surrogatepass")
        normal = unicodedata.normalize("NFKC", span).encode("utf-8", "surrogatepass")
        composed += source[copied:start]
        composed += normal
        growth[text + 1] += len(normal) - (stop - start)
        copied = stop
    if not composed:
        return data, offsets
    composed += source[copied : offsets[-1]]
    return _frozen(composed, np.uint8), _frozen(offsets - offsets[0] + growth.cumsum(), np.int64)


def _frozen(values: np.ndarray | bytearray, dtype: type) -> np.ndarray:
    """Numba compiles anew for each layout and for writable arrays, so the kernels get only one kind."""
    view = np.require(values, dtype, ["C", "A"]).view()
    view.flags.writeable = False
    return view


@njit(cache=True, nogil=True)
def _decode(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """The code point at `position` and the position after it. Stays in bounds whatever the bytes are."""
    at = np.uint64(position)
    lead = np.int64(data[at])
    if lead < 0x80:
        return lead, position + 1
    if lead < 0xC0 or position + 2 > end:
        return 0, position + 1
    code = (lead & 0x1F) << 6 | data[at + np.uint64(1)] & 0x3F
    if lead < 0xE0:
        return code, position + 2
    if position + 3 > end:
        return 0, end
    code = code << 6 | data[at + np.uint64(2)] & 0x3F
    if lead < 0xF0:
        return code, position + 3
    if position + 4 > end:
        return 0, end
    code = (code & 0x7FFF) << 6 | data[at + np.uint64(3)] & 0x3F
    return min(code, CODE_POINTS - 1), position + 4


@njit(cache=True, nogil=True)
def _next_span(
    data: Bytes, offsets: Offsets, text: int, position: int, contexts: NDArray[np.uint32]
) -> tuple[int, int, int]:
    """The text, start and stop of the next bytes that may compose or be reordered; empty if none do."""
    while text + 1 < len(offsets):
        end = offsets[text + 1]
        start, last_class, takes = position, 0, False
        while position < end:
            stop = min(position + _STRIDE_BYTES, end)
            bits = np.uint8(0)
            for at in range(np.uint64(position), np.uint64(stop)):
                bits = np.uint8(bits | data[at])
            if bits < 0x80:
                position = stop - 1
            while position < stop:
                code, after = _decode(data, position, end)
                context = contexts[np.uint64(code)]
                first_class = context & _CLASS_MASK
                if not context & (JOINS | _CLASS_MASK):
                    start = position
                elif 0 < first_class < last_class or (takes and context & JOINS):
                    return text, start, _span_stop(data, position, end, contexts)
                takes = (context & TAKES != 0) | (takes & (first_class != 0))
                last_class = context >> CLASS_BITS & _CLASS_MASK
                position = after
        text += 1
    return text, position, position


@njit(cache=True, nogil=True)
def _span_stop(data: Bytes, start: int, end: int, contexts: NDArray[np.uint32]) -> int:
    """A place well after `start` whose character depends on nothing before it."""
    position = start
    while position < min(start + _LONGEST_SPAN_BYTES, end):
        code, after = _decode(data, position, end)
        if position >= start + _SPAN_BYTES and not contexts[code] & (JOINS | _CLASS_MASK):
            break
        position = after
    return position


@njit(cache=True, nogil=True)
def _take(
    fold: int, word: np.uint64, inside: np.uint64, hashes: Hashes, count: np.uint64
) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Adds a letter to the word, or ends the word. No branch: a processor cannot guess where words end."""
    letter = np.uint64(fold & LETTER)
    hashes[count] = word
    word = (word + np.uint64(fold >> KIND_BITS)) * (BASE * letter)
    return word, letter, count + (inside & ~letter)


@njit(cache=True, nogil=True)
def _hash_words(
    data: Bytes,
    position: int,
    stop: int,
    ends: Offsets,
    folds: NDArray[np.uint32],
    expansions: NDArray[np.uint32],
    unfinished: Hashes,
    hashes: Hashes,
    word_ends: Offsets,
) -> tuple[int, int]:
    """Hashes the characters that start before `stop`. Returns the next position and the count of words."""
    word, inside, count = unfinished[0], unfinished[1], np.uint64(0)
    for text in range(min(len(word_ends) + 1, len(ends))):
        end = ends[text]
        limit = min(end, stop)
        while position < limit:
            lead = data[np.uint64(position)]
            if lead < 0x80:
                word, inside, count = _take(folds[lead], word, inside, hashes, count)
                position += 1
                continue
            code, position = _decode(data, position, end)
            fold, place = folds[np.uint64(code)], -1
            if fold & _KIND_MASK == SEVERAL:
                place = np.int64(fold >> KIND_BITS)
                fold = expansions[place]
            while fold != END:
                word, inside, count = _take(fold, word, inside, hashes, count)
                if fold & ALONE:
                    hashes[count] = np.uint64(fold >> KIND_BITS) * BASE
                    count += np.uint64(1)
                if place < 0:
                    break
                place += 1
                fold = expansions[place]
        if text < len(word_ends):
            word, inside, count = _take(folds[0], word, inside, hashes, count)
            word_ends[text] = count
    unfinished[0], unfinished[1] = word, inside
    return position, np.int64(count)
