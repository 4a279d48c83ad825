import copy
import json

import pytest
from example_layouts import CHAT_LAYOUTS, WORD, Maker

from shardwise.tasks.records.record import Record
from shardwise.tasks.records.texts import find_fields
from shardwise.tasks.step import BatchContext
from shardwise.tasks.steps.messages.step import Messages


def converted(given, *wanted, read_later=()):
    """The record after the step, and the step's warnings."""
    given = copy.deepcopy(given)
    fields, context = find_fields("in", [given], wanted, True), BatchContext(read_later=read_later)
    Messages().apply([record := Record(given, fields, fields.extract(given))], context)
    return record, "\n".join(Messages().warnings(+context.tally))


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def chat(asked, answered, **more):
    return {"messages": [user(asked), assistant(answered)], **more}


def pair(prompt, chosen, rejected, **more):
    return {"prompt": prompt, "chosen": [assistant(chosen)], "rejected": [assistant(rejected)], **more}


ASKED, GOOD, BAD = "Name a long river.", "The Danube.", "Everest."
EARLIER = [user("Hi"), assistant("Hello"), user(ASKED)]
TIDE = {"name": "tide", "description": "Tides."}
CALLS = [{"name": "tide", "arguments": {"port": "Vell"}}, {"name": "tide", "arguments": {}}]
CALLED = {
    "messages": [user(ASKED), assistant("", tool_calls=[{"type": "function", "function": c} for c in CALLS])],
    "tools": [{"type": "function", "function": TIDE}],
}
REPLY = {"id": "r1", "choices": [{"index": 0, "message": assistant(GOOD), "finish_reason": "stop"}]}
ALPACA = "Below is an instruction that describes a task.\n\n### Instruction:\n{}\n\n### Response:\n{}"


@pytest.mark.parametrize("layout", CHAT_LAYOUTS)
def test_every_layout_of_a_chat_gives_the_same_fields(layout):
    for seed in range(60):
        wanted = Maker(seed).chat()
        record, warnings = converted(layout(wanted))
        assert (record.fields, warnings) == (wanted, "")


