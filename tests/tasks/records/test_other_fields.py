"""The warning about prose that no step reads."""

import json
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reports import Warnings

from shardwise.flows import Recipe
from shardwise.flows.trial import run_trial
from shardwise.tasks.records.texts import find_fields
from tests import inline
from tests.tasks.records.test_layouts import message

TEXT = "The harbour closes at dusk, when the pilots go home and the tide turns."
PROSE = "Someone who knew the old keeper says that he never lit the lamp."
CHAT = [message("user", TEXT), message("assistant", "So it does.")]


def warnings_of(source, output, **settings):
    inline.curate([source], output, observer=(observer := Warnings()), **settings)
    return observer


def saved(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"text": TEXT, "notes": PROSE}, "notes"),
        ({"text": TEXT, "notes": PROSE.encode()}, "notes"),
        ({"text": TEXT, "notes": "认识老看守的人说，他从来没有点亮过那盏灯。"}, "notes"),
        ({"text": TEXT, "notes": "words with no stop " * 5}, "notes"),
        ({"text": TEXT, "meta": {"year": 1901, "review": {"body": PROSE}}}, "meta.review.body"),
        ({"text": TEXT, "meta": json.dumps({"remark": PROSE})}, "meta"),
        ({"text": TEXT, "comments": [{"by": "ann", "says": PROSE}]}, "comments"),
        ({"text": TEXT, "longer": f"{TEXT} {PROSE * 5}"}, "longer"),
        ({"text": TEXT, "code": "def f():\n    pass"}, "code"),
        ({"text": "A short title", "messages": CHAT}, "messages"),
        ({"question": TEXT, "answer": "Yes.", "explanation": PROSE}, "explanation"),
        ({"prompt": TEXT, "chosen": "Yes.", "rejected": "No.", "rationale": PROSE}, "rationale"),
        ({"messages": CHAT, "prompt": PROSE}, "prompt"),
        ({"messages": [message("user", TEXT, critique=PROSE)]}, "messages[].critique"),
    ],
)
def test_prose_beside_the_text_is_found(record, expected):
    assert find_fields("source", [record], []).unread == (expected,)


@pytest.mark.parametrize("read", [{"text": TEXT}, {"messages": CHAT}, {"prompt": TEXT, "completion": "Yes."}])
def test_labels_and_copies_are_no_prose(read):
    beside = {
        "id": "urn:uuid:0b9c2d4e-77aa-4c1e-9d0e-5f3b2a1c6d7e",
        "url": "https://harbour.example/a/very/long/path/to/the/page/about/the/tide.html?from=a&to=b",
        "date": "Friday, the 25th of December 1901 at 10:00 a.m.",
        "title": "Why does the harbour close so early in the winter?",
        "writers": "Ann B. Keeper and Bo C. Pilot and Cy D. Mate and Di E. Cook and Ed F. Bosun.",
        "license": "This work may be copied by anyone who names its author and its source.",
        "agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0",
        "topics": ["harbours and ports", "the sea"] * 20,
        "meta": json.dumps({f"key number {n}": "a value" for n in range(30)}),
        "embedding": [0.5] * 100,
        "snippet": TEXT[:50].upper() + "...",
        "rendered": f"Below is a text that you are to read with care, and then to answer.\n{TEXT}",
    }
    fields = find_fields("source", [read | beside], [])
    assert (fields.unread, {*fields.copies} - {"prompt"}) == ((), {"snippet", "rendered"})


def test_one_long_label_among_many_is_no_prose():
    sample = [{"text": TEXT, "kind": PROSE if n == 0 else "port notice"} for n in range(40)]
    assert find_fields("source", sample, []).unread == ()


def test_a_run_warns_each_time_and_the_option_that_it_names_settles_it(tmp_path):
    source = saved(tmp_path / "in.jsonl", [{"text": TEXT, "meta": {"my notes": f"{PROSE} a@b.org"}}])
    (warning,) = warnings_of(source, tmp_path / "out", steps={"pii": {}})
    assert "no step reads the prose in meta.my notes" in warning
    assert warnings_of(source, tmp_path / "out", steps={"pii": {}}) == [warning]

    named = shlex.split(warning[warning.index("--text-field") :])[1::2]
    assert warnings_of(source, tmp_path / "named", steps={"pii": {}}, text_field=named) == []
    (published,) = (tmp_path / "named" / "data").iterdir()
    assert json.loads(published.read_text())["meta"] == {"my notes": f"{PROSE} <EMAIL>"}


def test_the_advice_allows_for_other_sources_and_for_converted_examples(tmp_path):
    saved(tmp_path / "a.jsonl", [{"instruction": TEXT, "response": "Yes.", "target": PROSE}])
    saved(tmp_path / "b.jsonl", [{"messages": CHAT}])
    (warning,) = warnings_of(tmp_path / "*.jsonl", tmp_path / "out", steps="messages")
    assert warning.endswith(
        "To join it to the request or the answer, give its sources a run of their own, with "
        "--text-field instruction --text-field response --text-field target"
    )


def test_a_trial_warns(tmp_path):
    source = saved(tmp_path / "in.jsonl", [{"messages": CHAT, "notes": PROSE}])
    run_trial(Recipe(inputs=[source], output=tmp_path / "out", memory="2GB"), None, observer := Warnings())
    assert [text for text in observer if "--text-field messages --text-field notes" in text]


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_prose_that_begins_late_in_a_source_is_found(tmp_path, format):
    records = [{"text": f"Notice {n}", "notes": PROSE if n >= 3990 else None} for n in range(4000)]
    source = tmp_path / f"in.{format}"
    if format == "parquet":
        pq.write_table(pa.Table.from_pylist(records), source)
    else:
        saved(source, records)
    (warning,) = warnings_of(source, tmp_path / "out")
    assert "prose in notes" in warning


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
@pytest.mark.parametrize("steps", [{"exact": {}}, {"pii": {}}])
def test_prose_in_one_record_that_the_sample_misses_is_found_by_the_scan(tmp_path, format, steps):
    records = [{"text": f"Notice {n}. {TEXT * 3}", "kind": "port notice"} for n in range(6000)]
    records[3500] |= {"notes": {"by": "ann", "says": PROSE}, "title": "The harbour in the winter"}
    source = tmp_path / f"in.{format}"
    if format == "parquet":
        pq.write_table(pa.Table.from_struct_array(pa.array(records)), source)
    else:
        saved(source, records)
    (warning,) = warnings_of(source, tmp_path / "out", steps=steps)
    assert "prose in notes, so" in warning
    assert warnings_of(source, tmp_path / "out", steps=steps) == [warning]
