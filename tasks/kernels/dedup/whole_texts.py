"""Signatures for texts of any length. Memory: about 3 KB for each text, however long it is."""

import hashlib

import numpy as np
from xxhash import xxh3_64_intdigest

from ..text.words import Bytes, Hashes, Offsets, last_words
from . import minhash
from .minhash import HASHES, MIN_WORDS
from .parts import Signatures

_WEIGHTS = np.frombuffer(hashlib.shake_128(b"short texts").digest(MIN_WORDS * 8), "<u8") | 1
_LANES = np.frombuffer(hashlib.shake_128(b"digest lanes").digest(HASHES * 8), "<u8") | 1


def sign_any_length(data: Bytes, offsets: Offsets) -> Signatures:
    """As `minhash.sign`, but a text that is too short for MinHash agrees with those that have the same words.

    One with no words at all agrees with those that have the same bytes. Only an empty text gets zeros.
    """
    signatures = minhash.sign(data, offsets)
    if len(short := np.flatnonzero((signatures[:, 0] == 0) & (np.diff(offsets) > 0))):
        texts = [data[start:stop] for start, stop in zip(offsets[short], offsets[short + 1], strict=True)]
        ends = np.cumsum([0, *map(len, texts)])
        digests = last_words(np.concatenate(texts), ends, MIN_WORDS) @ _WEIGHTS
        for n in np.flatnonzero(digests == 0).tolist():
            digests[n] = xxh3_64_intdigest(texts[n].data)
        signatures[short] = mix_in(signatures[short], digests)
    return signatures


def mix_in(signatures: Signatures, digests: Hashes) -> Signatures:
    """Mixes a digest into each signature. A digest of zero leaves its signature as it is.

    Rows with equal digests stay as similar as they were, and all others become unrelated.
    """
    rows, mixed = np.flatnonzero(digests), signatures.copy()
    lanes = digests[rows, None] * _LANES
    lanes >>= np.uint64(48)
    mixed[rows] = np.maximum(signatures[rows] ^ lanes.astype(np.uint16), 1)
    return mixed
