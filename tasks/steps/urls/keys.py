"""The hashes of rules, as the stage that writes the index and the workers that search it both see them."""

from collections.abc import Sequence

import numpy as np
import xxhash

# The index has these four files.
ENTRIES = "entries"  # A line for each entry, in the lists' order: its file's number, its line and its text.
ROWS = "rows"  # A `ROW` for each entry, sorted by key.
BUCKETS = "buckets"  # The number of each bucket's first row, and then the number of rows.
FILTER = "filter"  # The words of a `KeyFilter`.

ROW = np.dtype([("key", "<u8"), ("start", "<u8")])  # `start` is where its line begins in `ENTRIES`.


def hash_rules(rules: Sequence[str]) -> np.ndarray:
    encoded = [rule.encode(errors="surrogatepass") for rule in rules]
    return np.fromiter(map(xxhash.xxh3_64_intdigest, encoded), np.uint64, len(rules))


def site_mark(site: str) -> str:
    """The filter holds this marker for each site with a listed prefix. Other sites skip that search."""
    return f"/{site}"


def bucket_of(keys: np.ndarray, buckets: int) -> np.ndarray:
    """The bucket of each key. The buckets divide all possible keys into equal ranges."""
    return (((keys >> 32) * buckets) >> 32).astype(np.int64)


class KeyFilter:
    """A Bloom filter that sets four bits of one word for each key. It never misses a key that was added."""

    def __init__(self, words: np.ndarray) -> None:
        self.words = words

    def add(self, keys: np.ndarray) -> None:
        np.bitwise_or.at(self.words, bucket_of(keys, len(self.words)), _bits(keys))

    def may_hold(self, keys: np.ndarray) -> np.ndarray:
        bits = _bits(keys)
        return (self.words[bucket_of(keys, len(self.words))] & bits) == bits


def _bits(keys: np.ndarray) -> np.ndarray:
    return np.bitwise_or.reduce([np.uint64(1) << (keys >> shift & 63) for shift in (0, 6, 12, 18)])
