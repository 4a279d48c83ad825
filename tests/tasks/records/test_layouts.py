"""Each layout gives the example that it means, and records are identical when their examples are."""

import base64
import copy
import json
import random

import pyarrow as pa
import pytest

from shardwise.infra.formats.rejection import Rejection
from shardwise.tasks.records.example import Attachment, Example, ToolCall, Turn
from shardwise.tasks.records.texts import TextFields, find_fields

PNG = b"\x89PNG\r\n\x1a\n\xff"
PNG_64 = base64.b64encode(PNG).decode()


def text_of(record, *wanted):
    return find_fields("source", [record], wanted).extract(record)


def example_of(record, *wanted):
    return text_of(record, *wanted).example


def message(role, content, **more):
    return {"role": role, "content": content, **more}


def said(speaker, value):
    return {"from": speaker, "value": value}


def user(*content):
    return Turn("user", list(content))


def assistant(*content, **more):
    return Turn("assistant", list(content), **more)


SYSTEM, ASK, THOUGHT, RESULT, ANSWER = "Be brief.", "Tide at Vell?", "Look it up.", '{"at": 6}', "At six."
ARGUMENTS = {"port": "Vell\né"}
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
TOOL = {"name": "tide", "description": "Tide table", "parameters": SCHEMA}
CALL = {"name": "tide", "arguments": ARGUMENTS}
SPELLED_CALL = {"name": "tide", "arguments": json.dumps(ARGUMENTS)}


def openai(call=CALL, thought="reasoning_content"):
    calls = [{"id": "c1", "type": "function", "function": call}]
    turns = [
        message("system", SYSTEM),
        message("user", ASK),
        message("assistant", None, tool_calls=calls, **{thought: THOUGHT}),
        message("tool", RESULT, tool_call_id="c1"),
        message("assistant", ANSWER),
    ]
    return {"messages": turns, "tools": [{"type": "function", "function": TOOL}]}


TOOL_CHATS = {
    "object arguments": openai(),
    "string arguments": openai(SPELLED_CALL),
    "thinking": openai(thought="thinking"),
    "reasoning": openai(thought="reasoning"),
    "JSON cells": {name: json.dumps(value) for name, value in openai().items()},
    "pandas cells": {name: repr(value) for name, value in openai().items()},
    "legacy functions": {
        "functions": [TOOL],
        "messages": [
            message("system", SYSTEM),
            message("user", ASK),
            message("assistant", "", function_call=SPELLED_CALL, reasoning=THOUGHT, thinking=THOUGHT),
            message("function", RESULT, name="tide"),
            message("assistant", ANSWER),
        ],
    },
    "Responses": {
        "instructions": SYSTEM,
        "tools": [{"type": "function", **TOOL}],
        "input": [
            message("user", [{"type": "input_text", "text": ASK}], type="message"),
            {"type": "reasoning", "id": "r1", "summary": [{"type": "summary_text", "text": THOUGHT}]},
            {"type": "function_call", "call_id": "c7", "status": "completed", **SPELLED_CALL},
            {"type": "function_call_output", "call_id": "c7", "output": RESULT},
        ],
        "output": [message("assistant", [{"type": "output_text", "text": ANSWER, "annotations": []}])],
    },
    "ShareGPT": {
        "system": SYSTEM,
        "tools": json.dumps([TOOL]),
        "conversations": [
            said("human", ASK),
            said("function_call", json.dumps(CALL)) | {"reasoning": THOUGHT},
            said("observation", RESULT),
            said("gpt", ANSWER),
        ],
    },
    "ShareGPT with tags": {
        "system": SYSTEM,
        "tools": json.dumps([TOOL]),
        "conversations": [
            said("human", ASK),
            said(
                "function_call",
                f"<think>\n{THOUGHT}\n</think>\n<tool_call>\n{json.dumps(CALL)}\n</tool_call>",
            ),
            said("observation", RESULT),
            said("gpt", ANSWER),
        ],
    },
    "Anthropic": {
        "system": [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}],
        "tools": [{"name": "tide", "description": "Tide table", "input_schema": SCHEMA}],
        "messages": [
            message("user", ASK),
            message(
                "assistant",
                [
                    {"type": "thinking", "thinking": THOUGHT, "signature": "Zm9v"},
                    {"type": "tool_use", "id": "t1", "name": "tide", "input": ARGUMENTS},
                ],
            ),
            message("user", [{"type": "tool_result", "tool_use_id": "t1", "content": RESULT}]),
            message("assistant", [{"type": "text", "text": ANSWER}]),
        ],
    },
    "Gemini": {
        "systemInstruction": {"parts": [{"text": SYSTEM}]},
        "tools": [{"functionDeclarations": [TOOL]}],
        "contents": [
            {"role": "user", "parts": [{"text": ASK}]},
            {
                "role": "model",
                "parts": [
                    {"text": THOUGHT, "thought": True},
                    {"functionCall": {"name": "tide", "args": ARGUMENTS}, "thoughtSignature": "Zm9v"},
                ],
            },
            {"role": "user", "parts": [{"functionResponse": {"name": "tide", "response": {"at": 6}}}]},
            {"role": "model", "parts": [{"text": ANSWER}]},
        ],
    },
    "typed parts": {
        "tools": json.dumps([{"type": "function", "function": TOOL}]),
        "messages": [
            message(role, [{"type": kind, "value": value} for kind, value in parts.items()])
            for role, parts in [
                ("system", {"text": SYSTEM}),
                ("user", {"text": ASK}),
                ("assistant", {"reasoning": THOUGHT, "tool_call": json.dumps(CALL)}),
                ("tool", {"text": RESULT}),
                ("assistant", {"text": ANSWER}),
            ]
        ],
    },
}