def test_no_word_vanishes_and_a_second_pass_changes_nothing():
    kept = 0
    for seed in range(500):
        given = Maker(seed).odd_record()
        record, _ = converted(given)
        if record.outcome:
            continue
        kept += 1
        assert set(WORD.findall(json.dumps(given))) == set(WORD.findall(json.dumps(record.fields))), seed
        again, _ = converted(record.fields)
        assert (again.outcome, again.edits(), again.revisions) == (None, None, 0), seed
    assert kept > 450


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"id": 7, "instruction": "Add.", "input": "1, 2", "output": 3}, chat("Add.\n\n1, 2", "3", id=7)),
        ({"prompt": ASKED, "completion": GOOD, "input": None, "images": []}, chat(ASKED, GOOD)),
        ({"question": ASKED, "answer": GOOD, "text": ALPACA.format(ASKED, GOOD)}, chat(ASKED, GOOD)),
        ({"input": "2+2", "output": "4", "text": "Q: 2+2 A: 4"}, chat("2+2", "4")),
        (chat(ASKED, GOOD, text=f"<|im_start|>user\n{ASKED}<|im_end|>", prompt=ASKED), chat(ASKED, GOOD)),
        ({"question": "Why?", "text": "A passage.", "answer": "So."}, chat("A passage.\n\nWhy?", "So.")),
        (
            {"problem": "6*7?", "solution": "It is 42.", "answer": "42"},
            chat("6*7?", "It is 42.", answer="42"),
        ),
        ({"question": "Odd?", "choices": ["2", "3"], "answer": "B"}, chat("Odd?\n\nA. 2\nB. 3", "B")),
        ({"question": "Odd?", "A": "2", "B": "3", "answer": "B"}, chat("Odd?\n\nA. 2\nB. 3", "B")),
        (
            {"question": "Odd?", "choices": {"text": ["2", "3"], "label": ["A", "B"]}, "answerKey": "B"},
            chat("Odd?\n\nA. 2\nB. 3", "B"),
        ),
        ({"instruction": "Parse.", "output": {"age": 3}}, chat("Parse.", '{"age": 3}')),
        (
            {"question": ASKED, "answers": (answers := {"text": [GOOD], "answer_start": [5]})},
            chat(ASKED, GOOD, answers=answers),
        ),
        ({"query": ASKED, "answers": json.dumps(CALLS), "tools": json.dumps([TIDE])}, CALLED),
        ({"query": ASKED, "answers": CALLS, "tools": [TIDE]}, CALLED),
        ({"query": ASKED, "answer": json.dumps(CALLS)}, chat(ASKED, json.dumps(CALLS))),
        ({"messages": [user(ASKED)], "response": REPLY}, chat(ASKED, GOOD, response=REPLY)),
        (
            {"messages": [user(ASKED)], "response": json.dumps(REPLY)},
            chat(ASKED, GOOD, response=json.dumps(REPLY)),
        ),
        ({"messages": [user(ASKED)], **REPLY}, chat(ASKED, GOOD, **REPLY)),
        ({"question": "Odd?", "choices": "['2', '3']", "answer": "B"}, chat("Odd?\n\nA. 2\nB. 3", "B")),
        ({"question": "Odd?", "choices": "['2' '3']", "answer": "3"}, chat("Odd?\n\n['2' '3']", "3")),
        ({"question": ASKED, "choices": "[]", "answer": GOOD}, chat(ASKED, GOOD)),
        ({"question": ASKED, "answers": str(answers)}, chat(ASKED, GOOD, answers=str(answers))),
        ({"instruction": "List.", "output": '["a", "b"]'}, chat("List.", '["a", "b"]')),
        (
            chat(ASKED, GOOD, system='[{"type": "text", "text": "Be brief."}]'),
            {"messages": [{"role": "system", "content": "Be brief."}, user(ASKED), assistant(GOOD)]},
        ),
        (
            {"problem": "Half?", "solution": r"So \boxed{\frac12}.", "answer": "1/2"},
            chat("Half?", r"So \boxed{\frac12}.", answer="1/2"),
        ),
        ({"problem": "6*7?", "solution": "Multiply.", "answer": "42"}, chat("6*7?", "Multiply.\n\n42")),
        ({"conversations": [user(ASKED), {"from": "bing", "value": GOOD}]}, chat(ASKED, GOOD)),
        ({"query": ASKED, "pos": [GOOD]}, chat(ASKED, GOOD)),
        ({"prompt": ASKED, "chosen": GOOD, "rejected": BAD}, pair([user(ASKED)], GOOD, BAD)),
        (
            {"chosen": [*EARLIER, assistant(GOOD)], "rejected": [*EARLIER, assistant(BAD)], "prompt": "Hi"},
            pair(EARLIER, GOOD, BAD),
        ),
        (
            {"prompt": EARLIER, "chosen": [*EARLIER, assistant(GOOD)], "rejected": BAD},
            pair(EARLIER, GOOD, BAD),
        ),
        (
            {"prompt": EARLIER, "chosen": GOOD, "rejected": [*EARLIER, assistant(BAD)]},
            pair(EARLIER, GOOD, BAD),
        ),
        ({"messages": [*EARLIER, assistant(GOOD)], "rejected_response": BAD}, pair(EARLIER, GOOD, BAD)),
        ({"prompt": ASKED, "response": GOOD, "rejected_response": BAD}, pair([user(ASKED)], GOOD, BAD)),
        (
            {
                side: f"\n\nHuman: {ASKED}\n\nAssistant: {said}"
                for side, said in [("chosen", GOOD), ("rejected", BAD)]
            },
            pair([user(ASKED)], GOOD, BAD),
        ),
        (
            {"prompt": ASKED, "response_0": BAD, "response_1": GOOD, "better_response_id": 1},
            pair([user(ASKED)], GOOD, BAD, better_response_id=1),
        ),
        (
            {
                "messages": [
                    {"role": "developer", "content": "Be brief."},
                    user(ASKED),
                    assistant(GOOD, weight=0),
                ]
            },
            {
                "messages": [
                    {"role": "system", "content": "Be brief."},
                    user(ASKED),
                    assistant(GOOD, weight=0),
                ]
            },
        ),
    ],
)
def test_records_that_convert_without_a_warning(given, wanted):
    record, warnings = converted(given)
    assert (record.fields, warnings) == (wanted, "")


