"""Each kind of table comes back as it went in, but for what the steps did."""

import collections
import dataclasses
import datetime
import decimal
import math
import random
import uuid

import datasets
import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest
from crawls import page, prose
from frames import KINDS, as_kind, as_records

from shardwise.flows import InputError, curate_table

TEXTS = ["one", "write to ann@mail.org", "one", "two"]
KEPT = [0, 1, 3]
MASKED = ["one", "write to <EMAIL>", "two"]
NOW = datetime.datetime(2024, 5, 6, 7, 8, 9)


class Picture:
    pass


def editing(function):
    return {"custom": {"function": lambda records: list(map(function, records)), "takes": "records"}}


def odd_frame():
    index = pd.MultiIndex.from_tuples([("b", 2), ("a", 1), ("a", 1), ("a", 1)], names=["x", "y"])
    columns = {
        "text": pd.array(TEXTS, "string"),
        "small": np.arange(4, dtype=np.uint8),
        "maybe": pd.array([1, None, 2**60 + 1, 4], "Int64"),
        "real": np.array([np.nan, 1, np.inf, 2], np.float32),
        "kind": pd.Categorical(["b", "a", "c", "a"], ["c", "b", "a", "unused"], ordered=True),
        "grade": pd.Categorical([3, 1, 2, 3]),
        "when": pd.date_range("2024-01-01", periods=4, tz="Asia/Tokyo", unit="s"),
        "month": pd.period_range("2024-01", periods=4, freq="M"),
        "range": pd.interval_range(0, 4),
        "complex": np.array([1j, 2, 3, 4]),
        "sparse": pd.arrays.SparseArray([0, 0, 1, 0]),
        "mixed": [1, "a", None, NOW],
        "objects": [Picture() for _ in range(4)],
        "meta": [{"a": 1}, {"b": (1, 2)}, {}, None],
        "vector": [np.ones(3, np.float16) for _ in range(4)],
        7: [True, False, True, False],
    }
    frame = pd.DataFrame(columns).set_axis(index).rename_axis(columns="fields")
    frame.attrs["origin"] = "a test"
    return frame


def test_a_pandas_frame_keeps_its_index_and_types():
    frame = odd_frame()
    expected = frame.iloc[KEPT].copy()
    pd.testing.assert_frame_equal(curate_table(frame).kept, expected)

    kept = curate_table(frame, "pii,exact").kept
    expected["text"] = pd.array(MASKED, "string")
    pd.testing.assert_frame_equal(kept, expected)
    assert kept.attrs == frame.attrs
    assert list(frame["text"]) == TEXTS


@pytest.mark.parametrize("dtype", [object, "str", "string[python]", "category", pd.ArrowDtype(pa.string())])
def test_an_edited_pandas_column_keeps_its_type(dtype):
    frame = pd.DataFrame({"text": pd.Series(TEXTS, dtype=dtype)})
    kept = curate_table(frame, "pii,exact").kept
    assert list(kept["text"]) == MASKED
    assert str(kept["text"].dtype) == str(frame["text"].dtype)
    if dtype == "category":
        assert TEXTS[1] not in kept["text"].cat.categories


def test_a_function_changes_the_columns_of_a_pandas_frame():
    def change(record):
        new = {"small": record["small"] + 1, "real": 0.5, "maybe": record["maybe"] and record["maybe"] + 2}
        return record | new | {"big": 2**60 + 1 if record["7"] else None, "moved": record["objects"]}

    frame = odd_frame()
    kept = curate_table(frame, editing(change)).kept
    assert list(kept.columns) == [*frame.columns, "big", "moved"]
    assert kept.dtypes[frame.columns].equals(frame.dtypes)
    assert (list(kept["small"]), list(kept["real"])) == ([1, 2, 3, 4], [0.5] * 4)
    assert list(kept["maybe"]) == [3, pd.NA, 2**60 + 3, 6]
    assert list(kept["big"]) == [2**60 + 1, pd.NA] * 2
    assert list(kept["moved"]) == list(frame["objects"])


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_column_whose_new_values_do_not_fit_gets_another_type_with_a_warning(kind):
    data = as_kind(kind, [{"text": text, "n": n} for n, text in enumerate(TEXTS)])
    result = curate_table(data, editing(lambda record: record | {"n": record["n"] / 2}))
    assert [record["n"] for record in as_records(result.kept)] == [0, 0.5, 1, 1.5]
    assert "do not fit int64" in result.warnings[0]


