"""Runs fastText's 176-language model over a text, with the library's own results in a fraction of its time.

The model averages a vector for each known word, and for each known sequence of 2 to 4 characters in a word
with `<` and `>` around it. The average then descends a binary tree whose leaves are the languages. The
library spends its time on strings and hash maps, which are plain tables here. Every sum is taken in the
library's order and precision, so that the probabilities are equal to the last bit. Only languages that tie
may come in another order.

Memory: 80 bytes for each byte of the text.
"""

import math

import numpy as np
from numpy.typing import NDArray

from .. import simd
from ..numba_internals import borrowing, helper, kernel
from .words import Bytes, Hashes

WIDTH, BUCKETS, SHORTEST, LONGEST = 16, 2_000_000, 2, 4
WORD_SLOTS = 1 << 15
# Row 0 of the vectors stands for what the model does not know, and row 1 for the end of the text.
UNKNOWN, END_OF_TEXT = 0, 1

Rows = NDArray[np.uint16]
Numbers = NDArray[np.uint32]
Floats = NDArray[np.float32]

_FNV_START, _FNV_PRIME = np.uint32(2166136261), np.uint32(16777619)
_IS_SPACE = np.isin(np.arange(256), list(b" \n\r\t\v\f\0"))
_LABEL_PREFIX = np.frombuffer(b"__label__", np.uint8)
_OPEN, _CLOSE = b"<>"
_OPENS = 1 << 16
_SMOOTHING = 1e-5  # fastText adds it to every probability, and leaves out the languages below it.


@helper
def _extend(value: np.uint32, byte: np.uint8) -> np.uint32:
    """One step of the FNV-1a hash, in which fastText takes bytes as signed."""
    return np.uint32((value ^ np.uint32(np.int8(byte))) * _FNV_PRIME)


@borrowing
def _slot_of(
    data: Bytes, start: int, stop: int, value: np.uint32, slots: Rows, words: Bytes, ends: NDArray[np.int64]
) -> int:
    """Where this word is among the `slots`, or else the empty one where it would be. `value` is its hash."""
    slot = np.int64(value) % WORD_SLOTS
    while slots[slot]:
        first, beyond = ends[np.int64(slots[slot]) - 1], ends[slots[slot]]
        if beyond - first == stop - start and _is_equal(data, start, words, first, stop - start):
            break
        slot = (slot + 1) % WORD_SLOTS
    return int(slot)


@borrowing
def _is_equal(a: Bytes, in_a: int, b: Bytes, in_b: int, length: int) -> bool:
    differs = False
    for n in range(length):
        differs |= a[np.uint64(in_a + n)] != b[np.uint64(in_b + n)]
    return not differs


@kernel
def index_words(words: Bytes, ends: NDArray[np.int64]) -> Rows:
    """A hash table of the rows of the model's words. The word of row n is `words[ends[n - 1] : ends[n]]`."""
    slots = np.zeros(WORD_SLOTS, np.uint16)
    for row in range(1, len(ends)):
        value = _FNV_START
        for at in range(ends[row - 1], ends[row]):
            value = _extend(value, words[at])
        slots[_slot_of(words, ends[row - 1], ends[row], value, slots, words, ends)] = row
    return slots


