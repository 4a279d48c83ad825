import itertools
import random
from collections import Counter

import numpy as np
import pytest
from corpora import write_jsonl
from inline import curate
from vocabularies import definition, save, steps

from shardwise.loader import Denoising, Mixture, Tokens, Windows

WORDS = 6000
STOP, BOS, EOS, MASK = WORDS, WORDS + 1, WORDS + 2, WORDS + 3
QUIET = {"permute_ratio": 0, "mask_ratio": 0, "random_ratio": 0}


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    """No word comes twice, so that each can be traced."""
    folder, rng, words = tmp_path_factory.mktemp("counting"), random.Random(0), iter(range(WORDS))
    vocab = {f"w{n}": n for n in range(WORDS)} | {".": STOP}
    model, split = {"type": "WordLevel", "unk_token": "w0", "vocab": vocab}, {"type": "WhitespaceSplit"}
    tokenizer = definition(model, ["<s>", "</s>", "<mask>"], ["<s>"], ["</s>"], pre_tokenizer=split)
    texts = [
        " ".join(f"w{word}" + " ." * (word % 9 == 8) for word in itertools.islice(words, count))
        for count in [0, 1, 2, *(9 * rng.randrange(1, 12) for _ in range(80))]
    ]
    curate(write_jsonl(folder / "in.jsonl", texts), folder / "out", steps=steps(save(folder, tokenizer)))
    return Tokens(folder / "out")


def pairs(dataset, **options):
    items = Denoising(dataset, MASK, **options)
    return [(item["source"].tolist(), item["target"].tolist()) for item in items]


def test_the_target_is_clean_and_the_noise_follows_from_seed_epoch_and_index(tokens):
    windows = Windows(tokens, 128)
    noised = Denoising(windows, mask_id=MASK)
    sources = [item["source"].tolist() for item in noised]
    assert [item["target"].tolist() for item in noised] == [ids.tolist() for ids in windows]
    assert [Denoising(windows, MASK)[n]["source"].tolist() for n in range(len(noised))] == sources
    for other in (Denoising(windows, MASK, seed=1), noised.at_epoch(1)):
        assert all(item["source"].tolist() != ids for item, ids in zip(other, sources, strict=True))


def test_a_mixture_gives_new_noise_in_each_epoch(tokens):
    noised = Denoising(Windows(tokens, 128), MASK)
    mixture = Mixture({"only": noised}, len(noised))
    for epoch in (0, 1):
        batch = mixture[epoch]
        np.testing.assert_equal(batch.items, [noised.at_epoch(epoch)[n] for n in batch.indices])


def test_spans_take_three_tenths_of_the_words_and_each_leaves_one_mask(tokens):
    spans = []
    for source, target in pairs(Windows(tokens, 256), permute_ratio=0, random_ratio=0):
        ordinary = sum(id < BOS for id in target)
        assert abs(sum(id < BOS for id in source) - 0.7 * ordinary) < 1
        assert [id for id in source if id in (BOS, EOS)] == [id for id in target if id in (BOS, EOS)]
        words = [id for id in source if id < WORDS or id == MASK]
        assert all(b == a + 1 for a, b in itertools.pairwise(words) if MASK not in (a, b))
        assert (MASK, MASK) not in itertools.pairwise(source)
        spans.append((len(target) - len(source)) / source.count(MASK) + 1)
    assert 3.1 < np.mean(spans) < 3.8


def test_a_tenth_of_the_masks_are_random_ids_and_none_is_special(tokens):
    windows = Windows(tokens, 256)
    all_masks = [id for source, _ in pairs(windows, random_ratio=0) for id in source]
    usual = [id for source, _ in pairs(windows) for id in source]
    assert 0.85 < usual.count(MASK) / all_masks.count(MASK) < 0.95
    for source, target in pairs(windows, mask_ratio=1, random_ratio=1):
        assert Counter(id for id in source if id >= BOS) == Counter(id for id in target if id >= BOS)


def test_sentences_are_permuted_whole(tokens):
    moved = 0
    for source, target in pairs(tokens, mask_ratio=0):
        assert (source[0], source[-1], sorted(source)) == (BOS, EOS, sorted(target))
        following = dict(itertools.pairwise(target))
        assert all(following[a] in (b, EOS) for a, b in itertools.pairwise(source) if a < WORDS)
        moved += source != target
    assert moved > 60


def test_deletion_insertion_and_rotation_are_options(tokens):
    assert all(source == target for source, target in pairs(tokens, **QUIET))
    for source, target in pairs(tokens, **QUIET, delete_ratio=0.5):
        assert abs(len(source) - 2 - (len(target) - 2) / 2) < 1
        remaining = iter(target)
        assert all(id in remaining for id in source)
    for source, target in pairs(tokens, **QUIET, insert_ratio=0.2):
        assert [id for id in source if id != MASK] == target
        assert abs(source.count(MASK) - 0.2 * (len(target) - 2)) < 1
    rotated = pairs(tokens, **QUIET, rotate_ratio=1)
    for source, target in rotated:
        assert any(source[1:-1] == target[n:-1] + target[1:n] for n in range(1, len(target)))
    assert sum(source != target for source, target in rotated) > 70


def test_any_settings_work_on_any_length(tokens):
    rng = random.Random(0)
    for length in [1, 2, 3, 5, 40] * 6:
        names = ["permute", "mask", "random", "delete", "insert", "rotate"]
        ratios = {f"{name}_ratio": rng.choice([0, 0.5, 1]) for name in names}
        noised = Denoising(Windows(tokens, length), MASK, span_length=rng.choice([0.1, 3.5, 99]), **ratios)
        for source, target in (item.values() for item in noised[:12]):
            assert (source.dtype, (source == EOS).sum()) == (np.int64, (target == EOS).sum())


def test_bad_settings_are_refused(tokens):
    with pytest.raises(ValueError, match="mask_ratio"):
        Denoising(tokens, MASK, mask_ratio=30)
    with pytest.raises(ValueError, match="mask_id"):
        Denoising(tokens, None)
