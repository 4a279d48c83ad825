"""Splits texts into words and hashes them. After NFKC and case folding, a word is a run of letters, digits
and marks, or a single character in scripts that are written without spaces. With `symbols`, each punctuation
mark and symbol is a word too.

A batch of texts is `data`, their UTF-8 back to back, and `offsets`: text i is data[offsets[i]:offsets[i+1]].
A first pass finds the few places where normalising depends on a neighbour, and has Python normalise those.
After that, a table folds each character independently, so a text can be cut into blocks anywhere.

A word's hash starts at 0 and becomes `(hash + code point) * BASE`, modulo 2**64, with each folded character.
Its low bits are not mixed.

The bytes must be valid UTF-8, except that they may hold surrogates. Other bytes are never read out of bounds,
but they give unspecified words or a UnicodeDecodeError.
"""

import unicodedata
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .. import simd
from ..numba_internals import borrowing, kernel
from .characters import (
    ALONE,
    CLASS_BITS,
    CODE_POINTS,
    END,
    GAP,
    JOINS,
    KIND_BITS,
    LETTER,
    SEVERAL,
    TAKES,
    tables,
)

BASE = np.uint64(0x9E3779B97F4A7C15)

# Small enough for a block's hashes to stay in the processor's cache.
_BLOCK_BYTES = 1 << 17
# Sorting combining marks takes quadratic time, so a run far longer than any language needs is cut up.
_CLUSTER_BYTES = 1024
# Ranges this close together are normalised in one call.
_NEAR_BYTES = 64
# A block may extend to the end of a cluster, and 3 bytes can be 6 words (the squared katakana "kilometre").
BLOCK_WORDS = 2 * (_BLOCK_BYTES + 2 * _CLUSTER_BYTES)

_KIND_MASK = (1 << KIND_BITS) - 1
_CLASS_MASK = (1 << CLASS_BITS) - 1
_DEPENDS = JOINS | _CLASS_MASK  # A character with any of these bits may combine with the one before it.

# A word's hash is also the sum of its code points times _INVERSE_POWERS, all times BASE to the power of its
# length. The terms of that sum are independent, so vector instructions can compute them at once.
_INVERSE_POWERS = np.array([pow(int(BASE), -n, 2**64) for n in range(simd.SUMMED)], np.uint64)
_POWERS = np.array([pow(int(BASE), n, 2**64) for n in range(simd.SUMMED + 1)], np.uint64)
LOWER_CASE = 0x20  # Setting this bit folds an ASCII letter, and leaves a digit as it is.

Bytes = NDArray[np.uint8]
Hashes = NDArray[np.uint64]
Offsets = NDArray[np.int64]


def word_hashes(data: Bytes, offsets: Offsets, symbols: bool = False) -> tuple[Hashes, Offsets]:
    """The hash of every word, and each text's offset into the hashes. Memory: 16 bytes a word at the peak."""
    hashes, word_offsets, count = [np.empty(0, np.uint64)], [np.zeros(1, np.int64)], 0
    for block, ends in word_blocks(data, offsets, symbols=symbols):
        hashes.append(block.copy())
        word_offsets.append(ends + count)
        count += len(block)
    return np.concatenate(hashes), np.concatenate(word_offsets)


def last_words(data: Bytes, offsets: Offsets, count: int, symbols: bool = False) -> Hashes:
    """A row with the hashes of each text's last `count` words. A shorter text's row starts with zeros."""
    rows: list[Hashes] = [np.zeros((0, count), np.uint64)]
    for hashes, ends in word_blocks(data, offsets, count, symbols):
        places = ends[:, None] + np.arange(-count, 0)
        in_text = places >= np.append(0, ends)[:-1, None]
        rows.append(np.zeros(places.shape, np.uint64))
        rows[-1][in_text] = hashes[places[in_text]]
    return np.concatenate(rows)


def word_blocks(
    data: Bytes, offsets: Offsets, overlap: int = 0, symbols: bool = False
) -> Iterator[tuple[Hashes, Offsets]]:
    """Yields at most BLOCK_WORDS new word hashes at a time, with the indices at which texts end among them.

    Words after the last end belong to an unfinished text, and the next block repeats the last `overlap` of
    them. Each block overwrites the one before. Memory: a few MB, however long a text is.
    """
    folds, expansions, _ = tables(symbols)
    hashes = np.empty(overlap + BLOCK_WORDS, np.uint64)
    unfinished, count = np.zeros(2, np.uint64), 0
    for block, ends in _composed_blocks(data, offsets):
        count = _hash_words(block, ends, folds, expansions, unfinished, hashes, count)
        carried = hashes[max(ends[-1] if len(ends) else 0, count - overlap) : count].copy()
        yield hashes[:count], ends
        count = len(carried)
        hashes[:count] = carried


