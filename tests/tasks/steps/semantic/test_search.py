"""The search for twins, on ready vectors."""

import numpy as np
import pytest
from corpora import removed
from inline import InlinePool, curate
from semantic_files import twins_in, write_parquet
from semantic_vectors import brute_force, near, scattered, unit

from shardwise.infra.attempts import Death
from shardwise.tasks.steps.semantic import cluster, compare, settle


def run(inputs, out, pool=None, settings=None, **options):
    steps = {"semantic": {"embedding_field": "vector", **options}}
    return curate(inputs, out, pool, steps=steps, **(settings or {}))


def search(folder, vectors, pool=None, settings=None, **options):
    folder.mkdir(exist_ok=True)
    run([write_parquet(folder / "in.parquet", [vectors])], folder / "out", pool, settings, **options)
    return twins_in(folder / "out")


def planted(rng, count, width):
    originals = scattered(rng, count, width)
    copies = near(rng, originals[: count // 2], rng.uniform(0.92, 0.999, count // 2))
    return rng.permutation(np.concatenate([originals, copies]))


def crowd(rng, count, width, cosine):
    """Two of these have a cosine of about the product of theirs with the centre."""
    return near(rng, np.repeat(scattered(rng, 1, width), count, axis=0), cosine)


def drift(rng, count, width):
    """Each is like its hundred neighbours, and unlike those further off."""
    angles = np.arange(count)[:, None] * 0.0031
    a, b = np.eye(width)[:2]
    return near(rng, unit(np.cos(angles) * a + np.sin(angles) * b), 0.9999)


SHAPES = {
    "pairs": lambda rng: planted(rng, 1000, 32),
    "copies": lambda rng: crowd(rng, 1500, 32, 0.995),
    "crowd at the threshold": lambda rng: crowd(rng, 1500, 16, 0.965),
    "crowd with a core": lambda rng: crowd(rng, 1500, 96, rng.uniform(0.96, 0.985, 1500)),
    "drift": lambda rng: drift(rng, 1500, 16),
    "shuffled drift": lambda rng: rng.permutation(drift(rng, 1500, 16)),
    "few dimensions": lambda rng: scattered(rng, 1500, 3),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_one_cluster_gives_the_result_of_brute_force(tmp_path, shape):
    vectors = SHAPES[shape](np.random.default_rng(0))
    expected = brute_force(vectors, 0.95)
    assert len(expected) > 100
    assert search(tmp_path, vectors, clusters=1) == expected


@pytest.mark.parametrize("shape", SHAPES)
def test_many_clusters_miss_almost_nothing_and_remove_only_on_evidence(tmp_path, shape):
    vectors = SHAPES[shape](np.random.default_rng(1))
    twins = search(tmp_path, vectors, clusters=60)
    for row in removed(tmp_path / "out"):
        record, twin = int(row["id"]), int(row["twin_id"])
        assert twin < record
        assert twin not in twins
        assert row["score"] == pytest.approx(vectors[record] @ vectors[twin], abs=1e-5)
        assert row["score"] >= 0.95 - 1e-6
    assert len(brute_force(np.delete(vectors, list(twins), axis=0), 0.95)) <= 0.005 * len(twins)


@pytest.mark.parametrize("seed", range(6))
def test_searches_that_were_cut_short_end_the_same_however_they_are_batched(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(compare, "MOST_LINKS", int(rng.integers(1, 4)))
    for name in ("_SEARCHED_TOGETHER", "_LINKS_AHEAD", "_MEMBERS_AHEAD"):
        monkeypatch.setattr(settle, name, int(rng.choice([1, 7, 50, 1000])))
    vectors = crowd(rng, 400, int(rng.choice([4, 24])), rng.uniform(0.85, 0.99, 400))
    # With as much overlap as clusters, every pair meets, and most meet more than once.
    monkeypatch.setattr(cluster, "_BORDER", 10)
    assert search(tmp_path, vectors, clusters=3, overlap=3) == brute_force(vectors, 0.95)


def test_a_crowd_of_near_copies_leaves_one_however_many_clusters_there_are(tmp_path):
    vectors = crowd(np.random.default_rng(0), 3000, 384, 0.985)
    assert search(tmp_path, vectors, clusters=200) == dict.fromkeys(range(1, 3000), 0)


def test_a_crowd_is_not_listed_pair_by_pair(tmp_path):
    sizes = []

    def weigh(attempt):
        result = attempt.run(lambda size: None)
        sizes.extend(file.size for name, file in result.files.items() if name == "links")
        return result

    search(tmp_path, crowd(np.random.default_rng(0), 3000, 8, 0.999), InlinePool(weigh))
    assert 0 < sum(sizes) <= 3000 * (compare.MOST_LINKS + 1) * compare.LINK.itemsize


def test_joining_further_clusters_finds_the_pairs_that_straddle_a_border(tmp_path):
    vectors = planted(np.random.default_rng(0), 2000, 64)
    expected = brute_force(vectors, 0.95)
    assert len(search(tmp_path / "one", vectors, clusters=100, overlap=1)) < 0.99 * len(expected)
    assert search(tmp_path / "many", vectors, clusters=100) == expected


def test_similarity_is_not_chained_through_a_removed_record(tmp_path):
    angles = np.array([0, 0.25, 0.5])
    assert search(tmp_path, np.column_stack([np.cos(angles), np.sin(angles)])) == {1: 0}


def test_a_threshold_of_one_removes_identical_vectors_only(tmp_path):
    rng = np.random.default_rng(0)
    vectors = scattered(rng, 50, 384)
    both = np.concatenate([vectors, 3 * vectors, near(rng, vectors, 0.9999)])
    assert search(tmp_path, both, threshold=1) == {50 + n: n for n in range(50)}


@pytest.mark.parametrize(("rows", "clusters"), [(1, None), (1, 5), (3, 10**9)])
def test_more_clusters_than_records(tmp_path, rows, clusters):
    assert search(tmp_path, np.ones((rows, 4)), clusters=clusters) == dict.fromkeys(range(1, rows), 0)


def test_a_large_input_is_clustered_unasked(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_FEW_RECORDS", 100)
    monkeypatch.setattr(cluster, "_FEW_NEW", 100)
    vectors, counts = planted(np.random.default_rng(0), 1000, 64), []

    def count(attempt):
        result = attempt.run(lambda size: None)
        counts.extend(facts["value"] for facts in result.facts if "centroids" in attempt.name)
        return result

    assert search(tmp_path, vectors, InlinePool(count)) == brute_force(vectors, 0.95)
    assert counts[0] > 100


@pytest.mark.parametrize("clusters", [1, 30])
def test_the_answer_is_the_same_in_small_shards_and_after_running_out_of_memory(tmp_path, clusters):
    rng = np.random.default_rng(0)
    vectors = rng.permutation(np.concatenate([planted(rng, 400, 16), crowd(rng, 400, 16, 0.965)]))
    tries = {}

    def starve(attempt):
        if not (stage := attempt.name.split()[0]).startswith("semantic"):
            return None
        tries[stage] = tries.get(stage, 0) + 1
        attempt.batch_bytes = max(attempt.batch_bytes >> 8, 50_000)
        return Death("memory", "out of memory") if tries[stage] <= 3 else None

    options = {"clusters": clusters, "overlap": 2}  # so few that some pairs are missed, and must be again
    pool = InlinePool(starve, workers=3)
    starved = search(tmp_path / "b", vectors, pool, {"shard_size": "16KB", "memory": "3GB"}, **options)
    assert starved == search(tmp_path / "a", vectors, **options)
    assert len(pool.ran("semantic-compare")) > 6


def test_appended_sources_are_judged_against_all_that_was_kept_and_change_nothing_before(tmp_path):
    vectors, out = planted(np.random.default_rng(0), 2000, 32), tmp_path / "out"
    options = {"clusters": 50, "overlap": 1}  # which misses pairs, and other ones with other centroids
    nights, before, files = [], {}, {}
    for first in (0, 1000, 2000):
        nights.append(write_parquet(tmp_path / f"{first}.parquet", [vectors[first : first + 1000]], first))
        run(nights, out, **options)
        twins = twins_in(out)
        assert {record: twin for record, twin in twins.items() if record < first} == before
        assert all(file.stat().st_mtime_ns == modified for file, modified in files.items())
        assert not twins.keys() & set(twins.values())
        assert not first or any(twin < first <= record for record, twin in twins.items())
        before, files = twins, {file: file.stat().st_mtime_ns for file in out.glob("[dr]*/*")}

    run(nights, out, pool := InlinePool(), **options)
    assert not [attempt for attempt in pool.attempts if attempt.name.startswith("semantic")]
    assert len(list(out.glob(".shardwise/work/semantic-settle-*"))) == 1
    run(nights, tmp_path / "fresh", **options)
    assert twins_in(tmp_path / "fresh") != before


def test_three_nights_equal_one_fresh_run_when_no_pair_is_missed(tmp_path):
    vectors, nights = crowd(np.random.default_rng(0), 1500, 16, 0.965), []
    for first in (0, 500, 1000):
        nights.append(write_parquet(tmp_path / f"{first}.parquet", [vectors[first : first + 500]], first))
        run(nights, tmp_path / "out")
    assert twins_in(tmp_path / "out") == brute_force(vectors, 0.95)


def test_a_changed_source_or_threshold_gives_a_fresh_result(tmp_path):
    vectors, out = planted(np.random.default_rng(0), 400, 32), tmp_path / "out"
    inputs = [write_parquet(tmp_path / f"{n}.parquet", [vectors[n : n + 300]], n) for n in (0, 300)]
    run(inputs, out)
    vectors[:300] = vectors[:300][::-1].copy()
    write_parquet(inputs[0], [vectors[:300]])
    run(inputs, out)
    assert twins_in(out) == brute_force(vectors, 0.95)
    assert run(inputs, out, threshold=0.97).run.bytes_scanned == 0
    assert twins_in(out) == brute_force(vectors, 0.97)
