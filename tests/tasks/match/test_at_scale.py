"""Matching in many shards, batches and nights, against the rule written out in plain Python.

Signatures are made up from each text's number, so that a few thousand records fill buckets of every size.
"""

import functools
import itertools
from collections import Counter, defaultdict

import numpy as np
import pytest
from corpora import removed, write_jsonl
from inline import InlinePool, curate

from shardwise.infra import storage
from shardwise.infra.attempts import Death
from shardwise.infra.budget import Budget
from shardwise.tasks.match.match import SLOTS
from shardwise.tasks.steps.fuzzy import Fuzzy

BANDING = Fuzzy().banding()


@functools.cache
def signature(number):
    """Members of a family are about as similar as the threshold. A few bands are common to many families."""
    rng = np.random.default_rng(number)
    family = np.random.default_rng([1, int(rng.choice([3, 60, 3000], p=[0.1, 0.2, 0.7]) * rng.random())])
    lanes = family.integers(1, 1 << 16, Fuzzy.lanes)
    lanes[: BANDING.rows] = 1 + family.integers(3)
    lanes[BANDING.rows : 2 * BANDING.rows] = 1 + family.integers(200)
    changed = rng.random(Fuzzy.lanes) < rng.uniform(0.05, 0.15)
    return np.where(changed, rng.integers(1, 1 << 16, Fuzzy.lanes), lanes).astype(np.uint16)


@pytest.fixture(autouse=True)
def made_up_signatures(monkeypatch):
    def signatures(self, texts, device="cpu"):
        numbers = (int(bytes(identity).split()[-1]) for identity in texts.identities("all"))
        return np.array(list(map(signature, numbers))).reshape(-1, Fuzzy.lanes)

    monkeypatch.setattr(Fuzzy, "signatures", signatures)


def by_the_rule(count):
    """Each removed record with its twin and score, and the number of buckets that filled up."""
    slots, found = defaultdict(list), []
    for n in range(count):
        bands = signature(n)[: BANDING.bands * BANDING.rows].reshape(BANDING.bands, -1)
        buckets = [slots[band, lanes.tobytes()] for band, lanes in enumerate(bands)]
        others = sorted({other for bucket in buckets for other in bucket})
        agreeing = [(other, int(np.sum(signature(other) == signature(n)))) for other in others]
        if twins := [(other, lanes) for other, lanes in agreeing if lanes >= BANDING.least]:
            found.append((n, twins[0][0], twins[0][1] / Fuzzy.lanes))
        else:
            for bucket in buckets:
                bucket += [n][: SLOTS - len(bucket)]
    return found, sum(len(bucket) == SLOTS for bucket in slots.values())


def add_source(tmp_path, numbers):
    records = [{"id": n, "text": f"text {n}"} for n in numbers]
    return write_jsonl(tmp_path / f"in/{numbers.start:06}.jsonl", records)


def run(tmp_path, pool=None, **settings):
    out = tmp_path / "out"
    manifest = curate([tmp_path / "in"], out, pool, steps="fuzzy", **settings)
    found = [(int(row["id"]), int(row["twin_id"]), row["score"]) for row in removed(out)]
    return found, manifest.steps[0].capped_buckets


def stages(pool):
    return Counter(attempt.name.split()[0].removeprefix("fuzzy-") for attempt in pool.attempts)


def small_memory(monkeypatch, array_bytes):
    monkeypatch.setattr(Budget, "array_bytes", array_bytes)


@pytest.mark.parametrize(("array_bytes", "shard_size"), [(1 << 24, None), (20_000, None), (60_000, 40_000)])
def test_any_shards_and_batches_give_the_result_of_the_rule(tmp_path, monkeypatch, array_bytes, shard_size):
    small_memory(monkeypatch, array_bytes)
    add_source(tmp_path, range(2000))
    found, capped = run(tmp_path, pool := InlinePool(workers=2), shard_size=shard_size)
    assert (found, capped) == by_the_rule(2000)
    assert capped > 0
    assert len(found) > 200
    if shard_size:
        assert all(
            stages(pool)[stage] > 1 for stage in ("band", "merge", "bucket", "pair", "verify", "settle")
        )


