"""Every part of a chat reaches the tokens with its meaning, or is counted."""

import json
import random

import pytest
from huggingface_hub.errors import LocalEntryNotFoundError
from inline import InlinePool

from shardwise.tasks.steps.tokenize import stages
from shardwise.tasks.steps.tokenize.step import Tokenize

TOOLS = "{% for t in tools or [] %}TOOL {{ t.function.name }};{% endfor %}"
CALLS = (
    "{% for c in m.tool_calls or [] %}"
    "CALL {{ c.function.name }} {{ c.function.arguments | tojson }}{% endfor %}"
)
THOUGHT = "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}"
PARTS = "{% for p in m.content %}{{ p.text }}{{ '<image>' if p.type == 'image' }}{% endfor %}"
END = "«<|im_end|>»"

TIDE = {"name": "tide", "description": "Tide table", "parameters": {"type": "object"}}
CALL = '{"name": "tide", "arguments": {"port": "Vell"}}'


def template(turn="{{ '' + m.content }}", tools=TOOLS, only="true"):
    return tools + "{% for m in messages if " + only + " %}[{{ m.role }}]" + turn + "{% endfor %}"


WHOLE = template(THOUGHT + "{{ '' + m.content }}" + CALLS)


def chat(*turns, **more):
    return {"messages": [{"role": role, "content": content} for role, content in turns], **more}


def sharegpt(*turns, **more):
    return {"conversations": [{"from": role, "value": value} for role, value in turns], **more}


