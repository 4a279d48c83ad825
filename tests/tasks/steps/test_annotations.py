"""`annotate` and `remove`, for `language` and `quality`."""

import corpora
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from inline import curate

from shardwise.flows import InputError
from shardwise.infra.output.writers import read_records

ENGLISH = "The harbour was quiet when the first boats came back with their catch."
GERMAN = "Der Hafen war ruhig, als die ersten Boote mit ihrem Fang zurückkamen."
RECORDS = [{"id": n, "text": text} for n, text in enumerate([ENGLISH, GERMAN, "123"])]
ADDED = pa.schema({"language": pa.string(), "language_score": pa.float64(), "quality_reason": pa.string()})


def steps(remove, min_characters=5):
    options = {"annotate": True, "remove": remove}
    return {"language": options, "quality": {"rules": [], "min_characters": min_characters, **options}}


def source_of(folder, format, records=RECORDS):
    if format == "jsonl":
        return corpora.write_jsonl(folder / "in.jsonl", records)
    if format == "csv":
        pa.csv.write_csv(pa.Table.from_pylist(records), folder / "in.csv")
    else:
        pq.write_table(pa.Table.from_pylist(records), folder / "in.parquet", row_group_size=1)
    return folder / f"in.{format}"


@pytest.mark.parametrize("output_format", ["jsonl", "jsonl.gz", "jsonl.zst", "parquet"])
@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_added_fields_reach_every_format(tmp_path, format, output_format):
    out = tmp_path / "out"
    manifest = curate(
        source_of(tmp_path, format), out, steps=steps(remove=False), output_format=output_format
    )
    found = list(read_records(str(out / manifest.data[0].path)))
    assert [list(record) for record in found] == [["id", "text", *ADDED.names]] * 3
    assert [(r["text"], r["language"], r["quality_reason"]) for r in found] == [
        (ENGLISH, "en", None),
        (GERMAN, "de", None),
        ("123", None, "min_characters"),
    ]
    assert [record["language_score"] for record in found] == [pytest.approx(0.95, abs=0.06)] * 2 + [None]
    assert not any(step.removed or step.tally for step in manifest.steps)


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_field_that_is_always_null_still_has_its_type(tmp_path, format):
    curate(source_of(tmp_path, format), tmp_path / "out", steps=steps(remove=True), output_format="parquet")
    found = pq.read_table(tmp_path / "out/data")
    assert found["id"].to_pylist() == [0]
    assert found.select(ADDED.names).schema == ADDED


@pytest.mark.parametrize("value", ["xx", None])
@pytest.mark.parametrize("name", ADDED.names)
@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_name_that_a_record_has_is_never_overwritten(tmp_path, format, name, value):
    source = source_of(tmp_path, format, [record | {name: value} for record in RECORDS])
    with pytest.raises(InputError, match=f"adds the field '{name}', but records of {source}"):
        curate(source, tmp_path / "out", steps=steps(remove=False))


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_custom_function_can_use_and_delete_them(tmp_path, plug_in, format):
    module = plug_in("def f(records): return [r.pop('language') == 'de' and r for r in records]")
    custom = {"custom": {"function": f"{module}:f", "takes": "records"}}
    curate(
        source_of(tmp_path, format), tmp_path / "out", steps=steps(False) | custom, output_format="parquet"
    )
    found = pq.read_table(tmp_path / "out/data")
    assert found["text"].to_pylist() == [GERMAN]
    assert found.drop_columns(["id", "text"]).schema == ADDED.remove(0)


@pytest.mark.skipif(not corpora.SHARED.exists(), reason="needs the shared data")
def test_filtering_on_the_reason_afterwards_equals_removing(tmp_path):
    source = corpora.SHARED / "data/web.jsonl.zst"
    curate(source, tmp_path / "a", steps={"quality": {"annotate": True}})
    curate(source, tmp_path / "b", steps={"quality": {"annotate": True, "remove": False}})
    marked = corpora.kept(tmp_path / "b")
    assert [record for record in marked if record["quality_reason"] is None] == corpora.kept(tmp_path / "a")
    reasons = [record["quality_reason"] for record in marked if record["quality_reason"]]
    assert reasons == [row["reason"] for row in corpora.removed(tmp_path / "a")]
