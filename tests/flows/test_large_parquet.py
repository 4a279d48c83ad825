"""Parquet files with large row groups, footers, pages and picture columns."""

import random
import re

import inline
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import article, kept, kept_ids, mixed_texts, rejected, result

from shardwise.flows import ShardwiseError, scanning
from shardwise.infra.attempts import Death
from shardwise.infra.errors import InputError
from shardwise.infra.formats.tables import files, memory
from shardwise.infra.sizes import MB
from shardwise.tasks.scan import stage as scan_stage
from shardwise.tasks.write import stage as write_stage

MEMORY = Death("memory", "out of memory")


def save(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)
    return path


def texts(values):
    return {"id": [f"r{n}" for n in range(len(values))], "text": values}


@pytest.fixture
def decoded(monkeypatch):
    """The stage and the columns of each pass over a row group."""
    batches, pool = files.Parquet.batches, inline.InlinePool()
    pool.passes = []

    def noting(table, group, names, batch_bytes):
        pool.passes.append((pool.attempts[-1].name.split()[0], names))
        return batches(table, group, names, batch_bytes)

    monkeypatch.setattr(files.Parquet, "batches", noting)
    return pool


def test_a_row_group_of_100_mb_is_read_in_place_and_decoded_once_by_write(tmp_path, monkeypatch, decoded):
    monkeypatch.setattr(write_stage, "_BYTES_PER_RECORD", 20_000)  # `write` takes 209 records at a time.
    values = [f"{n} " + "word " * 20_000 for n in range(1000)]
    source = save(tmp_path / "a.parquet", texts(values), compression="zstd", write_batch_size=10)
    inline.curate([source], tmp_path / "out", decoded, steps=[], workers=1)
    assert not decoded.ran("unpack")
    assert [stage for stage, _ in decoded.passes if stage != "survey"] == ["scan", "write"]
    assert pq.read_table(tmp_path / "out/data")["text"].to_pylist() == values


def test_a_row_group_too_large_for_a_shard_is_staged_with_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "_ORDINARY_GROUP", 0)
    labels = pa.array([f"label {n % 7}" for n in range(500)]).dictionary_encode()
    source, outcomes = save(tmp_path / "a.parquet", texts(mixed_texts(500)) | {"label": labels}), []
    for shard_size in (None, 100_000):
        out, pool = tmp_path / f"out-{shard_size}", inline.InlinePool()
        inline.curate([source], out, pool, steps="exact", shard_size=shard_size)
        assert len(pool.ran("unpack")) == bool(shard_size)
        table = pq.read_table(out / "data")
        outcomes.append((table.schema, table.to_pylist(), result(out)[1:]))
    assert outcomes[0] == outcomes[1]


def test_a_poison_row_deep_in_a_large_group_is_found(tmp_path, monkeypatch):
    def deadly(fields, name):
        if fields[name] == "r300":
            raise MemoryError
        return fields[name]

    monkeypatch.setattr(scan_stage, "record_id", deadly)
    monkeypatch.setattr(scanning, "SMALL_GROUP", 1000)
    source, out = save(tmp_path / "a.parquet", texts([*map(article, range(500))])), tmp_path / "out"
    inline.curate([source], out, pool := inline.InlinePool(), steps=[], output_format="jsonl")
    assert len(pool.ran("unpack")) == 1
    assert [row["record"] for row in rejected(out)] == [301]
    assert kept_ids(out) == [f"r{n}" for n in range(500) if n != 300]


def refusal(source, out):
    """What a run at the smallest budget says, having tried only once. Its advice must work."""
    with pytest.raises(InputError) as raised:
        inline.curate([source], out, pool := inline.InlinePool(), steps=[], memory="1GB")
    assert len(pool.ran("survey")) == 1
    advised = re.search(r"--workers 1 --memory (\S+),", str(raised.value))[1]
    assert inline.curate([source], out, steps=[], memory=advised, workers=1).counts.kept
    return str(raised.value)