def calling(arguments):
    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": arguments}}
    messages = [
        {"role": "user", "content": "When?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "06:40"},
    ]
    return {"messages": messages, "tools": [{"type": "function", "function": TIDE}]}


CALLING_CHATS = {
    "ShareGPT": sharegpt(
        ("human", "When?"), ("function_call", CALL), ("observation", "06:40"), tools=json.dumps([TIDE])
    ),
    "string arguments": calling('{"port": "Vell"}'),
    "object arguments": calling({"port": "Vell"}),
    "typed parts": chat(
        ("user", [{"type": "text", "value": "When?"}]),
        ("assistant", [{"type": "tool_call", "value": CALL}]),
        ("tool", [{"type": "text", "value": "06:40"}]),
        tools=[TIDE],
    ),
    "Anthropic": chat(
        ("user", "When?"),
        ("assistant", [{"type": "tool_use", "id": "c1", "name": "tide", "input": {"port": "Vell"}}]),
        ("user", [{"type": "tool_result", "tool_use_id": "c1", "content": "06:40"}]),
        tools=[{"name": "tide", "input_schema": {"type": "object"}}],
    ),
    "Gemini": chat(
        ("user", [{"text": "When?"}]),
        ("model", [{"functionCall": {"name": "tide", "args": {"port": "Vell"}}}]),
        ("user", [{"functionResponse": {"name": "tide", "response": "06:40"}}]),
        tools=[{"functionDeclarations": [TIDE]}],
    ),
}
CALLED = f'TOOL tide;[user]When?[assistant]CALL tide {{"port": "Vell"}}[tool]06:40{END}'
PICTURED = chat(
    ("user", [{"type": "image_url", "value": "photos/quay.jpg"}, {"type": "text", "value": "Tide?"}]),
    ("assistant", [{"type": "reasoning", "value": "Look it up."}, {"type": "tool_call", "value": CALL}]),
)


@pytest.mark.parametrize("layout", CALLING_CHATS)
def test_calls_of_every_layout_are_the_assistants_tool_calls(tokenizing, layout):
    assert tokenizing.one(CALLING_CHATS[layout], WHOLE) == (CALLED, {})


def test_arguments_keep_their_order_nulls_and_floats(tokenizing):
    text, _ = tokenizing.one(calling({"z": 1.0, "a": None}), WHOLE)
    assert 'CALL tide {"z": 1.0, "a": null}' in text


def test_a_template_that_needs_arguments_as_a_string_gets_them_so(tokenizing):
    concatenating = WHOLE.replace("c.function.arguments | tojson", "'' + c.function.arguments")
    assert tokenizing.one(calling({"port": "Vell"}), concatenating) == (CALLED, {})


def test_typed_parts_keep_their_meaning(tokenizing):
    answer = f'[assistant](Look it up.)CALL tide {{"port": "Vell"}}{END}'
    seeing = template(THOUGHT + PARTS + CALLS)
    assert tokenizing.one(PICTURED, seeing) == (f"[user]«<image>»Tide?{answer}", {})
    lost = {"incomplete_chats": 1, "missing_attachments": 1}
    for content in "{{ '' + m.content }}", "{{ m.content }}", "{{ m.content if m.content is string }}":
        assert tokenizing.one(PICTURED, template(THOUGHT + content + CALLS)) == (f"[user]Tide?{answer}", lost)
    blind = template(THOUGHT + "{% for p in m.content %}{{ p.text }}{% endfor %}" + CALLS)
    assert tokenizing.one(PICTURED, blind) == (f"[user]Tide?{answer}", lost)
    assert tokenizing.one(PICTURED, None)[1] == lost


@pytest.mark.parametrize("content", ["Hi", [{"type": "text", "text": "Hi"}]])
def test_a_template_that_loops_over_parts_gets_parts(tokenizing, content):
    assert tokenizing.one(chat(("user", content)), template(PARTS)) == (f"[user]Hi{END}", {})


def test_pictures_beside_the_turns_need_a_place_in_them(tokenizing):
    placed = chat(("user", [{"type": "image"}, {"type": "text", "text": "Well?"}]), images=["a.jpg"])
    assert tokenizing.one(placed, template(PARTS)) == (f"[user]«<image>»Well?{END}", {})
    tagged = chat(("user", "<image>Well?"), images=["a.jpg"])
    assert tokenizing.one(tagged, WHOLE, special_tokens="control") == (f"[user]«<image>»Well?{END}", {})
    _, counts = tokenizing.one(chat(("user", "Well?"), images=["a.jpg", "b.jpg"]), WHOLE)
    assert counts == {"incomplete_chats": 1, "missing_attachments": 2}


@pytest.mark.parametrize("read", ["thinking", "reasoning", "reasoning_content"])
@pytest.mark.parametrize("given", ["thinking", "reasoning", "reasoning_content"])
def test_the_names_of_reasoning_are_aliases(tokenizing, given, read):
    record = {"messages": [{"role": "assistant", "content": "51", given: "30 + 21"}]}
    found = tokenizing.one(record, template("({{ m." + read + " }}){{ m.content }}"))
    assert found == (f"[assistant](30 + 21)51{END}", {})


def test_the_template_for_tools_comes_from_its_own_file(tokenizing):
    folder = tokenizing.folder / "tokenizer"
    (folder / "additional_chat_templates").mkdir(parents=True)
    (folder / "additional_chat_templates/tool_use.jinja").write_text(WHOLE)
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}!")
    assert tokenizing.one(calling({"port": "Vell"}), "replaced") == (CALLED, {})
    assert tokenizing.one(chat(("user", "Hi"), tools="[]"), "replaced") == (f"Hi!{END}", {})