@pytest.mark.parametrize("layout", TOOL_CHATS)
def test_a_chat_with_a_tool_is_the_same_in_every_layout(layout):
    text, expected = text_of(TOOL_CHATS[layout]), text_of(openai())
    example = text.example
    assert (example.system, example.is_chat) == (SYSTEM, True)
    assert [(t.role, t.reasoning, t.content, [call[:2] for call in t.tool_calls]) for t in example.turns] == [
        ("user", "", [ASK], []),
        ("assistant", THOUGHT, [], [("tide", ARGUMENTS)]),
        ("tool", "", [RESULT], []),
        ("assistant", "", [ANSWER], []),
    ]
    assert text.body == "\n".join([ASK, THOUGHT, "Vell\né", "tide", RESULT, ANSWER])
    assert text.whole == expected.whole
    for part in ("prompt", "response"):
        assert example.identity(part) == expected.example.identity(part)


@pytest.mark.parametrize("layout", ["object arguments", "Responses", "Anthropic", "Gemini", "typed parts"])
def test_padding_with_the_keys_of_other_objects_changes_nothing(layout):
    def keys(value):
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
        return {*(value if isinstance(value, dict) else ()), *(key for item in items for key in keys(item))}

    def padded(value):
        if isinstance(value, dict):
            return dict.fromkeys(all_keys) | {key: padded(item) for key, item in value.items()}
        return list(map(padded, value)) if isinstance(value, list) else value

    all_keys, record = sorted(keys(list(TOOL_CHATS.values()))), TOOL_CHATS[layout]
    assert text_of({name: padded(value) for name, value in record.items()}) == text_of(record)


def test_nulls_and_floats_from_json_text_can_be_kept():
    record = openai({"name": "tide", "arguments": {"port": None, "depth": 2.0}})
    call = TextFields(("messages",)).extract(record, verbatim=True).example.turns[1].tool_calls[0]
    assert json.dumps(call.arguments) == '{"port": null, "depth": 2.0}'


@pytest.mark.parametrize("spell", [json.dumps, lambda calls: "\n".join(map(json.dumps, calls))])
def test_one_turn_may_make_several_calls(spell):
    calls = [{"name": "a", "arguments": {"n": 1}}, {"name": "b", "arguments": "{}"}]
    (turn,) = example_of({"conversations": [said("function_call", spell(calls))]}).turns
    assert turn == assistant(tool_calls=[ToolCall("a", {"n": 1}), ToolCall("b", {})])


def test_a_broken_call_keeps_its_words():
    assert example_of({"conversations": [said("function_call", '{"name": "a')]}).turns == [
        assistant('{"name": "a')
    ]
    assert "{port" in text_of(openai({"name": "tide", "arguments": "{port"})).body


