"""An example as the fields that TRL reads: `messages`, or `prompt`, `chosen` and `rejected`."""

import itertools
from dataclasses import replace
from typing import Any

from ...records.attachments import as_typed_part
from ...records.example import Attachment, Example, Turn
from ...records.openai_form import Message, message_of
from ...records.turns import json_text
from . import notes
from .notes import NotConvertible

_ROLES = ("system", "user", "assistant", "tool")
_ASSISTANTS = ("bard", "bing")  # ShareGPT has these beside `gpt`.


def conversation_of(example: Example, noted: set[str]) -> dict[str, list[Message]]:
    """The fields of the converted example. What the user should know of it is added to `noted`."""
    messages, rejected = [_message(turn) for turn in example.turns], list(map(_message, example.rejected))
    if example.context:
        _prepend_context(example.context, messages)
    if example.system or example.has_empty_system_turn:
        messages.insert(0, {"role": "system", "content": example.system})
    if not any(map(_is_answer, messages)):
        has_unknown_roles = any(message["role"] not in _ROLES for message in messages)
        raise NotConvertible(notes.NO_ANSWER, notes.UNKNOWN_SPEAKERS if has_unknown_roles else None)
    if not (example.is_chat or any(_says_something(m) for m in messages if m["role"] != "assistant")):
        raise NotConvertible(notes.NO_REQUEST)
    fields = _pair(messages, rejected, example.chosen_turns) if rejected else {"messages": messages}
    noted.add(notes.PAIRS if rejected else notes.CHATS)
    if rejected and fields["chosen"] == fields["rejected"]:
        noted.add(notes.SAME_ANSWERS)
    if any(map(_spells_a_call, messages)) and (example.tools or any(m["role"] == "tool" for m in messages)):
        noted.add(notes.SPELLED_CALLS)
    if messages[-1]["role"] == "user":
        noted.add(notes.OPEN_ENDED)
    for message in messages + rejected:
        if message["role"] not in _ROLES:
            noted.add(notes.OTHER_ROLES)
        elif message["role"] == "assistant" and not (_is_answer(message) or "reasoning_content" in message):
            noted.add(notes.EMPTY_ANSWER)
    turns = example.turns + example.rejected
    if any(_is_unknown(turn, *original) for turn in turns for original in turn.originals):
        noted.add(notes.OTHER_PARTS)
    return fields


def _pair(messages: list[Message], rejected: list[Message], chosen_turns: int) -> dict[str, list[Message]]:
    """Split a preference pair into the prompt that both sides share, and the two answers."""
    prompt_length = max(len(messages) - chosen_turns, 0)
    if not chosen_turns or (
        messages[prompt_length]["role"] != "assistant" and rejected[0]["role"] == "assistant"
    ):
        # Only the better side is a whole chat. Its answer is all that follows the last request.
        prompt_length = max(
            (n + 1 for n, message in enumerate(messages) if message["role"] == "user"), default=0
        )
    prompt, chosen = messages[:prompt_length], messages[prompt_length:]
    if rejected[0]["role"] != "assistant":  # The worse side may be a whole chat too.
        repeated = (n for n in range(len(prompt), 0, -1) if rejected[:n] == prompt[-n:])
        rejected = rejected[next(repeated, 0) :]
    if not any(map(_is_answer, chosen)):
        raise NotConvertible(notes.NO_ANSWER)
    if not any(map(_is_answer, rejected)):
        raise NotConvertible(notes.NO_REJECTED)
    if any(side[0]["role"] in ("user", "system") for side in (chosen, rejected)):
        raise NotConvertible(notes.OTHER_PROMPTS)
    if not prompt:
        raise NotConvertible(notes.NO_REQUEST)
    return {"prompt": prompt, "chosen": chosen, "rejected": rejected}


def _is_answer(message: Message) -> bool:
    return message["role"] == "assistant" and ("tool_calls" in message or _says_something(message))


def _spells_a_call(message: Message) -> bool:
    return message["role"] == "assistant" and "<tool_call>" in message["content"]


def _says_something(message: Message) -> bool:
    return isinstance(message["content"], list) or bool(message["content"].strip())


def _prepend_context(context: str, messages: list[Message]) -> None:
    first = next((message for message in messages if message["role"] == "user"), None)
    if first is None:
        messages.insert(0, {"role": "user", "content": context})
    elif isinstance(first["content"], str):
        first["content"] = f"{context}\n\n{first['content']}"
    else:
        first["content"] = _content([context, *first["content"]])


def _message(turn: Turn) -> Message:
    if turn.role in _ASSISTANTS:
        turn = replace(turn, role="assistant")
    if len(turn.content) < 2 and not (turn.originals or turn.sealed):
        return message_of(turn)
    pieces: list[Any] = list(turn.content)
    for start, stop, part in reversed(turn.originals):
        if stop > start and isinstance(attachment := turn.content[start], Attachment):
            pieces[start:stop] = [as_typed_part(part, attachment.kind)]
        else:  # Without a type it is data, such as a structured answer, which a model reads as JSON.
            pieces[start:stop] = [part if _is_unknown(turn, start, stop, part) else json_text(part)]
    return message_of(replace(turn, extra=turn.sealed | turn.extra)) | {"content": _content(pieces)}


def _is_unknown(turn: Turn, start: int, stop: int, part: Any) -> bool:
    """Whether one of the turn's `originals` is a part of a type that the reader does not know."""
    is_attachment = any(isinstance(piece, Attachment) for piece in turn.content[start:stop])
    return not is_attachment and isinstance(part, dict) and isinstance(part.get("type"), str)


def _content(pieces: list[Any]) -> str | list[Any]:
    """Neighbouring texts are joined. Templates for text alone take only a string, so that is preferred."""
    pieces = [p["text"] if isinstance(p, dict) and p == _text_part(p.get("text")) else p for p in pieces]
    if all(isinstance(piece, str) for piece in pieces):
        return "\n".join(pieces)
    parts: list[Any] = []
    for is_text, run in itertools.groupby(pieces, lambda piece: isinstance(piece, str)):
        same = list(run)
        parts += [_text_part("\n".join(same))] if is_text else same
    return parts


def _text_part(text: Any) -> dict[str, Any]:
    return {"type": "text", "text": text}
