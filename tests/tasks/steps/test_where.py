"""The `where` step in whole runs. test_where_condition.py has the rules of conditions."""

import json

import corpora
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from inline import InlinePool, curate
from reports import Warnings

from shardwise.flows import InputError
from shardwise.flows.recipe.loading import build_recipe
from shardwise.infra.output.writers import read_records

RECORDS = [
    {"id": "good", "text": "a", "score": 4, "meta": {"lang": "de"}},
    {"id": "low", "text": "b", "score": 2, "meta": {"lang": "de"}},
    {"id": "english", "text": "c", "score": 5, "meta": {"lang": "en"}},
    {"id": "null", "text": "d", "score": None, "meta": {"lang": "de"}},
    {"id": "missing", "text": "e", "score": 3},
]


def where(condition):
    return {"where": {"condition": condition}}


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_it_keeps_what_meets_the_condition_and_audits_the_rest(tmp_path, format):
    source, out = tmp_path / f"in.{format}", tmp_path / "out"
    if format == "jsonl":
        corpora.write_jsonl(source, RECORDS)
    else:
        pq.write_table(pa.Table.from_pylist(RECORDS), source)
    manifest = curate(source, out, steps=where("score >= 3 and meta.lang == 'de'"))
    assert list(read_records(str(out / manifest.data[0].path))) == RECORDS[:1]
    assert {row["id"]: row["step"] for row in corpora.removed(out)} == {r["id"]: "where" for r in RECORDS[1:]}
    assert manifest.steps[0].tally == {"missing or null field": 2}


def test_csv_cells_are_compared_as_numbers_and_words_are_warned_about(tmp_path):
    (source := tmp_path / "in.csv").write_text(
        "id,text,score\nten,a,10\ntwo,b,2\nword,c,n/a\nbig,d,4.5\ne,e,3\n"
    )
    curate(source, tmp_path / "out", observer=(warnings := Warnings()), steps=where("score >= 3"))
    assert corpora.kept_ids(tmp_path / "out") == ["ten", "big", "e"]
    assert "cannot be compared in 1 record," in warnings[0]


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("condition", "message"),
    [("scor >= 3", "did you mean 'score'"), ("score > 0 or meta.lnag == 'de'", "did you mean 'meta.lang'")],
)
def test_a_field_that_no_record_has_is_an_error_and_nothing_is_published(
    tmp_path, format, condition, message
):
    source = corpora.write_jsonl(tmp_path / "in.jsonl", RECORDS)
    if format == "parquet":
        pq.write_table(pa.Table.from_pylist(RECORDS), source := tmp_path / "in.parquet")
    for _ in range(2):  # The second time, the scan is cached.
        with pytest.raises(InputError, match=message):
            curate(source, tmp_path / "out", steps=where(condition))
    assert not (tmp_path / "out/manifest.json").exists()


def test_a_field_that_only_one_late_record_has_is_enough(tmp_path):
    corpora.write_jsonl(tmp_path / "in/a.jsonl", [f"text {n}" for n in range(3000)])
    corpora.write_jsonl(tmp_path / "in/b.jsonl", ["plain", {"id": "late", "text": "x", "score": 9}])
    curate(tmp_path / "in", tmp_path / "out", steps=where("score > 1"), shard_size="20KB")
    assert corpora.kept_ids(tmp_path / "out") == ["late"]


@pytest.mark.parametrize("condition", ["score >=", "__import__('os').getcwd()", "open('a').read() == 'b'"])
def test_a_bad_condition_is_refused_with_the_recipe(condition):
    with pytest.raises(InputError, match=r"where\.condition"):
        build_recipe(None, {"inputs": "a", "output": "b"}, [f"where.condition={condition}"])


@pytest.mark.parametrize(
    "condition", ["'spam' not in tags", "title == 'a: b # c'", "'de' == lang or 'x' in text"]
)
def test_a_condition_on_the_command_line_is_not_mistaken_for_yaml(condition):
    recipe = build_recipe(None, {"inputs": "a", "output": "b"}, [f"where.condition={condition}"])
    assert recipe.steps.where.condition == condition
    assert (
        build_recipe(None, {"inputs": "a", "output": "b"}, [f"where.condition={json.dumps(condition)}"])
        == recipe
    )


def test_only_a_changed_condition_scans_again(tmp_path):
    source, out = corpora.write_jsonl(tmp_path / "in.jsonl", RECORDS), tmp_path / "out"
    curate(source, out, steps=where("score >= 5"))
    curate(source, out, pool := InlinePool(), steps=where("score >= 5"))
    assert not pool.ran("scan")
    curate(source, out, steps=where("score >= 4"))
    assert corpora.kept_ids(out) == ["good", "english"]


@pytest.mark.parametrize(
    ("condition", "kept"), [("s >= 0.7", ["a", "b"]), ("s == 0.9", ["b"]), ("s > 0.1", ["a", "b"])]
)
def test_a_float32_counts_as_the_number_that_it_stands_for(tmp_path, condition, kept):
    table = pa.table({"text": ["a", "b", "c"], "s": pa.array([0.7, 0.9, 0.1], pa.float32())})
    pq.write_table(table, source := tmp_path / "in.parquet")
    curate(source, tmp_path / "out", steps=where(condition))
    assert pq.read_table(tmp_path / "out/data")["text"].to_pylist() == kept
