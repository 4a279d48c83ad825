import datetime
import decimal
import gzip
import json
import os
import sys
import uuid

import corpora
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from inline import curate
from reports import Report, Warnings
from vocabularies import byte_level, save, sequences

from shardwise.flows import InputError
from shardwise.infra.formats.tables import values
from shardwise.infra.output.writers import read_records
from shardwise.tasks.records.record import Record
from shardwise.tasks.records.texts import Text, TextFields
from shardwise.tasks.step import BatchContext
from shardwise.tasks.steps.custom import pacing

FORMATS = ["jsonl", "jsonl.gz", "jsonl.zst", "parquet"]
TABLE = pa.table(
    {
        "id": pa.array([1, 2, 3], pa.int32()),
        "text": pa.array(["one", "two", "three"], pa.large_string()),
        "at": pa.array([10**18 + n for n in range(3)], pa.timestamp("ns", "UTC")),
        "price": pa.array([decimal.Decimal("1.50")] * 3, pa.decimal128(5, 2)),
        "raw": [b"\xff\x00", b"a", None],
        "kind": pa.array(["x", "y", "x"], pa.dictionary(pa.int8(), pa.string())),
        "ratio": pa.array([0.1, float("inf"), None], pa.float32()),
        "meta": pa.array(
            [{"day": datetime.date(2024, 1, n), "n": n} for n in (1, 2, 3)],
            pa.struct([("day", pa.date32()), ("n", pa.int16())]),
        ),
    }
)


@pytest.fixture
def each(plug_in):
    """The options for a function that maps each record `r` to the given expression."""

    def options(expression):
        source = "import datetime, decimal, numpy as np, pandas as pd\n"
        source += f"def f(records): return [{expression} for r in records]"
        return {"custom": {"function": f"{plug_in(source)}:f", "takes": "records"}}

    return options


@pytest.fixture
def table(tmp_path):
    pq.write_table(TABLE, tmp_path / "in.parquet")
    return tmp_path / "in.parquet"


def published(out):
    return [record for file in sorted(out.glob("data/*")) for record in read_records(str(file))]


@pytest.mark.parametrize("format", FORMATS)
def test_records_are_dropped_rewritten_and_added_to(tmp_path, each, format):
    source, out = (
        corpora.write_jsonl(tmp_path / "in.jsonl", ["keep", "drop", "Keep", "other"]),
        tmp_path / "out",
    )
    steps = each("r['text'] != 'drop' and r | {'text': r['text'].upper(), 'n': np.int64(len(r['text']))}")
    manifest = curate(source, out, steps=steps | {"exact": {}}, output_format=format)
    assert published(out) == [{"id": "r0", "text": "KEEP", "n": 4}, {"id": "r3", "text": "OTHER", "n": 5}]
    assert [(row["id"], row["step"]) for row in corpora.removed(out)] == [("r1", "custom"), ("r2", "exact")]
    assert manifest.steps[0].tally == {"changed": 3, "texts rewritten": 3}


def test_the_rest_of_a_line_keeps_its_bytes(tmp_path, each):
    rest = '"big":18446744073709551621,  "f": 1.10, "e":"\\u00e9", "nan": NaN, "o": {"text": "}", "html": 1}'
    (source := tmp_path / "in.jsonl").write_text(f'{{"html": "<p>", "text": "a", {rest}}}\n')
    curate(
        source, tmp_path / "out", steps=each("{k: v for k, v in r.items() if k != 'html'} | {'new': [1.0]}")
    )
    assert corpora.data_bytes(tmp_path / "out").decode() == f'{{ "text": "a", {rest},"new":[1.0]}}\n'


def test_untouched_columns_keep_their_values_and_types(tmp_path, each, table):
    steps = each(
        "r | {'text': r['text'] + '!', 'tags': ['t'], 'score': r['id'] / 2} if r['id'] > 1 else True"
    )
    curate(table, tmp_path / "out", observer=(warnings := Warnings()), steps=steps)
    found = pq.read_table(tmp_path / "out/data")
    assert found.select(TABLE.column_names).drop_columns("text").equals(TABLE.drop_columns("text"))
    assert found["text"].equals(pa.chunked_array([["one", "two!", "three!"]], pa.large_string()))
    assert found["score"].equals(pa.chunked_array([[None, 1.0, 1.5]]))
    assert found["tags"].to_pylist() == [None, ["t"], ["t"]]
    assert warnings == []


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("id", "7", 7),
        ("kind", "'z'", "z"),
        ("ratio", "0.5", 0.5),
        ("price", "r['price'] * 2", decimal.Decimal("3.00")),
        ("price", "decimal.Decimal('2.5')", decimal.Decimal("2.50")),
        (
            "at",
            "datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)",
            datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC),
        ),
        ("at", "None", None),
        ("at", "pd.NaT", None),
        ("id", "pd.NA", None),
        ("meta", "r['meta'] | {'n': 9}", {"day": datetime.date(2024, 1, 2), "n": 9}),
    ],
)
def test_a_new_value_that_fits_keeps_the_columns_type(tmp_path, each, table, name, value, expected):
    curate(table, tmp_path / "out", steps=each(f"r | {{{name!r}: {value}}} if r['id'] == 2 else r"))
    found = pq.read_table(tmp_path / "out/data")
    assert found.schema == TABLE.schema
    assert found[name][1].as_py() == expected
    for row in 0, 2:
        assert values.rows(found.slice(row, 1).to_batches()[0]) == values.rows(
            TABLE.to_batches()[0][row : row + 1]
        )


