"""Finds strings among millions of others in 20 bytes for each, where a dict would take 200."""

from collections.abc import Iterable

import numpy as np
import xxhash

DIGEST = np.dtype("S16")
MISSING = -1


def digest(key: str) -> bytes:
    """A hash of 128 bits, which is long enough that no two keys collide in practice."""
    return xxhash.xxh3_128_digest(key.encode(errors="surrogatepass"))


class KeyIndex:
    """The sorted hashes of a list of keys, in which a key's position is found by binary search."""

    def __init__(self, digests: np.ndarray) -> None:
        self._order = np.argsort(digests, kind="stable").astype(np.int32)
        self._sorted = digests[self._order]

    @classmethod
    def of(cls, keys: Iterable[str]) -> "KeyIndex":
        return cls(np.fromiter(map(digest, keys), DIGEST))

    def find(self, keys: Iterable[str]) -> np.ndarray:
        """The position that each key had when the index was made, or MISSING."""
        wanted = np.fromiter(map(digest, keys), DIGEST)
        if not len(self._sorted):
            return np.full(len(wanted), MISSING)
        places = np.searchsorted(self._sorted, wanted).clip(max=len(self._sorted) - 1)
        return np.where(self._sorted[places] == wanted, self._order[places], MISSING)
