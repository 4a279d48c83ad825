"""Measures the repeated lines, paragraphs and n-grams of a text. Memory: under 100 bytes a token or line."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from ..numba_internals import borrowing, helper, kernel
from ..text.grams import extend_hash
from .char_flags import Codes, Flags, next_line_feed, stripped
from .splitting import BASE, START, STOP, Hashes, TokenRows

# Gopher's rules measure the commonest n-gram up to the first size, and all repeats up to the second.
_LONGEST_TOP, _LONGEST = 4, 10
_WEIGHTS = np.frombuffer(hashlib.shake_128(b"lines").digest(8 * 256), "<u8") | np.uint64(1)


@helper
def _new_hash_set(entries: int) -> Hashes:
    size = 16
    while size < 2 * entries:
        size *= 2
    return np.zeros(size, np.uint64)


@borrowing
def _insert(keys: Hashes, key: np.uint64) -> tuple[np.uint64, bool]:
    """Adds a key to an open-addressing hash set. Returns its slot, and whether it was there already."""
    key, mask = key | np.uint64(1), np.uint64(len(keys) - 1)
    slot = ((key ^ key >> np.uint64(29)) * BASE >> np.uint64(32)) & mask
    while keys[slot] and keys[slot] != key:
        slot = (slot + np.uint64(1)) & mask
    known = keys[slot] != 0
    keys[slot] = key
    return slot, known


@borrowing
def _hash(codes: Codes, start: int, stop: int) -> np.uint64:
    """Hashes a range of characters. It takes a weighted sum of each block, since that runs on vectors."""
    value = np.uint64(stop - start)
    for first in range(start, stop, len(_WEIGHTS)):
        total = np.uint64(0)
        for n in range(min(len(_WEIGHTS), stop - first)):
            total += _WEIGHTS[n] * codes[np.uint64(first + n)]
        value = extend_hash(value, total)
    return value


@helper
def _may_repeat(hashes: Hashes) -> NDArray[np.int64]:
    """The places of all pairs of tokens that repeat, and of a few others. Only these need exact counting."""
    bits = 8
    while 1 << bits < 16 * len(hashes):
        bits += 1
    seen, slots = np.zeros(1 << bits, np.uint8), np.empty(max(len(hashes) - 1, 0), np.uint64)
    for at in range(len(slots)):
        slots[at] = extend_hash(hashes[at], hashes[at + 1]) >> np.uint64(64 - bits)
    for slot in slots:
        seen[slot] = seen[slot] << 1 | 1
    places, count = np.empty(len(hashes), np.int64), 0
    for at in range(len(slots)):
        places[np.uint64(count)] = at
        count += seen[slots[at]] > 1
    return places[:count]


@kernel
def repeated_parts(table: Flags, codes: Codes, breaks: int) -> tuple[int, int, int]:
    """Splits at `breaks` or more line feeds. Counts non-blank parts, repeats, and the repeats' characters."""
    feeds = np.uint32(1)
    for place in range(len(codes)):
        feeds = np.uint32(feeds + (codes[place] == np.uint32(10)))
    keys = _new_hash_set(int(feeds))
    parts = repeats = characters = at = 0
    while at < len(codes):
        start, at = at, next_line_feed(codes, at)
        while breaks > 1 and at + 1 < len(codes) and codes[at + 1] != 10:
            at = next_line_feed(codes, at + 1)
        first, last = stripped(table, codes, start, at)
        if first < last:
            parts += 1
            if feeds > 1 and _insert(keys, _hash(codes, start, at))[1]:
                repeats, characters = repeats + 1, characters + at - start
        while at < len(codes) and codes[at] == 10:
            at += 1
    return parts, repeats, characters


@kernel
def repeated_grams(tokens: TokenRows, hashes: Hashes) -> NDArray[np.int64]:
    """Item n counts the characters in all copies of the commonest n-gram (n <= 4) or in repeats (5 to 10).

    An n-gram can only repeat where its first n - 1 tokens do, so each round checks fewer positions.
    """
    count, characters = len(hashes), np.zeros(_LONGEST + 1, np.int64)
    before = np.zeros(count + 1, np.int64)
    for at in range(count):
        before[at + 1] = before[at] + tokens[at, STOP] - tokens[at, START]
    places = _may_repeat(hashes)
    grams, slots, left = hashes[places], np.empty(len(places), np.uint64), len(places)
    for n in range(2, min(count, _LONGEST) + 1):
        while left and places[left - 1] + n > count:
            left -= 1
        if not left and n > _LONGEST_TOP:
            break
        keys = _new_hash_set(left)
        copies = np.zeros(len(keys), np.int32)
        for i in range(left):
            grams[i] = extend_hash(grams[i], hashes[places[i] + n - 1])
            slots[i] = _insert(keys, grams[i])[0]
            copies[slots[i]] += 1
        most, top, kept, skip_to = 1, 0, 0, 0
        seen = np.zeros(len(keys), np.bool_)
        for i in range(left):
            at, slot = places[i], slots[i]
            if copies[slot] == 1:
                continue
            if copies[slot] > most:
                most, top = copies[slot], at
            if at >= skip_to:
                if seen[slot]:
                    characters[n], skip_to = characters[n] + before[at + n] - before[at], at + n
                seen[slot] = True
            places[kept], grams[kept] = at, grams[i]
            kept += 1
        left = kept
        if n <= _LONGEST_TOP:
            characters[n] = (before[top + n] - before[top] + n - 1) * most
    return characters
