"""Chats that are saved as bare lists of turns, through whole runs."""

import json

import inline
import pyarrow.parquet as pq
import pytest
from corpora import data_bytes, kept, rejected
from staged import saved
from vocabularies import byte_level, save, sequences, steps

from shardwise.flows.cli.verify import problems
from shardwise.flows.cli.why import show_why
from shardwise.infra.output.folder import Output
from shardwise.loader import Records


def chat(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


CHATS = [chat("Name a river.", "The Danube."), chat("Name a lake.", "Lake Bled.")]
RECORDS = [{"messages": turns} for turns in CHATS]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_lines_come_out_as_they_went_in_and_equal_their_wrapped_form(tmp_path, out, capsys):
    source = saved(tmp_path / "bare-lists.jsonl", lines([*CHATS, RECORDS[0], CHATS[1], [{"text": "a"}]]))
    manifest = inline.curate([source], out)
    assert data_bytes(out) == lines(CHATS).encode()
    assert (manifest.counts.removed, rejected(out)[0]["reason"]) == (2, "a list, not a JSON object")
    assert not list(problems(Output(str(out)), manifest))
    show_why(str(out), f"{source}:4")
    assert capsys.readouterr().out.count("Lake Bled.") == 2


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.json", json.dumps(CHATS, indent=2), CHATS),
        ("a.json", json.dumps({"data": CHATS}), CHATS),
        ("a.json", lines(CHATS), CHATS),
        ("a.txt", lines(CHATS), CHATS),
        ("a.jsonl", json.dumps(CHATS), CHATS),
        ("a.jsonl", lines(CHATS[:1]), CHATS[:1]),
        ("a.jsonl", lines(CHATS)[20:], CHATS[1:]),
    ],
    ids=range(7),
)
def test_each_list_is_one_record_in_any_file(tmp_path, out, name, content, expected):
    inline.curate([saved(tmp_path / name, content)], out, steps="exact")
    assert kept(out) == expected


@pytest.mark.parametrize("format", ["jsonl", "jsonl.zst", "parquet"])
def test_the_loader_and_the_tokens_see_messages_with_their_edits(tmp_path, out, format):
    chosen = {"pii": {}} | steps(save(tmp_path / "tokenizer", byte_level()))
    chats = [*CHATS, chat("Who?", "Ask ann@mail.org now.")]
    inline.curate([saved(tmp_path / "a.jsonl", lines(chats))], out, steps=chosen, output_format=format)
    expected = [*RECORDS, {"messages": chat("Who?", "Ask <EMAIL> now.")}]
    assert [Records(out)[n] for n in range(3)] == expected
    if format == "jsonl":
        assert data_bytes(out) == lines(record["messages"] for record in expected).encode()
    if format == "parquet":
        assert pq.read_table(out / "data").to_pylist() == expected
    inline.curate([saved(tmp_path / "b.jsonl", lines(expected))], tmp_path / "wrapped", steps=chosen)
    assert sequences(out) == sequences(tmp_path / "wrapped")


def test_an_added_field_makes_the_line_an_object(tmp_path, out):
    source = saved(tmp_path / "a.jsonl", lines([chat("Who?", "Ask ann@mail.org now.")]))
    inline.curate([source], out, steps={"pii": {}, "quality": {"annotate": True, "remove": False}})
    (record,) = kept(out)
    assert list(record) == ["messages", "quality_reason"]
    assert record["messages"] == chat("Who?", "Ask <EMAIL> now.")
