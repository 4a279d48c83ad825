"""What the loop does about deaths, which are staged here. tests/end_to_end has real ones."""

import gzip

import inline
import pytest
from corpora import article, kept_ids, mixed_texts, rejected, result, write_jsonl

from shardwise.flows import ShardwiseError
from shardwise.infra.attempts import Death, is_out_of_memory

MEMORY = Death("memory", "out of memory", 10**9)
CRASH = Death("crash", "segmentation fault (SIGSEGV)")
TIMEOUT = Death("timeout", "timed out")


def scanning(attempt):
    return attempt.name.startswith("scan") and not attempt.reject_reason


def poisoned(source, death):
    """A pool whose workers die on any line with "poison" in it."""
    places, at = [], 0
    for line in source.read_bytes().splitlines(keepends=True):
        places += [at] * (b"poison" in line)
        at += len(line)

    def interfere(attempt):
        guilty = scanning(attempt) and any(
            span.start <= at < span.stop for span in attempt.spans for at in places
        )
        return death if guilty else None

    return inline.InlinePool(interfere, workers=2)


@pytest.mark.parametrize("places", [[0], [1999], [1234], [5, 6, 1500], range(50, 2000, 100)], ids=str)
def test_poison_records_are_isolated(tmp_path, places):
    texts = ["poison" if n in places else f"text {n}" for n in range(2000)]
    source = write_jsonl(tmp_path / "in.jsonl", texts)
    manifest = inline.curate([source], tmp_path / "out", poisoned(source, CRASH), steps=[])
    assert [row["record"] - 1 for row in rejected(tmp_path / "out")] == list(places)
    assert manifest.counts.kept == 2000 - len(places)
    assert manifest.run.worker_deaths <= 16 * len(places)


