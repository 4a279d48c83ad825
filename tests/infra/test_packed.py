import pickle
import random

import pytest

from shardwise.infra import packed
from shardwise.infra.key_index import MISSING, KeyIndex
from shardwise.infra.packed import Mapped, Packed
from shardwise.infra.storage import FileInfo


@pytest.mark.parametrize("seed", range(20))
def test_it_behaves_as_the_list_that_it_was_made_of(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(packed, "BLOCK", rng.choice([1, 4, 50]))
    items = [(n, f"name-\udcff{rng.random()}") for n in range(rng.choice([0, 1, 4, 203]))]
    order = rng.choices(range(len(items)), k=2 * len(items))
    part = slice(rng.randint(-9, 9), rng.randint(-9, 300), rng.choice([1, 3, -1]))

    for sequence in Packed(items), pickle.loads(pickle.dumps(Packed(items))), Mapped(tuple, Packed(items)):
        assert list(sequence) == sequence == items
        assert sequence != [*items, None]
        assert [sequence[n - len(items)] for n in order] == [items[n] for n in order]
        assert sequence[part] == items[part]
        with pytest.raises(IndexError):
            sequence[len(items)]
    assert list(Packed(items).take(order)) == [items[n] for n in order]


def test_a_file_takes_a_few_dozen_bytes():
    rng = random.Random(0)
    names = (f"s3://bucket/crawl/2026/segment-{n:08d}.jsonl.gz" for n in range(2560))
    files = Packed(FileInfo(name, 1, f"1-{rng.getrandbits(128):032x}", 0) for name in names)
    assert len(pickle.dumps(files)) < 40 * len(files)


def test_an_index_finds_the_first_place_of_each_key():
    keys = [f"key {n % 900}\udcff" for n in range(1000)]
    wanted = ["other", *keys[::-1]]
    assert KeyIndex.of(keys).find(wanted).tolist() == [MISSING, *map(keys.index, keys[::-1])]
    assert KeyIndex.of([]).find(["key"]).tolist() == [MISSING]
