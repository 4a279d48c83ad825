"""Whole runs on sources that are read as streams, and on those that have to be staged."""

import bz2
import gzip
import json
import random
from collections import Counter

import inline
import numpy as np
import pytest
from corpora import article, kept, kept_ids, mixed_texts, rejected, result
from reports import Warnings

from shardwise.flows import ShardwiseError, pipeline, scanning
from shardwise.infra import storage
from shardwise.infra.attempts import Death
from shardwise.infra.formats import streams
from shardwise.infra.formats.streams import zstd
from shardwise.infra.shards import Job
from shardwise.tasks.read import head
from shardwise.tasks.scan import stage as scan_stage
from shardwise.tasks.write import stage as write_stage

CRASH = Death("crash", "killed (SIGKILL)")


@pytest.fixture(autouse=True)
def short_heads(monkeypatch):
    """With these, a file of a few hundred kilobytes is one of which the survey sees only the start."""
    monkeypatch.setattr(head, "HEAD_BYTES", 20_000)
    monkeypatch.setattr(head, "_LEAST_STORED", 0)
    monkeypatch.setattr(streams, "_FED_AT_ONCE", 2000)


def lines(texts, prefix="r"):
    return "".join(json.dumps({"id": f"{prefix}{n}", "text": t}) + "\n" for n, t in enumerate(texts)).encode()


def packed(path, data):
    path.parent.mkdir(exist_ok=True)
    checked = {zstd.CompressionParameter.checksum_flag: 1}
    compress = {
        ".gz": gzip.compress,
        ".bz2": bz2.compress,
        ".zst": lambda d: zstd.compress(d, options=checked),
    }
    path.write_bytes(compress.get(path.suffix, bytes)(data))
    return path


def staged(pool):
    return [span.extent.label.rpartition("/")[2] for attempt in pool.ran("unpack") for span in attempt.spans]


def dying_once(stage):
    pool = inline.InlinePool(lambda attempt: CRASH if attempt in pool.ran(stage)[:1] else None)
    return pool


@pytest.fixture
def poison(monkeypatch):
    """The scan runs out of memory on any record whose id starts with "poison"."""
    record_id = scan_stage.record_id

    def deadly(fields, name):
        if fields[name].startswith("poison"):
            raise MemoryError
        return record_id(fields, name)

    monkeypatch.setattr(scan_stage, "record_id", deadly)


@pytest.fixture
def watched(monkeypatch):
    """A pool that counts how often each stage opens each file as a stream."""
    read_blocks, pool = storage.read_blocks, inline.InlinePool()
    pool.opened = Counter()

    def counting(uri, *arguments, **options):
        pool.opened[pool.attempts[-1].name.split()[0] if pool.attempts else "", uri.rpartition("/")[2]] += 1
        return read_blocks(uri, *arguments, **options)

    monkeypatch.setattr(storage, "read_blocks", counting)
    return pool


def test_an_ordinary_stream_is_read_once_by_the_scan_and_once_by_write(tmp_path, monkeypatch, watched):
    monkeypatch.setattr(write_stage, "_BYTES_PER_RECORD", 100_000)  # `write` takes 41 records at a time.
    data = lines(mixed_texts(600))
    manifest = inline.curate([packed(tmp_path / "a.jsonl.zst", data)], tmp_path / "out", watched)
    assert not staged(watched)
    assert [watched.opened[stage, "a.jsonl.zst"] for stage in ("scan", "write")] == [1, 1]
    assert manifest.run.bytes_scanned == len(data)
    inline.curate([packed(tmp_path / "a.jsonl", data)], tmp_path / "plain")
    assert result(tmp_path / "out")[0] == result(tmp_path / "plain")[0]