@pytest.mark.parametrize("shard_size", [None, 40])
@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("id", "2.5", [1.0, 2.5, 3.0]),
        ("id", "2**40", [1, 2**40, 3]),
        ("at", "'never'", ["2001-09-09T01:46:40.000000000Z", "never", "2001-09-09T01:46:40.000000002Z"]),
        ("kind", "5", ["x", 5, "x"]),
        ("meta", "{'x': 1}", [{"day": "2024-01-01", "n": 1}, {"x": 1}, {"day": "2024-01-03", "n": 3}]),
    ],
)
def test_a_value_that_does_not_fit_changes_the_type_with_a_warning(
    tmp_path, each, table, name, value, expected, shard_size
):
    steps = each(f"r | {{{name!r}: {value}}} if r['text'] == 'two' else r")
    curate(table, tmp_path / "out", observer=(warnings := Warnings()), steps=steps, shard_size=shard_size)
    assert [record[name] for record in published(tmp_path / "out")] == expected
    assert pq.read_table(tmp_path / "out/data").drop_columns(name).schema == TABLE.drop_columns(name).schema
    assert f"the column {name!r}" in warnings[0]


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_deleted_column_is_gone(tmp_path, each, table, format):
    curate(table, tmp_path / "out", steps=each("{'text': r['text']}"), output_format=format)
    assert published(tmp_path / "out") == [{"text": "one"}, {"text": "two"}, {"text": "three"}]


def test_fields_inside_the_column_of_other_fields_can_be_read_and_changed(tmp_path, each):
    records = [{"text": f"t{n}", f"k{n}": n, **({"n": n} if n < 2 else {})} for n in range(1100)]
    curate(corpora.write_jsonl(tmp_path / "in.jsonl", records), tmp_path / "wide", output_format="parquet")
    steps = {"where": {"condition": "n >= 0"}} | each("{'text': r['text'], 'n': r['n'] + 5, 'new': 1}")
    curate(tmp_path / "wide", tmp_path / "out", steps=steps)
    assert published(tmp_path / "out") == [{"text": "t0", "n": 5, "new": 1}, {"text": "t1", "n": 6, "new": 1}]


def test_later_steps_see_what_the_function_made(tmp_path, each):
    source, out = corpora.write_jsonl(tmp_path / "in.jsonl", ["write to"]), tmp_path / "out"
    tokenize = {"tokenize": {"tokenizer": save(tmp_path, byte_level(after=["</s>"]))}}
    curate(source, out, steps=each("r | {'text': r['text'] + ' ann@mail.org'}") | {"pii": {}} | tokenize)
    curate(corpora.write_jsonl(tmp_path / "b.jsonl", ["write to <EMAIL>"]), tmp_path / "b", steps=tokenize)
    assert corpora.kept(out) == [{"id": "r0", "text": "write to <EMAIL>"}]
    assert sequences(out) == sequences(tmp_path / "b")


def test_several_functions_run_in_order_on_what_is_left(tmp_path, plug_in):
    module = plug_in("""
        seen = []
        def count(records): return [r["text"] != "x" and r | {"n": len(r["text"])} for r in records]
        def long(records):
            seen.extend(r["text"] for r in records)
            return [r["n"] > 1 for r in records]
    """)
    source, out = corpora.write_jsonl(tmp_path / "in.jsonl", ["x", "a", "bb"]), tmp_path / "out"
    curate(
        source, out, steps={"custom": {"function": [f"{module}:count", f"{module}:long"], "takes": "records"}}
    )
    assert corpora.kept(out) == [{"id": "r2", "text": "bb", "n": 2}]
    assert [row["reason"] for row in corpora.removed(out)] == [
        f"refused by {module}:{f}" for f in ("count", "long")
    ]
    assert sys.modules[module].seen == ["a", "bb"]


