"""What the driver holds and opens for each source. benchmarks/many_files.py has the run at full size."""

import builtins
import gzip
import json
import pickle
import re
import tracemalloc
from collections import Counter

import buckets
import inline
import pytest
from corpora import kept_ids, mixed_texts, result, write_jsonl

from shardwise.flows import InputError, Manifest
from shardwise.flows.engine import coverage
from shardwise.infra import budget, packed, storage
from shardwise.infra.attempts import AttemptResult, Death
from shardwise.infra.output import manifest as manifests
from shardwise.infra.sizes import MB, parse_size
from shardwise.infra.state import ledger


def write_small_files(folder, numbers):
    """Later ones sort between earlier ones, and one text in three is a repeat."""
    for n in numbers:
        write_jsonl(folder / f"{n * 7919 % 10_007:05d}.jsonl", [f"a {n}", f"b {n}", f"a {n // 2}"], f"{n}-")


@pytest.fixture
def mixed(tmp_path):
    folder, texts = tmp_path / "in", mixed_texts(120)
    for n in range(12):
        file = write_jsonl(folder / f"lang=en/{n:02d}.jsonl", texts[n * 10 : n * 10 + 10], f"{n}-")
        if n % 4 == 1:
            file.write_bytes(gzip.compress(file.read_bytes())[: -20 if n == 5 else None])
    (folder / "lang=en/03a.jsonl").touch()
    (folder / "lang=en/03b.png").write_bytes(bytes(range(256)))
    (folder / "lang=en/03c.jsonl").write_text("<html>Not found</html>")
    (folder / "lang=en/03d.csv").write_text("id,text\nc1,a cell\nc2,another cell\n")
    (folder / "README.md").write_text("About the data")
    return folder


def test_nothing_depends_on_how_sources_are_packed(mixed, tmp_path, monkeypatch):
    def run(name):
        manifest = inline.curate([mixed], tmp_path / name, read={"skip_damaged": True})
        return manifest.model_dump(include={"sources", "skipped", "counts"}), result(tmp_path / name)

    described, _ = expected = run("plain")
    assert [item["uri"].rpartition("/")[2] for item in described["skipped"]] == ["README.md", "03b.png"]
    sources = {s["uri"].rpartition("/")[2]: s for s in described["sources"]}
    assert [name for name, source in sources.items() if source["damaged"]] == ["03c.jsonl", "05.jsonl"]
    assert [source["counts"]["read"] for source in sources.values()] == [10] * 4 + [0, 0, 2, 10, 0] + [10] * 6

    monkeypatch.setattr(packed, "BLOCK", 2)
    monkeypatch.setattr(coverage, "_MOST_SPANS", 3)
    assert run("packed") == expected
    assert run("packed") == expected


class Opens(inline.InlinePool):
    """Notes the files under a folder that are opened, by the driver or in a task."""

    def __init__(self, folder, monkeypatch, interfere=None):
        super().__init__(interfere)
        self.by_driver = self._current = []
        self.by_tasks, real = [], builtins.open

        def noting(path, *arguments, **options):
            if str(path).startswith(f"{folder}/"):
                self._current.append(str(path))
            return real(path, *arguments, **options)

        monkeypatch.setattr(builtins, "open", noting)

    def wait(self):
        self._current = self.by_tasks
        ended = super().wait()
        self._current = self.by_driver
        return ended


@pytest.mark.parametrize("output_format", ["jsonl", "parquet"])
def test_the_driver_opens_no_source_and_a_night_no_old_one(mixed, tmp_path, monkeypatch, output_format):
    for damaged in "03c.jsonl", "05.jsonl":
        (mixed / "lang=en" / damaged).unlink()
    with monkeypatch.context() as patch:
        inline.curate([mixed], tmp_path / "out", first := Opens(mixed, patch), output_format=output_format)
    new = write_jsonl(mixed / "lang=en/00a.jsonl", ["something new"])
    with monkeypatch.context() as patch:
        inline.curate([mixed], tmp_path / "out", night := Opens(mixed, patch), output_format=output_format)
    assert first.by_driver == night.by_driver == []
    assert set(first.by_tasks) | {str(new)} == set(map(str, mixed.glob("*/*")))
    assert set(night.by_tasks) == {str(new)}


def test_the_driver_opens_no_source_to_halve_a_shard(tmp_path, monkeypatch):
    def interfere(attempt):
        too_large = attempt.name.startswith("scan") and attempt.spans[0].size > 1000
        return Death("memory", "out of memory") if too_large else None

    write_jsonl(tmp_path / "in/a.jsonl", [f"text {n}" for n in range(200)])
    pool = Opens(tmp_path / "in", monkeypatch, interfere)
    manifest = inline.curate([tmp_path / "in"], tmp_path / "out", pool, steps=[], shard_size=1500)
    assert manifest.run.splits > manifest.run.worker_deaths > 0  # Some were halved in advance.
    assert pool.by_driver == []
    assert kept_ids(tmp_path / "out") == [f"r{n}" for n in range(200)]