def test_results_in_another_order_tell_chats_apart_but_ids_do_not():
    def chat(ids, answered):
        calls = [{"id": id, "function": {"name": "f", "arguments": {"n": n}}} for n, id in enumerate(ids)]
        results = [message("tool", str(n), tool_call_id=id) for n, id in enumerate(answered)]
        return text_of({"messages": [message("assistant", None, tool_calls=calls), *results]}).whole

    assert chat("ab", "ab") == chat("xy", "xy") != chat("ab", "ba") == chat("xy", "yx")


def test_a_developer_gives_the_system_prompt_and_a_later_one_stays_a_turn():
    example = example_of({"messages": [message(role, role) for role in ("developer", "user", "developer")]})
    assert (example.system, example.system_role) == ("developer", "developer")
    assert example.turns == [user("user"), Turn("system", ["developer"])]


@pytest.mark.parametrize(
    ("chat", "is_chat"),
    [
        (["q", "a", "r", "b"], False),
        ([["q", "a"], ["r", "b"]], False),
        ([{"human": "q", "assistant": "a"}, {"human": "r", "assistant": "b"}], True),
        ({"from": ["human", "gpt"] * 2, "value": ["q", "a", "r", "b"]}, True),
        ([{"type": kind, "content": c} for kind, c in zip(["human", "ai"] * 2, "qarb", strict=True)], True),
    ],
)
def test_other_lists_of_turns(chat, is_chat):
    expected = Example([user("q"), assistant("a"), user("r"), assistant("b")], is_chat=is_chat)
    assert example_of({"dialog": chat}) == example_of({"log": chat}, "log") == expected


@pytest.mark.parametrize(
    "turn",
    [
        lambda key: {"role": "user", key: "words"},
        lambda key: message("user", [{"type": "poem", key: "words"}]),
        lambda key: message("user", {key: ["words"]}),
    ],
)
def test_an_unknown_shape_is_read_whole(turn):
    first, second = (text_of({"messages": [turn(key)]}) for key in ("verse", "chorus"))
    assert first.body == second.body == "words"
    assert first.whole != second.whole


@pytest.mark.parametrize(
    ("record", "context", "turns", "body"),
    [
        ({"instruction": "q", "input": "i", "output": "a"}, "", [user("q", "i"), assistant("a")], "q i a"),
        ({"input": "q", "target": "a"}, "", [user("q"), assistant("a")], "q a"),
        (
            {"instruction": "q", "output": "a", "history": [["h", "g"]]},
            "",
            [user("h"), assistant("g"), user("q"), assistant("a")],
            "h g q a",
        ),
        ({"instruction": "q", "output": "a", "history": "[]"}, "", [user("q"), assistant("a")], "q a"),
        (
            {"answer": 1, "choices": ["x", "y"], "context": "c", "question": "q"},
            "c",
            [user("q", "x", "y"), assistant("1")],
            "q c x y 1",
        ),
        ({"query": "q", "choices": ["x", "y"]}, "", [user("q", "x", "y")], "q x y"),
        ({"text": "p", "question": "q", "answer": "a"}, "p", [user("q"), assistant("a")], "p q a"),
        ({"article": "p", "question": "q", "answer": "a"}, "p", [user("q"), assistant("a")], "p q a"),
        (
            {"instruction": "q", "code": "c()", "output": "a"},
            "",
            [user("q", "c()"), assistant("a")],
            "q c() a",
        ),
        ({"instruction": "q", "code": "en-GB", "output": "a"}, "", [user("q"), assistant("a")], "q a"),
        ({"prompt": "q", "code": "c()"}, "", [user("q"), assistant("c()")], "q c()"),
        ({"instruction": "i", "question": "q", "answer": "a"}, "", [user("i", "q"), assistant("a")], "i q a"),
        (
            {"prompt": "q", "canonical_solution": "s", "test": "t", "entry_point": "f"},
            "",
            [user("q"), assistant("s", "t")],
            "q s t",
        ),
        ({"input": "q", "output": "a", "reasoning": "on"}, "", [user("q"), assistant("a")], "q a"),
        ({"input": "q", "output": "so a", "reasoning": "so"}, "", [user("q"), assistant("so a")], None),
        *(
            (
                {"Question": "q", name: "r", "Response": "a"},
                "",
                [user("q"), assistant("a", reasoning="r")],
                "q r a",
            )
            for name in ("reasoning", "chain_of_thought", "Complex_CoT", "RATIONALE", "Chain of Thought")
        ),
    ],
)
def test_fields_make_a_request_and_an_answer(record, context, turns, body):
    text = text_of(record)
    assert text.example == Example(turns, context=context, is_chat=False)
    assert text.body == (body.replace(" ", "\n") if body else "q\nso a")


