"""Files as people have them, through a whole run."""

import csv
import datetime
import gzip
import json
import random

import inline
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import SHARED, article, data_bytes, kept, kept_ids, rejected, removed, write_jsonl

from shardwise.flows import InputError, ShardwiseError

LINES = [json.dumps({"id": n, "text": f"text {n}"}).encode() for n in range(5)]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def save(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


def table_of(out):
    return pa.concat_tables(pq.read_table(file) for file in sorted(out.glob("data/*")))


@pytest.mark.parametrize("shard_size", [None, 20])
@pytest.mark.parametrize(
    "broken", [LINES[2][:-1], b'{"text": "\xff"}', b'{"text": null}', b'{"text": 7}', b"{}"]
)
def test_a_broken_line_is_rejected_with_its_file_and_line(tmp_path, out, broken, shard_size):
    source = save(tmp_path / "in.jsonl", b"\n".join([*LINES[:2], broken, *LINES[3:]]))
    counts = inline.curate([source], out, shard_size=shard_size).counts
    assert (counts.read, counts.kept, kept_ids(out)) == (5, 4, [0, 1, 3, 4])
    assert [(row["source"], row["record"]) for row in rejected(out)] == [(str(source), 3)]


def test_no_text_in_any_row_lists_the_fields(tmp_path, out):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": None, "size": n} for n in range(5)])
    with pytest.raises(InputError, match="size"):
        inline.curate([source], out)


def test_text_that_starts_late_is_still_found(tmp_path, out):
    records = [{"text": None if n < 1500 else f"text {n}", "url": f"u{n}"} for n in range(20_000)]
    counts = inline.curate([write_jsonl(tmp_path / "in.jsonl", records)], out, steps="exact").counts
    assert (counts.kept, counts.rejected) == (18_500, 1500)


def test_many_rejections_fail_the_run_unless_allowed(tmp_path, out):
    source = save(tmp_path / "in.jsonl", b"\n".join(LINES * 20 + [b"{oops"] * 30))
    with pytest.raises(ShardwiseError, match=r"30 of 130 records were rejected.*in.jsonl:101"):
        inline.curate([source], out)
    assert not (out / "manifest.json").exists()
    assert inline.curate([source], out, read={"max_rejected": 0.5}).counts.rejected == 30


def test_values_keep_their_bytes(tmp_path, out):
    content = (
        b'{"id": 1152921504606846977, "text": "a", "tags": null, "n": 18446744073709551621}\n'
        b'{"id":"00042","text":"b\xe2\x80\xa8\xe2\x80\xa9\xc2\x85c","tags":["x"],"n":2.0,"day":"2019-04-07"}\n'
        b'{"text": "lone \\ud83d", "n": NaN, "late": {"key": 0.3}}\n'
    )
    inline.curate([save(tmp_path / "in.jsonl", content)], out)
    assert data_bytes(out) == content


@pytest.mark.parametrize(
    ("name", "encoding", "end"),
    [("a.JSONL", "utf-8-sig", "\r\n"), ("a.json", "utf-8", "\n\n"), ("a.jsonl", "utf-16", "\r\n")],
)
def test_a_file_from_windows_gives_the_clean_file(tmp_path, out, name, encoding, end):
    content = end.join(line.decode() for line in LINES).encode(encoding)
    inline.curate([save(tmp_path / name, content)], out)
    assert data_bytes(out) == b"\n".join(LINES) + b"\n"


CZECH = "Příliš žluťoučký kůň úpěl ďábelské ódy"
TURKISH = "Pijamalı hasta yağız şoföre çabucak güvendi"


def encoding_warnings(caplog):
    return [message for message in caplog.messages if "read.encoding" in message]


def test_code_pages_are_read_rightly_with_one_warning(tmp_path, out, caplog):
    pages = {"cp1250": CZECH, "cp1252": "El niño comió mañana", "cp1254": TURKISH}
    sources = [save(tmp_path / f"{n}.txt", f"{pages[page]}\n".encode(page)) for n, page in enumerate(pages)]
    inline.curate(sources, out)
    assert [record["text"] for record in kept(out)] == list(pages.values())
    (warning,) = encoding_warnings(caplog)
    assert f"{sources[0]} and 2 other files as cp1250, cp1252, cp1254" in warning


def test_utf8_with_a_bad_byte_gets_a_warning_and_the_option_wins(tmp_path, out, caplog):
    source = save(tmp_path / "a.txt", f"{TURKISH}\n".encode() + b"bad \xff byte\n")
    inline.curate([source], out)
    assert f"{source} as cp125" in encoding_warnings(caplog)[0]
    caplog.clear()
    counts = inline.curate([source], out, read={"encoding": "utf-8"}).counts
    assert (kept(out), counts.rejected) == ([{"text": TURKISH}], 1)
    assert not [warning for warning in encoding_warnings(caplog) if "garbled" in warning]


@pytest.mark.parametrize(("encoding", "warnings"), [("utf-8", 0), ("utf-16", 0), ("utf-16-le", 1)])
def test_unicode_gets_a_warning_only_when_it_is_a_guess(tmp_path, out, caplog, encoding, warnings):
    inline.curate([save(tmp_path / "a.txt", CZECH.encode(encoding))], out)
    assert (kept(out), len(encoding_warnings(caplog))) == ([{"text": CZECH}], warnings)


def test_a_long_line_among_small_shards_is_read_once(tmp_path, out):
    source = write_jsonl(tmp_path / "in.jsonl", ["first", "long " * 1_000_000, "last"])
    inline.curate([source], out, shard_size="64KB")
    assert data_bytes(out) == source.read_bytes()


def test_joined_archives_are_read_whole_and_a_short_one_publishes_nothing(tmp_path, out):
    packed = b"".join(gzip.compress(line + b"\n") for line in LINES)
    good = write_jsonl(tmp_path / "a.jsonl", ["good"])
    source = save(tmp_path / "b.jsonl.gz", packed[:-10])
    with pytest.raises(ShardwiseError, match=r"b\.jsonl\.gz is damaged"):
        inline.curate([good, source], out)
    assert not (out / "manifest.json").exists()

    manifest = inline.curate([good, source], out, read={"skip_damaged": True})
    assert [bool(source.damaged) for source in manifest.sources] == [False, True]
    assert kept_ids(out) == ["r0"]

    save(source, packed)
    manifest = inline.curate([good, source], out, read={"skip_damaged": True})
    assert not any(source.damaged for source in manifest.sources)
    assert kept_ids(out) == ["r0", 0, 1, 2, 3, 4]


def test_damage_in_a_column_that_holds_no_text_can_be_skipped(tmp_path, out):
    table = pa.table({name: [f"{name} {n}" for n in range(20_000)] for name in ("text", "url")})
    pq.write_table(table, bad := tmp_path / "b.parquet", row_group_size=5000, write_page_checksum=True)
    content, column = bytearray(bad.read_bytes()), pq.read_metadata(bad).row_group(2).column(1)
    content[column.dictionary_page_offset + 500] ^= 0xFF
    sources = [write_jsonl(tmp_path / "a.jsonl", ["good"]), save(bad, content)]
    with pytest.raises(ShardwiseError, match=r"b\.parquet is damaged"):
        inline.curate(sources, out, steps="exact")
    manifest = inline.curate(sources, out, steps="exact", read={"skip_damaged": True})
    assert [bool(source.damaged) for source in manifest.sources] == [False, True]
    assert kept_ids(out) == ["r0"]


def test_five_thousand_tiny_files_make_a_few_tasks(tmp_path, out):
    for n in range(5000):
        save(tmp_path / f"in/{n:04}.jsonl", b'{"id": %d, "text": "text %d"}\n' % (n, n % 4000))
    pool = inline.InlinePool()
    inline.curate([tmp_path / "in"], out, pool, steps="exact")
    assert kept_ids(out) == list(range(4000))
    assert len(pool.attempts) < 16


def test_formats_mix_and_what_is_no_data_is_listed(tmp_path, out):
    folder, page = tmp_path / "in", article(0)
    save(folder / "a.json", json.dumps([{"content": page}], indent=2).encode())
    with (folder / "b.csv").open("w", newline="", encoding="cp1252") as file:
        csv.writer(file, delimiter=";").writerows([["id", "Text"], ["007", "café\nau lait"], ["8", page]])
    pq.write_table(pa.table({"text": [f"{page} more", "parquet"]}), folder / "c.parquet")
    save(folder / "d.txt.gz", gzip.compress(b"parquet\nplain\n"))
    save(folder / "README.md", b"# Data")
    save(folder / "_SUCCESS", b"")

    manifest = inline.curate([folder], out)

    assert kept(out) == [
        {"content": page},
        {"id": "007", "Text": "café\nau lait"},
        {"text": "parquet"},
        {"text": "plain"},
    ]
    assert [(row["step"], row["twin_source"].rpartition("/")[2]) for row in removed(out)] == [
        ("exact", "a.json"),
        ("fuzzy", "a.json"),
        ("exact", "c.parquet"),
    ]
    assert sorted(entry.uri.rpartition("/")[2] for entry in manifest.skipped) == ["README.md", "_SUCCESS"]


@pytest.mark.parametrize("shard_size", [None, 2000])
def test_parquet_comes_out_with_its_types(tmp_path, out, shard_size):
    count = 300
    table = pa.table(
        {
            "id": pa.array(range(count), pa.uint16()),
            "text": pa.array([f"text {n % 200}" for n in range(count)], pa.large_string()),
            "at": pa.array([datetime.datetime(2020, 1, 1)] * count, pa.timestamp("ms", "UTC")),
            "scores": pa.array([[0.5, None]] * count, pa.list_(pa.float32())),
            "meta": [{"a": n, "b": None if n % 2 else b"\xff"} for n in range(count)],
        }
    )
    pq.write_table(table, source := tmp_path / "in.parquet", row_group_size=70)
    inline.curate([source], out, shard_size=shard_size)
    assert table_of(out).equals(pq.read_table(source).slice(0, 200))


@pytest.mark.parametrize("staged", [False, True])
def test_categoricals_keep_their_types_and_lose_the_removed_texts(tmp_path, out, staged):
    levels = ["low", "unused", "medium", "high"]
    ranks = pa.array([None] * 300 + [3, 0, 2] * 100, pa.int8())
    table = pa.table(
        {
            "text": pa.array([f"text {n % 500}" for n in range(600)]).dictionary_encode(),
            "note": pa.array(["kept"] * 500 + ["removed"] * 100).dictionary_encode(),
            "level": pa.DictionaryArray.from_arrays(ranks, levels, ordered=True),
        }
    )
    pq.write_table(table, source := tmp_path / "in.parquet", row_group_size=200)
    if staged:
        source.write_bytes(gzip.compress(source.read_bytes()))
    inline.curate([source], out)
    found = table_of(out).combine_chunks()
    assert (found.schema, found.to_pylist()) == (table.schema, table[:500].to_pylist())
    assert found["note"].chunk(0).dictionary.to_pylist() == ["kept"]
    assert found["level"].chunk(0).dictionary.to_pylist() == levels


@pytest.mark.parametrize("ordered", ["text", "level"])
def test_only_text_in_an_ordered_categorical_is_warned_of(tmp_path, out, caplog, ordered):
    column = pa.DictionaryArray.from_arrays([0, 1], ["low", "high"], ordered=True)
    pq.write_table(pa.table({"text": ["a", "b"], ordered: column}), source := tmp_path / "in.parquet")
    inline.curate([source], out)
    assert ("still hold the texts of removed records: text." in caplog.text) == (ordered == "text")


def test_no_row_group_keeps_a_removed_text_or_the_whole_dictionary(tmp_path, out):
    texts = [article(n, 150) for n in range(3000)]
    table = pa.table({"text": pa.array(texts).dictionary_encode(), "n": range(3000)})
    pq.write_table(table, source := tmp_path / "in.parquet", compression="zstd")
    inline.curate([source], out, steps={"where": {"condition": "n >= 100"}})
    (file,) = out.glob("data/*")
    groups = map(pq.ParquetFile(file).read_row_group, range(pq.read_metadata(file).num_row_groups))
    dictionaries = [group["text"].chunk(0).dictionary.to_pylist() for group in groups]
    assert len(dictionaries) > 1
    assert [text for dictionary in dictionaries for text in dictionary] == texts[100:]
    assert file.stat().st_size < 1.1 * source.stat().st_size


def test_batches_may_together_have_more_categories_than_their_index_type(tmp_path, out):
    kind = pa.dictionary(pa.int8(), pa.string())
    table = pa.table({"text": pa.chunked_array([[f"{part}{n}" for n in range(100)] for part in "abc"], kind)})
    with pa.ipc.new_stream(source := tmp_path / "in.arrows", table.schema) as writer:
        writer.write_table(table)
    inline.curate([source], out, output_format="parquet")
    assert (table_of(out).schema, table_of(out).to_pylist()) == (table.schema, table.to_pylist())


@pytest.mark.parametrize("seed", range(3))
def test_fields_that_change_shape_reach_parquet_in_any_order(tmp_path, out, seed):
    records = [
        {
            "id": n if n < 5 else f"s{n}",
            "text": f"text {n}",
            "tags": None if n < 7 else ["x"],
            "meta": {"a": n},
        }
        for n in range(10)
    ]
    records[-1]["meta"]["late"] = "key"
    random.Random(seed).shuffle(records)
    inline.curate([write_jsonl(tmp_path / "in.jsonl", records)], out, output_format="parquet", shard_size=150)
    table = table_of(out)
    assert table["text"].to_pylist() == [record["text"] for record in records]
    assert table["tags"].to_pylist() == [record["tags"] for record in records]


@pytest.mark.parametrize(
    "kind", [pa.binary(), pa.large_binary(), pa.binary_view(), pa.dictionary(pa.int8(), pa.binary())]
)
def test_text_stored_as_binary_reaches_json_as_text(tmp_path, out, kind):
    table = pa.table({"text": pa.array(["café".encode(), b"\xff", b"tea"], kind), "blob": [b"abc"] * 3})
    with pa.ipc.new_file(source := tmp_path / "in.arrow", table.schema) as file:
        file.write_table(table)
    inline.curate([source], out)
    assert kept(out) == [{"text": "café", "blob": "YWJj"}, {"text": "tea", "blob": "YWJj"}]


def test_nested_binary_text_stays_text_beside_a_source_of_strings(tmp_path, out):
    pq.write_table(pa.table({"page": [{"body": b"one", "notes": [b"n"]}]}), source := tmp_path / "a.parquet")
    other = write_jsonl(tmp_path / "b.jsonl", [{"page": {"body": "two"}}])
    inline.curate([source, other], out, text_field="page.body", output_format="parquet")
    assert [json.loads(page)["body"] for page in table_of(out)["page"].to_pylist()] == ["one", "two"]


def test_a_column_that_becomes_json_text_is_named(tmp_path, out, caplog):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "a", "year": 1}, {"text": "b", "year": "late"}])
    inline.curate([source], out, output_format="parquet")
    assert "which hold JSON text: year." in caplog.text


