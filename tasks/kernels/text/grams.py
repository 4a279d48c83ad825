"""Hashes word n-grams, and searches texts for known ones. Memory: only the results."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ..numba_internals import kernel
from .words import BASE, Hashes, Offsets

SHORTEST, LONGEST = 8, 13


@njit
def extend_hash(gram: np.uint64, word: np.uint64) -> np.uint64:
    return ((gram ^ gram >> np.uint64(31)) + word) * BASE


@kernel
def gram_hashes(words: Hashes, starts: Offsets, sizes: Offsets) -> Hashes:
    grams = np.zeros(len(starts), np.uint64)
    for n in range(len(starts)):
        for at in range(starts[n], starts[n] + sizes[n]):
            grams[n] = extend_hash(grams[n], words[at])
    return grams


def bloom_filter(prefixes: Hashes) -> NDArray[np.bool_]:
    """A one-hash Bloom filter of the known n-grams' first SHORTEST words. Memory: up to 16 bytes for each."""
    sieve = np.zeros(1 << (8 * len(prefixes)).bit_length(), np.bool_)
    sieve[(prefixes >> np.uint64(32)) & np.uint64(len(sieve) - 1)] = True
    return sieve


@kernel
def first_known(
    words: Hashes, ends: Offsets, sieve: NDArray[np.bool_], known: Hashes, shared: NDArray[np.bool_]
) -> Offsets:
    """For each text, the index in `known` of an n-gram that it contains, or -1.

    It is the first that is not `shared`, or else the first. The words after the last end count as a text.
    """
    found, start, mask = np.full(len(ends) + 1, -1), 0, np.uint64(len(sieve) - 1)
    for text in range(len(found)):
        end = ends[text] if text < len(ends) else len(words)
        for at in range(start, end - SHORTEST + 1):
            gram = np.uint64(0)
            for size in range(SHORTEST):
                gram = extend_hash(gram, words[at + size])
            if not sieve[gram >> np.uint64(32) & mask]:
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
