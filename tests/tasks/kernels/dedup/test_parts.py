"""Signatures of examples, against exact Jaccard similarity part by part."""

import random

import numpy as np
import pytest

from shardwise.tasks.kernels.dedup import matching, minhash, parts


@pytest.fixture
def sign(pack):
    def sign(examples):
        prompts, responses = (pack(" ".join(example[n]) for example in examples) for n in (0, 1))
        return parts.sign(prompts, responses, np.zeros(len(examples), np.uint64))

    return sign


def words(rng, count):
    return [f"w{rng.randrange(10**9)}" for _ in range(count)]


def edited(rng, text, edits):
    places = rng.sample(range(len(text)), min(edits, len(text)))
    return [f"x{word}" if n in places else word for n, word in enumerate(text)]


def jaccard(a, b):
    if min(len(a), len(b)) < minhash.MIN_WORDS:
        return float(a == b)
    a, b = ({tuple(text[n : n + 5]) for n in range(len(text) - 4)} for text in (a, b))
    return len(a & b) / len(a | b)


def similarities(signatures):
    """Of each even row with the next."""
    rows = np.arange(len(signatures))
    return matching.agreeing(signatures, rows[::2].copy(), rows[1::2].copy()) / minhash.HASHES


def share_a_band(signatures, bands, rows):
    signatures.flags.writeable = False
    keys = matching.band_keys(signatures, np.arange(len(signatures)), bands, rows)
    return (keys[::2] == keys[1::2]).any(axis=1)


def test_the_estimate_is_that_of_the_least_similar_part(sign):
    rng, examples, exact = random.Random(0), [], []
    for _ in range(1500):
        a = [words(rng, rng.choice([0, 3, 9, 10, 31, 33, 200])) for _ in range(2)]
        b = [edited(rng, text, rng.choice([0, 0, 1, 3])) for text in a]
        examples += a, b
        exact.append(min(jaccard(a[0], b[0]), jaccard(a[0][-32:], b[0][-32:]), jaccard(a[1], b[1])))
    estimates, exact = similarities(sign(examples)), np.array(exact)
    assert (estimates[exact == 1] == 1).all()
    assert (estimates[exact == 0] < 0.04).all()
    errors = (estimates - exact)[(exact > 0.7) & (exact < 0.9)]
    assert len(errors) > 50
    assert abs(errors.mean()) < 0.01
    assert errors.std() < 0.04


def test_short_parts_must_be_equal_and_in_the_same_place(sign):
    nine, long = words(random.Random(0), 9), words(random.Random(1), 50)
    pairs = [
        [(nine, long), ([*nine, "more"], long)],
        [(nine, long), (nine[::-1], long)],
        [(nine, []), ([], nine)],
        [(long, []), ([], long)],
        [(long, ["a", "+", "b"]), (long, ["a", "-", "b"])],
    ]
    assert not similarities(sign([example for pair in pairs for example in pair])).any()
    assert similarities(sign([(long, ["A+b"]), (long, ["a", "+", "B"])])) == 1


@pytest.mark.parametrize("prompt_words", [0, 5, 20, 400])
def test_pairs_at_the_threshold_share_a_band_as_often_as_plain_texts(sign, prompt_words):
    rng, examples = random.Random(prompt_words), []
    for _ in range(400):
        prompt, response = words(rng, prompt_words), words(rng, 94)
        examples += (prompt, response), (prompt, response[:-10] + words(rng, 10))
    assert jaccard(examples[0][1], examples[1][1]) == 0.8
    assert share_a_band(sign(examples), 16, 8).mean() > 0.9


def test_questions_on_one_passage_seldom_share_a_band(sign):
    rng = random.Random(0)
    passage = words(rng, 2000)
    assert share_a_band(sign([(passage + words(rng, 32), ["yes"]) for _ in range(200)]), 16, 8).sum() <= 1


def test_an_example_is_never_like_a_plain_text_and_an_empty_one_takes_no_part(sign, pack):
    text = words(random.Random(0), 50)
    example, plain = sign([(text, [])])[0], minhash.sign(*pack([" ".join(text)]))[0]
    assert not similarities(np.array([example, plain, plain, example])).any()
    assert not sign([([], []), ([" "], [""])]).any()