LEVELS = ["low", "mid", "high"]
SECONDS = np.array(["2020-01-01", "2020-01-02"], "datetime64[s]")


@pytest.mark.parametrize(
    ("old", "value", "new", "warns"),
    [
        (pd.Categorical([3, 1]), 7, pd.Categorical([3, 7]), False),
        (pd.Categorical([3, 1]), None, pd.Categorical([3, None], [1, 3]), False),
        (
            pd.Categorical(["high", "low"], LEVELS, True),
            "mid",
            pd.Categorical(["high", "mid"], LEVELS, True),
            False,
        ),
        (SECONDS, "2020-01-02T00:00:00.750", SECONDS + np.array([0, 750], "timedelta64[ms]"), True),
        (SECONDS, "2020-01-01T00:00:00", SECONDS[[0, 0]], False),
        ([1, 2], None, pd.array([1, None], "Int64"), True),
        ([b"hello", b"ok"], 0, [b"hello", 0], False),
        ([NOW.date(), NOW], "x", [NOW.date(), "x"], False),
        (pd.period_range("2020-01", periods=2, freq="M"), "x", [pd.Period("2020-01"), "x"], True),
        (pd.interval_range(0, 2), None, pd.Series([pd.Interval(0, 1), None], dtype=object), True),
        (pd.arrays.SparseArray([0, 1]), 2, np.array([0, 2], object), True),
    ],
)
def test_one_new_value_in_a_pandas_column(old, value, new, warns):
    frame = pd.DataFrame({"text": ["a", "b"], "c": old})
    result = curate_table(frame, editing(lambda record: record["text"] == "a" or record | {"c": value}))
    pd.testing.assert_series_equal(result.kept["c"], pd.Series(new, name="c"))
    assert bool(result.warnings) == warns


@pytest.mark.parametrize("kind", ["pandas", "arrow"])
def test_a_very_wide_table_gets_its_new_columns(kind):
    numbers = {f"c{n}": n for n in range(1001)}
    turns = [{"from": "human", "value": "hi"}, {"from": "gpt", "value": "yo"}]
    (kept,) = as_records(curate_table(as_kind(kind, [{"conversations": turns} | numbers]), "messages").kept)
    assert kept.pop("conversations") is None
    assert kept == numbers | {
        "messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yo"}]
    }


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_retyped_column_of_a_very_wide_table_keeps_its_place_and_gets_a_warning(kind):
    record = {"n": 1, "text": "a", "empty": None} | {f"c{n}": n for n in range(1001)}
    changes = {"n": 0.5, "empty": 1, "new": 2}
    result = curate_table(as_kind(kind, [record]), editing(lambda record: record | changes))
    (kept,) = as_records(result.kept)
    assert list(kept.items()) == list((record | changes).items())
    assert result.warnings == ["new values of the column 'n' do not fit int64, so it is now double"]


def test_the_converted_column_of_a_very_wide_table_gets_no_warning():
    turns = [{"from": "human", "value": "hi"}, {"from": "gpt", "value": "yo"}]
    table = as_kind("arrow", [{"messages": turns} | {f"c{n}": n for n in range(1001)}])
    result = curate_table(table, "messages")
    assert (result.kept.column_names, result.warnings) == (table.column_names, [])


@pytest.mark.parametrize("make", [list, pd.DataFrame])
def test_a_change_inside_a_chat_reaches_no_other_table(make):
    def chats(answer):
        return [{"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": answer}]}]

    result = curate_table(data := make(chats(TEXTS[1])))
    as_records(result.kept)[0]["messages"].insert(0, {"role": "system", "content": "Be kind"})
    assert as_records(data) == chats(TEXTS[1])
    as_records(data)[0]["messages"].reverse()
    assert as_records(result.with_steps("pii").kept) == chats(MASKED[1])


def test_steps_see_nan_in_a_pandas_column_of_vectors():
    frame = pd.DataFrame({"text": ["a"], "vector": [np.float32([1, np.nan])]})
    kept = curate_table(frame, editing(lambda record: record | {"seen": repr(record["vector"])})).kept
    assert list(kept["seen"]) == ["[1.0, nan]"]


