"""Exact Jaccard similarity of word 5-grams, to judge a deduplicated corpus by. It holds all in memory."""

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import scipy.sparse

from shardwise.tasks.kernels.dedup.minhash import MIN_WORDS, SHINGLE_WORDS
from shardwise.tasks.kernels.text.words import word_hashes

Pair = tuple[int, int, float]  # The earlier text, the later one, and their similarity.


def _shingles(text: str) -> np.ndarray:
    data = np.frombuffer(text.encode(errors="surrogatepass"), np.uint8)
    words, _ = word_hashes(data, np.array([0, len(data)]))
    if len(words) < MIN_WORDS:  # A short text is similar only to an identical one.
        return np.array([hash(text) % 2**64], np.uint64)
    shingles = np.zeros(len(words) - SHINGLE_WORDS + 1, np.uint64)
    for n in range(SHINGLE_WORDS):
        shingles = shingles * np.uint64(0x9E3779B97F4A7C15) + words[n : n + len(shingles)]
    return np.unique(shingles)


def similar_pairs(texts: Sequence[str], least: float) -> Iterator[Pair]:
    """Every pair at `least` or more. Only texts whose rarest shingles overlap can qualify."""
    sets = [_shingles(text) for text in texts]
    sizes = np.array([len(shingles) for shingles in sets])
    _, numbers, holders = np.unique(np.concatenate(sets), return_inverse=True, return_counts=True)
    ranks = np.argsort(np.argsort(holders, kind="stable"))[numbers]
    heads = [
        np.sort(own)[: len(own) - math.floor(least * len(own)) + 1]
        for own in np.split(ranks, np.cumsum(sizes)[:-1])
    ]
    bounds = np.cumsum([0, *map(len, heads)])
    table = scipy.sparse.csr_array((np.ones(bounds[-1], bool), np.concatenate(heads), bounds))
    for a, b in zip(*scipy.sparse.triu(table @ table.T, 1).nonzero(), strict=True):
        if min(sizes[a], sizes[b]) >= least * max(sizes[a], sizes[b]):
            both = np.sort(np.concatenate([sets[a], sets[b]]), kind="stable")
            shared = int(np.count_nonzero(both[1:] == both[:-1]))
            if (similarity := shared / (len(both) - shared)) >= least:
                yield int(a), int(b), similarity


def false_removals(pairs: Sequence[Pair], kept: Collection[int], count: int, least: float) -> int:
    """Removed texts that have no kept one at `least` or more."""
    covered = {b if a in kept else a for a, b, score in pairs if score >= least and (a in kept or b in kept)}
    return sum(n not in kept and n not in covered for n in range(count))


def missed(pairs: Sequence[Pair], kept: Collection[int], least: float) -> int:
    """Kept texts that have an earlier kept one at `least` or more."""
    return len({b for a, b, score in pairs if score >= least and a in kept and b in kept})
