"""`datasets.load_dataset(OUT)` follows the card."""

import datetime
import decimal
import json
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import article, write_jsonl
from inline import InlinePool, curate
from reports import Warnings

from shardwise.flows.card import totals, writing
from shardwise.infra.output.writers import read_records

FORMATS = ["jsonl", "jsonl.gz", "jsonl.zst", "parquet"]
SPLIT = {"exact": {}, "split": {"validation": 0.3, "test": 0.2}}


def chat(n, *between):
    ask, answer = article(n, 12), article(-n - 1, 5)
    return [{"role": "user", "content": ask}, *between, {"role": "assistant", "content": answer}]


def call(n):
    arguments = [{"day": "2024-01-31", "n": n}, {"price": 12.5, "code": "7"}, {}, {"deep": {"a": [1, None]}}]
    function = {"name": "book", "arguments": arguments[n % 4]}
    return {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": function}]}


def write_mix(folder):
    tools = [{"type": "function", "function": {"name": "book", "parameters": {}}}]
    result = {"role": "tool", "name": "book", "content": "2024-01-31"}
    write_jsonl(folder / "a.jsonl", [{"id": n, "messages": chat(n)} for n in range(12)])
    write_jsonl(
        folder / "b.jsonl",
        [{"id": f"b{n}", "messages": chat(n, call(n), result), "tools": tools} for n in range(20, 32)],
    )
    later = [
        {"messages": chat(n), "seen": "2024-01-31T10:00:00Z", "tags": [], "no": None} for n in range(40, 52)
    ]
    write_jsonl(folder / "c.jsonl", [*later, later[0]])
    return folder


def spelled(rows):
    """As text, in which 1 differs from 1.0. A column that a record lacks is null in a table."""
    return [json.dumps({k: v for k, v in row.items() if v is not None}, sort_keys=True) for row in rows]


def assert_opens_unchanged(load, out, manifest):
    expected = {}
    for entry in manifest.data:
        expected.setdefault(entry.split or "train", []).extend(spelled(read_records(str(out / entry.path))))
    loaded = load(out)
    assert {split: spelled(rows) for split, rows in loaded.items()} == expected
    assert sum(map(len, expected.values())) == manifest.counts.kept > 0
    return loaded


@pytest.mark.parametrize(("formats", "shard_size"), [(FORMATS, "3KB"), (["jsonl"], None)])
def test_a_mix_of_chats_opens_with_its_splits_and_values(tmp_path, load, formats, shard_size):
    source, out = write_mix(tmp_path / "in"), tmp_path / "out"
    for format in formats:  # They share an output, so that only the first has to match and split.
        manifest = curate(source, out, steps=SPLIT, output_format=format, shard_size=shard_size)
        assert manifest.removed
        assert all(entry.path.endswith(format) for entry in manifest.data)
        assert list(assert_opens_unchanged(load, out, manifest)) == ["train", "validation", "test"]


@pytest.mark.parametrize("named_files", [500, 0])
def test_a_night_is_never_hidden_by_the_cache_of_datasets(tmp_path, load, monkeypatch, named_files):
    monkeypatch.setattr(writing, "_MOST_NAMED_FILES", named_files)
    out = tmp_path / "out"
    for name, texts in ("a", ["one"]), ("b", ["two", "one"]), ("a", ["changed"]):
        write_jsonl(tmp_path / f"in/{name}.jsonl", texts, name)
        loaded = assert_opens_unchanged(load, out, curate(tmp_path / "in", out, steps="exact"))
    assert load(out / "data") == loaded
    (out / "data/mine.jsonl").write_text('{"text": "stray"}\n')
    assert "stray" not in str(load(out.rename(tmp_path / "moved")))


def test_patterns_tell_the_splits_apart_and_an_empty_split_is_left_out(tmp_path, load, monkeypatch):
    monkeypatch.setattr(writing, "_MOST_NAMED_FILES", 0)
    steps = {"split": {"validation": 0.4, "test": 1e-9}}
    manifest = curate(write_mix(tmp_path / "in"), tmp_path / "out", steps=steps)
    assert manifest.splits["test"] == 0
    assert_opens_unchanged(load, tmp_path / "out", manifest)


def test_an_output_without_records_does_not_open_as_its_audit(tmp_path, load):
    source = write_jsonl(tmp_path / "in.jsonl", ["one"])
    assert curate(source, tmp_path / "out", steps={"where": {"condition": "id == 'x'"}}).removed
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "out")


