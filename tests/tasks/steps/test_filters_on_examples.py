"""`pii` and `decontaminate` reach every part of an example, in every layout."""

import csv
import json

import corpora
import pytest
from corpora import article
from inline import curate

from shardwise.infra.output.writers import read_records

BAKER = (
    "A baker fills seven trays with twelve rolls each and sells all but nine of them before noon. "
    "How many rolls did she sell?"
)
CLAMP = (
    "def clamp(values, low, high):\n    out = []\n    for v in values:\n        if v < low:\n"
    "            v = low\n        if v > high:\n            v = high\n        out.append(v)\n    return out\n"
)


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def chat(*turns, **fields):
    return {"messages": list(turns), **fields}


def call(arguments):
    return assistant("", tool_calls=[{"type": "function", "function": {"name": "f", "arguments": arguments}}])


def sharegpt(*turns, **fields):
    return {"conversations": [{"from": role, "value": value} for role, value in turns], **fields}


def preference(question, chosen, rejected):
    sides = {"chosen": {"from": "gpt", "value": chosen}, "rejected": {"from": "gpt", "value": rejected}}
    return sharegpt(("human", question), **sides)


def tools(description):
    return [{"type": "function", "function": {"name": "f", "description": description}}]


def spelled_call(text):
    return json.dumps({"name": "f", "arguments": {"body": text}})


HI, OK = user("Hi"), assistant("Fine")
# Each of these puts a text in one place of an example.
PLACES = {
    "system turn": lambda t: chat({"role": "system", "content": t}, HI, OK),
    "late system turn": lambda t: chat(HI, {"role": "system", "content": t}, OK),
    "system field": lambda t: chat(HI, OK, system=t),
    "tools": lambda t: chat(HI, OK, tools=tools(t)),
    "tools as JSON": lambda t: chat(HI, OK, tools=json.dumps(tools(t))),
    "reasoning of a turn": lambda t: chat(HI, assistant("Fine", reasoning_content=t)),
    "thinking block": lambda t: chat(HI, assistant([{"type": "thinking", "thinking": t}])),
    "arguments": lambda t: chat(HI, call({"body": [t]})),
    "arguments as JSON": lambda t: chat(HI, call(json.dumps({"body": t}))),
    "JSON in arguments as JSON": lambda t: chat(HI, call(json.dumps({"body": json.dumps([t])}))),
    "tool_use block": lambda t: chat(HI, assistant([{"type": "tool_use", "name": "f", "input": {"a": t}}])),
    "ShareGPT call": lambda t: sharegpt(("human", "Hi"), ("function_call", spelled_call(t))),
    "call in a turn's text": lambda t: chat(HI, assistant(f"<tool_call>{spelled_call(t)}</tool_call>")),
    "result as JSON": lambda t: chat(HI, call({}), {"role": "tool", "content": json.dumps({"file": t})}),
    "chosen": lambda t: preference("Hi", t, "No"),
    "rejected": lambda t: preference("Hi", "Yes", t),
    "rejected chat": lambda t: {"chosen": [HI, OK], "rejected": [HI, assistant(t)]},
    "rejected text": lambda t: {"prompt": "Hi", "chosen": "Yes", "rejected": t},
    "context": lambda t: {"instruction": "Hi", "context": t, "response": "Fine"},
    "reasoning": lambda t: {"question": "Hi", "reasoning": t, "answer": "51"},
    "chain_of_thought": lambda t: {"question": "Hi", "chain_of_thought": t, "answer": "51"},
    "Complex_CoT": lambda t: {"Question": "Hi", "Complex_CoT": t, "Response": "51"},
    "code": lambda t: {"instruction": "Hi", "code": t, "output": "51"},
    "text beside a request": lambda t: {"text": t, "question": "Who?", "answer": "Nobody"},
    "negative passage": lambda t: {"query": "Hi", "pos": ["Yes"], "neg": ["No", t]},
    "prompt that repeats the first turn": lambda t: chat(user(t), OK, prompt=t),
    "prompt that adds to the first turn": lambda t: chat(user(BAKER), OK, prompt=f"{t} {BAKER}"),
}


def run(tmp_path, files, **steps):
    """The records that are kept. Each list of records is a file, whose fields are detected by themselves."""
    for n, records in enumerate(files):
        corpora.write_jsonl(tmp_path / f"in/{n:02}.jsonl", records)
    curate(tmp_path / "in", tmp_path / "out", steps=steps)
    return corpora.kept(tmp_path / "out")


