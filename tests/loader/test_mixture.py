import itertools
import re
from collections import Counter

import numpy as np
import pytest

from shardwise.loader import Denoising, InputError, Mixture, Records, Tokens, Windows
from shardwise.loader.permutation import permute

SETS = {"a": range(103), "b": range(40), "c": range(13)}


def plain(batches):
    return [(batch.source, batch.indices.tolist()) for batch in batches]


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 103, 1024, 50_001])
def test_the_permutation_has_each_value_once(size):
    assert np.array_equal(np.sort(permute(np.arange(size), size, "key")), np.arange(size))


def test_small_sets_reach_all_their_orders():
    orders = Counter(tuple(permute(np.arange(3), 3, seed)) for seed in range(300))
    assert len(orders) == 6
    assert min(orders.values()) > 25


def test_the_permutation_at_2_8_billion():
    size, count = 2_800_000_000, 200_000
    found = permute(np.r_[0 : count // 2, size - count // 2 : size], size, 0)
    assert len(np.unique(found)) == count
    for values, span in ((found, size), (found % 100, 100), (np.diff(found) % size, size)):
        shares = np.bincount(values * 100 // span) / count
        assert len(shares) == 100
        assert np.abs(shares - 0.01).max() < 0.001
    mixture = Mixture({"all": range(size)}, 16_000)
    assert len(mixture) == 175_000
    assert not set(mixture[174_999].items) & set(mixture[0].items)


def test_an_epoch_holds_each_record_at_most_once_and_ranks_share_each_step():
    ranks = [Mixture(SETS, 4, rank=rank, world_size=3) for rank in range(3)]
    assert [len(list(rank)) for rank in ranks] == [8 + 3 + 1] * 3
    epochs = []
    for epoch in range(2):
        steps = [[rank[step] for rank in ranks] for step in range(12 * epoch, 12 * epoch + 12)]
        assert all(len({batch.source for batch in step}) == 1 for step in steps)
        epochs.append([(batch.source, item) for step in steps for batch in step for item in batch.items])
        assert Counter(source for source, _ in set(epochs[-1])) == {"a": 96, "b": 36, "c": 12}
    assert set(epochs[0]) != set(epochs[1])


@pytest.mark.parametrize("weights", [None, {"a": 1, "b": 2, "c": 3}])
def test_a_step_depends_on_the_seed_and_not_on_the_order_of_the_mapping(weights):
    batches = plain(Mixture(SETS, 4, weights))
    assert batches == plain(Mixture(dict(reversed(SETS.items())), 4, weights))
    assert batches != plain(Mixture(SETS, 4, weights, seed=1))


def test_weights_are_shares_of_steps_and_an_exhausted_set_reshuffles():
    mixture = Mixture(SETS | {"unused": []}, 4, {"a": 0.1, "b": 0.3, "c": 0.6, "unused": 0})
    batches = [mixture[step] for step in range(300)]
    for name, share in {"a": 30, "b": 90, "c": 180}.items():
        turns, steps = [batch.items for batch in batches if batch.source == name], len(SETS[name]) // 4
        assert abs(len(turns) - share) <= 2
        passes = [list(itertools.chain(*turns[n : n + steps])) for n in range(0, len(turns), steps)]
        assert all(len(set(items)) == len(items) for items in passes)
        assert passes[0][:4] != passes[1][:4]
    assert len(mixture[10**15].items) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 7, "world_size": 2}, "'c' has 13 items, but one step takes 14"),
        ({"batch_size": 0}, "batch_size"),
        ({"rank": 1}, "rank must be below"),
        ({"weights": {"a": 1, "b": 1, "d": 1}}, "differ in 'c', 'd'"),
        ({"weights": {"a": 1, "b": -1, "c": 1}}, "weight of 'b'"),
        ({"weights": {"a": 1, "b": float("nan"), "c": 1}}, "weight of 'b'"),
        ({"weights": dict.fromkeys(SETS, 0)}, "above 0"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Mixture(SETS, **{"batch_size": 4} | settings)


def test_a_data_set_without_a_manifest_is_refused_by_name(tokenized, tmp_path):
    with pytest.raises(InputError, match=re.escape(f"{tmp_path} has no manifest.json")):
        Mixture({"a": tokenized, "b": tmp_path, "c": Records(tokenized)}, 4)


@pytest.mark.filterwarnings("ignore:.*fork.*", "ignore:This DataLoader will create")
def test_three_ranks_with_two_workers_each_resume_to_the_same_sequence(tokenized):
    loading = pytest.importorskip("torch.utils.data")
    records, seen = Records(tokenized), []
    for rank in range(3):
        mixture = Mixture({"all": records}, 4, rank=rank, world_size=3)
        assert len(mixture) == 8
        batches = [
            batch
            for start, stop in itertools.pairwise([0, 3, 6, 11, 16])
            for batch in loading.DataLoader(mixture, None, sampler=range(start, stop), num_workers=2)
        ]
        assert plain(batches) == plain(mixture[step] for step in range(16))
        seen.append([[item["id"] for item in batch.items] for batch in batches])
    for epoch in (slice(0, 8), slice(8, 16)):
        assert len({id for steps in seen for ids in steps[epoch] for id in ids}) == 96


def test_spawned_workers_give_the_same_batches(tokenized):
    loading = pytest.importorskip("torch.utils.data")
    noised = Denoising(Windows(Tokens(tokenized), 64), mask_id=0)
    mixture = Mixture({"noised": noised, "records": Records(tokenized)}, 50)
    loaded = loading.DataLoader(mixture, None, num_workers=1, multiprocessing_context="spawn")
    np.testing.assert_equal([batch.items for batch in loaded], [batch.items for batch in mixture])
    assert next(iter(loading.DataLoader(Windows(Tokens(tokenized), 64), 5))).shape == (5, 64)
