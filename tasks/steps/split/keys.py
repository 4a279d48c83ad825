"""What the scan stores for `split`: each record's prompt, its group, and the hash that draws its split."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from ...kernels.dedup import minhash
from ...kernels.dedup.whole_texts import mix_in, sign_any_length
from ...records.encoded import Encoded, hash_attachments, pack
from ...records.example import Example
from ...records.fields import value_at
from ...records.record import Record
from ...records.texts import record_id
from ...records.values import canonical

# These name the scan's columns, and the stages that match them.
PROMPTS, SYMBOLS, GROUPS, DRAWS = "split-prompts", "split-symbols", "split-groups", "split-draws"
VERSION = f"1/{minhash.VERSION}"  # Raise the number when a record would get other keys.


def prompts(texts: Encoded, device: str) -> np.ndarray:
    """A signature of each example's whole prompt, and of each plain text.

    Unlike `fuzzy`, it gives the prompt's end no weight, so that questions on one passage stay together.
    Prompts with different attachments are unrelated, and an example without a prompt gets zeros.
    """
    signatures = sign_any_length(texts.data, texts.offsets)
    if examples := texts.examples():
        words = pack(example.words("prompt") for example in examples.values())
        signatures[list(examples)] = mix_in(sign_any_length(*words), _attachment_hashes(examples.values()))
    return signatures


def prompts_with_symbols(texts: Encoded, device: str) -> np.ndarray:
    """As `prompts`, but symbols count as words, since they are most of a formula or of a piece of code.

    Plain texts and short prompts get zeros, and are left to `prompts`.
    """
    signatures = np.zeros((len(texts.offsets) - 1, minhash.HASHES), np.uint16)
    if examples := texts.examples():
        signed = minhash.sign(*pack(example.words("prompt") for example in examples.values()), True)
        attachments = _attachment_hashes(examples.values())
        attachments[signed[:, 0] == 0] = 0  # The signature of a short prompt must stay zeros.
        signatures[list(examples)] = mix_in(signed, attachments)
    return signatures


def _attachment_hashes(examples: Iterable[Example]) -> np.ndarray:
    return np.array([hash_attachments(example, "prompt") for example in examples], np.uint64)


def draws(texts: Encoded, device: str) -> np.ndarray:
    """A hash of the prompt, or of the whole example if it has none."""
    hashes = [
        xxh3_64_intdigest(prompt if prompt is not None else texts.composed[n].whole.encode(errors="replace"))
        for n, prompt in enumerate(texts.identities("prompt"))
    ]
    return np.array(hashes, np.uint64)


def groups(by: str, records: Sequence[Record]) -> np.ndarray:
    """A 128-bit hash of each record's field, or zeros where that is missing, null or empty."""
    hashes = (xxh3_128_digest(name.encode()) if (name := _group(r, by)) else bytes(16) for r in records)
    return np.frombuffer(b"".join(hashes), np.uint16).reshape(-1, 8)


def _group(record: Record, by: str) -> str | None:
    """7, 7.0 and "7" are one group, since one file may hold as a number what another holds as text."""
    value = value_at(record.fields, by)
    if isinstance(value, float):
        if math.isnan(value):
            return None
        if value.is_integer():
            value = int(value)
    elif isinstance(value, list | dict):
        value = canonical(value) or None
    return record_id({"group": value}, "group")
