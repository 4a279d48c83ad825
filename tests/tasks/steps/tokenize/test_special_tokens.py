import pytest

from shardwise.tasks.steps.tokenize import cutting

RENDERED = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHello<|im_end|>"
MARKED = "«<s>»«<|im_start|>»user\nHi«<|im_end|>»\n«<|im_start|>»assistant\nHello«<|im_end|>»"
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.content }}{% endfor %}"


def test_the_markers_of_a_rendered_chat_are_text_with_a_warning_and_ids_with_control(tokenizing):
    records, ordinary = (
        ["a < b", RENDERED, "<b>c</b>"],
        ["«<s>»a < b«<|im_end|>»", "«<s>»<b>c</b>«<|im_end|>»"],
    )
    found, entry, (warning,) = tokenizing.run(records, TEMPLATE)
    assert (found[1], found[::2]) == (f"«<s>»{RENDERED}«<|im_end|>»", ordinary)
    assert entry.spelled_special_tokens == 1
    assert "tokenize.special_tokens=control" in warning
    found, entry, warnings = tokenizing.run(records, TEMPLATE, special_tokens="control")
    assert (found[1], found[::2]) == (MARKED, ordinary)
    assert (entry.spelled_special_tokens, warnings) == (0, [])


@pytest.mark.parametrize("piece", [20, 1000])
@pytest.mark.parametrize("text", [f"<s>{RENDERED}", f"{RENDERED}\n", RENDERED.removesuffix("<|im_end|>")])
def test_with_control_neither_bos_nor_eos_is_doubled(tokenizing, monkeypatch, piece, text):
    monkeypatch.setattr(cutting, "PIECE", piece)
    assert tokenizing.one({"text": text}, None, special_tokens="control") == (MARKED, {})


@pytest.mark.parametrize(
    ("template", "start", "refused"),
    [
        (TEMPLATE, "«<|im_start|>»", {}),
        (None, "«<s>»user: ", {}),
        ("{{ 1 / 0 }}", "«<s>»user: ", {"refused_chats": 1}),
    ],
)
def test_the_option_applies_to_the_turns_of_a_chat(tokenizing, template, start, refused):
    record = {"messages": [{"role": "user", "content": "See <image> here"}]}
    spelled = tokenizing.one(record, template)
    assert spelled == (f"{start}See <image> here«<|im_end|>»", {"spelled_special_tokens": 1} | refused)
    marked = tokenizing.one(record, template, special_tokens="control")
    assert marked == (f"{start}See «<image>» here«<|im_end|>»", refused)


@pytest.mark.parametrize("texts", [("a<|im_", "end|>b"), ("a<", "|im_end|", ">b"), ("a<|im_ ", "end|>b")])
def test_the_texts_of_a_turn_cannot_make_a_special_token_together(tokenizing, texts):
    record = {"messages": [{"role": "user", "content": [{"type": "text", "text": text} for text in texts]}]}
    found = tokenizing.one(record, "{% for p in messages[0].content %}{{ p.text | trim }}{% endfor %}")
    assert found == ("".join(texts) + "«<|im_end|>»", {"spelled_special_tokens": 1})


@pytest.mark.parametrize(
    ("change", "expected"), [("string", "['<s>', '\\\\udfff']"), ("tojson(true)", '["<s>", "\\\\udfff"]')]
)
def test_a_special_token_keeps_its_spelling_where_a_template_escapes_text(tokenizing, change, expected):
    call = {"function": {"name": "strip", "arguments": {"tags": ["<s>", "\\udfff"]}}}
    record = {"messages": [{"role": "assistant", "tool_calls": [call]}]}
    text, counts = tokenizing.one(
        record, "{{ messages[0].tool_calls[0].function.arguments.tags | " + change + " }}"
    )
    assert (text, counts["spelled_special_tokens"]) == (f"{expected}«<|im_end|>»", 1)
