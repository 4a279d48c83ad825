"""Vectors in `embedding_field`."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import kept_ids, rejected, removed, write_jsonl
from inline import curate

from shardwise.infra.errors import InputError

STEPS = {"semantic": {"embedding_field": "v"}}
FAULTS = [
    ({}, "v is missing"),
    ({"v": None}, "v is null, not a list of numbers"),
    ({"v": "none"}, "v is text, not a list of numbers"),
    ({"v": [1, 2]}, "v has the wrong length, 2 instead of 3"),
    ({"v": []}, "v has the wrong length, 0 instead of 3"),
    ({"v": [0, 0.0, -0.0]}, "v is all zeros"),
    ({"v": [1, float("nan"), 0]}, "v holds NaN or infinity"),
    ({"v": [1, float("-inf"), 0]}, "v holds NaN or infinity"),
    ({"v": [1, 10**400, 0]}, "v holds NaN or infinity"),
    ({"v": [1, None, 0]}, "v holds null instead of a number"),
    ({"v": [1, "2", 0]}, "v holds text instead of a number"),
]


def records(*extras):
    return [{"id": f"r{n}", "text": f"text {n}", **extra} for n, extra in enumerate(extras)]


def test_each_bad_vector_is_rejected_by_name_even_in_the_first_record(tmp_path):
    good = [{"v": [1, 0, 0]}, {"v": [0, 1e-300, 0]}, {"v": [0, 1e300, 1]}]
    source = write_jsonl(tmp_path / "in.jsonl", records({"v": [1, 2]}, *(bad for bad, _ in FAULTS), *good))
    manifest = curate([source], tmp_path / "out", steps=STEPS)
    reasons = [FAULTS[3][1], *(reason for _, reason in FAULTS)]
    assert [(row["id"], row["reason"]) for row in rejected(tmp_path / "out")] == [
        (f"r{n}", f"no embedding: {reason}") for n, reason in enumerate(reasons)
    ]
    assert (manifest.counts.kept, manifest.counts.removed) == (2, 1)


@pytest.mark.parametrize("kind", [pa.float16(), pa.float32(), pa.float64(), pa.int8()])
@pytest.mark.parametrize("gaps", [[], [None, [1, None]]], ids=["full", "with nulls"])
def test_parquet_lists_of_any_number_type(tmp_path, kind, gaps):
    vectors = pa.array([[1, 0], [0, 1], [2, 0], [1], *gaps], pa.list_(pa.float64())).cast(pa.list_(kind))
    pq.write_table(pa.table({"text": ["a"] * len(vectors), "v": vectors}), tmp_path / "in.parquet")
    counts = curate([tmp_path / "in.parquet"], tmp_path / "out", steps=STEPS).counts
    assert (counts.kept, counts.removed, counts.rejected) == (2, 1, 1 + len(gaps))


def test_a_nested_field_and_a_csv_cell(tmp_path):
    write_jsonl(tmp_path / "in/a.jsonl", records({"meta": {"v": [1, 0]}}, {"meta": {"v": [0, 1]}}))
    (tmp_path / "in/b.csv").write_text(f'id,text,meta.v\nc,other,"{json.dumps([0.01, 1])}"\n')
    curate([tmp_path / "in"], tmp_path / "out", steps={"semantic": {"embedding_field": "meta.v"}})
    (row,) = removed(tmp_path / "out")
    assert (row["id"], row["step"], row["twin_id"]) == ("c", "semantic", "r1")


def test_what_an_earlier_step_removed_is_nobodys_twin(tmp_path):
    same_text = [{"text": "same", "v": [1, 0]}, {"text": "same", "v": [0, 1]}]
    source = write_jsonl(tmp_path / "in.jsonl", records(*same_text, {"v": [0, 1]}))
    curate([source], tmp_path / "out", steps={"exact": None, **STEPS})
    assert kept_ids(tmp_path / "out") == ["r0", "r2"]


def test_the_length_is_found_past_records_and_sources_without_vectors(tmp_path):
    write_jsonl(tmp_path / "in/a.jsonl", records({}))
    write_jsonl(tmp_path / "in/b.jsonl", records(*[{"pad": "x" * 300}] * 2500, {"v": [1]}, {"v": [2]}))
    counts = curate([tmp_path / "in"], tmp_path / "out", steps=STEPS, read={"max_rejected": 1}).counts
    assert (counts.kept, counts.removed, counts.rejected) == (1, 1, 2501)


def test_a_misspelt_field_is_refused_with_those_that_exist(tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", records({"vector": [1]}))
    with pytest.raises(InputError, match=r"'v'.*'id', 'text', 'vector'"):
        curate([source], tmp_path / "out", steps=STEPS)


def test_no_records(tmp_path):
    assert curate([write_jsonl(tmp_path / "in.jsonl", [])], tmp_path / "out", steps=STEPS).counts.read == 0
