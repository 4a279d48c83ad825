import random
import tracemalloc

import numpy as np
import pytest

from shardwise.tasks.kernels.dedup import minhash
from shardwise.tasks.kernels.dedup.minhash import HASHES, sign
from shardwise.tasks.kernels.text import words

BLOCK = words._BLOCK_BYTES


def numbered(start, count):
    """Distinct words that differ as little as words can, which is the hard case for a weak hash."""
    return " ".join(map(str, range(start, start + count)))


def plain_signature(hashes):
    windows = np.lib.stride_tricks.sliding_window_view(hashes, 5) @ minhash.WEIGHTS
    shingles = ((windows ^ windows >> 32) * 0xD6E8FEB86659FD93 >> 32).astype(np.uint32) | 1
    mixed = np.array([(shingles * m).min() for m in minhash.MULTIPLIERS]) * 0x9E3779B1
    return np.maximum((mixed ^ mixed >> 15) * 0x85EBCA6B >> 16, 1).tolist()


def equal_lanes(pack, pairs, length, shift):
    """Compares texts with themselves moved on by `shift` words. Also gives their true similarity."""
    starts = range(0, 2 * pairs * length, 2 * length)
    ones = sign(*pack(numbered(start, length) for start in starts))
    others = sign(*pack(numbered(start + shift, length) for start in starts))
    return ones == others, (length - 4 - shift) / (length - 4 + shift)


def test_signatures_are_pinned(pack):
    """Users' caches hold signatures. If these values must change, change VERSION too."""
    rows = sign(
        *pack(["The quick brown fox jumps over the lazy dog again.", "Größe ｶﾞ हिन्दी 漢字で書かれた文"])
    )
    assert minhash.VERSION.startswith("1/")
    assert rows[:, [0, 1, 128, 255]].tolist() == [[45720, 38357, 59080, 41954], [65311, 40364, 17007, 64658]]
    assert rows.sum(axis=1).tolist() == [8618697, 8640286]


def test_signatures_match_the_plain_formula(pack):
    rng = random.Random(1)
    vocabulary = ["a", "word", "Größe", "漢", "e\u0301", *map(str, range(50))]
    texts = [" ".join(rng.choices(vocabulary, k=count)) for count in [*range(10, 40), 100_000, 500]]
    plain = [plain_signature(words.word_hashes(*pack([text]))[0]) for text in texts]
    assert sign(*pack(texts)).tolist() == plain


def test_only_texts_under_ten_words_get_zeros(pack):
    rows = sign(*pack(["", "?!", numbered(0, 9), "漢" * 9, numbered(0, 10), "漢" * 10]))
    assert (rows != 0).sum(axis=1).tolist() == [0, 0, 0, 0, HASHES, HASHES]


def test_no_texts(pack):
    rows = sign(*pack([]))
    assert (rows.shape, rows.dtype) == ((0, HASHES), np.uint16)


def test_case_spacing_and_unicode_form_do_not_count_but_order_does(pack):
    tail = numbered(0, 7)
    same, also, other = sign(
        *pack([f"Café Straße ﬁn {tail}", f"CAFE\u0301,\nstrasse FIN ({tail})", tail[::-1] * 2])
    )
    assert (same == also).all()
    assert not (same == other).any()


def test_a_row_depends_only_on_its_text(pack):
    texts = [numbered(0, 9), numbered(0, 10), "", numbered(5, 25), "short"]
    alone = [sign(*pack([text]))[0].tolist() for text in texts]
    for room in range(pack(texts)[1][-1] + 2):
        assert sign(*pack([numbered(0, 20).ljust(BLOCK - room), *texts]))[1:].tolist() == alone


@pytest.mark.parametrize("count", [9, 10, 12])
def test_words_may_lie_blocks_apart(pack, count):
    text = numbered(0, count)
    assert sign(*pack([text.replace(" ", " " * 2 * BLOCK)])).tolist() == sign(*pack([text])).tolist()


@pytest.mark.parametrize(
    ("pairs", "length", "shift"),
    [(2000, 10, 1), (2000, 10, 4), (1000, 100, 10), (200, 1000, 300), (8, 100_000, 11_000)],
)
def test_the_estimate_is_unbiased_with_binomial_variance(pack, pairs, length, shift):
    equal, truth = equal_lanes(pack, pairs, length, shift)
    errors = (equal.mean(axis=1) - truth) / np.sqrt(truth * (1 - truth) / HASHES)
    assert abs(errors.mean()) < 4 / np.sqrt(pairs)
    assert abs((errors**2).mean() - 1) < 4 * np.sqrt(2 / pairs)


def test_lanes_are_independent_and_bands_collide_as_theory_says(pack):
    pairs = 5000
    equal, truth = equal_lanes(pack, pairs, 14, 1)
    correlation = np.corrcoef(equal.T) - np.eye(HASHES)
    assert abs(correlation).max() < 5.5 / np.sqrt(pairs)
    for width in (2, 8, 16):
        assert equal.reshape(-1, width).all(axis=1).mean() == pytest.approx(truth**width, rel=0.05)


@pytest.mark.parametrize(("texts", "length"), [(2000, 10), (20, 30_000)])
def test_stored_bits_are_uniform_however_low_the_minima_are(pack, texts, length):
    rows = sign(*pack(numbered(text * length, length) for text in range(texts)))
    for byte in (rows >> 8, rows & 0xFF):
        mean = rows.size / 256
        chi_squared = ((np.bincount(byte.ravel(), minlength=256) - mean) ** 2 / mean).sum()
        assert chi_squared < 255 + 5 * np.sqrt(2 * 255)
    assert (rows[1:] == rows[:-1]).mean() < 0.001


@pytest.mark.parametrize("unit", ["a ", "漢", "composed e\u0301 " * 2])
def test_memory_does_not_grow_with_a_text(pack, unit):
    minhash.warm()
    batch = pack([unit * (6_000_000 // len(unit.encode()))])
    tracemalloc.start()
    try:
        sign(*batch)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 7_000_000


def test_nothing_is_left_to_compile_after_warming(pack):
    minhash.warm()
    data, offsets = pack([numbered(0, 20), "e\u0301"])
    sign(data, offsets)
    sign(data.copy(), np.repeat(offsets, 2)[::2])
    sign(data, offsets.astype(np.int32))
    kernels = words._find_ranges, words._hash_words, minhash._sign_block
    assert [len(kernel.compiled.signatures) for kernel in kernels] == [1, 1, 1]