def test_an_empty_file_among_parquet_leaves_the_output_parquet(tmp_path, out):
    marker = save(tmp_path / "in/DONE", b"")
    pq.write_table(pa.table({"text": ["a"]}), marker.with_name("a.parquet"))
    assert inline.curate([marker.parent], out).output_format == "parquet"


def test_markdown_beside_its_pictures_is_the_data(tmp_path, out):
    save(tmp_path / "in/guide.md", b"# Guide\n\nWords.")
    save(tmp_path / "in/logo.png", b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    inline.curate([tmp_path / "in"], out, read={"text_unit": "file"})
    assert kept(out) == [{"text": "# Guide\n\nWords."}]


def test_small_sources_in_one_shard_keep_their_own_counts_and_order(tmp_path, out):
    contents = [["a", "b", "a"], [], ["a", {"text": None}, "c"], ["c"]]
    sources = [write_jsonl(tmp_path / f"{n}.jsonl", texts, f"{n}-") for n, texts in enumerate(contents)]
    manifest = inline.curate(sources, out)
    counts = [(s.counts.kept, s.counts.removed, s.counts.rejected) for s in manifest.sources]
    assert counts == [(2, 1, 0), (0, 0, 0), (1, 1, 1), (0, 1, 0)]
    assert [row["id"] for row in removed(out)] == ["0-2", "2-0", "3-0"]


@pytest.mark.parametrize("format", ["jsonl", "jsonl.gz", "jsonl.zst", "parquet"])
def test_datasets_loads_the_output(tmp_path, out, format):
    datasets = pytest.importorskip("datasets")
    texts = [article(n, 20) for n in range(30)]
    inline.curate([write_jsonl(tmp_path / "in.jsonl", texts * 2)], out, output_format=format, shard_size=2000)
    loaded = datasets.load_dataset(str(out / "data"), split="train", cache_dir=str(tmp_path / "cache"))
    assert list(loaded["text"]) == texts


@pytest.mark.skipif(not SHARED.exists(), reason="needs the shared data")
def test_real_chats_and_crawls_need_no_flags(tmp_path):
    patterns = ("data/chat/*", "data/eval/*", "data/warc/*")
    for source in [path for pattern in patterns for path in SHARED.glob(pattern)]:
        steps = {"steps": "extract"} if ".warc" in source.name and ".wet" not in source.name else {}
        counts = inline.curate([source], tmp_path / source.name, **steps).counts
        assert counts.kept > 0, source
        assert counts.rejected == 0, source


def test_a_repeated_column_is_never_dropped_in_silence(tmp_path, out):
    table = pa.Table.from_arrays([pa.array(["a"]), pa.array([1]), pa.array([2])], names=["text", "n", "n"])
    pq.write_table(table, source := tmp_path / "in.parquet")
    with pytest.raises(InputError, match="several columns named 'n'"):
        inline.curate([source], out, output_format="jsonl")