def test_answers_that_are_objects_differ_by_their_keys():
    answers = [{"cats": 1}, {"dogs": 1}, {"type": "a"}, {"type": "b"}, [[1], [2]], [[1, 2]]]
    assert len({text_of({"prompt": "Count.", "output": answer}).whole for answer in answers}) == len(answers)


def test_one_answer_that_spells_a_chat_is_text():
    spelled = json.dumps([message("user", "Hi")])
    sample = [{"prompt": "Write a chat.", "output": output} for output in ("No.", "Later.", spelled)]
    assert find_fields("source", sample, []).extract(sample[2]).example.turns[1] == assistant(spelled)


def test_a_text_that_renders_the_other_fields_stands_alone():
    fields = {"question": "What is 17 times 3?", "answer": "It is\n51."}
    text = text_of(fields | {"text": "### Q: What is 17 times 3?\n### A: It is 51."})
    assert text.is_plain
    assert text.example is None
    # One that renders the request alone would hide the answer.
    assert text_of(fields | {"text": "### Q: What is 17 times 3?\n### A:"}) == text_of(fields)


def test_an_answer_beside_a_chat_is_read_only_if_the_chat_has_none():
    turns = [message("user", "q"), message("assistant", "a")]
    expected = text_of({"messages": turns})
    assert text_of({"messages": turns[:1], "response": "a"}) == expected
    assert text_of({"prompt": turns[:1], "completion": turns[1:]}) == expected
    assert text_of({"messages": turns, "answer": "51"}) == expected


Q, GOOD, BAD = message("user", "Name a river."), message("assistant", "Nile."), message("assistant", "Alps.")
TRANSCRIPT = "\n\nHuman: Name a river.\n\nAssistant:"


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "Name a river.", "chosen": "Nile.", "rejected": "Alps."},
        {"instruction": "Name a river.", "chosen_response": "Nile.", "rejected_response": "Alps."},
        {"prompt": [Q], "chosen": [GOOD], "rejected": [BAD]},
        {"prompt": [Q], "chosen": "Nile.", "rejected": "Alps."},
        {"prompt": "Name a river.", "chosen": [GOOD], "rejected": BAD},
        {"conversations": [said("human", "Name a river.")], "chosen": said("gpt", "Nile."), "rejected": BAD},
        {"messages": [Q, GOOD], "chosen": "Nile.", "rejected": "Alps."},
        {"chosen": [Q, GOOD], "rejected": [Q, BAD]},
        {"chosen": json.dumps([Q, GOOD]), "rejected": repr([Q, BAD])},
        {"prompt": "Name a river.", "chosen": [Q, GOOD], "rejected": [Q, BAD]},
        {"prompt": "Name a river.", "chosen": [Q, GOOD], "rejected": [Q, BAD], "messages": [Q, GOOD]},
        {"chosen": f"{TRANSCRIPT} Nile.", "rejected": f"{TRANSCRIPT} Alps."},
        {
            "chosen": "Human: Name a river. Assistant: Nile.",
            "rejected": "Human: Name a river. Assistant: Alps.",
        },
        {"prompt": TRANSCRIPT, "chosen": "Nile.", "rejected": "Alps."},
        {"prompt": TRANSCRIPT, "chosen": f"{TRANSCRIPT} Nile.", "rejected": f"{TRANSCRIPT} Alps."},
        {"input": {"messages": [Q]}, "preferred_output": [GOOD], "non_preferred_output": [BAD]},
        {"prompt": "Name a river.", "response_a": "Nile.", "response_b": "Alps."},
        {"prompt": "Name a river.", "response_a": "Alps.", "response_b": "Nile.", "winner": "model_b"},
        {"prompt": "Name a river.", "response_0": "Alps.", "response_1": "Nile.", "better_response_id": 1},
        {"conversation_a": [Q, GOOD], "conversation_b": [Q, BAD], "winner": "model_a"},
        {"query": "Name a river.", "pos": ["Nile."], "neg": ["Alps."], "neg_scores": [0.5]},
        {"anchor": "Name a river.", "positive": "Nile.", "negative": "Alps."},
        {"query": "Name a river.", "positive": "Nile.", "negative_1": "Alps."},
    ],
)
def test_a_preference_is_the_same_in_every_layout(record):
    text = text_of(record)
    assert text.example.turns == [user("Name a river."), assistant("Nile.")]
    assert text.example.rejected == [assistant("Alps.")]
    assert text.whole == text_of({"prompt": [Q], "chosen": [GOOD], "rejected": [BAD]}).whole
    assert sorted(text.body.split("\n")) == ["Alps.", "Name a river.", "Nile."]