def test_a_step_that_reads_in_many_calls_decodes_a_stream_once(tmp_path, monkeypatch, watched):
    corpora, write = [], pipeline.write_stage
    monkeypatch.setattr(pipeline, "write_stage", lambda c, *rest: corpora.append(c) or write(c, *rest))
    texts = mixed_texts(600)
    inline.curate([packed(tmp_path / "a.jsonl.gz", lines(texts))], tmp_path / "out", steps=[])
    watched.opened.clear()
    job, calls = Job([], 1000, ""), np.arange(0, 600, 2).reshape(30, 10)
    found = [record.text for wanted in calls for batch in corpora[0].read(job, wanted) for record in batch]
    assert (found, watched.opened.total()) == (texts[::2], 1)


def odd_source(name):
    """Each has rejected records, and gives cause for a warning only near its end."""
    texts = mixed_texts(500)
    if name.startswith("a.jsonl"):
        return b"\xef\xbb\xbf" + lines(texts).replace(b"}\n", b"}\r\n\r\n", 100) + b'{"id": "cut'
    if name.startswith("a.csv"):
        rows = "".join(f"r{n},{text}\n" for n, text in enumerate(texts))
        return f"id,text\n{rows}one,too,many\ntext,id\nthe last text,last\n".encode()
    if name.startswith("a.txt"):
        return "\n".join([*texts, "", "<|endoftext|>", "the end"]).encode()
    records = [{"id": n, "text": text} for n, text in enumerate(texts)]
    return json.dumps(
        {"data": [*records, 7], "summary": "This is a whole sentence of prose. " * 9}, indent=1
    ).encode()


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv", "a.txt.bz2", "a.json.zst"])
def test_streamed_and_staged_give_the_same_records_numbers_and_warnings(tmp_path, name):
    source, outcomes = packed(tmp_path / name, odd_source(name)), []
    ways = [(inline.InlinePool(), None), (inline.InlinePool(), 100_000), (dying_once("scan"), None)]
    for n, (pool, shard_size) in enumerate(ways):
        out, seen = tmp_path / f"out-{n}", Warnings()
        manifest = inline.curate([source], out, pool, seen, steps="exact", shard_size=shard_size)
        assert staged(pool) == ([name] if n else [])
        outcomes.append((result(out), manifest.sources[0].text, manifest.counts, seen))
    assert outcomes[0][3]
    assert outcomes[0] == outcomes[1] == outcomes[2]

    inline.curate(
        [source], tmp_path / "out-0", pool := inline.InlinePool(), again := Warnings(), steps="exact"
    )
    assert (pool.attempts, again) == ([], outcomes[0][3])


@pytest.mark.parametrize("with_copy", [range(5990, 6000), range(2500, 4200)])
def test_a_copy_of_the_text_that_first_appears_late_in_a_stream_is_masked(tmp_path, with_copy):
    records = [
        {"text": f"Write to ann{n}@gmail.com on {article(n, 30)}", "meta": {"n": n}} for n in range(6000)
    ]
    for n in with_copy:
        records[n]["meta"]["raw"] = records[n]["text"]
    source = packed(tmp_path / "a.jsonl.gz", "\n".join(map(json.dumps, records)).encode())
    inline.curate([source], out := tmp_path / "out", steps=[])  # Its survey of the start must not be reused.
    inline.curate([source], out, steps="pii")
    published = kept(out)
    assert not [record for record in published if "@gmail.com" in json.dumps(record)]
    assert [published[n]["meta"]["raw"] for n in with_copy] == [published[n]["text"] for n in with_copy]


@pytest.mark.parametrize("place", [0, 333, 599])
def test_a_poison_record_in_a_stream_is_found_and_only_its_source_is_staged(tmp_path, poison, place):
    data = lines(map(article, range(600))).replace(b'"r%d"' % place, b'"poison"')
    packed(tmp_path / "in/a.jsonl.gz", lines(["first"], "a"))
    packed(tmp_path / "in/b.jsonl.gz", data)
    inline.curate([tmp_path / "in"], out := tmp_path / "out", pool := inline.InlinePool(workers=2), steps=[])
    assert [(row["source"][-10:], row["record"]) for row in rejected(out)] == [("b.jsonl.gz", place + 1)]
    assert kept_ids(out) == ["a0", *(f"r{n}" for n in range(600) if n != place)]
    assert staged(pool) == ["b.jsonl.gz"]


