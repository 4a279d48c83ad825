"""Keys for the first records of a corpus, by which a run finds what earlier runs made of them."""

import hashlib
import itertools
from collections.abc import Iterable

import numpy as np

from .corpus import Corpus
from .index import SourceKeys


def prefix_keys(corpus: Corpus, counts: Iterable[int]) -> dict[int, str]:
    """For each count, a key that names that many first records as the steps so far have left them.

    It stays the same when sources are added. A count at which no source ends gets no key.
    """
    source_keys, digest, hashed, keys = iter(corpus.source_keys()), hashlib.sha256(), 0, {}
    for count in sorted(set(counts)):
        sources = int(np.searchsorted(corpus.bounds, count))
        if sources < len(corpus.bounds) and corpus.bounds[sources] == count:
            for key in itertools.islice(source_keys, sources - hashed):
                digest.update(key.encode())
            hashed, keys[count] = sources, digest.hexdigest()[:32]
    return keys


def running_keys(corpus: Corpus, name: str) -> SourceKeys:
    """For each source, a key that names its records and all before them, as the steps have left them."""
    digest, digests = hashlib.sha256(), bytearray()
    for key in corpus.source_keys():
        digest.update(key.encode())
        digests += digest.digest()[:16]
    return SourceKeys(name, [np.frombuffer(digests, "V16")])