def test_a_row_of_books_at_the_start_does_not_stop_the_run(tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", ["poison " * 20_000] * 12 + [article(n) for n in range(100)])
    assert inline.curate([source], tmp_path / "out", poisoned(source, MEMORY), steps=[]).counts.rejected == 12


def test_a_rejected_record_is_tried_again_only_with_a_larger_budget(tmp_path):
    source, out = write_jsonl(tmp_path / "in.jsonl", ["a", "poison", "poison", "b"]), tmp_path / "out"
    inline.curate([source], out, poisoned(source, MEMORY), memory="2GB")
    assert inline.curate([source], out, memory="2GB").counts.rejected == 2
    manifest = inline.curate([source], out, memory="3GB")
    assert (kept_ids(out), rejected(out)) == (["r0", "r1", "r3"], [])
    assert manifest.run.bytes_scanned < source.stat().st_size


@pytest.mark.parametrize("death", [TIMEOUT, CRASH], ids=lambda death: death.kind)
def test_a_record_rejected_for_anything_but_memory_is_tried_again_by_every_run(tmp_path, death):
    texts = [f"poison {n}" if n % 25 == 20 else f"text {n}" for n in range(200)]
    source, out = write_jsonl(tmp_path / "in.jsonl", texts), tmp_path / "out"
    assert inline.curate([source], out, poisoned(source, death), shard_size=200).counts.rejected == 8
    before, pool = result(out), poisoned(source, death)

    # Nothing succeeds in this run, and yet it does not conclude that workers die whatever they are given.
    assert inline.curate([source], out, pool, shard_size=200).counts.rejected == 8
    assert result(out) == before
    assert pool.attempts == pool.ran("scan")

    manifest = inline.curate([source], out, shard_size=200)
    assert (kept_ids(out), rejected(out)) == ([f"r{n}" for n in range(200)], [])
    assert manifest.run.bytes_scanned < source.stat().st_size // 10
    inline.curate([source], out, idle := inline.InlinePool(), shard_size=200)
    assert not idle.attempts


def test_a_record_that_was_rejected_in_a_stream_is_tried_again(tmp_path):
    source, out = write_jsonl(tmp_path / "in.jsonl.gz", ["poison", "a", "b"]), tmp_path / "out"
    source.write_bytes(gzip.compress(source.read_bytes()))

    def interfere(attempt):
        return TIMEOUT if scanning(attempt) and attempt.spans[0].start == 0 else None

    for _ in range(2):
        inline.curate([source], out, inline.InlinePool(interfere), steps=[])
        assert kept_ids(out) == ["r1", "r2"]
    inline.curate([source], out, steps=[])
    assert kept_ids(out) == ["r0", "r1", "r2"]


@pytest.mark.parametrize("hanging", [(20, 197, 215), (7, 109, 156, 193), (5, 18, 80, 106, 122, 266)])
def test_several_records_that_hang_are_each_rejected_alone(tmp_path, hanging):
    texts = [f"{'poison' if n in hanging else 'sample'} {n}" for n in range(300)]
    source, out = write_jsonl(tmp_path / "in.jsonl", texts), tmp_path / "out"
    inline.curate([source], out, poisoned(source, TIMEOUT), steps=[], read={"max_rejected": 0.1})
    assert kept_ids(out) == [f"r{n}" for n in range(300) if n not in hanging]


@pytest.mark.parametrize("death", [CRASH, MEMORY, TIMEOUT], ids=lambda death: death.kind)
@pytest.mark.parametrize("records", [1, 3, 5000])
def test_a_run_where_everything_dies_stops_soon_and_blames_no_record(tmp_path, death, records):
    source, out = write_jsonl(tmp_path / "in.jsonl", [f"text {n}" for n in range(records)]), tmp_path / "out"
    pool = inline.InlinePool(lambda attempt: death if scanning(attempt) else None, workers=2)
    with pytest.raises(ShardwiseError, match="Workers keep dying in scan") as raised:
        inline.curate([source], out, pool, steps=[])
    assert death.cause in str(raised.value)
    assert len(pool.attempts) - len(pool.ran("cut")) < {"crash": 40, "memory": 150, "timeout": 15}[death.kind]
    assert len(pool.ran("cut")) < 2 * len(pool.ran("scan"))
    assert inline.curate([source], out, steps=[]).counts.kept == records


@pytest.mark.parametrize("death", [CRASH, MEMORY, TIMEOUT], ids=lambda death: death.kind)
def test_a_death_in_the_search_for_a_cut_blames_no_record(tmp_path, death):
    source, out = write_jsonl(tmp_path / "in.jsonl", [f"text {n}" for n in range(50)]), tmp_path / "out"
    pool = inline.InlinePool(lambda attempt: death if attempt.cut or scanning(attempt) else None)
    with pytest.raises(ShardwiseError, match="Workers keep dying in scan"):
        inline.curate([source], out, pool, steps=[])
    assert len(pool.ran("scan")) == 1

    pool = inline.InlinePool(lambda a: death if a in pool.ran("scan")[:1] + pool.ran("cut")[:3] else None)
    manifest = inline.curate([source], out, pool, steps=[])
    assert (manifest.counts.kept, manifest.run.worker_deaths, manifest.run.splits) == (50, 4, 1)


def test_a_size_that_proves_too_large_carries_over(tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [f"text {n}" for n in range(3000)])
    size = source.stat().st_size // 20

    def interfere(attempt):
        return MEMORY if scanning(attempt) and attempt.spans[0].size > size // 3 else None

    pool = inline.InlinePool(interfere, peak_memory=10**10)
    manifest = inline.curate([source], tmp_path / "out", pool, steps=[], shard_size=size)
    assert manifest.counts.kept == 3000
    assert manifest.run.worker_deaths <= 6  # against 60, were each shard to find out alone


def test_one_bad_record_does_not_shrink_the_other_shards(tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", ["poison" if n == 7 else f"text {n}" for n in range(3000)])
    size, pool = source.stat().st_size // 10 + 1, poisoned(source, MEMORY)
    inline.curate([source], tmp_path / "out", pool, steps=[], shard_size=size)
    assert sum(attempt.spans[0].start >= size - 1 for attempt in pool.ran("scan")) == 9


@pytest.mark.parametrize("stage", ["survey", "exact-band", "fuzzy-bucket", "fuzzy-settle", "write"])
def test_any_stage_restarts_smaller_with_the_same_result(tmp_path, stage):
    source = write_jsonl(tmp_path / "in.jsonl", mixed_texts(300))
    inline.curate([source], tmp_path / "calm")
    pool = inline.InlinePool(lambda attempt: MEMORY if attempt in pool.ran(stage)[:3] else None)
    assert inline.curate([source], tmp_path / "out", pool).run.worker_deaths == 3
    assert pool.ran(stage)[-1].batch_bytes < pool.ran(stage)[0].batch_bytes
    assert result(tmp_path / "out") == result(tmp_path / "calm")


@pytest.mark.parametrize("stage", ["exact-settle", "write"])
def test_a_later_stage_fails_naming_the_memory_rather_than_reject(tmp_path, stage):
    source = write_jsonl(tmp_path / "in.jsonl", mixed_texts(300))
    pool = inline.InlinePool(lambda attempt: MEMORY if attempt.name.startswith(stage) else None)
    with pytest.raises(ShardwiseError, match=f"{stage} needs more than .* --memory 4GB"):
        inline.curate([source], tmp_path / "out", pool)
    assert len(pool.ran(stage)) < 40


def wrapped(error):
    try:
        raise ValueError("the model failed") from error
    except ValueError as outer:
        return outer


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError(), True),
        (type("OutOfMemoryError", (MemoryError,), {})("Out of memory allocating 8 bytes"), True),  # CuPy
        (type("OutOfMemoryError", (RuntimeError,), {})("CUDA ran dry"), True),  # torch
        (RuntimeError("std::bad_alloc: RMM failure"), True),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), True),
        (OSError(12, "Cannot allocate memory"), True),
        (wrapped(MemoryError()), True),
        (RuntimeError("shapes do not match"), False),
        (ValueError("a text about being out of memory"), False),
    ],
)
def test_out_of_memory_is_known_in_all_its_shapes(error, expected):
    assert is_out_of_memory(error) is expected
