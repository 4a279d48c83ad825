"""Hashes of short runs of words, and the search for known ones. Only the results need memory."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from .words import BASE, Hashes, Offsets

SHORTEST, LONGEST = 8, 13


@njit
def _extended(gram: np.uint64, word: np.uint64) -> np.uint64:
    return ((gram ^ gram >> np.uint64(31)) + word) * BASE


@njit(cache=True, nogil=True)
def gram_hashes(words: Hashes, starts: Offsets, sizes: Offsets) -> Hashes:
    grams = np.zeros(len(starts), np.uint64)
    for n in range(len(starts)):
        for at in range(starts[n], starts[n] + sizes[n]):
            grams[n] = _extended(grams[n], words[at])
    return grams


def sieve_of(openings: Hashes) -> NDArray[np.bool_]:
    """Marks the hashes of the known grams' first SHORTEST words, in up to 16 bytes for each."""
    sieve = np.zeros(1 << (8 * len(openings)).bit_length(), np.bool_)
    sieve[(openings >> np.uint64(32)) & np.uint64(len(sieve) - 1)] = True
    return sieve


@njit(cache=True, nogil=True)
def first_known(
    words: Hashes, ends: Offsets, sieve: NDArray[np.bool_], known: Hashes, shared: NDArray[np.bool_]
) -> Offsets:
    """For each text that ends in `words`, and for the rest: the place in `known` of a gram it holds, or -1.

    It is the first gram that is not `shared`, or else the first.
    """
    found, start, mask = np.full(len(ends) + 1, -1), 0, np.uint64(len(sieve) - 1)
    for text in range(len(found)):
        end = ends[text] if text < len(ends) else len(words)
        for at in range(start, end - SHORTEST + 1):
            gram = np.uint64(0)
            for size in range(SHORTEST):
                gram = _extended(gram, words[at + size])
            if not sieve[gram >> np.uint64(32) & mask]:
                continue
            for after in range(at + SHORTEST, min(at + LONGEST, end) + 1):
                place = np.searchsorted(known[:-1], gram)
                if known[place] == gram and (found[text] < 0 or (shared[found[text]] and not shared[place])):
                    found[text] = place
                gram = _extended(gram, words[min(after, end - 1)])
            if found[text] >= 0 and not shared[found[text]]:
                break
        start = end
    return found