def checked(data: Bytes, offsets: Offsets) -> tuple[Bytes, Offsets]:
    """Validates a batch and converts it to the kernels' types, since the kernels do not check bounds."""
    data, offsets = _read_only(data, np.uint8), _read_only(offsets, np.int64)
    if not len(offsets) or offsets[0] < 0 or offsets[-1] > len(data) or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"Expected one more offset than texts, in ascending order from 0 to {len(data)}.")
    return data, offsets


def _composed_blocks(data: Bytes, offsets: Offsets) -> Iterator[tuple[Bytes, Offsets]]:
    """Yields blocks that can be normalised one character at a time, and where texts end in them."""
    data, offsets = checked(data, offsets)
    ranges = np.empty((_BLOCK_BYTES, 2), np.int64)
    start, ends = int(offsets[0]), offsets[1:]
    while len(ends):
        stop, found = _find_ranges(data, start, ends, tables().contexts, ranges)
        texts = ends.searchsorted(stop, "right")
        block = data[start:stop], ends[:texts] - start
        yield _normalised(*block, ranges[:found] - start) if found else block
        start, ends = stop, ends[texts:]


def _normalised(data: Bytes, ends: Offsets, ranges: NDArray[np.int64]) -> tuple[Bytes, Offsets]:
    """Applies NFKC to these ranges of a block. Returns the new block, and where texts end in it."""
    source, result = data.tobytes(), bytearray()
    copied, growth = 0, [0]
    for start, stop in ranges.tolist():
        text = source[start:stop].decode("utf-8", "surrogatepass")
        result += source[copied:start]
        result += unicodedata.normalize("NFKC", text).encode("utf-8", "surrogatepass")
        copied = stop
        growth.append(len(result) - stop)
    result += source[copied:]
    return _read_only(result, np.uint8), ends + np.array(growth)[ranges[:, 1].searchsorted(ends, "right")]


def _read_only(values: np.ndarray | bytearray, dtype: type) -> np.ndarray:
    """Numba recompiles for each memory layout and for writable arrays, so the kernels get only one kind."""
    view: np.ndarray = np.require(values, dtype, ["C", "A"]).view()
    view.flags.writeable = False
    return view


@borrowing
def is_in(byte: np.uint8, low: int, high: int) -> np.bool_:
    """Whether `low <= byte <= high`, computed in eight bits.

    Numba would otherwise widen the byte to 64 bits, and a vector would hold an eighth as many bytes.
    """
    return np.uint8(byte - low) <= np.uint8(high - low)


@borrowing
def _decode(data: Bytes, position: int, end: int) -> tuple[int, int]:
    """The code point at `position` and the position after it. Stays in bounds whatever the bytes are."""
    at = np.uint64(position)
    lead = int(np.int64(data[at]))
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


@borrowing
def _last_independent(data: Bytes, position: int, limit: int, contexts: NDArray[np.uint32]) -> int:
    """Skips the characters that cannot depend on the one before, and returns where the last of them starts.

    The first byte settles it for all characters below the combining marks at U+0300 (bytes below 0xCC), and
    for Han from U+4000 to U+9FFF (0xE4 to 0xE9). Only the others are decoded and looked up.
    """
    start, others = position, np.uint64(0)
    while not others and position + simd.WIDTH + 4 <= limit:
        others = simd.between(data, position, 0xCC, 0xE3) | simd.between(data, position, 0xEA, 0xFF)
        while others:
            code, _ = _decode(data, position + simd.lowest_bit(others), limit)
            if contexts[np.uint64(code)] & _DEPENDS:
                break
            others &= others - np.uint64(1)
        position += simd.lowest_bit(others)
    position = max(start, position - 1)
    while position > start and data[np.uint64(position)] & 0xC0 == 0x80:
        position -= 1
    return position


@kernel
def _find_ranges(
    data: Bytes, position: int, ends: Offsets, contexts: NDArray[np.uint32], ranges: NDArray[np.int64]
) -> tuple[int, int]:
    """Lists the ranges of one block that NFKC may compose or reorder. Returns the block's end and the count.

    A cluster is a character and those after it that may depend on it. Blocks and ranges hold whole clusters.
    """
    stop, count = position + _BLOCK_BYTES, 0
    for end in ends:
        if position >= stop:
            break
        cluster = barrier = position
        last_class, takes, changes = 0, False, False
        while position < end:
            lead = data[np.uint64(position)]
            if lead < 0x80 or 0xE4 <= lead <= 0xE9:
                # Of these characters, only the last can combine with what follows.
                position = _last_independent(data, position, min(end, stop), contexts)
            code, after = _decode(data, position, end)
            context = int(np.int64(contexts[np.uint64(code)]))
            first_class = context & _CLASS_MASK
            depends = context & _DEPENDS
            if not depends or position - cluster >= _CLUSTER_BYTES:
                if position >= stop:
                    return position, count
                cluster, takes, changes = position, False, False
                if depends:
                    barrier = position
            elif changes or 0 < first_class < last_class or (takes and context & JOINS):
                if not count or ranges[count - 1, 1] <= max(barrier, cluster - _NEAR_BYTES):
                    ranges[count, 0] = cluster
                    count += 1
                ranges[count - 1, 1] = after
                changes = True
            takes |= context & TAKES != 0
            last_class = context >> CLASS_BITS & _CLASS_MASK
            position = after
    return position, count