def test_a_record_that_crashed_its_worker_is_tried_again_in_its_stream(tmp_path):
    def crash_at_the_start(attempt):
        is_scan = attempt.name.startswith("scan") and not attempt.reject_reason
        return CRASH if is_scan and attempt.spans[0].start == 0 else None

    source, out = packed(tmp_path / "a.jsonl.gz", data := lines(map(article, range(600)))), tmp_path / "out"
    assert inline.curate([source], out, inline.InlinePool(crash_at_the_start), steps=[]).counts.rejected == 1
    assert inline.curate([source], out, steps=[], memory="3GB").run.bytes_scanned == data.index(b"\n") + 1
    assert result(out) == (data, [], [])


def test_a_poison_record_in_each_of_many_streams_does_not_stop_the_run(tmp_path, poison):
    for n in range(12):
        packed(
            tmp_path / f"in/{n:02}.jsonl.gz",
            lines(["a", "b", "c"], f"{n}-").replace(b'"%d-1' % n, b'"poison'),
        )
    manifest = inline.curate([tmp_path / "in"], tmp_path / "out", steps=[])
    assert (manifest.counts.kept, manifest.counts.rejected) == (24, 12)


def test_when_everything_dies_few_streams_are_staged_before_the_run_stops(tmp_path):
    for n in range(100):
        packed(tmp_path / f"in/{n:02}.jsonl.gz", lines(["a", "b", "c"]))
    pool = inline.InlinePool(lambda attempt: CRASH if attempt.name.startswith("scan") else None)
    with pytest.raises(ShardwiseError, match="Workers keep dying in scan"):
        inline.curate([tmp_path / "in"], tmp_path / "out", pool, steps=[], shard_size=100)
    assert len(staged(pool)) < 15


def test_a_run_that_stopped_inside_a_staged_stream_resumes_at_any_shard_size(tmp_path):
    source, out = packed(tmp_path / "a.jsonl.zst", data := lines(mixed_texts(600))), tmp_path / "out"
    pool = inline.InlinePool(lambda attempt: ShardwiseError("stop") if len(pool.ran("scan")) > 3 else None)
    with pytest.raises(ShardwiseError, match="stop"):
        inline.curate([source], out, pool, steps="exact", shard_size=50_000)
    assert 0 < inline.curate([source], out, steps="exact").run.bytes_scanned < len(data) - 80_000
    inline.curate([source], tmp_path / "calm", steps="exact")
    assert result(out) == result(tmp_path / "calm")


def test_a_stream_far_larger_than_its_start_suggests_is_staged_in_compressed_pieces(tmp_path):
    rng = random.Random(0)
    texts = [rng.randbytes(300).hex() for _ in range(2000)] + ["again and again " * 2000] * 500
    source, sizes = packed(tmp_path / "a.jsonl.zst", data := lines(texts)), []

    def measure(attempt):
        sizes.extend(file.stat().st_size for file in tmp_path.glob("out/.shardwise/work/unpack-*/*"))

    manifest = inline.curate(
        [source], tmp_path / "out", pool := inline.InlinePool(measure), steps=[], shard_size="4MB"
    )
    stages = [attempt.name.split()[0] for attempt in pool.attempts]
    assert stages[stages.index("scan") :][:7] == ["scan", "unpack", *["scan"] * 5]
    assert max(sizes) < len(data) // 10
    assert result(tmp_path / "out")[0] == data
    assert manifest.run.bytes_scanned == len(data)


def test_a_start_that_compresses_very_well_does_not_get_an_ordinary_stream_staged(tmp_path, monkeypatch):
    for module in (head, scanning):
        monkeypatch.setattr(module, "LARGEST_STREAM", 6_000_000)
    source = packed(
        tmp_path / "a.jsonl.zst", lines(["again and again " * 1000] * 70 + [*map(article, range(2000))])
    )
    assert (
        inline.curate([source], tmp_path / "out", pool := inline.InlinePool(), steps=[]).counts.kept == 2070
    )
    assert not staged(pool)


