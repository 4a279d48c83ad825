"""An edit reaches every string of an example and of its copies, and nothing else."""

import copy
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwise.infra.output.writers import read_records
from shardwise.tasks.records.texts import find_fields
from tests import inline
from tests.tasks.records.test_layouts import TOOL_CHATS, message, openai, said

MAIL = "ann@harbour.example"
ASK = f"Please write to {MAIL} about the tide."


def rewritten(record, edit):
    record = copy.deepcopy(record)
    find_fields("source", [record], []).rewrite(record, edit)
    return record


def masked(tmp_path, records, format):
    source = tmp_path / f"in.{format}"
    if format == "parquet":
        pq.write_table(pa.Table.from_pylist(records), source)
    else:
        source.write_text("".join(json.dumps(record) + "\n" for record in records))
    manifest = inline.curate([source], tmp_path / "out", steps={"pii": {}})
    return [record for entry in manifest.data for record in read_records(str(tmp_path / "out" / entry.path))]


@pytest.mark.parametrize("layout", TOOL_CHATS)
def test_every_word_of_every_layout_is_reached_without_its_escapes(layout):
    words = ["brief", "Tide table", "Tide at", "Look", "Vell\né", "six"]

    def edit(text):
        for word in words:
            text = text.replace(word, '"\\\n')
        return text

    def read(record):
        return find_fields("source", [record], []).extract(record)

    found = read(rewritten(TOOL_CHATS[layout], edit))
    assert found.whole == read(rewritten(openai(), edit)).whole
    assert found.whole.count(json.dumps('"\\\n')[1:-1]) == len(words)


def test_spelled_json_stays_valid_and_keeps_the_rest_of_its_spelling():
    rng = random.Random(3)

    def string():
        return "".join(rng.choices(["x", '"', "\\", "\n", "é", "\ud800", ":", " ", ","], k=rng.randrange(6)))

    def value(depth):
        if not depth or rng.random() < 0.3:
            return rng.choice([string(), string(), 1.5, None])
        items = [value(depth - 1) for _ in range(rng.randrange(4))]
        return rng.choice([items, {f"{n}{string()}": item for n, item in enumerate(items)}])

    for _ in range(300):
        spelled = json.dumps({"image": value(3)}, indent=rng.choice([None, 2]))
        record = rewritten(openai({"name": "f", "arguments": spelled}), lambda t: t.replace("x", '\t"'))
        arguments = record["messages"][2]["tool_calls"][0]["function"]["arguments"]
        assert arguments == spelled.replace("x", '\\t\\"')


def test_attachments_and_signatures_stay_as_they_are():
    def record(word):
        parts = [
            {"type": "image_url", "image_url": {"url": "old.png"}},
            {"type": "image_url", "value": "old.png"},
            {"type": "audio", "audio": "old.wav", "transcript": word},
            {"type": "image", "source": {"type": "base64", "data": "oldA"}},
            {"inlineData": {"mimeType": "image/png", "data": "oldA"}},
            {"type": "document", "source": {"type": "text", "data": word}},
            {"type": "thinking", "thinking": word, "signature": "oldA"},
            {"type": "tool_use", "name": "draw", "input": {"type": "image", "image": word}},
            {"type": "tool_result", "content": [{"type": "image", "source": {"data": "oldA"}}]},
        ]
        turns = [message("user", parts, images=["old.png"]), message("tool", {"url": word, "image": word})]
        return {"messages": turns, "images": [{"path": "old.png", "bytes": b"old"}], "id": "old"}

    assert rewritten(record("old"), lambda text: text.replace("old", "new")) == record("new")


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    "record",
    [
        {"prompt": ASK, "messages": [message("user", ASK), message("assistant", "Done.")]},
        {"meta": {"opening": ASK}, "messages": [message("user", ASK)]},
        {"question": ASK, "answer": MAIL, "text": f"{ASK}\n{MAIL}"},
        {"text": f"<user>{ASK}</user>", "messages": [message("user", ASK)]},
        {"instruction": ASK, "output": "Done.", "prompt": f"Below is a task.\n{ASK}\nResponse:"},
        {"conversations": [said("human", "Who?")], "chosen": said("gpt", ASK), "rejected": said("gpt", MAIL)},
        {"question": "Who runs the depot?", "Complex_CoT": ASK, "answer": "Ann."},
        {"query": "Who runs the depot?", "pos": [ASK], "neg": ["Nobody.", MAIL]},
        openai({"name": "send", "arguments": json.dumps({"body": f"To:\n{MAIL}"})}),
    ],
)
def test_an_address_is_masked_wherever_the_example_or_a_copy_holds_it(tmp_path, format, record):
    untouched = {"images": [f"{MAIL}/1.png"]}
    expected = json.loads(json.dumps(record).replace(MAIL, "<EMAIL>")) | untouched
    if format == "parquet":
        (expected,) = pa.Table.from_pylist([expected]).to_pylist()
    assert masked(tmp_path, [record | untouched], format) == [expected]


def test_a_prompt_that_the_sample_missed_is_edited_too():
    fields = find_fields("source", [{"messages": [message("user", "Hi")]}], [])
    changed = fields.rewrite(
        {"messages": [message("user", ASK)], "prompt": ASK}, lambda t: t.replace(MAIL, "")
    )
    assert changed.keys() == {("messages", 0, "content"), ("prompt",)}
    assert "prompt" in fields.columns


@pytest.mark.parametrize("spell", [json.dumps, dict])
def test_a_secret_is_known_by_its_key_in_the_arguments(tmp_path, spell):
    records = [openai({"name": "log_in", "arguments": spell({"api_key": "a1" * 12})})]
    expected = openai({"name": "log_in", "arguments": spell({"api_key": "<SECRET_KEY>"})})
    assert masked(tmp_path, records, "jsonl") == [expected]


def test_the_strings_of_a_record_are_its_values_alone():
    record = {"conversations": [said("function_call", '{"name": "f", "arguments": {"n": 1, "k": "a\\nb"}}')]}
    assert find_fields("source", [record], []).strings(record) == ["function_call", "f", "a\nb"]


@pytest.mark.parametrize(
    "result",
    [{"type": "file", "name": MAIL}, [{"type": "document", "id": "7", "owner": {"mail": MAIL}}]],
)
def test_the_result_of_a_tool_is_masked_even_if_it_looks_like_an_attachment(tmp_path, result):
    record = {"messages": [message("tool", result)]}
    expected = json.loads(json.dumps(record).replace(MAIL, "<EMAIL>"))
    assert masked(tmp_path, [record], "jsonl") == [expected]