def test_chats_in_a_pandas_frame_get_no_keys_of_other_turns():
    chats = [
        [{"role": "user", "content": text, "at": NOW}, {"role": "assistant", "content": "ok", "weight": 1}]
        for text in TEXTS
    ]
    kept = curate_table(pd.DataFrame({"messages": chats}), "pii,exact").kept
    assert list(kept["messages"]) == [[chats[0][0] | {"content": text}, chats[0][1]] for text in MASKED]


def test_a_polars_frame_keeps_its_types():
    frame = pl.DataFrame(
        {
            "text": TEXTS,
            "kind": pl.Series(["a", "b", "a", "b"], dtype=pl.Enum(["b", "a", "c"])),
            "tag": pl.Series(["a", "b", "a", "b"], dtype=pl.Categorical),
            "pair": pl.Series([[1, 2], None, [3, 4], [5, 6]], dtype=pl.Array(pl.Int8, 2)),
            "real": pl.Series([math.nan, None, 1, 2], dtype=pl.Float32),
            "huge": pl.Series([1 << 100, 1, 2, 3], dtype=pl.Int128),
            "when": pl.Series([NOW] * 4).dt.replace_time_zone("Asia/Tokyo"),
            "meta": [{"a": 1}, {"a": None}, None, {"a": 2}],
        }
    )
    polars.testing.assert_frame_equal(curate_table(frame).kept, frame[KEPT])
    expected = frame[KEPT].with_columns(text=pl.Series(MASKED))
    polars.testing.assert_frame_equal(curate_table(frame, "pii,exact").kept, expected)

    pictures = [Picture() for _ in TEXTS]
    frame = pl.DataFrame(
        {"text": pl.Series(TEXTS, dtype=pl.Categorical), "p": pl.Series(pictures, dtype=pl.Object)}
    )
    kept = curate_table(frame, "pii,exact").kept
    assert kept.schema == frame.schema
    assert (list(kept["text"]), list(kept["p"])) == (MASKED, [pictures[row] for row in KEPT])
    kept = curate_table(frame.rename({"p": ""}), editing(lambda record: record | {"moved": record[""]})).kept
    assert list(kept[""]) == list(kept["moved"]) == pictures


@pytest.mark.parametrize(
    "kind",
    [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string())],
)
def test_an_arrow_table_keeps_its_schema(kind):
    def table(texts, rows):
        union = pa.UnionArray.from_sparse(
            pa.array([0, 1, 0, 1], pa.int8()), [pa.array(range(4)), pa.array("abcd")]
        )
        others = {
            "seconds": pa.array([NOW] * 4, pa.timestamp("s")),
            "union": union,
            "empty": pa.array([{}] * 4, pa.struct([])),
            "real": pa.array([math.nan, 1, 2, 3], pa.float32()),
            "id": pa.array([uuid.UUID(int=n).bytes for n in range(4)], pa.uuid()),
        }
        field = pa.field("text", kind, nullable=False, metadata={"unit": "page"})
        built = pa.table(others, metadata={"origin": "a test"}).take(rows)
        return built.add_column(1, field, pa.array(texts).cast(kind))

    whole = table(TEXTS, [0, 1, 2, 3])
    data = pa.concat_tables([whole[:1], whole[1:]])
    for steps, texts in ("exact", [TEXTS[row] for row in KEPT]), ("pii,exact", MASKED):
        result = curate_table(data, steps)
        assert result.kept.schema.equals(data.schema, check_metadata=True)
        assert repr(result.kept.to_pylist()) == repr(table(texts, KEPT).to_pylist())
        assert not result.warnings


def test_a_data_set_keeps_its_features_and_its_format(tmp_path):
    features = datasets.Features(
        text=datasets.Value("large_string"),
        label=datasets.ClassLabel(names=["bad", "good"]),
        grid=datasets.Array2D((1, 2), "int8"),
        words=datasets.Translation(["de", "en"]),
    )
    columns = {
        "text": TEXTS[::-1],
        "label": [1, 0, 1, 0],
        "grid": [[[n, n]] for n in range(4)],
        "words": [{"de": "ja", "en": "yes"}] * 4,
    }
    info = datasets.DatasetInfo(description="a test", features=features)
    datasets.Dataset.from_dict(columns, features, info, split="train").save_to_disk(tmp_path)
    files = set(tmp_path.iterdir())
    data = datasets.load_from_disk(tmp_path).select([3, 2, 1, 0]).with_format("numpy", ["text", "label"])

    for steps, texts in ("exact", [TEXTS[row] for row in KEPT]), ("pii,exact", MASKED):
        kept = curate_table(data, steps).kept
        assert (kept.features, kept.format["type"], kept.split) == (features, "numpy", data.split)
        assert kept[0].keys() == {"text", "label"}
        assert kept.info.description == "a test"
        assert kept.with_format(None)[:] == data.with_format(None)[KEPT] | {"text": texts}
    assert set(tmp_path.iterdir()) == files

    kept = curate_table(data, editing(lambda record: record | {"label": 1, "size": 3})).kept
    assert kept.features == features | {"size": datasets.Value("int64")}
    assert kept[0].keys() == {"text", "label", "size"}