def index_buckets(known: NDArray[np.int32], first_row: int) -> Hashes:
    """Gives the `known` buckets, in ascending order, the rows from `first_row` on.

    A plain table of rows would not fit the processor's cache. This one has an entry for 32 buckets: a bit for
    each that is known, and above those bits the last row before theirs.
    """
    is_known = np.zeros((BUCKETS // 32 + 1, 32), bool)
    is_known.ravel()[known] = True
    counts = is_known.sum(axis=1, dtype=np.uint64)
    rows_before = np.cumsum(counts) - counts + np.uint64(first_row - 1)
    return rows_before << np.uint64(32) | np.packbits(is_known, bitorder="little").view("<u4")


@kernel
def average_vector(
    text: Bytes, slots: Rows, words: Bytes, ends: NDArray[np.int64], buckets: Hashes, vectors: Floats
) -> Floats:
    """`buckets` comes from `index_buckets`, and `vectors` is flat.

    Separate loops without branches are several times quicker than one that takes a word at a time.
    """
    characters, openings = _list_characters(text, slots, words, ends)
    count = len(characters) - LONGEST
    # `places[n, at]` becomes the bucket of the n + 1 characters from `at` on.
    hashes, places = np.full(count, _FNV_START, np.uint32), np.empty((LONGEST, count), np.uint32)
    for n in range(LONGEST):
        _extend_sequences(hashes, characters[n:], places[n])
        if n:
            _drop_crossings(places[n], places[n - 1], openings[n:])
    rows, found = np.empty(count * (LONGEST - SHORTEST + 2) + 1, np.uint16), np.uint64(0)
    for at in range(count):
        row = np.uint16(openings[at])
        rows[found] = row
        found += np.uint64(row != UNKNOWN)
        for n in range(SHORTEST - 1, LONGEST):
            place = np.uint64(places[n, at])
            entry = buckets[place >> np.uint64(5)]
            # The shift leaves the bits of this bucket and those before it, with this bucket's at the top.
            up_to_place = entry << (np.uint64(63) - (place & np.uint64(31)))
            rows[found] = (entry >> np.uint64(32)) + simd.count_bits(up_to_place)
            found += up_to_place >> np.uint64(63)
    rows[found] = END_OF_TEXT
    return _mean(rows[: found + np.uint64(1)], vectors)


@helper
def _list_characters(
    text: Bytes, slots: Rows, words: Bytes, ends: NDArray[np.int64]
) -> tuple[Numbers, Numbers]:
    """The characters of all words, each word between `<` and `>`, and then LONGEST more for padding.

    For "the ox", they are `<the><ox>`. A character is its UTF-8 as one number, with the first byte lowest.
    The second array marks where words open: at each `<` it has `_OPENS` plus the word's row, and else 0.
    """
    size = 2 * len(text) + 1 + LONGEST
    characters, openings = np.zeros(size, np.uint32), np.zeros(size, np.uint32)
    count, stop = np.uint64(0), 0
    while stop < len(text):
        start, value, all_bits = stop, _FNV_START, 0
        while stop < len(text) and not _IS_SPACE[text[np.uint64(stop)]]:
            byte = text[np.uint64(stop)]
            characters[count + np.uint64(1 + stop - start)] = byte
            value, all_bits, stop = _extend(value, byte), all_bits | byte, stop + 1
        length, stop = stop - start, stop + 1
        if not length or (length >= 9 and _is_equal(text, start, _LABEL_PREFIX, 0, 9)):
            continue
        row = slots[_slot_of(text, start, start + length, value, slots, words, ends)]
        if row == END_OF_TEXT:  # The text spells `</s>`.
            break
        characters[count], openings[count] = _OPEN, _OPENS | row
        if all_bits < 0x80:
            count += np.uint64(length)
        else:
            shift = 0
            for at in range(start, start + length):
                byte = text[np.uint64(at)]
                goes_on = byte & 0xC0 == 0x80
                count, shift = count + np.uint64(not goes_on), (shift + 8) * goes_on
                characters[count] = characters[count] * goes_on | np.int64(byte) << shift
        characters[count + np.uint64(1)] = _CLOSE
        count += np.uint64(2)
    end = np.int64(count) + LONGEST
    openings[count:end] = _OPENS
    return characters[:end], openings[:end]


@helper
def _extend_sequences(hashes: Numbers, characters: Numbers, places: Numbers) -> None:
    """Adds a character to each sequence, and stores the bucket of the result in `places`."""
    for at in range(len(hashes)):
        value = hashes[at]
        for shift in range(0, 32, 8):
            byte = np.uint8(characters[at] >> shift)
            value = _extend(value, byte) if byte else value
        hashes[at] = value
    for at in range(len(hashes)):
        places[at] = np.uint32(hashes[at] % np.uint32(BUCKETS))


@helper
def _drop_crossings(places: Numbers, shorter: Numbers, openings: Numbers) -> None:
    """A sequence that has run into the next word gets the place BUCKETS, which is never known."""
    for at in range(len(places)):
        places[at] = BUCKETS if (openings[at] != 0) | (shorter[at] == BUCKETS) else places[at]


@helper
def _mean(rows: Rows, vectors: Floats) -> Floats:
    total = np.zeros(WIDTH, np.float32)
    table, in_fours = vectors.reshape(-1, WIDTH), len(rows) - len(rows) % 4
    # Adding four rows at a time saves loads and stores of the total, and keeps the order of the additions.
    for at in range(0, in_fours, 4):
        a, b, c, d = rows[at], rows[at + 1], rows[at + 2], rows[at + 3]
        for n in range(WIDTH):
            total[n] = total[n] + table[a, n] + table[b, n] + table[c, n] + table[d, n]
    for row in rows[in_fours:]:
        for n in range(WIDTH):
            total[n] += table[row, n]
    return total * np.float32(1 / len(rows))


@helper
def _log(probability: np.float32) -> np.float32:
    return np.float32(math.log(np.float64(probability) + _SMOOTHING))


@kernel
def likeliest(
    average: Floats, weights: Floats, children: NDArray[np.int64], most: int
) -> tuple[Rows, Floats]:
    """The numbers of the `most` likeliest languages and their probabilities, best first.

    The first nodes of the tree are the languages. Each later one has a row of `children` and of `weights`.
    """
    languages, least = len(children) + 1, _log(np.float32(0))
    scores = np.full(2 * languages - 1, -np.inf, np.float32)
    scores[-1] = 0
    for node in range(len(children) - 1, -1, -1):
        score = scores[languages + node]
        if score >= least:
            product = np.float32(0)
            for n in range(WIDTH):
                product += weights[node, n] * average[n]
            right = np.float32(1 / np.float64(np.float32(1) + np.exp(-product)))
            scores[children[node, 0]] = score + _log(np.float32(1 - np.float64(right)))
            scores[children[node, 1]] = score + _log(right)
    # An insertion sort keeps the best so far. The extra item receives the language that drops out.
    best, count = np.empty(most + 1, np.uint16), 0
    for language in range(languages):
        if scores[language] >= least:
            place = count
            while place and scores[best[place - 1]] < scores[language]:
                best[place], place = best[place - 1], place - 1
            best[place], count = language, min(count + 1, most)
    probabilities = np.empty(count, np.float32)
    for place in range(count):
        probabilities[place] = min(np.exp(scores[best[place]]), np.float32(1))
    return best[:count], probabilities
