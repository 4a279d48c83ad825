"""An index of the word n-grams that show that a text contains a benchmark item."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...kernels.text import grams, words
from ...kernels.text.grams import LONGEST, SHORTEST
from ...records.encoded import pack
from .items import Item


class NgramIndex:
    """Memory: about 100 bytes for each word of the items while it is built, and a third of that later."""

    def __init__(self, items: Iterable[Item], boilerplate_items: int) -> None:
        """A run of words that `boilerplate_items` items have is boilerplate."""
        self.names: list[str] = []
        texts: list[str] = []
        owners: list[int] = []
        seen: set[str] = set()
        for item in items:
            # Copies of a long item count once. Copies of a short one all count, since it may be generic.
            if (whole := "\n".join(item.strings)) in seen and len(whole.split(None, LONGEST)) >= LONGEST:
                continue
            seen.add(whole)
            texts += [*item.strings, *item.unlabelled]
            owners += [len(self.names)] * (len(texts) - len(owners))
            self.names.append(item.name)
        hashes, bounds = words.word_hashes(*pack(texts))
        del texts, seen
        owner_of = np.repeat(np.array(owners, np.int32), np.diff(bounds))  # The item of each word.

        starts, sizes = _ngrams(bounds[:-1], bounds[1:])
        _, _, item_counts = _distinct(grams.gram_hashes(hashes, starts, sizes), owner_of[starts])
        # In a tiny benchmark, what every item has is boilerplate too.
        common = item_counts >= min(boilerplate_items, max(3, len(self.names)))
        starts, sizes = _without_boilerplate(starts, sizes, common, bounds)

        self._known, first, item_counts = _distinct(
            grams.gram_hashes(hashes, starts, sizes), owner_of[starts]
        )
        self._owners, self._shared = owner_of[starts[first]], item_counts[first] > 1
        self._filter = grams.bloom_filter(grams.gram_hashes(hashes, starts, np.full_like(sizes, SHORTEST)))

    @property
    def is_empty(self) -> bool:
        return not len(self._known)

    def search(self, texts: Sequence[str]) -> list[str | None]:
        """For each text, the name of an item that it contains, or None."""
        if self.is_empty:
            return [None] * len(texts)
        names: list[str | None] = []
        carried = -1  # The match so far in a text that goes on in the next block.
        for block, ends in words.word_blocks(*pack(texts), overlap=LONGEST - 1):
            found = grams.first_known(block, ends, self._filter, self._known, self._shared).tolist()
            if carried >= 0 and (found[0] < 0 or self._shared[found[0]] >= self._shared[carried]):
                found[0] = carried
            carried = found.pop()
            names += [None if place < 0 else self.names[self._owners[place]] for place in found]
        return names


def _ngrams(firsts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and size of every 13-gram of these runs of words, and of the short runs whole."""
    lengths = ends - firsts
    counts = np.where(lengths < SHORTEST, 0, np.maximum(lengths - LONGEST + 1, 1))
    starts = np.arange(counts.sum()) + np.repeat(firsts - (np.cumsum(counts) - counts), counts)
    return starts, np.repeat(np.minimum(lengths, LONGEST), counts)


def _distinct(hashes: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct hashes, where in `hashes` each first occurs, and how many items have each of `hashes`."""
    order = np.lexsort((owners, hashes))
    hashes, owners = hashes[order], owners[order]
    is_first = np.append(True, hashes[1:] != hashes[:-1])[: len(hashes)]
    group = np.cumsum(is_first) - 1
    item_counts = np.empty(len(hashes), np.int32)
    item_counts[order] = np.bincount(group[is_first | (owners != np.roll(owners, 1))])[group]
    return hashes[is_first], order[is_first], item_counts


def _without_boilerplate(
    starts: np.ndarray, sizes: np.ndarray, common: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Cut boilerplate words out of the items, and take the n-grams of what is left.

    Dropping only the common n-grams would leave those with twelve words of boilerplate and one other.
    """
    if not common.any():
        return starts, sizes
    # The running sum of this array is the number of common n-grams that cover each word.
    depth = np.zeros(bounds[-1] + 1, np.int32)
    np.add.at(depth, starts[common], 1)
    np.add.at(depth, starts[common] + sizes[common], -1)
    own = np.cumsum(depth[:-1]) == 0
    borders = np.union1d(bounds, np.flatnonzero(own[1:] != own[:-1]) + 1)
    runs = own[borders[:-1]]
    own_starts, own_sizes = _ngrams(borders[:-1][runs], borders[1:][runs])

    # A string that is left with no n-gram gets back one of those that were not common.
    string_of = np.searchsorted(bounds, starts, "right")
    bare = np.flatnonzero(~common & ~np.isin(string_of, np.searchsorted(bounds, own_starts, "right")))
    before = np.append(0, np.cumsum(own))
    own_counts = before[starts[bare] + sizes[bare]] - before[starts[bare]]
    chosen = bare[list(_most_distinctive(string_of[bare].tolist(), own_counts.tolist()))]
    return np.append(own_starts, starts[chosen]), np.append(own_sizes, sizes[chosen])


def _most_distinctive(strings: list[int], own_words: list[int]) -> Iterator[int]:
    """For each string that is mostly template, the n-gram with most of its own words, if it has enough."""
    for _, group in itertools.groupby(range(len(strings)), strings.__getitem__):
        places = list(group)
        most = max(own_words[n] for n in places)
        best = [n for n in places if own_words[n] == most]
        # A single word of its own is enough only if several n-grams hold it, so it is not at an edge.
        if most > 1 or (most and len(best) > 2):
            yield best[len(best) // 2]
