import pytest

from shardwise.tasks.records.example import Attachment, Example, ToolCall, Turn
from shardwise.tasks.records.openai_form import messages_of, tools_of

FUNCTION = {"name": "tide", "parameters": {"type": "object"}}


def test_messages_hold_all_but_the_rejected_turns():
    turns = [
        Turn("user", ["When?", Attachment("image", "quay.jpg")]),
        Turn("assistant", [], "Look it up.", [ToolCall("tide", {"port": "Vell"}, "c1")]),
        Turn("tool", ["06:40"], extra={"tool_call_id": "c1"}),
    ]
    example = Example(turns, "Be brief.", context="Vell is a port.", rejected=[Turn("assistant", ["No."])])
    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": {"port": "Vell"}}}
    parts = [{"type": "text", "text": "Vell is a port.\n\nWhen?"}, {"type": "image", "image": "quay.jpg"}]
    assert messages_of(example) == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": parts},
        {"role": "assistant", "content": "", "reasoning_content": "Look it up.", "tool_calls": [call]},
        {"role": "tool", "content": "06:40", "tool_call_id": "c1"},
    ]
    assert example.turns[0].content[0] == "When?"


@pytest.mark.parametrize(
    "tools",
    [
        FUNCTION,
        [FUNCTION],
        [{"type": "function", "function": FUNCTION}],
        [{"type": "function", **FUNCTION}],
        [{"name": "tide", "input_schema": {"type": "object"}}],
        [{"function_declarations": [FUNCTION]}],
    ],
)
def test_every_vendors_functions_get_one_shape(tools):
    assert tools_of(Example([], tools=tools)) == [{"type": "function", "function": FUNCTION}]


def test_a_tool_that_is_no_function_stays_as_it_is():
    assert tools_of(Example([], tools=[{"type": "web_search"}])) == [{"type": "web_search"}]