def against(tmp_path, *items):
    return {"against": corpora.write_jsonl(tmp_path / "bench.jsonl", items)}


def test_an_address_is_masked_wherever_it_is(tmp_path):
    text = "Write to\n%s or to help@example.org."
    files = [[place(text % "ann@mail.org")] for place in PLACES.values()]
    kept = run(tmp_path, files, pii={"keep_domains": "example.org"})
    assert dict(zip(PLACES, kept, strict=True)) == {name: PLACES[name](text % "<EMAIL>") for name in PLACES}


@pytest.mark.parametrize(
    "item", ["\n".join(article(1, 9).split()), "Сколько будет дважды два, " + article(2, 4)]
)
def test_an_item_is_found_wherever_it_is(tmp_path, item):
    files = [
        [{"id": name, **place(item)}, {"id": "innocent", **place(article(3, 9))}]
        for name, place in PLACES.items()
    ]
    kept = run(tmp_path, files, decontaminate=against(tmp_path, item))
    assert [record["id"] for record in kept] == ["innocent"] * len(PLACES)


def test_preference_pairs(tmp_path):
    address = "Write to %s about it."
    pairs = [
        preference("Name a river.", "The Danube is a river.", "Everest."),
        preference("Name a river.", "The Mekong is a river.", "I will not say."),
        preference("Who runs the depot?", address % "depot.manager@harbour-of-vell.example", "No idea."),
        preference("Set me a puzzle.", BAKER, "No."),
    ]
    benchmark = against(tmp_path, {"id": "b1", "question": BAKER, "answer": "75"})
    kept = run(tmp_path, [pairs], pii={}, decontaminate=benchmark, exact={}, fuzzy={})
    assert kept == [*pairs[:2], preference("Who runs the depot?", address % "<EMAIL>", "No idea.")]
    assert corpora.removed(tmp_path / "out")[0]["reason"].endswith("bench.jsonl:1 (b1)")


def test_escapes_hide_no_code(tmp_path):
    chats = [chat(assistant(CLAMP)), chat(call(json.dumps({"body": CLAMP}))), chat(HI, OK)]
    assert run(tmp_path, [chats], decontaminate=against(tmp_path, CLAMP)) == [chat(HI, OK)]


def test_backslashes_that_are_no_escapes_hide_nothing(tmp_path):
    item = r"Is a \times b \neq \frac{c}{d} \rightarrow e?"
    assert run(tmp_path, [[chat(user(item)), chat(HI)]], decontaminate=against(tmp_path, item)) == [chat(HI)]


@pytest.mark.parametrize("as_csv", [False, True])
def test_a_benchmark_of_chats_protects_its_turns_and_calls(tmp_path, as_csv):
    question = article("question", 8)
    item = chat(user(f"Q: {question}"), call(json.dumps({"body": CLAMP})), system=BAKER)
    options = against(tmp_path, item)
    if as_csv:
        options = {"against": tmp_path / "bench.csv"}
        with open(options["against"], "w", newline="") as file:
            csv.writer(file).writerows([item.keys(), [json.dumps(item["messages"]), item["system"]]])
    kept = run(tmp_path, [[question, CLAMP, BAKER]], decontaminate=options)
    assert [record["text"] for record in kept] == [BAKER]


def test_solutions_and_tests_in_code_are_protected_only_if_named(tmp_path):
    numbers = f"assert clamp({list(range(20))})"
    options = against(tmp_path, {"prompt": BAKER, "canonical_solution": CLAMP, "test": numbers})
    for field, texts in ([], [CLAMP, numbers]), (["prompt", "canonical_solution"], [numbers]):
        kept = run(tmp_path, [[BAKER, CLAMP, numbers]], decontaminate={**options, "field": field})
        assert [record["text"] for record in kept] == texts


@pytest.mark.skipif(not corpora.SHARED.exists(), reason="needs HumanEval")
def test_every_humaneval_prompt_is_found_inside_a_call(tmp_path):
    file = str(corpora.SHARED / "data/eval/humaneval.jsonl.zst")
    chats = [chat(call(json.dumps({"body": problem["prompt"]}))) for problem in read_records(file)]
    assert len(chats) == 164
    assert run(tmp_path, [[*chats, chat(HI, OK)]], decontaminate={"against": file}) == [chat(HI, OK)]
