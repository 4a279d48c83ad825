"""How vectors reach the tasks that compare them: the answer, the reads, the disk, and resuming."""

import numpy as np
import pytest
from inline import InlinePool, curate
from semantic_files import twins_in, write_parquet
from semantic_requests import measure, with_copies
from semantic_vectors import brute_force, near, scattered

from shardwise.flows import ShardwiseError
from shardwise.infra import storage
from shardwise.infra.budget import Budget
from shardwise.infra.storage.arrays import Column
from shardwise.tasks.steps.semantic import cluster, compare

WIDTH = 16
ROW = 8 + 4 * WIDTH  # A member's key and vector.


@pytest.fixture
def little_memory(monkeypatch):
    """A block has 128 vectors, a sorted run 3,640, and a group of clusters as many as there are records."""
    monkeypatch.setattr(Budget, "array_bytes", 1 << 18)
    monkeypatch.setattr(cluster, "_SMALLEST_GROUP", 0)


def run(inputs, out, pool=None, settings=None, **options):
    curate(inputs, out, pool, steps={"semantic": {"embedding_field": "vector", **options}}, **settings or {})
    return twins_in(out)


def pairs_and_a_crowd(count):
    """Searches in the crowd are cut short, since its members are near the threshold of each other."""
    rng = np.random.default_rng(0)
    crowd = near(rng, np.repeat(scattered(rng, 1, WIDTH), 300, axis=0), 0.965)
    return rng.permutation(np.concatenate([with_copies(count - 300, WIDTH), crowd]))


def test_groups_and_merged_runs_change_no_verdict_and_one_copy_is_on_disk_at_a_time(tmp_path, request):
    source, options = write_parquet(tmp_path / "in.parquet", [pairs_and_a_crowd(16_000)]), {"clusters": 400}
    expected, copied = run([source], tmp_path / "roomy", **options), []
    request.getfixturevalue("little_memory")

    def weigh(attempt):
        copied.append(sum(file.stat().st_size for file in tmp_path.glob("out/.*/work/semantic-copy-*/rows*")))

    assert run([source], tmp_path / "out", pool := InlinePool(weigh), **options) == expected
    assert len(expected) > 1500
    assert len(pool.ran("semantic-copy-merge")) > 2
    assert 16_000 * ROW < max(copied) < 2.1 * 16_000 * ROW
    assert copied[-1] == 0