@pytest.mark.parametrize("array_bytes", [1 << 24, 30_000])
def test_nights_equal_one_run_and_join_their_layers(tmp_path, monkeypatch, array_bytes):
    small_memory(monkeypatch, array_bytes)
    bounds = [0, 300, 301, *range(400, 1500, 100)]
    for start, stop in itertools.pairwise(bounds):
        add_source(tmp_path, range(start, stop))
        found = run(tmp_path, pool := InlinePool())
        assert sum(attempt.spans[0].stop - attempt.spans[0].start for attempt in pool.ran("fuzzy-band")) == (
            stop - start
        )
    assert found == by_the_rule(bounds[-1])
    work = Counter(folder.name.rpartition("-")[0] for folder in (tmp_path / "out/.shardwise/work").iterdir())
    assert not work.keys() & {"fuzzy-band", "fuzzy-bucket", "fuzzy-pair"}
    if array_bytes > 1e6:
        assert work["fuzzy-index"] <= 8 < work["fuzzy-settle"]


def test_a_changed_source_is_matched_again_with_all_after_it(tmp_path):
    for start in 0, 400, 800:
        add_source(tmp_path, range(start, start + 400))
        run(tmp_path)
    source = tmp_path / "in/000400.jsonl"
    source.write_text(source.read_text() + "\n")
    assert run(tmp_path, pool := InlinePool()) == by_the_rule(1200)
    assert [attempt.spans[0].extent.length for attempt in pool.ran("fuzzy-band")] == [800]


@pytest.mark.parametrize("stage", ["fuzzy-index", "fuzzy-settle"])
@pytest.mark.parametrize("night", [0, 1])
def test_damaged_history_is_rebuilt(tmp_path, stage, night):
    made = []
    for start in 0, 400:
        add_source(tmp_path, range(start, start + 400))
        run(tmp_path, pool := InlinePool())
        made.append(pool.ran(stage)[0].folder)
    for name in storage.names(made[night]):
        with open(storage.join(made[night], name), "r+b") as file:
            file.write(bytes(range(200, 250)))
    add_source(tmp_path, range(800, 1200))
    assert run(tmp_path) == by_the_rule(1200)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("first_night", [0, 500])
def test_the_sequential_pass_goes_on_where_it_was_killed(tmp_path, first_night):
    if first_night:
        add_source(tmp_path, range(first_night))
        run(tmp_path)
    add_source(tmp_path, range(first_night, 2000))

    def kill_in_third_shard(attempt):
        if attempt.name.startswith("fuzzy-settle") and len(attempt.earlier) == 2:
            raise Killed

    with pytest.raises(Killed):
        run(tmp_path, killed := InlinePool(kill_in_third_shard, workers=3), shard_size=30_000)
    assert run(tmp_path, pool := InlinePool()) == by_the_rule(2000)
    assert pool.ran("fuzzy-settle")[0].spans[0].start == killed.ran("fuzzy-settle")[2].spans[0].start > 0
    assert not stages(pool).keys() & {"band", "bucket", "pair"}


def test_a_run_killed_before_its_index_does_not_settle_again(tmp_path):
    def kill(attempt):
        if attempt.name.startswith("fuzzy-index"):
            raise Killed

    add_source(tmp_path, range(600))
    with pytest.raises(Killed):
        run(tmp_path, InlinePool(kill))
    run(tmp_path, pool := InlinePool())
    assert "settle" not in stages(pool)
    add_source(tmp_path, range(600, 900))
    assert run(tmp_path) == by_the_rule(900)


def test_every_stage_survives_the_deaths_of_its_first_shards(tmp_path, monkeypatch):
    small_memory(monkeypatch, 60_000)
    deaths = Counter()

    def die_three_times(attempt):
        deaths[stage := attempt.name.split()[0]] += 1
        dies = stage.startswith("fuzzy") and deaths[stage] in (1, 2, 4)
        return Death("memory", "out of memory") if dies else None

    add_source(tmp_path, range(1200))
    assert run(tmp_path, InlinePool(die_three_times, workers=2)) == by_the_rule(1200)