def test_whole_chats_share_all_that_comes_before_they_differ():
    start = [message("system", "s"), Q, GOOD, message("user", "More?")]
    example = example_of({"chosen": [*start, GOOD], "rejected": [*start, BAD, Q, BAD]})
    assert (example.system, len(example.turns)) == ("s", 4)
    assert example.rejected == [assistant("Alps."), user("Name a river."), assistant("Alps.")]


@pytest.mark.parametrize(
    "record", [{"prompt": "Name a river.", "completion": "Alps."}, {"messages": [Q, BAD]}]
)
@pytest.mark.parametrize("label", [False, "false", "False", "FALSE"])
def test_a_label_of_false_makes_the_answer_a_rejected_one(record, label):
    bad = example_of(record | {"label": label})
    assert (bad.turns, bad.rejected) == ([user("Name a river.")], [assistant("Alps.")])
    assert example_of(record | {"label": label}, *record) == bad
    assert text_of(record | {"label": True}) == text_of(record | {"label": "geography"}) == text_of(record)


def test_parts_of_speech_and_captions_leave_a_text_plain():
    assert text_of({"sentence": "Dogs bark", "pos": ["NOUN", "VERB"], "neg": ["no"]}).is_plain
    assert text_of({"text": "A dog", "image": "dog.jpg", "label": False}).is_plain


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG_64}", "detail": "low"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG_64}},
        {"type": "image", "image": {"bytes": PNG, "path": "0.png"}},
        {"inlineData": {"mimeType": "image/png", "data": PNG_64}},
    ],
)
def test_a_picture_inside_a_turn_is_known_by_its_bytes(part):
    text = text_of({"messages": [message("user", [part, {"type": "text", "text": "What?"}])]})
    (beside,) = example_of({"messages": [Q], "image": PNG}).attachments
    assert text.example.turns == [user(beside, "What?")]
    assert (beside.kind, beside.source[:7], text.body) == ("image", "sha256:", "What?")


def test_attachments_beside_the_turns_tell_examples_apart():
    beside = [
        {},
        {"images": ["1.jpg"]},
        {"images": ["2.jpg"]},
        {"images": ["1.jpg", "2.jpg"]},
        {"video": "1.jpg"},
        {"image": {"bytes": PNG, "path": "0.png"}},
        {"image": {"bytes": PNG + b"0", "path": "0.png"}},
        {"audio": {"array": [0.5, 0.25], "sampling_rate": 8000}},
        {"audio": {"array": [0.5, 0.75], "sampling_rate": 8000}},
    ]
    for words in ({"messages": [Q, GOOD]}, {"question": "Name a river.", "answer": "Nile."}):
        texts = [text_of(words | fields) for fields in beside]
        assert len({text.whole for text in texts}) == len(beside)
        assert len({text.example.identity("prompt") for text in texts}) == len(beside)
        assert len({(text.body, text.example.identity("response")) for text in texts}) == 1
    table = pa.Table.from_pylist([{"messages": [Q], "images": [{"path": "1.jpg", "bytes": None}]}])
    assert example_of(table.to_pylist()[0]).attachments == [Attachment("image", "1.jpg")]