@pytest.mark.parametrize(
    ("given", "wanted", "warning"),
    [
        (
            {"instruction": ASKED, "output": GOOD, "prompt": f"In French! {ASKED}"},
            chat(ASKED, GOOD, source_prompt=f"In French! {ASKED}"),
            "renamed the field prompt to source_prompt",
        ),
        (
            chat(ASKED, GOOD, label=0, source_label=1),
            chat(ASKED, GOOD, source_source_label=0, source_label=1),
            "label",
        ),
        (chat(ASKED, GOOD, tools="a map"), chat(ASKED, GOOD, source_tools="a map"), "what tools holds"),
        (
            {"query": ASKED, "pos": [GOOD], "neg": [BAD, "Mars."]},
            pair([user(ASKED)], GOOD, BAD, neg=[BAD, "Mars."]),
            "first of several",
        ),
        (
            {"prompt": ASKED, "answer_a": GOOD, "answer_b": BAD},
            pair([user(ASKED)], GOOD, BAD),
            "without a verdict",
        ),
        (
            {
                "question": ASKED,
                "answer": "#### Danube",
                "text": (long := f"{ASKED} Danube" + " and so on" * 20),
            },
            chat(ASKED, "#### Danube", source_text=long),
            "renamed the field text",
        ),
        (
            {"prompt": ASKED, "response": GOOD, "answer": BAD},
            chat(ASKED, GOOD, answer=BAD),
            "first of several",
        ),
        (
            {"question": "Is it dry?", "answer": "No.", "label": False},
            chat("Is it dry?", "No.", source_label=False),
            "If it marks bad answers",
        ),
        ({"prompt": ASKED, "chosen": GOOD, "rejected": GOOD}, pair([user(ASKED)], GOOD, GOOD), "are equal"),
        (hermes := chat(ASKED, "<tool_call>{}</tool_call>", tools=CALLED["tools"]), hermes, "as in Hermes"),
        ({"messages": EARLIER}, {"messages": EARLIER}, "last word"),
        ({"messages": [*EARLIER, assistant(None)]}, {"messages": [*EARLIER, assistant("")]}, "is empty"),
        ({"query": "Odd?", "choices": ["2", "3"], "gold": 1}, chat("Odd?\n\n2\n3", "1"), "only a number"),
        (chat([{"type": "chart", "x": 1}], GOOD), chat([{"type": "chart", "x": 1}], GOOD), "unknown type"),
    ],
)
def test_records_that_convert_with_a_warning(given, wanted, warning):
    record, warnings = converted(given)
    assert record.fields == wanted
    assert warning in warnings


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"text": "The Danube is a river."}, "not an example"),
        ({"system": "Be brief.", "chat": f"USER: {ASKED} ASSISTANT: {GOOD}"}, "not an example"),
        ({"question": ASKED, "answers": '{"text": [], "answer_start": []}'}, "no answer"),
        ({"messages": [user(ASKED)]}, "no answer"),
        (chat(ASKED, " \n"), "no answer"),
        ({"question": ASKED, "reasoning": "Let me think.", "answer": ""}, "no answer"),
        ({"instruction": ASKED, "output": "", "history": [["Hi", "Hello"]]}, "no answer"),
        ({"prompt": EARLIER, "chosen": "", "rejected": BAD}, "no answer"),
        ({"instruction": "", "output": GOOD}, "no request"),
        ({"prompt": ASKED, "chosen": GOOD, "rejected": ""}, "no rejected answer"),
        ({"prompt": ASKED, "completion": BAD, "label": False}, "answer labelled as bad"),
        ({"messages": [*EARLIER, assistant(BAD)], "label": "False"}, "answer labelled as bad"),
        ({"instruction": ASKED, "output": BAD, "kto_tag": 0}, "answer labelled as bad"),
        (
            {"prompt": ASKED, "response_a": GOOD, "response_b": BAD, "winner": "tie"},
            "neither answer is preferred",
        ),
        (
            {
                "prompt": ASKED,
                "response_a": GOOD,
                "response_b": BAD,
                "winner_model_a": 0,
                "winner_model_b": 0,
            },
            "neither answer is preferred",
        ),
        (
            {"chosen": [user("Hi"), assistant(GOOD)], "rejected": [user("Bye"), assistant(BAD)]},
            "answers to different prompts",
        ),
    ],
)
def test_records_that_are_removed(given, reason):
    assert converted(given)[0].outcome.reason == reason


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,/9j/"}},
        {"type": "input_image", "image_url": "data:image/png;base64,/9j/"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "/9j/"}},
        {"inline_data": {"mime_type": "image/png", "data": b"\xff\xd8\xff"}},
    ],
)
def test_a_picture_keeps_its_bytes_and_its_place(part):
    record, _ = converted(chat(["Look:", part, "Which?", "Say."], GOOD))
    assert record.fields["messages"][0]["content"] == [
        {"type": "text", "text": "Look:"},
        {"type": "image", "image": "data:image/png;base64,/9j/"},
        {"type": "text", "text": "Which?\nSay."},
    ]


def test_a_chat_that_is_removed_for_its_speakers_is_warned_of():
    record, warnings = converted({"messages": [user(ASKED), {"role": "clerk", "content": GOOD}]})
    assert record.outcome.reason == "no answer"
    assert "removed 1 record with speakers of unknown names" in warnings


def test_nested_fields_leave_the_object_that_held_them():
    given = {"a": {"q": ASKED, "year": 3}, "b": [{"said": GOOD}]}
    assert converted(given, "a.q", "b.0.said")[0].fields == chat(ASKED, GOOD, a={"year": 3})


def test_a_field_that_a_later_step_reads_stays():
    record, _ = converted({"context": "Rivers.", "question": ASKED, "answer": GOOD}, read_later=["context"])
    assert record.fields == chat(f"Rivers.\n\n{ASKED}", GOOD, context="Rivers.")
