"""The two signatures of a text: a hash, and a MinHash. A row of zeros never matches.

Takedowns store them permanently, so a release that changes either must still recognise the stored ones.
"""

import numpy as np
from xxhash import xxh3_128_digest

from ..kernels.dedup import minhash, minhash_cuda, parts
from ..records.encoded import Encoded, hash_attachments, pack
from ..records.example import Part

HASH_LANES = 8  # Together they are 128 bits.


def hashes(texts: Encoded, part: Part = "all") -> np.ndarray:
    nothing = bytes(2 * HASH_LANES)
    digests = [nothing if text is None else xxh3_128_digest(text) for text in texts.identities(part)]
    return np.frombuffer(b"".join(digests), np.uint16).reshape(-1, HASH_LANES)


def minhashes(texts: Encoded, part: Part = "all", symbols: bool = False, device: str = "cpu") -> np.ndarray:
    sign = minhash_cuda.signer().sign if device == "cuda" else minhash.sign
    signatures = sign(texts.data, texts.offsets, symbols)
    if examples := texts.examples():
        prompts = pack("" if part == "response" else e.words("prompt") for e in examples.values())
        responses = pack("" if part == "prompt" else e.words("response") for e in examples.values())
        attachments = np.array([hash_attachments(e, part) for e in examples.values()], np.uint64)
        signatures[list(examples)] = parts.sign(prompts, responses, attachments, sign)
    return signatures