@borrowing
def _add_fold(
    fold: int, word: np.uint64, inside: np.uint64, hashes: Hashes, count: np.uint64
) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Adds a letter to the word, or ends the word. Branch-free, as a CPU cannot predict where words end."""
    letter = np.uint64(fold & LETTER)
    hashes[count] = word
    word = (word + np.uint64(fold >> KIND_BITS)) * (BASE * letter)
    return word, letter, count + (inside & ~letter)


@borrowing
def _hash_ascii_words(
    data: Bytes, position: int, end: int, hashes: Hashes, count: np.uint64
) -> tuple[int, np.uint64]:
    """Hashes whole words of ASCII, finding their borders 64 bytes at a time. `position` is not inside a word.

    It stops before a word that may go on with other characters, and near the `end`. Returns the new position
    and count.
    """
    one = np.uint64(1)
    while position + simd.WIDTH + simd.SUMMED <= end:
        others = simd.between(data, position, 0x80, 0xFF)
        letters = simd.between(data, position, 0x61, 0x7A) | simd.between(data, position, 0x41, 0x5A)
        letters |= simd.between(data, position, 0x30, 0x39)
        before_others = (others - one) & ~others  # the bytes before the first that is not ASCII
        starts = letters & ~(letters << one) & before_others
        stops = ~letters & (letters << one) & before_others
        while stops:
            start, stop = position + simd.lowest_bit(starts), position + simd.lowest_bit(stops)
            starts, stops = starts & (starts - one), stops & (stops - one)
            if stop - start <= simd.SUMMED:
                word = simd.weighted_sum(data, start, stop - start, LOWER_CASE, _INVERSE_POWERS)
                word *= _POWERS[np.uint64(stop - start)]
            else:
                word = np.uint64(0)
                for at in range(start, stop):
                    word = (word + np.uint64(data[np.uint64(at)] | LOWER_CASE)) * BASE
            hashes[count] = word
            count += one
        # If a start is left over, its word has not ended yet, so the next round begins there.
        done = simd.lowest_bit(starts | others)
        position += done
        if others or not done:
            break
    return position, count


@kernel
def _hash_words(
    data: Bytes,
    ends: Offsets,
    folds: NDArray[np.uint32],
    expansions: NDArray[np.uint32],
    unfinished: Hashes,
    hashes: Hashes,
    first: int,
) -> np.int64:
    """Fills `hashes` from index `first` and returns the new end. Converts `ends` from bytes to word indices.

    If the block stops inside a word, `unfinished` carries that word's state to the next call.
    """
    word, inside, count = unfinished[0], unfinished[1], np.uint64(first)
    position, next_attempt = np.int64(0), np.int64(0)
    symbols_are_words = folds[ord("!")] & ALONE
    for text in range(len(ends) + 1):
        end = ends[text] if text < len(ends) else len(data)
        while position < end:
            lead = data[np.uint64(position)]
            if lead < 0x80 and position >= next_attempt and not (inside or symbols_are_words):
                start = position
                position, count = _hash_ascii_words(data, position, end, hashes, count)
                # If that made little progress, the text has little ASCII here, so the next attempt waits.
                next_attempt = position + (1 if position - start > 2 else simd.WIDTH)
                continue
            if lead < 0x80 and not folds[lead] & ALONE:
                word, inside, count = _add_fold(folds[lead], word, inside, hashes, count)
                position += 1
                continue
            code, position = _decode(data, position, end)
            fold, place = folds[np.uint64(code)], np.int64(-1)
            if fold & _KIND_MASK == ALONE and not inside:  # This is a shortcut for Chinese and Japanese.
                hashes[count] = np.uint64(fold >> KIND_BITS) * BASE
                count += np.uint64(1)
                continue
            if fold & _KIND_MASK == SEVERAL:
                place = np.int64(fold >> KIND_BITS)
                fold = expansions[place]
            while fold != END:
                word, inside, count = _add_fold(fold, word, inside, hashes, count)
                if fold & ALONE:
                    hashes[count] = np.uint64(fold >> KIND_BITS) * BASE
                    count += np.uint64(1)
                if place < 0:
                    break
                place += 1
                fold = expansions[place]
        if text < len(ends):
            word, inside, count = _add_fold(np.uint32(GAP), word, inside, hashes, count)
            ends[text] = count
    unfinished[0], unfinished[1] = word, inside
    return np.int64(count)
