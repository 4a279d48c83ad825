"""An example as OpenAI's messages and tools, with arguments as objects, as chat templates take them."""

from dataclasses import replace
from typing import Any

from .example import Attachment, Example, ToolCall, Turn
from .tools import openai_tools

Message = dict[str, Any]

_OWN_KEYS = ("role", "content", "reasoning_content", "tool_calls")


def messages_of(example: Example) -> list[Message]:
    """The system prompt and the turns, without the rejected ones. The context opens the user's first turn."""
    turns = list(example.turns)
    if example.context:
        first = next((n for n, turn in enumerate(turns) if turn.role == "user"), None)
        if first is None:
            turns.insert(0, Turn("user", [example.context]))
        else:
            turns[first] = _opened_with(example.context, turns[first])
    if example.system or example.has_empty_system_turn:
        turns.insert(0, Turn(example.system_role, [example.system]))
    return [message_of(turn) for turn in turns]


def message_of(turn: Turn) -> Message:
    """Its content is a string, unless the turn has attachments or several texts: then it is a list."""
    content: Any = turn.content[0] if turn.content else ""
    if len(turn.content) > 1 or not isinstance(content, str):
        content = [_part(piece) for piece in turn.content]
    message = {"role": turn.role, "content": content}
    if turn.reasoning:
        message["reasoning_content"] = turn.reasoning
    if turn.tool_calls:
        message["tool_calls"] = [_call(call) for call in turn.tool_calls]
    if turn.extra:
        message |= {key: value for key, value in turn.extra.items() if key not in _OWN_KEYS}
    return message


def tools_of(example: Example) -> list[Any]:
    """Each function as `{"type": "function", "function": ...}`. What is not a function stays as it is."""
    return list(openai_tools(example.tools)) if example.tools else []


def _opened_with(context: str, turn: Turn) -> Turn:
    if turn.content and isinstance(turn.content[0], str):
        return replace(turn, content=[f"{context}\n\n{turn.content[0]}", *turn.content[1:]])
    return replace(turn, content=[context, *turn.content])


def _part(piece: str | Attachment) -> dict[str, str]:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    return {"type": piece.kind, piece.kind: piece.source} if piece.source else {"type": piece.kind}


def _call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": {} if call.arguments is None else call.arguments}
    return ({"id": call.id} if call.id else {}) | {"type": "function", "function": function}
