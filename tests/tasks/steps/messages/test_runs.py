import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import data_bytes, removed
from example_layouts import Maker, openai, sharegpt
from inline import curate
from reports import Warnings
from vocabularies import byte_level, save, sequences, whole_text

from shardwise.flows.cli.why import show_why
from shardwise.infra.output.writers import read_records
from shardwise.infra.shards import Job
from shardwise.tasks.steps.exact import Exact

FORMATS = pytest.mark.parametrize("format", ["jsonl", "parquet"])


def lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def table(path, records):
    pq.write_table(pa.Table.from_pylist(records), path)
    return path


def chat(asked, answered):
    return {"messages": [{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]}


def rows(out):
    records = (record for file in sorted(out.glob("data/*")) for record in read_records(str(file)))
    return [{name: value for name, value in record.items() if value is not None} for record in records]


def columns(out):
    return pq.read_schema(next(out.glob("data/*")))


def call(arguments):
    calls = [{"type": "function", "function": {"name": "tide", "arguments": arguments}}]
    return [{"role": "user", "content": "When?"}, {"role": "assistant", "content": "", "tool_calls": calls}]


@FORMATS
def test_a_folder_of_mixed_files_gets_one_layout_which_a_second_run_keeps(tmp_path, format):
    (raw := tmp_path / "raw").mkdir()
    chats = [Maker(seed).chat() for seed in range(12)]
    (raw / "a.json").write_text(json.dumps([sharegpt(one) for one in chats[:6]]))
    lines(raw / "b.jsonl", map(openai, chats[6:]))
    lines(raw / "c.jsonl", [chat("Bare?", "Yes.")["messages"]])
    with (raw / "d.csv").open("w") as file:
        csv.writer(file).writerows([["question", "answer"], ["Cell?", "Yes."], ["Empty?", ""]])
    table(raw / "e.parquet", [{"prompt": b"Row?", "completion": "Yes.", "text": "Row? Yes.", "year": 3}])
    table(raw / "f.parquet", [{"messages": call({"port": "Vell"})}, {"messages": call({"day": 2})}])
    lines(raw / "g.jsonl", [{"text": "Only prose."}])
    out, again = tmp_path / "out", tmp_path / "again"
    curate(raw, out, steps="messages", output_format=format, observer=(warnings := Warnings()))

    wanted = [*chats, chat("Bare?", "Yes."), chat("Cell?", "Yes."), chat("Row?", "Yes.") | {"year": 3}]
    assert rows(out) == [*wanted, {"messages": call({"port": "Vell"})}, {"messages": call({"day": 2})}]
    assert [row["reason"] for row in removed(out)] == ["no answer", "not an example"]
    assert not [text for text in warnings if "prose in" in text or "do not fit" in text]
    if format == "parquet":
        assert sorted(columns(out).names) == ["messages", "tools", "year"]
    else:
        assert all(line.startswith(b"{") for line in data_bytes(out).splitlines())
    manifest = curate(out / "data", again, steps="messages", output_format=format)
    assert json.dumps(rows(again)) == json.dumps(rows(out))
    assert "changed" not in manifest.steps[0].tally


def test_plain_turns_are_structs_in_parquet_and_pictures_keep_their_column(tmp_path):
    picture = {"bytes": b"\x89PNG\xff", "path": "a.png"}
    source = table(tmp_path / "in.parquet", [{"question": "What?", "answer": "A leaf.", "image": picture}])
    curate(source, out := tmp_path / "out", steps="messages,exact", output_format="parquet")
    assert pq.read_table(next(out.glob("data/*"))).to_pylist() == [
        chat("What?", "A leaf.") | {"image": picture}
    ]


@FORMATS
@pytest.mark.parametrize("write", [lines, table])
def test_later_steps_the_report_and_why_read_the_new_fields(tmp_path, capsys, format, write):
    records = [
        {
            "id": "a",
            "m": {"q": "Mail ann@mail.org now.", "a": "Done.", "site": 1},
            "text": "Mail ann@mail.org now. Ha!",
        },
        {"id": "b", "m": {"q": "Mail bob@mail.org now.", "a": "Done.", "site": 2}, "text": None},
        {"id": "c", "m": {"q": "Unanswered, this one?", "a": "", "site": 3}, "text": None},
    ]
    template = "{% for m in messages %}<s>{{ m.role }}:{{ m.content }}</s>{% endfor %}"
    tokenizer = save(tmp_path, byte_level(), chat_template=template, eos_token="</s>")
    steps = {
        "messages": {},
        "pii": {},
        "exact": {},
        "split": {"by": "m.site"},
        "tokenize": {"tokenizer": tokenizer},
    }
    source, out = (
        write(tmp_path / f"in.{'jsonl' if write is lines else 'parquet'}", records),
        tmp_path / "out",
    )
    curate(source, out, steps=steps, output_format=format, text_field=["m.q", "m.a"])

    beside = {"id": "a", "m": {"site": 1}, "source_text": "Mail <EMAIL> now. Ha!"}
    assert rows(out) == [chat("Mail <EMAIL> now.", "Done.") | beside]
    assert [(row["id"], row["step"]) for row in removed(out)] == [("b", "exact"), ("c", "messages")]
    assert sequences(out) == [
        whole_text(tokenizer, markup=True)("<s>user:Mail <EMAIL> now.</s><s>assistant:Done.</s>")
    ]
    report = (out / "report.html").read_text()
    assert "Unanswered, this one?" in report
    assert "Mail &lt;EMAIL&gt; now." in report
    show_why(str(out), "b")
    assert capsys.readouterr().out.count("Mail <EMAIL> now.") == 2


@pytest.mark.parametrize(("chats", "format"), [(1, "jsonl"), (4, "parquet"), (20, "jsonl")])
def test_pairs_among_chats_keep_their_prompts_and_are_warned_of(tmp_path, format, chats):
    pairs = [{"prompt": f"Which {n}?", "chosen": "This.", "rejected": "That."} for n in range(4)]
    source = lines(tmp_path / "in.jsonl", [chat(f"Hi {n}", "Hello") for n in range(chats)] + pairs)
    out, again, warnings = tmp_path / "out", tmp_path / "again", Warnings()
    curate(source, out, steps="messages", output_format=format, observer=warnings)
    assert [row["prompt"][0]["content"] for row in rows(out)[chats:]] == [pair["prompt"] for pair in pairs]
    assert [text for text in warnings if "4 preference pairs" in text] == warnings
    curate(out / "data", again, steps="messages", output_format=format)
    assert rows(again) == rows(out)


def test_an_answer_beside_its_chat_is_found_among_whole_chats(tmp_path):
    apart = {"messages": [{"role": "user", "content": "Who?"}], "response": "Ask ann@mail.org."}
    source = lines(tmp_path / "in.jsonl", [*(chat(f"Hi {n}", "Hello") for n in range(5)), apart])
    curate(source, out := tmp_path / "out", steps="messages,pii")
    assert rows(out)[-1] == chat("Who?", "Ask <EMAIL>.")


@pytest.mark.parametrize("others", [0, 1])
def test_template_options_that_only_some_records_have_are_warned_of(tmp_path, others):
    records = [chat("Hi", "Hello") | {"chat_template_kwargs": {"enable_thinking": False}}]
    source = lines(tmp_path / "in.jsonl", records + [chat("Bye", "Farewell")] * others)
    curate(source, tmp_path / "out", steps="messages", observer=(warnings := Warnings()))
    (warning,) = [text for text in warnings if "chat_template_kwargs in 1 record" in text]
    assert ("TRL fails" in warning) == bool(others)


def test_adding_the_step_to_an_output_chooses_the_fields_again(tmp_path):
    record = {"question": "Name a river.", "answer": "The Danube.", "text": "Name a river.\nThe Danube."}
    source, out = lines(tmp_path / "in.jsonl", [record]), tmp_path / "out"
    assert curate(source, out, steps="exact").sources[0].text == "text"
    assert curate(source, out, steps="messages,exact").sources[0].text == "question + answer"
    assert rows(out) == [chat("Name a river.", "The Danube.")]


def test_custom_and_corpus_steps_are_given_converted_records(tmp_path, monkeypatch):
    seen = []

    def decide(step, corpus, context):
        batches = corpus.read(Job([], 1 << 20, ""), corpus.kept(0, len(corpus)), only_text=True)
        seen.extend(record.text for batch in batches for record in batch)

    monkeypatch.setattr(Exact, "decide", decide)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "louder.py").write_text(
        "def shout(records):\n"
        "    for record in records:\n"
        "        record['messages'][1]['content'] += '!'\n"
        "    return records\n"
    )
    source = table(tmp_path / "in.parquet", [{"instruction": "Greet.", "output": "Hello"}])
    steps = {"messages": {}, "custom": {"function": "louder:shout", "takes": "records"}, "exact": {}}
    curate(source, out := tmp_path / "out", steps=steps, output_format="parquet")
    assert (seen, rows(out)) == (["Greet.\nHello!"], [chat("Greet.", "Hello!")])