def test_the_template_for_tools_comes_from_the_hub_too(tokenizing, monkeypatch):
    folder = tokenizing.folder / "tokenizer"
    tokenizing.tokenizer("usual")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("with tools")

    def download(name, file, **options):
        if not (folder / file).exists():
            raise LocalEntryNotFoundError(file)
        return str(folder / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    spec = Tokenize(tokenizer="example/two-templates").spec
    assert spec.templates == {"default": "usual", "tool_use": "with tools"}


@pytest.mark.parametrize(
    ("lossy", "missing"),
    [
        (WHOLE.replace(TOOLS, ""), {"missing_tool_lists": 1}),
        (WHOLE.replace("tools or []", "tools[:1]"), {"missing_tool_lists": 1}),
        (WHOLE.replace(CALLS, ""), {"missing_calls": 2}),
        (WHOLE.replace("m.tool_calls or []", "(m.tool_calls or [])[:1]"), {"missing_calls": 1}),
        (WHOLE.replace("{{ c.function.arguments | tojson }}", ""), {"missing_calls": 2}),
        (WHOLE.replace(THOUGHT, ""), {"missing_reasoning": 1}),
        (WHOLE.replace("if true", "if m.role != 'tool'"), {"missing_turns": 1}),
        (WHOLE.replace("m.content", "m.content[:9]"), {"missing_turns": 4}),
    ],
)
def test_whatever_a_template_leaves_out_is_counted(tokenizing, lossy, missing):
    record = calling({"port": "Vell"})
    record["tools"].append(TIDE | {"name": "wind"})
    record["messages"][1]["tool_calls"] *= 2
    record["messages"][1] |= {"content": "One moment, please.", "thinking": "I need the table."}
    record["messages"][0]["content"] = "When is high tide?"
    record["messages"][2]["content"] = "It is at 06:40."
    record["messages"].append({"role": "assistant", "content": "It is at 06:40."})
    assert tokenizing.one(record, WHOLE)[1] == {}
    assert tokenizing.one(record, lossy)[1] == {"incomplete_chats": 1, **missing}


@pytest.mark.parametrize(
    ("key", "value", "count"),
    [
        ("functions", json.dumps([TIDE]), "missing_tool_lists"),
        ("tools", [TIDE], "missing_tool_lists"),
        ("tool_responses", [{"name": "tide", "response": "06:40"}], "missing_turns"),
        ("reasoning_details", [{"type": "reasoning.text", "text": "Look it up."}], "missing_reasoning"),
    ],
)
def test_a_part_under_another_key_of_a_turn_is_missing_unless_it_is_read(tokenizing, key, value, count):
    record = chat(("user", "When is it?"), ("assistant", "At dawn."))
    record["messages"][1][key] = value
    assert tokenizing.one(record, template("{{ m.content }}{{ m." + key + " }}"))[1] == {}
    for unaware in WHOLE, None:
        assert tokenizing.one(record, unaware)[1] == {"incomplete_chats": 1, count: 1}


def test_a_key_of_a_turn_that_is_empty_or_repeats_a_part_is_not_missing(tokenizing):
    record = calling({"port": "Vell"})
    record["messages"][0] |= {"functions": [TIDE], "tool_results": "[]"}
    record["messages"][1] |= {"reasoning": "Look it up.", "reasoning_details": [{"text": "Look it up."}]}
    assert tokenizing.one(record, WHOLE)[1] == {}


def test_an_empty_system_turn_stays_but_an_empty_system_field_makes_none(tokenizing):
    record = chat(("system", ""), ("user", "Hi"))
    assert tokenizing.one(record, WHOLE) == (f"[system][user]Hi{END}", {})
    assert tokenizing.one(record, None) == (f"«<s>»system: \n\nuser: Hi{END}", {})
    assert tokenizing.one(chat(("user", "Hi"), system=""), WHOLE) == (f"[user]Hi{END}", {})


def test_an_answer_that_is_labelled_as_bad_is_left_out_and_the_run_says_so(tokenizing):
    record = chat(("user", "A river?"), ("assistant", "Everest"), label=False)
    found, _, (warning,) = tokenizing.run([record], WHOLE)
    assert found == [f"[user]A river?{END}"]
    assert "labelled as bad has just its prompt" in warning


def test_reasoning_inside_the_text_is_missing_only_if_it_is_cut(tokenizing):
    record = chat(("user", "Sum?"), ("assistant", "<think>\n30 + 21\n</think>\n\n51"))
    cutting = template("{{ m.content.split('</think>')[-1] }}")
    moving = template("{{ m.content.split('<think>')[-1].split('</think>') | map('trim') | join(': ') }}")
    assert tokenizing.one(record, cutting)[1] == {"incomplete_chats": 1, "missing_reasoning": 1}
    assert tokenizing.one(record, moving) == (f"[user]Sum?[assistant]30 + 21: 51{END}", {})


@pytest.mark.parametrize(
    "change", ["m.content", "m.content | trim", "m.content | tojson(true)", "m.content | upper"]
)
def test_exactly_the_dropped_turns_are_counted_however_texts_repeat_or_are_spelled(tokenizing, change):
    rng = random.Random(change)
    texts = ["Yes", "Yes.", "user", "[user]", ' a "b"\n', "Yes. And no.", "é, 山", "4", "]"]
    for _ in range(25):
        turns = [
            (rng.choice(["user", "assistant", "judge"]), rng.choice(texts)) for _ in range(rng.randint(1, 5))
        ]
        _, counts = tokenizing.one(chat(*turns), template("{{ " + change + " }}", only="m.role != 'judge'"))
        assert counts.get("missing_turns", 0) == sum(role == "judge" for role, _ in turns), turns


def test_the_counts_and_the_warning_depend_on_neither_shards_nor_the_cache(tokenizing):
    records = [calling({"n": n}) for n in range(6)] + [chat(("user", "Hi"))]
    lossy = template(tools="", only="m.role != 'tool'")
    _, entry, warnings = tokenizing.run(records, lossy)
    assert (entry.incomplete_chats, entry.missing_turns, entry.missing_calls, entry.missing_tool_lists) == (
        6,
    ) * 4
    (warning,) = warnings
    assert "6 chats are missing from the tokens: 6 turns, 6 tool calls, 6 tool lists." in warning
    assert tokenizing.run(records, lossy, pool := InlinePool())[1:] == (entry, warnings)
    assert not pool.ran("tokenize")
    assert tokenizing.run(records, lossy, pool, settings={"shard_size": "1KB"})[1:] == (entry, warnings)
    assert len(pool.ran("tokenize")) > 1


def test_token_files_of_an_earlier_algorithm_are_made_again(tokenizing, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stages, "_ALGORITHM", 1)
        tokenizing.run([CALLING_CHATS["ShareGPT"]], WHOLE)
    found, _, warnings = tokenizing.run([CALLING_CHATS["ShareGPT"]], WHOLE, pool := InlinePool())
    assert (found, warnings, len(pool.ran("tokenize"))) == ([CALLED], [], 1)


def test_of_a_preference_pair_only_the_chosen_chat_is_tokenized(tokenizing):
    prompt, chosen, rejected = chat(("user", "A river?"), ("assistant", "Danube"), ("assistant", "Everest"))[
        "messages"
    ]
    pair = {"prompt": [prompt], "chosen": [chosen], "rejected": [rejected]}
    found, entry, (warning,) = tokenizing.run([pair], WHOLE)
    assert (found, entry.preference_pairs) == ([f"[user]A river?[assistant]Danube{END}"], 1)
    assert "only the chosen answer of 1 preference pair" in warning
    text, counts = tokenizing.one({"prompt": "A river?", "chosen": "Danube", "rejected": "Everest"}, WHOLE)
    assert (text, counts) == (f"«<s>»A river?\nDanube{END}", {"preference_pairs": 1, "joined_examples": 1})


def test_instructions_are_joined_whole_with_a_warning_if_there_is_a_template(tokenizing):
    records = [{"system": "Be brief.", "question": "17 times 3?", "reasoning": "30 + 21", "answer": "51"}]
    expected = [f"«<s>»Be brief.\n17 times 3?\n30 + 21\n51{END}"]
    found, entry, (warning,) = tokenizing.run(records, WHOLE)
    assert (found, entry.joined_examples) == (expected, 1)
    assert "the `messages` step" in warning
    found, _, warnings = tokenizing.run(records, None)
    assert (found, warnings) == (expected, [])


def test_an_empty_answer_is_still_an_example_and_a_title_with_a_body_is_none(tokenizing):
    unanswered = tokenizing.one({"instruction": "Add.", "input": "1, 2", "output": ""}, WHOLE)
    assert unanswered == (f"«<s>»Add.\n1, 2{END}", {"joined_examples": 1})
    article, settings = {"title": "Tides", "body": "They turn."}, {"text_field": ["title", "body"]}
    found, _, warnings = tokenizing.run([article], WHOLE, settings=settings)
    assert (found, warnings) == ([f"«<s>»Tides\nThey turn.{END}"], [])
