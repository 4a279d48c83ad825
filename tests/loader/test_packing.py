import itertools
import random

import numpy as np
import pytest

from shardwise.loader.packing import _fullest_subset, pack


def test_each_record_is_in_one_row_and_no_row_overflows():
    rng = np.random.default_rng(0)
    for _ in range(300):
        length = int(rng.choice([1, 2, 7, 100, 2048]))
        low, high = sorted(rng.integers(1, length + 1, 2))
        sizes = rng.integers(rng.choice([1, low]), high + 1, rng.integers(0, 200))
        rows = pack(sizes, length)
        assert sorted(itertools.chain(*rows)) == list(range(len(sizes)))
        assert all(0 < sizes[row].sum() <= length for row in rows)


def test_the_search_agrees_with_brute_force():
    rng = random.Random(0)
    for _ in range(200):
        sizes, room = [rng.randint(1, 60) for _ in range(7)], rng.randint(60, 150)
        sums = (sum(some) for count in range(8) for some in itertools.combinations(sizes, count))
        chosen = _fullest_subset(sizes, range(6, -1, -1), room)
        assert chosen == sorted(set(chosen), reverse=True)
        assert sum(sizes[n] for n in chosen) == max(total for total in sums if total <= room)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.normal(420, 110, 1200),  # Without the search, these leave too much room.
        lambda rng: rng.lognormal(5.5, 1.1, 1200),
        lambda rng: rng.integers(5, 40, 20_000),
    ],
    ids=["alike", "long-tailed", "short"],
)
def test_rows_are_nearly_full(draw):
    sizes = draw(np.random.default_rng(0)).clip(1, 2048).astype(int)
    assert sizes.sum() / (2048 * len(pack(sizes, 2048))) > 0.985