def test_awkward_columns_of_plain_records_keep_their_values(tmp_path, load):
    fields = [
        {
            "a\n---\nb: c": 1,
            "é: [": [[1], []],
            "big": 2**63 + 1,
            "meta": {"n": 1},
            "when": {"on": "2024-01-31"},
        },
        {"flag": True, "meta": {"n": 2.5}, "days": ["2024-01-31"], "null": None, "turns": [None, {"a": 1}]},
        {"flag": 1, "answer": "42", "empty": {}, "yes": "", "turns": [{"b": 1}]},
    ]
    for n, more in enumerate(fields):
        write_jsonl(tmp_path / f"in/{n}.jsonl", [{"text": article(n), **more}])
    manifest = curate(tmp_path / "in", tmp_path / "out", steps="exact", shard_size="1KB")
    assert len(manifest.data) == 3
    assert_opens_unchanged(load, tmp_path / "out", manifest)


def test_parquet_keeps_its_own_types_beside_json_text(tmp_path, load):
    typed = {
        "at": datetime.datetime(2024, 1, 31, 10, tzinfo=datetime.UTC),
        "on": datetime.date(2024, 1, 31),
        "price": decimal.Decimal("1.50"),
        "blob": b"\xff",
    }
    write_jsonl(tmp_path / "in/a.jsonl", [{"text": "one", "meta": {"a": 0.5}}, {"text": "two", "meta": [1]}])
    pq.write_table(pa.Table.from_pylist([{"text": "three", **typed}]), tmp_path / "in/b.parquet")
    curate(tmp_path / "in", tmp_path / "out", steps="exact", output_format="parquet")
    rows = load(tmp_path / "out")["train"]
    assert [row["meta"] for row in rows] == [{"a": 0.5}, [1], None]
    assert rows[2] == {"text": "three", "meta": None, **typed}


@pytest.mark.parametrize(
    ("first", "second", "limit"), [(7, "7", "are parsed"), ([{"a": 0.3}], [{"b": 1}], "0.30000000000000004")]
)
def test_what_datasets_changes_is_warned_about(tmp_path, load, first, second, limit):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "one", "x": first}, {"text": "two", "x": second}])
    curate(source, tmp_path / "out", observer=(warnings := Warnings()), steps="exact")
    assert [row["x"] for row in load(tmp_path / "out")["train"]] != [first, second]
    assert [limit in text and "'x'" in text for text in warnings] == [True]
    assert limit in (tmp_path / "out/README.md").read_text()


def test_nan_and_infinity_do_not_keep_the_output_from_opening(tmp_path, load):
    records = [{"text": str(x), "x": x} for x in (0.5, math.nan, -math.inf)]
    curate(write_jsonl(tmp_path / "in.jsonl", records), tmp_path / "out", steps={})
    assert [row["x"] for row in load(tmp_path / "out")["train"]] == [0.5, None, None]
    assert "NaN and Infinity are read as None: `x`" in (tmp_path / "out/README.md").read_text()


def test_the_numbers_in_converted_calls_are_looked_at_in_parquet_too(tmp_path, load):
    def opened(number):
        turn = call(0)
        turn["tool_calls"][0]["function"]["arguments"] = {"n": number}
        source = write_jsonl(tmp_path / "in.jsonl", [{"messages": (turns := chat(0, turn))}])
        curate(source, tmp_path / "out", None, said := Warnings(), steps="messages", output_format="parquet")
        (row,) = load(tmp_path / "out")["train"]
        return turns, row["messages"], said

    turns, read, warnings = opened(0.3)
    assert read != turns
    assert any("'messages' exactly" in text and "0.30000000000000004" in text for text in warnings)
    turns, read, _ = opened(2**70)
    assert json.loads(read) == turns
    assert "given as JSON text: `messages`" in (tmp_path / "out/README.md").read_text()


def test_an_integer_that_datasets_cannot_parse_opens_as_text_in_parquet(tmp_path, load):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "one", "x": 2**70}])
    curate(source, tmp_path / "out", observer=(warnings := Warnings()), steps="exact")
    assert ["--output-format parquet" in text for text in warnings] == [True]
    curate(source, tmp_path / "out", steps="exact", output_format="parquet")
    assert load(tmp_path / "out") == {"train": [{"text": "one", "x": str(2**70)}]}


def test_a_large_run_that_only_compares_does_not_read_its_output_again(tmp_path, load, monkeypatch):
    monkeypatch.setattr(totals, "_ALWAYS_READ", 10)
    source, out = write_jsonl(tmp_path / "in.jsonl", ["one", "two"]), tmp_path / "out"
    manifest = curate(source, out, pool := InlinePool())
    assert not pool.ran("card")
    assert_opens_unchanged(load, out, manifest)
    assert "No types are declared" in (out / "README.md").read_text()
    for step in ("clean", "split"):
        curate(source, out, pool := InlinePool(), steps=step)
        assert pool.ran("card")
        assert "No types are declared" not in (out / "README.md").read_text()