@pytest.mark.parametrize(
    "make",
    [
        list,
        tuple,
        pa.array,
        lambda texts: pa.chunked_array([texts]),
        lambda texts: pd.Series(texts, name="body"),
        lambda texts: pl.Series("body", texts),
    ],
)
def test_bare_texts(make):
    data = make(TEXTS)
    for steps, texts in ("exact", [TEXTS[row] for row in KEPT]), ("pii,exact", MASKED):
        kept = curate_table(data, steps).kept
        assert (type(kept), getattr(kept, "name", None)) == (type(data), getattr(data, "name", None))
        assert pa.array(list(kept)).to_pylist() == texts

    result = curate_table(data, {"language": {"annotate": True, "remove": False}})
    assert pa.array(list(result.kept)).to_pylist() == TEXTS
    assert "language, language_score, for which bare texts have no place" in result.warnings[0]

    kept = curate_table(make([page(prose(1))]), "extract").kept
    assert pa.array(list(kept)).to_pylist() == [prose(1)]


def test_pictures_that_are_not_compared_get_a_warning():
    features = datasets.Features(text=datasets.Value("string"), jpg=datasets.Image())
    pictures = [{"bytes": bytes([255, n]), "path": None} for n in (1, 2, 1)]
    table = pa.table({"text": ["a square"] * 3, "jpg": pictures}, features.arrow_schema)
    result = curate_table(data := datasets.Dataset(table))
    assert result.warnings[0].endswith("use text_field=['text', 'jpg']")
    result = curate_table(data, text_field=["text", "jpg"])
    assert (result.groups, result.warnings, result.kept.features) == ({0: [2]}, [], features)


def test_a_record_batch():
    batch = pa.record_batch({"text": TEXTS})
    assert curate_table(batch, "pii,exact").kept == pa.record_batch({"text": MASKED})


def test_bare_chats():
    chats = [[{"from": "human", "value": text}, {"from": "gpt", "value": "ok"}] for text in TEXTS]
    assert curate_table(chats).kept == [chats[row] for row in KEPT]
    assert curate_table(chats, "messages,pii,exact").kept == [
        [{"role": "user", "content": text}, {"role": "assistant", "content": "ok"}] for text in MASKED
    ]


@pytest.mark.parametrize("malformed", [[{"note": "no turn"}], []], ids=str)
def test_a_malformed_bare_chat_does_not_get_the_others_rejected(malformed):
    first, last = ([{"from": "human", "value": text}, {"from": "gpt", "value": "ok"}] for text in "ab")
    result = curate_table([first, malformed, last, first])
    assert (result.kept, result.groups, result.warnings) == ([first, malformed, last], {0: [3]}, [])


