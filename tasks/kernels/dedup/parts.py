"""Signatures of examples, which are similar only if each of their parts is.

The parts are the prompt, the prompt's last words and the response, and symbols count as words in them. An
example's signature has the size of a plain text's, so that one file holds both kinds:

- Lane 0 is zero, which no lane of a plain text's signature is.
- The next four lanes are a digest of all that must be equal: the attachments, and the words of each part that
  is too short for MinHash.
- Each part then has PART_LANES lanes, with two MinHash values of 8 bits in each. Unrelated values agree once
  in 255 times, which adds 0.001 to a similarity of 0.8. The lanes of a short part are zero.

Memory: about 3 KB for each example, however long it is.
"""

import hashlib
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..numba_internals import helper
from ..text.words import Bytes, Hashes, Offsets, last_words
from . import minhash
from .minhash import HASHES, MIN_WORDS

# Questions about one passage differ only at the end of their prompts.
END_WORDS = 32
PARTS = 3
PART_LANES = 83
PART_VALUES = 2 * PART_LANES
_FIRST_PART = 5

_WEIGHTS = np.frombuffer(hashlib.shake_128(b"short parts").digest(2 * MIN_WORDS * 8), "<u8") | 1

Texts = tuple[Bytes, Offsets]
Signatures = NDArray[np.uint16]


def sign(
    prompts: Texts,
    responses: Texts,
    attachments: Hashes,
    sign_texts: Callable[[Bytes, Offsets, bool], Signatures] = minhash.sign,
) -> Signatures:
    """`attachments` has a hash for each example, or zero for none. An empty example gets only zeros."""
    prompt_ends = last_words(*prompts, END_WORDS, symbols=True)
    response_ends = last_words(*responses, MIN_WORDS, symbols=True)
    is_word = prompt_ends != 0
    parts = (
        sign_texts(*prompts, True),
        minhash.sign_words(prompt_ends[is_word], np.cumsum(is_word.sum(axis=1))),
        sign_texts(*responses, True),
    )
    short_words = np.hstack([_only_short(prompt_ends), _only_short(response_ends)])
    digests = attachments + short_words @ _WEIGHTS

    signatures = np.zeros((len(attachments), HASHES), np.uint16)
    signatures[:, 1:_FIRST_PART] = digests[:, None].view(np.uint16)
    for number, lanes in enumerate(parts):
        values = lanes[:, :PART_VALUES]
        first = _FIRST_PART + number * PART_LANES
        narrowed = np.where(values, values % 255 + 1, 0).astype(np.uint8)
        signatures[:, first : first + PART_LANES] = narrowed.view(np.uint16)
    return signatures


def _only_short(ends: Hashes) -> Hashes:
    """From rows of last words: the words of each text that has under MIN_WORDS, and zeros for the rest."""
    words = ends[:, -MIN_WORDS:]
    return words * (words[:, :1] == 0)


@helper
def is_example(signature: Signatures) -> bool:
    return len(signature) == HASHES and signature[0] == 0


@helper
def agreeing(a: Signatures, b: Signatures) -> int:
    """The similarity of the least similar part, in lanes out of HASHES as for plain text."""
    for lane in range(_FIRST_PART):
        if a[lane] != b[lane]:
            return 0
    least = PART_VALUES
    for first in range(_FIRST_PART, _FIRST_PART + PARTS * PART_LANES, PART_LANES):
        count = 0
        for lane in range(first, first + PART_LANES):
            difference = a[lane] ^ b[lane]
            count += (difference & 0xFF == 0) + (difference >> 8 == 0)
        least = min(least, count)
    return least * HASHES // PART_VALUES


@helper
def band_values(signature: Signatures, values: Signatures) -> np.uint64:
    """Fills `values` with those that an example's bands are cut from, and returns its digest.

    The parts that are long enough take turns. A band thus agrees at least as often as one of a plain text
    that is as similar as the least similar part, and examples that share only a long passage seldom meet.
    """
    firsts = np.empty(PARTS, np.int64)
    long_parts = 0
    for first in range(_FIRST_PART, _FIRST_PART + PARTS * PART_LANES, PART_LANES):
        firsts[long_parts] = first
        long_parts += signature[first] != 0
    values[:] = 0
    if long_parts:
        for place in range(len(values)):
            value = place % PART_VALUES
            values[place] = signature[firsts[place % long_parts] + value // 2] >> 8 * (value % 2) & 0xFF
    digest = np.uint64(0)
    for lane in range(1, _FIRST_PART):
        digest = digest << np.uint64(16) | np.uint64(signature[lane])
    return digest