def test_a_footer_that_no_worker_can_hold_is_refused_unread(tmp_path, monkeypatch):
    source = save(tmp_path / "a.parquet", texts([*map(article, range(300))]), row_group_size=1)
    monkeypatch.setattr(memory, "_FOOTER_GROWTH", 1000 * MB // pq.read_metadata(source).serialized_size)
    assert re.search(
        r"a.parquet takes about \S+B of memory for its footer of \d+KB", refusal(source, tmp_path / "out")
    )

    monkeypatch.setattr(pq, "ParquetFile", None)
    with pytest.raises(InputError, match="footer"):
        inline.curate([source], tmp_path / "other", steps=[], memory="1GB")


def pictures(count, size):
    return [{"bytes": b"%08d" % n + bytes(size), "path": f"{n}.png"} for n in range(count)]


def test_pictures_in_one_huge_page_are_refused_by_their_column(tmp_path):
    columns = texts([f"picture {n}" for n in range(300)]) | {"image": pictures(300, 300_000)}
    source = save(tmp_path / "a.parquet", columns, compression="zstd")
    assert "its column 'image.bytes', which is stored in pages of 90MB" in refusal(source, tmp_path / "out")

    save(source, columns, compression="zstd", write_batch_size=10)
    assert inline.curate([source], tmp_path / "small-pages", steps=[], memory="1GB").counts.kept == 300


@pytest.mark.parametrize("seed", range(12))
def test_page_sizes_are_read_whatever_the_writer_puts_in_their_headers(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(memory, "_LARGE_CHUNK", 0)
    rng = random.Random(seed)
    rows, length = rng.choice([10, 40]), rng.choice([300, 3000])
    source = save(
        tmp_path / "a.parquet",
        {"n": range(100), "blob": [rng.randbytes(length) for _ in range(100)]},
        data_page_version=rng.choice(["1.0", "2.0"]),
        use_dictionary=rng.random() < 0.5,
        write_statistics=rng.random() < 0.5,
        write_page_checksum=rng.random() < 0.5,
        write_batch_size=rows,
        data_page_size=1,
        dictionary_pagesize_limit=1,
    )
    need = memory.pages_need(str(source), pq.read_metadata(source).row_group(0))
    assert "'blob'" in need.cause
    assert 2 * rows * length < need.size < 2 * rows * (length + 30)


@pytest.mark.parametrize(("steps", "is_read"), [("pii", False), ("exact", True)])
def test_the_scan_reads_pictures_only_to_compare_examples(tmp_path, decoded, steps, is_read):
    chat = [{"role": "user", "content": "Ask ann@mail.org"}, {"role": "assistant", "content": "A cat."}]
    source = save(tmp_path / "a.parquet", {"messages": [chat] * 3, "images": [[p] for p in pictures(3, 10)]})
    inline.curate([source], tmp_path / "out", decoded, steps=steps, output_format="jsonl")
    assert ["images" in names for stage, names in decoded.passes if stage == "scan"] == [is_read]
    records = kept(tmp_path / "out")
    assert [record["images"][0]["path"] for record in records] == ["0.png", "1.png", "2.png"]
    assert ("<EMAIL>" in records[0]["messages"][0]["content"]) == (steps == "pii")


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("stage", ["survey", "unpack"])
def test_each_retry_has_smaller_batches_and_the_advice_can_be_followed(tmp_path, stage, workers):
    with pa.ipc.new_file(
        source := tmp_path / "a.arrow", (table := pa.table(texts(["a", "b"]))).schema
    ) as file:
        file.write_table(table)
    pool = inline.InlinePool(lambda attempt: MEMORY if attempt.name.startswith(stage) else None)
    with pytest.raises(ShardwiseError, match=f"--workers {workers} and --memory 4GB") as raised:
        inline.curate([source], tmp_path / "out", pool, steps=[], workers=workers)
    assert ("--workers 1, or" in str(raised.value)) == (workers > 1)
    sizes = [attempt.batch_bytes for attempt in pool.ran(stage)]
    assert sizes == sorted(set(sizes), reverse=True)


def test_the_survey_chooses_the_same_fields_with_any_batch_size(tmp_path):
    values = [None] * 1500 + [*map(article, range(1000))]
    source = save(tmp_path / "a.parquet", {"text": [*map(article, range(2500))], "remark": values})
    calm, pool = (
        inline.InlinePool(),
        inline.InlinePool(lambda a: MEMORY if a in pool.ran("survey")[:4] else None),
    )
    for n, executor in enumerate([calm, pool]):
        inline.curate([source], tmp_path / f"out-{n}", executor, steps=[])
    assert pool.ran("scan")[0].spans[0].extent.payload == calm.ran("scan")[0].spans[0].extent.payload