def random_value(rng, depth=0):
    leaves = [
        None,
        True,
        1,
        1 << 70,
        1.0,
        math.inf,
        "é",
        "\ud800",
        b"ab",
        b"\xff",
        NOW,
        NOW.date(),
        Picture(),
    ]
    leaves += [
        decimal.Decimal("1.10"),
        uuid.UUID(int=1),
        np.int8(3),
        np.str_("a"),
        {1},
        pd.NA,
        1j,
        [0.5, 1.5],
    ]
    leaves += [np.ones(2), np.ones((2, 2)), np.datetime64("2024-01-01"), datetime.timedelta(1)]
    if depth > 2 or rng.random() < 0.6:
        return rng.choice(leaves)
    items = [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return rng.choice([items, tuple(items), dict(enumerate(items)), collections.OrderedDict(a=items)])


@pytest.mark.parametrize("seed", range(5))
def test_the_values_beside_an_edit_stay_as_they_are(seed):
    rng = random.Random(seed)
    records = [
        {3: random_value(rng), "page": {"beside": random_value(rng), "body": f"{n} ann@mail.org"}}
        for n in range(100)
    ]
    kept = curate_table(records, "pii", text_field="page.body").kept
    for n, (record, after) in enumerate(zip(records, kept, strict=True)):
        assert (record["page"]["body"], after["page"]["body"]) == (f"{n} ann@mail.org", f"{n} <EMAIL>")
        assert repr((after[3], after["page"]["beside"])) == repr((record[3], record["page"]["beside"]))


def test_steps_see_python_values_as_a_file_would_spell_them():
    records = [{"text": "a", "score": math.inf, "day": NOW.date()}, {"text": "b", "score": np.float32(1)}]
    assert curate_table(records, {"where": {"condition": "score > 2"}}).kept == records[:1]
    assert curate_table(records, {"where": {"condition": "day == '2024-05-06'"}}).kept == records[:1]
    assert curate_table([text.encode() for text in TEXTS], "pii,exact").kept == [t.encode() for t in MASKED]


@pytest.mark.parametrize("make", [list, pd.DataFrame])
def test_chats_about_different_pictures_are_no_duplicates(make):
    turns = [{"role": "user", "content": "<image>What is this?"}, {"role": "assistant", "content": "A cat."}]
    one = Picture()
    pictures = [one, Picture(), one, b"\xff1", b"\xff2", b"\xff1", np.ones((2, 2)), np.zeros((2, 2))]
    result = curate_table(make([{"messages": turns, "images": [picture]} for picture in pictures]))
    assert result.groups == {0: [2], 3: [5]}


@pytest.mark.parametrize("make", [list, pd.Series, lambda texts: pd.DataFrame({"text": texts})])
def test_missing_texts_are_rejected_with_a_warning(make):
    result = curate_table(make(["a", None, math.nan, pd.NA, "b"]))
    assert result.rejected["row"].to_pylist() == [1, 2, 3]
    assert result.counts.model_dump() == {"read": 5, "kept": 2, "removed": 0, "rejected": 3}
    assert "The first: row 1 of the table" in result.warnings[0]


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_that_is_empty_or_loses_every_row(kind):
    data = as_kind(kind, [{"text": text, "n": 1} for text in TEXTS])
    result = curate_table(data, {"where": {"condition": "n > 1"}, "pii": {}, "split": {}})
    assert (type(result.kept), len(result.kept), len(result.splits["train"])) == (type(data), 0, 0)
    again = curate_table(result.kept, "pii,exact,fuzzy")
    assert (type(again.kept), again.counts.read, again.groups) == (type(data), 0, {})
    assert again.removed.schema == result.removed.schema
    assert "0 of 0 rows" in again._repr_html_()


def test_changing_the_original_or_a_result_does_not_change_later_results():
    records = [{"text": text} for text in TEXTS]
    frames = pd.DataFrame(records), pl.DataFrame(records)
    results = [curate_table(data) for data in (records, *frames)]
    records.reverse()
    records[0]["text"] = results[0].kept[0]["text"] = frames[0].loc[0, "text"] = frames[1][0, "text"] = "new"
    del frames[0]["text"]
    for result in results:
        assert as_records(result.with_steps("fuzzy").kept) == [{"text": text} for text in TEXTS]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("train.jsonl", "For files, use curate"),
        ({"text": TEXTS}, "pyarrow.table"),
        ((text for text in TEXTS), "Make a list"),
        (np.array(TEXTS), "tolist"),
        (None, "not NoneType"),
        (datasets.DatasetDict(), "Choose a split"),
        (pl.LazyFrame({"text": TEXTS}), "collect"),
        (["a", dataclasses.make_dataclass("Document", ["text"])("b")], "Row 1 is a Document"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), "several columns named 'text'"),
        (pd.DataFrame(index=[1]), "no columns"),
        ([{1: "a", "1": "b"}], "keys that differ only in their type"),
        ([{"a": 1, "b": 2}], r"^the table: .* with text_field\.$"),
        ([None], "the table"),
    ],
)
def test_what_is_no_table_is_refused(data, message, scratch):
    with pytest.raises(InputError, match=message):
        curate_table(data)
    assert not list(scratch.iterdir())