DAMAGE = {"cut short": lambda d: d[:-20], "bad checksum": lambda d: d[:-5] + bytes([d[-5] ^ 1]) + d[-4:]}


@pytest.mark.parametrize("shard_size", [None, "200KB"])
@pytest.mark.parametrize(("suffix", "damage"), [("gz", "bad checksum"), ("zst", "cut short")])
def test_damage_at_the_end_of_a_stream_stops_the_run_or_leaves_all_of_it_out(
    tmp_path, suffix, damage, shard_size
):
    texts, out = [random.Random(n).randbytes(500).hex() for n in range(5000)], tmp_path / "out"
    packed(tmp_path / "in/a.jsonl.gz", lines(["first"], "a"))
    broken = packed(tmp_path / f"in/b.jsonl.{suffix}", lines(texts, "b"))
    broken.write_bytes(DAMAGE[damage](broken.read_bytes()))
    packed(tmp_path / "in/c.jsonl.gz", lines(texts[:3], "c"))
    settings = {"steps": "exact", "shard_size": shard_size}
    with pytest.raises(ShardwiseError, match=f"b.jsonl.{suffix} is damaged"):
        inline.curate([tmp_path / "in"], out, pool := inline.InlinePool(), **settings)
    assert pool.attempts[-1].name.split()[0] == ("unpack" if shard_size else "scan")
    assert not (out / "manifest.json").exists()

    manifest = inline.curate([tmp_path / "in"], out, read={"skip_damaged": True}, **settings)
    assert kept_ids(out) == ["a0", "c0", "c1", "c2"]
    assert [bool(source.damaged) for source in manifest.sources] == [False, True, False]
    assert manifest.counts.read == 4


@pytest.mark.parametrize("shard_size", [None, 100_000])
def test_a_night_neither_opens_nor_stages_old_streams(tmp_path, watched, shard_size):
    texts, out = mixed_texts(800), tmp_path / "out"
    packed(tmp_path / "in/old.jsonl.zst", lines(texts[:400], "old"))
    inline.curate([tmp_path / "in"], out, shard_size=shard_size)
    packed(tmp_path / "in/tonight.jsonl.zst", lines(texts[400:], "new"))
    watched.opened.clear()
    inline.curate([tmp_path / "in"], out, watched, shard_size=shard_size)
    # The report may quote an old twin, within a fixed allowance.
    assert {stage for stage, name in watched.opened if name == "old.jsonl.zst"} <= {"report"}
    assert staged(watched) == (["tonight.jsonl.zst"] if shard_size else [])
    inline.curate([tmp_path / "in"], tmp_path / "fresh")
    assert result(out) == result(tmp_path / "fresh")


def test_write_restarts_smaller_on_a_stream(tmp_path):
    source = packed(tmp_path / "a.jsonl.gz", lines(mixed_texts(500)))
    inline.curate([source], tmp_path / "calm", steps="exact")
    inline.curate([source], tmp_path / "out", pool := dying_once("write"), steps="exact")
    assert len(pool.ran("write")) == 3
    assert result(tmp_path / "out") == result(tmp_path / "calm")


def test_a_stream_on_s3_is_read_in_long_requests(tmp_path, bucket, proxy):
    rng = random.Random(0)
    data = lines(rng.randbytes(20_000).hex() for _ in range(1000))
    storage.write_bytes(f"{bucket}/a.jsonl.zst", stored := zstd.compress(data, 1))
    requests = Counter()
    pool = inline.InlinePool()
    proxy.fault = lambda method, path: requests.update(
        [pool.attempts[-1].name.split()[0]] if method == "GET" and path.endswith(".zst") else []
    )
    inline.curate([f"{bucket}/a.jsonl.zst"], tmp_path / "out", pool, steps=[])
    assert result(tmp_path / "out")[0] == data
    assert 0 < requests["survey"] <= 3
    assert 0 < max(requests["scan"], requests["write"]) <= len(stored) // 3_000_000
