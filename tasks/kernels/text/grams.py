"""Hashes word n-grams, and searches texts for known ones. Memory: only the results."""

import numpy as np
from numpy.typing import NDArray

from ..numba_internals import helper, kernel
from .words import BASE, Hashes, Offsets

SHORTEST, LONGEST = 8, 13


@helper
def extend_hash(gram: np.uint64, word: np.uint64) -> np.uint64:
    return ((gram ^ gram >> np.uint64(31)) + word) * BASE


@kernel
def gram_hashes(words: Hashes, starts: Offsets, sizes: Offsets) -> Hashes:
    """The hash of each n-gram, which has `sizes[n]` words from `starts[n]` on."""
    grams = np.zeros(len(starts), np.uint64)
    for n in range(len(starts)):
        for at in range(starts[n], starts[n] + sizes[n]):
            grams[n] = extend_hash(grams[n], words[at])
    return grams


def bloom_filter(prefixes: Hashes) -> NDArray[np.bool_]:
    """A one-hash Bloom filter of the known n-grams' first SHORTEST words. Memory: up to 16 bytes for each."""
    bloom = np.zeros(1 << (8 * len(prefixes)).bit_length(), np.bool_)
    bloom[(prefixes >> np.uint64(32)) & np.uint64(len(bloom) - 1)] = True
    return bloom


@kernel
def first_known(
    words: Hashes, ends: Offsets, bloom: NDArray[np.bool_], known: Hashes, shared: NDArray[np.bool_]
) -> Offsets:
    """For each text, the index in `known` of an n-gram that it contains, or -1.

    It prefers the first n-gram that is not `shared`, and otherwise gives the first. `known` is sorted, and
    `bloom` comes from `bloom_filter`. The words after the last end count as one more text.
    """
    found, start, mask = np.full(len(ends) + 1, -1), 0, np.uint64(len(bloom) - 1)
    for text in range(len(found)):
        end = ends[text] if text < len(ends) else len(words)
        for at in range(start, end - SHORTEST + 1):
            gram = np.uint64(0)
            for size in range(SHORTEST):
                gram = extend_hash(gram, words[at + size])
            if not bloom[gram >> np.uint64(32) & mask]:
                continue
            for after in range(at + SHORTEST, min(at + LONGEST, end) + 1):
                place = np.searchsorted(known[:-1], gram)
                if known[place] == gram and (found[text] < 0 or (shared[found[text]] and not shared[place])):
                    found[text] = place
                gram = extend_hash(gram, words[min(after, end - 1)])
            if found[text] >= 0 and not shared[found[text]]:
                break
        start = end
    return found
