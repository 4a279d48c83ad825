"""An example as one text, for when no chat template applies."""

import itertools
from typing import Any

from ....infra.formats.json import codec as json_codec
from ...records.example import Example, ToolCall, Turn
from ...records.openai_form import message_of
from .answers import has_loss

_SEPARATOR = "\n\n"


def plain_form(chat: Example) -> str:
    """`role: content` for each turn, with blank lines between."""
    return _SEPARATOR.join(_paragraphs(chat))


def plain_answers(chat: Example) -> list[tuple[int, int]]:
    """Where the loss applies in the plain form."""
    paragraphs = _paragraphs(chat)
    gap = len(_SEPARATOR)
    stops = [end - gap for end in itertools.accumulate(len(text) + gap for text in paragraphs)]
    turns = zip(chat.turns, stops[len(stops) - len(chat.turns) :], strict=True)
    return [(stop - len(_said(turn)), stop) for turn, stop in turns if has_loss(message_of(turn))]


def _paragraphs(chat: Example) -> list[str]:
    paragraphs = [f"tools: {_as_text(chat.tools)}"] if chat.tools else []
    if chat.system or chat.has_empty_system_turn:
        paragraphs.append(f"{chat.system_role}: {chat.system}")
    if chat.context:
        paragraphs.append(f"user: {chat.context}")
    paragraphs += [f"{turn.role}: {_said(turn)}" if turn.role else _said(turn) for turn in chat.turns]
    return paragraphs


def joined(example: Example, body: str) -> str:
    """The tools, the system prompt and then the `body`, which is the other fields in their reading order."""
    if example.rejected:  # The body holds the rejected answer too.
        said = [_said(turn) for turn in example.turns]
        body = "\n".join(filter(None, [*said[:1], example.context, *said[1:]]))
    return "\n".join([*filter(None, [_as_text(example.tools), example.system]), body])


def _said(turn: Turn) -> str:
    calls = _as_text([_call(call) for call in turn.tool_calls])
    return "\n".join(filter(None, [turn.reasoning, turn.text, calls]))


def _call(call: ToolCall) -> dict[str, Any]:
    return ({"name": call.name} if call.name else {}) | {"arguments": call.arguments}


def _as_text(value: Any) -> str:
    if not value:
        return ""
    return value if isinstance(value, str) else json_codec.encode(value)