@pytest.mark.parametrize("remote", [False, True])
def test_ten_times_the_vectors_take_at_most_twelve_times_the_requests_and_bytes(
    tmp_path, monkeypatch, little_memory, remote
):
    monkeypatch.setattr(Budget, "array_bytes", 1 << 20)
    monkeypatch.setattr(cluster, "_BORDER", 10)  # Every record joins two clusters.
    totals = []
    for count in (2000, 20_000):
        source = write_parquet(tmp_path / f"{count}.parquet", [with_copies(count, WIDTH)])
        options = {"clusters": count // 50, "overlap": 2}
        totals.append(measure([source], tmp_path / str(count), remote, options, shard_size="256KB").total())
    few, many = totals
    assert many.requests <= 12 * few.requests
    assert many.read + many.written <= 12 * (few.read + few.written)


def test_resumed_searches_read_the_copy_and_not_the_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(compare, "MOST_LINKS", 2)
    monkeypatch.setattr(cluster, "_BORDER", 10)
    pool, take, fetching, resumed = InlinePool(), Column.take, set(), []
    earliest = compare.Comparer.earliest

    def note_take(self, rows):
        if self.dtype.shape:
            fetching.add(pool.attempts[-1].name.split()[0])
        return take(self, rows)

    def note_search(*arguments, **keywords):
        resumed.append(pool.attempts[-1].name.startswith("semantic-settle"))
        return earliest(*arguments, **keywords)

    monkeypatch.setattr(Column, "take", note_take)
    monkeypatch.setattr(compare.Comparer, "earliest", note_search)
    vectors = pairs_and_a_crowd(500)
    source = write_parquet(tmp_path / "in.parquet", [vectors])
    assert run([source], tmp_path / "out", pool, clusters=3, overlap=3) == brute_force(vectors, 0.95)
    assert any(resumed)
    assert fetching == {"semantic-centroids", "semantic-assign", "semantic-copy"}


@pytest.mark.parametrize("stage", ["semantic-compare", "semantic-settle"])
def test_a_stopped_run_goes_on_where_it_was(tmp_path, little_memory, stage):
    source = write_parquet(tmp_path / "in.parquet", [pairs_and_a_crowd(1500)])
    settings, options = {"shard_size": "32KB"}, {"clusters": 30}
    expected = run([source], tmp_path / "calm", calm := InlinePool(), settings, **options)
    tasks = len(calm.ran(stage))
    assert tasks > 2

    def stop(attempt):
        return ShardwiseError("stopped") if len(stopped.ran(stage)) == tasks else None

    with pytest.raises(ShardwiseError, match="stopped"):
        run([source], tmp_path / "out", stopped := InlinePool(stop), settings, **options)
    assert run([source], tmp_path / "out", rerun := InlinePool(), settings, **options) == expected
    assert len(rerun.ran(stage)) == 1
    for name in ("semantic-assign", "semantic-copy", "semantic-compare"):
        assert len(stopped.ran(name)) + len(rerun.ran(name)) == len(calm.ran(name)) + (name == stage)


def test_a_small_night_moves_no_vector_and_its_shards_share_the_old_ones(tmp_path, little_memory):
    vectors, out = with_copies(3000, 128), tmp_path / "out"
    old = write_parquet(tmp_path / "old.parquet", [vectors[:2900]])
    run([old], out)
    new = write_parquet(tmp_path / "new.parquet", [vectors[2900:]], 2900)
    stages = measure([old, new], out, False, {}, shard_size="16KB").stages
    assert twins_in(out) == brute_force(vectors, 0.95)
    assert "semantic-copy" not in stages
    assert stages["semantic-assign"].read < vectors.nbytes / 2
    assert stages["semantic-compare"].tasks > 5
    assert stages["semantic-compare"].read < 3 * vectors.nbytes


def test_a_night_copies_only_the_clusters_that_its_records_join(tmp_path):
    vectors, out, options = with_copies(3000, WIDTH), tmp_path / "out", {"clusters": 100, "overlap": 1}
    before = run([old := write_parquet(tmp_path / "old.parquet", [vectors])], out, **options)
    kept = [record for record in range(3000) if record not in before][:3]
    new = write_parquet(tmp_path / "new.parquet", [vectors[kept]], 3000)
    stages = measure([old, new], out, False, options).stages
    assert twins_in(out) == before | {3000 + n: record for n, record in enumerate(kept)}
    assert 0 < stages["semantic-copy"].written < 300 * ROW


def test_two_nights_on_s3_end_as_on_a_disk(tmp_path, bucket):
    vectors, nights, remote = with_copies(800, WIDTH), [], f"{bucket}/out"
    steps = {"semantic": {"embedding_field": "vector", "clusters": 5}}
    for first in (0, 400):
        nights.append(write_parquet(tmp_path / f"{first}.parquet", [vectors[first : first + 400]], first))
        curate(nights, tmp_path / "local", steps=steps)
        manifest = curate(nights, remote, pool := InlinePool(), steps=steps)
        assert pool.ran("semantic-copy")[0].folder.startswith(bucket)
    (tmp_path / "fetched/removed").mkdir(parents=True)
    for file in manifest.removed:
        (tmp_path / "fetched" / file.path).write_bytes(storage.read_bytes(f"{remote}/{file.path}"))
    assert twins_in(tmp_path / "fetched") == twins_in(tmp_path / "local") != {}
    assert b"removed as its copies" in storage.read_bytes(f"{remote}/report.html")