def test_a_change_in_place_counts_only_if_the_dict_is_returned(tmp_path, each):
    source = corpora.write_jsonl(tmp_path / "in.jsonl", [{"text": "a", "m": {"k": 1}}])
    curate(source, tmp_path / "a", steps=each("r['m'].update(k=True) or r"))
    curate(
        source, tmp_path / "b", observer=(warnings := Warnings()), steps=each("r['m'].update(k=2) or True")
    )
    assert json.dumps(corpora.kept(tmp_path / "a")[0]["m"]) == '{"k": true}'
    assert corpora.data_bytes(tmp_path / "b") == source.read_bytes()
    assert "changed 1 record in place" in warnings[0]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("None", "a NoneType among its values"),
        ("r['text']", "a str among its values"),
        ("np.ones(2)", "a ndarray among its values"),
        ("{'body': r['text']}", "text is missing"),
        ("r | {'text': 5}", "text is a number"),
        ("r | {'x': {1}}", "set 'x' to what JSON cannot hold"),
    ],
)
def test_a_wrong_answer_is_an_error(tmp_path, each, expression, message):
    with pytest.raises(InputError, match=message):
        curate(corpora.write_jsonl(tmp_path / "in.jsonl", ["a"]), tmp_path / "out", steps=each(expression))


@pytest.mark.parametrize("named", ["lists", "lists/blocked.txt"])
def test_a_changed_dependency_is_noticed_even_by_a_worker_that_loaded_the_old_one(tmp_path, plug_in, named):
    (blocked := tmp_path / "lists/blocked.txt").parent.mkdir()
    module = plug_in(f"""
        BLOCKED = open({str(blocked)!r}).read()
        def keep(texts): return [text != BLOCKED for text in texts]
    """)
    source, out = corpora.write_jsonl(tmp_path / "in.jsonl", ["a", "b"]), tmp_path / "out"
    steps = {"custom": {"function": f"{module}:keep", "depends_on": tmp_path / named}}
    with pytest.raises(InputError, match=r"custom\.depends_on"):
        curate(source, out, steps=steps)
    for word, kept, scans in ("a", ["r1"], True), ("a", ["r1"], False), ("b", ["r0"], True):
        blocked.write_text(word)
        os.utime(blocked, (0, 0))
        assert bool(curate(source, out, steps=steps).run.bytes_scanned) == scans
        assert corpora.kept_ids(out) == kept


@pytest.mark.parametrize(
    ("per_call", "per_record", "per_character"), [(0, 0, 0), (0, 3, 0), (0, 0, 0.01), (20, 0.01, 0)]
)
def test_calls_stay_well_inside_the_timeout_and_are_few(monkeypatch, per_call, per_record, per_character):
    clock, signs_of_life = [0.0], [0.0]
    monkeypatch.setattr(pacing, "monotonic", lambda: clock[0])
    texts = ["x" * length for length in [10] * 1000 + [5000] * 20 + [10] * 1000]
    records = [Record({}, TextFields(("text",)), Text(text, text)) for text in texts]
    context, seen = BatchContext(alive=lambda: signs_of_life.append(clock[0]), timeout=300), []
    for some in pacing.Pacer().calls(records, context):
        clock[0] += per_call + per_record * len(some) + per_character * sum(len(r.text) for r in some)
        seen += some
    assert list(map(id, seen)) == list(map(id, records))
    assert max(b - a for a, b in zip(signs_of_life, signs_of_life[1:], strict=False)) < 100  # noqa: RUF007
    assert len(signs_of_life) < 20 + clock[0] / 20


@pytest.mark.parametrize("shard_size", [None, 40])
def test_a_retyped_uuid_has_one_spelling_whatever_the_shards(tmp_path, each, shard_size):
    keys = [uuid.UUID(int=n << 100 | 255) for n in range(3)]
    table = TABLE.append_column("key", pa.array([key.bytes for key in keys], pa.uuid()))
    pq.write_table(table, source := tmp_path / "in.parquet")
    curate(source, tmp_path / "out", steps=each("r['id'] > 1 or r | {'key': 'none'}"), shard_size=shard_size)
    assert [record["key"] for record in published(tmp_path / "out")] == ["none", str(keys[1]), str(keys[2])]