def test_each_part_has_an_identity_of_its_own():
    def parts(**changes):
        text = text_of({"prompt": "q", "chosen": "a", "rejected": "b"} | changes)
        return text.whole, text.example.identity("prompt"), text.example.identity("response")

    def changed(**changes):
        return [new != old for new, old in zip(parts(**changes), parts(), strict=True)]

    assert changed(system="s") == changed(tools=[TOOL]) == [True, False, False]
    assert changed(prompt="r") == changed(context="c") == [True, True, False]
    assert changed(rejected="c") == changed(chosen="b", rejected="a") == [True, False, True]
    assert example_of({"messages": [Q, message("assistant", "")]}).identity("response") == ""
    assert example_of({"messages": [message("system", "s"), GOOD]}).identity("prompt") == ""


@pytest.mark.parametrize(
    ("record", "prompt", "response"),
    [
        ({"src": "a", "tgt": "b"}, "a", "b"),
        ({"setting": "a", "riddle": "b", "meta.key": "c"}, "a\nb", "c"),
        ({"article": "a", "summary": "b"}, "a", "b"),
        ({"question": "a", "context": "b"}, "b\na", ""),
        ({"query": "a", "text": "b"}, "a", "b"),
        ({"question": "a", "answer": "b", "remark": "c"}, "a", "b\nc"),
        ({"answer": "a", "question": "b"}, "b", "a"),
        ({"text": "a", "label": "b"}, "a", "b"),
        ({"title": "a", "story": "b"}, "a\nb", ""),
        ({"title": "a", "ingredients": ["b", "c"], "instructions": "d"}, "a\nb\nc\nd", ""),
        ({"paragraphs": ["a", "b"]}, "a\nb", ""),
        ({"rejected": [message("user", "a"), message("assistant", "b")]}, "a", "b"),
        ({"log": json.dumps([message("user", "a"), message("assistant", "b")])}, "a", "b"),
        ({"messages": [message("user", "a")], "gold_reply": "b"}, "a", "b"),
        ({"messages": [message("user", "b"), message("assistant", "c")], "notes": "a"}, "a\nb", "c"),
    ],
)
def test_the_fields_that_a_user_names_make_an_example(record, prompt, response):
    text = text_of(record, *record)
    assert (text.example.words("prompt"), text.example.words("response")) == (prompt, response)
    assert text.body.split("\n") == sorted(f"{prompt} {response}".split())


def damaged(value, rng, fresh):
    """The value with some of its strings replaced by values of other shapes."""
    if rng.random() < 0.04:
        shapes = [None, 7, True, [], {}, "", [[fresh]], {"odd": fresh}, [None, {"type": [fresh]}], b"\xff"]
        return rng.choice(shapes)
    if isinstance(value, dict):
        return {key: damaged(item, rng, fresh) for key, item in value.items() if rng.random() > 0.02}
    return [damaged(item, rng, fresh) for item in value] if isinstance(value, list) else value


def test_no_shape_breaks_the_reader_or_is_changed_by_it():
    rng = random.Random(14)
    layouts = [*TOOL_CHATS.values(), {"prompt": "q", "chosen": [Q, GOOD], "rejected": BAD, "image": [PNG]}]
    for layout in layouts:
        fields = find_fields("source", [layout], [])
        for _ in range(40):
            record = {name: damaged(value, rng, "odd words") for name, value in layout.items()}
            before = copy.deepcopy(record)
            for verbatim in (False, True):
                text = fields.extract(record, verbatim)
                assert isinstance(text, Rejection) or text.whole == "\x00" + text.example.identity("all")
            assert fields.rewrite(record, lambda string: string) == {}
            assert fields.with_other_fields([record]).names == fields.names
            assert record == before


def test_a_chat_that_pandas_wrote_from_an_array_is_read():
    turns = [message("user", "Which lake is the deepest?}\n {"), message("assistant", "Lake Baikal.")]
    cell = str(pa.array([turns]).to_pandas()[0])
    assert example_of({"messages": cell}) == example_of({"messages": turns})


@pytest.mark.parametrize("first", ["Hi.", "It's 'a' 'b'.", 'Say "a" "b", it\'s\na \\', "A long turn. " * 10])
def test_strings_that_pandas_wrote_from_an_array_stay_separate_turns(first):
    record = {"dialog": str(pa.array([[first, "Ask ann."]]).to_pandas()[0])}
    fields = find_fields("source", [record], [])
    assert fields.extract(record).example.turns == [user(first), assistant("Ask ann.")]
    fields.rewrite(record, lambda text: text.replace("ann", "bo"))
    assert json.loads(record["dialog"]) == [first, "Ask bo."]