def test_a_published_source_that_is_no_longer_data_counts_as_missing(tmp_path):
    for name in "a", "b":
        write_jsonl(tmp_path / "in" / name, [name], name)
    inline.curate([tmp_path / "in"], tmp_path / "out")
    (tmp_path / "in/a").write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match=r"in/a, which is no longer among the inputs"):
        inline.curate([tmp_path / "in"], tmp_path / "out")
    inline.curate([tmp_path / "in"], tmp_path / "out", forget_missing=True)
    assert kept_ids(tmp_path / "out") == ["b0"]


def test_the_driver_takes_under_a_kilobyte_for_a_source(tmp_path, monkeypatch):
    # What is held at once is made small, so that few files show what grows with their number.
    monkeypatch.setattr(packed, "BLOCK", 64)
    monkeypatch.setattr(coverage, "_MOST_SPANS", 50)
    monkeypatch.setattr(ledger, "_SOURCES_AT_ONCE", 50)
    monkeypatch.setattr(ledger, "_BYTES_AT_ONCE", 1)
    monkeypatch.setattr(manifests, "_ENTRIES_AT_ONCE", 50)
    read_blocks = storage.read_blocks
    monkeypatch.setattr(storage, "read_blocks", lambda uri, *_, **options: read_blocks(uri, size=4096))

    def peak(count):
        """Of a run with no task, so that all of it is the driver's."""
        inputs, out = tmp_path / f"in-{count}", tmp_path / f"out-{count}"
        write_small_files(inputs, range(count))
        assert inline.curate([inputs], out, steps="exact").counts.kept == 2 * count
        # Now and then a table of the whole process grows during a run, whatever the number of sources.
        return min(traced(inputs, out) for _ in range(2))

    def traced(inputs, out):
        tracemalloc.start()
        try:
            inline.curate([inputs], out, steps="exact")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)
    assert peak(512) - peak(128) < 384 * 1000


def test_a_shard_of_many_sources_is_a_small_message_that_a_worker_can_run(tmp_path):
    class Pickling(inline.InlinePool):
        def wait(self):
            attempt = self._waiting.pop(0)
            message = pickle.dumps(attempt)
            assert len(message) < 10_000
            return [AttemptResult(attempt, pickle.loads(message).run(lambda size: None))]

    write_small_files(tmp_path / "in", range(100))
    assert inline.curate([tmp_path / "in"], tmp_path / "out", Pickling(), steps="exact").counts.kept == 200


def test_too_many_files_are_refused_before_any_work_with_a_budget_that_is_enough(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_BYTES_PER_FILE", 10 * MB)
    write_small_files(tmp_path / "in", range(20))
    with pytest.raises(InputError, match="for a run with 20 files") as raised:
        inline.curate([tmp_path / "in"], tmp_path / "out", memory="1GB")
    assert not (tmp_path / "out").exists()
    named = re.search(r"floor of (\S+)", str(raised.value))[1]
    assert parse_size(named) > 1100 * MB
    assert inline.curate([tmp_path / "in"], tmp_path / "out", memory=named).counts.kept == 40


@pytest.mark.parametrize("inputs", [["in"], ["in/*/*"], ["in/0"], ["in/1", "in/2"]], ids=str)
def test_listing_stops_before_it_passes_the_budget(tmp_path, monkeypatch, inputs):
    monkeypatch.setattr(budget, "_LISTING_BYTES_PER_FILE", 75 * MB)
    for folder, numbers in enumerate([range(11), range(11, 17), range(17, 23)]):
        write_small_files(tmp_path / f"in/{folder}", numbers)
    with pytest.raises(InputError, match=r"1GB, too little even to list the inputs.*over 10 files"):
        inline.curate([tmp_path / name for name in inputs], tmp_path / "out", memory="1GB")


def test_the_manifest_is_the_same_as_a_stream_and_as_plain_lists(tmp_path, monkeypatch):
    monkeypatch.setattr(packed, "BLOCK", 2)
    write_small_files(tmp_path / "in", range(5))
    manifest = inline.curate([tmp_path / "in"], tmp_path / "out").with_lists()
    content = (tmp_path / "out/manifest.json").read_bytes()
    assert (type(manifest.sources), type(manifest.skipped), len(manifest.sources)) == (list, list, 5)
    assert json.loads(content) == manifest.model_dump()
    assert Manifest.model_validate_json(content) == manifest
    assert manifests.published_manifest(str(tmp_path / "out")) == manifest
    last = manifest.model_dump(include={"sources": {-1: {"uri"}}})
    assert last == {"sources": [{"uri": manifest.sources[-1].uri}]}
    assert Manifest.model_validate(dict(manifest) | {"sources": tuple(manifest.sources)}) == manifest


def test_the_requests_of_a_night_on_s3_do_not_grow_with_the_old_files(tmp_path, bucket, proxy):
    def night(count):
        inputs, out = f"{bucket}/in-{count}", f"{bucket}/out-{count}"
        write_small_files(tmp_path / f"old-{count}", range(count))
        inline.curate([buckets.upload(tmp_path / f"old-{count}", inputs)], out, steps=[])
        storage.write_bytes(f"{inputs}/new.jsonl", b'{"text": "something new"}\n')
        proxy.reset()
        inline.curate([inputs], out, pool := inline.InlinePool(), steps=[])
        assert not pool.ran("check")
        assert not [path for _, path in proxy.requests if re.search(r"/in-\d+/\d", path)]
        return Counter(method for method, path in proxy.requests if not path.endswith("/lease"))

    assert night(8) == night(2)