def test_a_null_never_changes_a_type(tmp_path, each):
    required = TABLE.cast(TABLE.schema.set(2, TABLE.schema.field("at").with_nullable(False)))
    (tmp_path / "in").mkdir()
    pq.write_table(required, tmp_path / "in/a.parquet")
    pq.write_table(required.drop_columns("price"), tmp_path / "in/b.parquet")
    curate(tmp_path / "in", tmp_path / "out", steps=each("r['id'] > 1 or r | {'at': None, 'price': None}"))
    assert pq.read_table(tmp_path / "out/data").schema == TABLE.schema


def test_a_table_of_very_many_columns_keeps_them(tmp_path, each):
    wide = pa.table({"text": ["a"], **{f"c{n}": pa.array([n], pa.int16()) for n in range(1100)}})
    pq.write_table(wide, source := tmp_path / "in.parquet")
    curate(source, tmp_path / "same", steps=each("r"))
    curate(source, tmp_path / "more", steps=each("r | {'new': 1, 'c0': 'x'}"))
    assert pq.read_table(tmp_path / "same/data").equals(wide)
    assert published(tmp_path / "more") == [wide.to_pylist()[0] | {"new": 1, "c0": "x"}]
    assert pq.read_table(tmp_path / "more/data").schema.field("c1").type == pa.int16()


def test_the_report_does_not_quote_what_a_function_scrubbed(tmp_path, plug_in):
    module = plug_in("""
        def scrub(records): return [r | {"text": r["text"].replace("SECRET", "<KEY>")} for r in records]
        def long(records): return [len(r["text"]) > 10 for r in records]
    """)
    steps = {"custom": {"function": [f"{module}:scrub", f"{module}:long"], "takes": "records"}, "exact": {}}
    (tmp_path / "in").mkdir()
    for night in "12":
        lines = b'{"text": "SECRET"}\n{"text": "my key is SECRET"}\n' * 2
        (tmp_path / f"in/{night}.jsonl.gz").write_bytes(gzip.compress(lines))
        curate(tmp_path / "in", tmp_path / "out", steps=steps)
        assert "my key is <KEY>" in Report(tmp_path / "out").text
        assert "SECRET" not in Report(tmp_path / "out").text


def test_a_dependency_may_be_a_module_behind_a_link(tmp_path, plug_in, monkeypatch):
    for folder in ("models", "v2"):
        (tmp_path / folder).mkdir()
    (tmp_path / "models/current").symlink_to(tmp_path / "v2")
    monkeypatch.syspath_prepend(tmp_path / "models/current")
    module = plug_in("import wanted_word\ndef keep(texts): return [t == wanted_word.WORD for t in texts]")
    source, out = corpora.write_jsonl(tmp_path / "in.jsonl", ["a", "b"]), tmp_path / "out"
    for word, kept in ("a", ["r0"]), ("b", ["r1"]):
        (tmp_path / "v2/wanted_word.py").write_text(f"WORD = {word!r}")
        curate(
            source, out, steps={"custom": {"function": f"{module}:keep", "depends_on": tmp_path / "models"}}
        )
        assert corpora.kept_ids(out) == kept


def test_answers_in_another_order_are_refused(tmp_path, plug_in):
    module = plug_in("def f(records): return [r | {'n': 1} for r in reversed(records)]")
    source = corpora.write_jsonl(tmp_path / "in.jsonl", ["a", "b", "c"])
    with pytest.raises(InputError, match="in the order of its records"):
        curate(source, tmp_path / "out", steps={"custom": {"function": f"{module}:f", "takes": "records"}})


def test_retyping_one_column_leaves_the_others_their_pandas_and_datasets_types(tmp_path, each):
    import datasets

    steps = each("r | {'n': 'many'}")
    frame = pd.DataFrame({"text": ["a", "b"], "big": pd.array([2**60 + 1, None], "Int64")}, ["x", "y"])
    frame.assign(n=pd.array([1, 2], "Int64")).to_parquet(tmp_path / "frame.parquet")
    curate(tmp_path / "frame.parquet", tmp_path / "a", steps=steps)
    found = pd.read_parquet(tmp_path / "a/data")
    assert found.pop("n").tolist() == ["many"] * 2
    assert found.equals(frame)

    label = datasets.ClassLabel(names=["bad", "good"])
    features = datasets.Features(text=datasets.Value("string"), label=label, n=label)
    datasets.Dataset.from_dict({"text": ["a"], "label": [1], "n": [0]}, features).to_parquet(
        tmp_path / "set.parquet"
    )
    curate(tmp_path / "set.parquet", tmp_path / "b", steps=steps)
    loaded = datasets.load_dataset(str(tmp_path / "b/data"), cache_dir=tmp_path / "cache")["train"]
    assert (loaded.features["label"], loaded[0]["n"]) == (label, "many")
