"""Reading the turns of a chat, in the shapes that vendors and data sets give them."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ...infra.formats.field_names import ANSWERS, ASKS, ATTACHMENTS, ROLE_KEYS
from . import attachments
from .example import Attachment, Original, ToolCall, Turn
from .values import decoded, is_filled, parsed, unpadded, words_in

_CONTENT_KEYS = ("content", "value", "text", "parts", "message", "utterance")
_TEXT_KEYS = ("text", "value", "content", "refusal", "input_text", "output_text")
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
CALL_KEYS = ("tool_calls", "function_call", "function_calls", "tool_call")
ARGUMENT_KEYS = ("arguments", "args", "input", "parameters")
_CALL_ID_KEYS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "id")
# These hold a vendor's signed or encrypted data, which has no words and must stay as it is.
SEALED_KEYS = ("signature", "thoughtSignature", "thought_signature", "encrypted_content")
_WORDLESS_KEYS = frozenset({"type", "index", "status", "cache_control", *_CALL_ID_KEYS, *SEALED_KEYS})

_SAME_ROLE = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot", "chatbot", "chatgpt", "ai"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "ipython", "environment"), "tool"),
    **dict.fromkeys(("tool_response", "tool_result", "function_response", "function-response"), "tool"),
    **dict.fromkeys(("function_call", "function-call", "tool_call", "tool_calls"), "call"),
    **dict.fromkeys(("tools", "available_tools"), "tools"),
}
# The `type` of a part, or the key of a part that has no type.
_PART_KINDS = {
    **dict.fromkeys(("text", "input_text", "output_text", "refusal"), "text"),
    **dict.fromkeys(("reasoning", "thinking", "reasoning_content", "redacted_thinking"), "reasoning"),
    **dict.fromkeys(("tool_use", "server_tool_use", "toolUse", "tool_call", "tool-call"), "call"),
    **dict.fromkeys(("function_call", "functionCall", "custom_tool_call"), "call"),
    **dict.fromkeys(("tool_result", "toolResult", "tool-result", "tool_response"), "result"),
    **dict.fromkeys(("function_response", "functionResponse"), "result"),
    **dict.fromkeys(("function_call_output", "custom_tool_call_output"), "result"),
}
# Some chats hold a request and its answer in one object, under names like these.
_PAIR_ROLES = {
    "system": "system",
    **dict.fromkeys(("user", "human", *ASKS, "input"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", *ANSWERS), "assistant"),
}
_USUAL_ROLES = ("user", "assistant", "system", "developer", "tool", "call")
_THOUGHT = re.compile(r"\s*<think>(.*?)</think>", re.DOTALL)
_CALL_TAG = re.compile("</?tool_call>")
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")
_CLOSE_SPEAKER = re.compile(r"(?:\A\s*|\s)(Human|Assistant): ?")


def role_named(given: Any) -> str:
    """The usual name of a role, such as "user" for "human".

    Beside the roles of a `Turn`, this may be "call" or "tools" for turns that hold nothing else.
    """
    if type(given) is str and given in _SAME_ROLE:
        return _SAME_ROLE[given]
    if isinstance(given, dict):
        given = given.get("role")
    role = "" if given is None else str(decoded(given)).strip().lower()
    return _SAME_ROLE.get(role, role)


def kind_of_part(part: dict[str, Any]) -> str | None:
    """One of "text", "reasoning", "call" and "result", or None."""
    if (label := decoded(part.get("type"))) is None:
        # A passage with a `title` beside its `text` is no text part, and is read whole.
        keys = [
            key for key in part if part[key] is not None and key not in _WORDLESS_KEYS and key != "thought"
        ]
        label = keys[0] if len(keys) == 1 else None
    return _PART_KINDS.get(label) if isinstance(label, str) else None


def has_roles(value: Any) -> bool:
    """Whether it is a turn or a list of turns in which a user, an assistant or a tool speaks."""
    return any(role_named(_first(message, ROLE_KEYS)) in _USUAL_ROLES for message in _objects(value))


def has_speakers(value: Any) -> bool:
    """Whether some turn names its speaker. Unlike `has_roles`, this accepts a speaker of any name."""
    return any(_first_key(m, ROLE_KEYS) or _pair_keys(m) or _typed_role(m) for m in _objects(value))


def is_answered(chat: Any) -> bool:
    """Whether the assistant has the last word."""
    last = _as_list(chat)[-1:]
    if not (last and isinstance(last[0], dict) and (role := _first(last[0], ROLE_KEYS))):
        return True
    return role_named(role) in ("assistant", "call")


def logged_answers(reply: Any) -> list[Any]:
    """The turns in a reply of OpenAI's chat completions API, or in its `choices`. Other values have none."""
    choices = reply.get("choices") if isinstance(reply, dict) else reply
    return [choice["message"] for choice in _objects(choices) if has_roles(choice.get("message"))]


def read_turns(chat: Any, verbatim: bool = False) -> list[Turn]:
    """The turns of a chat. For `verbatim`, see `read_example`.

    If no turn names its speaker, the user and the assistant alternate, and the user begins.
    """
    turns: list[Turn] = []
    is_open = False  # Whether the last turn may go on in the next item, as in OpenAI's Responses format.
    for message in _as_list(chat):
        if type(message) is dict and len(message) == 2 and not is_open:
            # Nearly every turn is a role and a string, and needs none of the care below.
            role_key, key = message
            if key in ROLE_KEYS:
                role_key, key = key, role_key
            role = role_named(message[role_key]) if role_key in ROLE_KEYS and key in _CONTENT_KEYS else ""
            if role and role != "call" and type(text := message[key]) is str:
                turns.append(Turn(role, [text] if text else [], "", [], {}))
                continue
        message = message if verbatim else unpadded(message)
        kind = _kind_of_item(message)
        new = _read_part_list([message], Turn("assistant", [])) if kind else _read_message(message)
        if new and turns and new[0].role == turns[-1].role == "assistant" and (is_open or kind == "call"):
            _extend(turns[-1], new.pop(0))
        is_open = kind == "reasoning"
        turns += new
    if not any(turn.role for turn in turns):
        for n, turn in enumerate(turns):
            turn.role = "assistant" if n % 2 else "user"
    return turns


def read_content(role: str, content: Any) -> list[Turn]:
    """One turn, unless the content holds results of tools, which are turns of their own."""
    return _read_part_list(content if isinstance(content, list) else [content], Turn(role, []))


def read_transcript(text: Any) -> list[Turn]:
    """The turns of a text such as "Human: … Assistant: …". Any other value has none."""
    if not (isinstance(text, str) and (start := _SPEAKER.match(text)) and start[1] == "Human"):
        return []
    pieces = (_SPEAKER if "\n\nAssistant:" in text else _CLOSE_SPEAKER).split(text)[1:]
    pairs = zip(pieces[::2], pieces[1::2], strict=True)
    return [Turn(role_named(speaker), [said] if said else []) for speaker, said in pairs]


def _as_list(chat: Any) -> list[Any]:
    """A chat may also be one turn alone, or a list of roles beside a list of texts, as `datasets` has it."""
    if isinstance(chat, list):
        return chat
    if isinstance(chat, dict) and (key := _first_key(chat, ROLE_KEYS)) and isinstance(chat[key], list):
        columns = {name: column for name, column in chat.items() if column is not None}
        if all(isinstance(column, list) and len(column) == len(chat[key]) for column in columns.values()):
            return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return [chat]


def _objects(chat: Any) -> Iterator[dict[str, Any]]:
    return (message for message in _as_list(chat) if isinstance(message, dict))


def _typed_role(message: dict[str, Any]) -> bool:
    """Whether its `type` is the role, as in LangChain's messages."""
    return message.get("type") in ("human", "ai", "system", "tool")


def _first_key(holder: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if is_filled(holder.get(key))), None)


def _first(holder: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return holder[key] if (key := _first_key(holder, keys)) else None


def _kind_of_item(message: Any) -> str | None:
    """The kind of a call, a result or reasoning that stands among the turns, as in the Responses format."""
    if not (isinstance(message, dict) and message.get("type")) or _first_key(message, ROLE_KEYS):
        return None
    return kind if (kind := kind_of_part(message)) != "text" else None


def _add_whole(turn: Turn, part: Any, pieces: Sequence[str | Attachment]) -> None:
    """Add what was read from a part that holds more than these pieces tell."""
    turn.originals.append(Original(len(turn.content), len(turn.content) + len(pieces), part))
    turn.content += pieces


def _add_unknown(turn: Turn, part: Any) -> None:
    _add_whole(turn, part, _words(part))
    turn.unknown.append(part)


def _extend(turn: Turn, more: Turn) -> None:
    before = len(turn.content)
    turn.originals += [Original(before + start, before + stop, part) for start, stop, part in more.originals]
    turn.sealed |= more.sealed
    turn.content += more.content
    turn.tool_calls += more.tool_calls
    turn.extra |= more.extra
    turn.unknown += more.unknown
    _add_reasoning(turn, more.reasoning)


def _add_reasoning(turn: Turn, text: str) -> None:
    if text != turn.reasoning:  # Some servers give the same reasoning under two names.
        turn.reasoning = "\n".join(filter(None, [turn.reasoning, text]))


def _pair_keys(message: dict[str, Any]) -> list[str]:
    """The keys of an object that holds both a request and its answer. Any other object has none."""
    keys = [key for key in _PAIR_ROLES if is_filled(message.get(key))]
    return keys if {"user", "assistant"} <= {_PAIR_ROLES[key] for key in keys} else []


def _read_message(message: Any) -> list[Turn]:
    if isinstance(message, list):
        return read_turns(message, verbatim=True)
    if not isinstance(message, dict):
        return [] if message is None else read_content("", message)
    rest = {key: value for key, value in message.items() if is_filled(value)}
    role_key = _first_key(rest, ROLE_KEYS)
    if not role_key and (keys := _pair_keys(rest)):
        turns = [turn for key in keys for turn in read_content(_PAIR_ROLES[key], rest.pop(key))]
        turns[-1].extra |= rest
        return turns
    role = role_named(rest.pop(role_key)) if role_key else ""
    if not role and _typed_role(rest):
        role = role_named(rest.pop("type"))
    turn = Turn("assistant" if role == "call" else role, [], extra=rest)
    is_known = any(key in rest for key in (*_CONTENT_KEYS, *_REASONING_KEYS, *CALL_KEYS))
    if not is_known and message.get("content") != "":
        # A turn of an unknown shape is read whole: ignoring it would make different chats look alike.
        turn.content += _words({key: rest[key] for key in rest if key not in ATTACHMENTS and key != "name"})
    for key in _REASONING_KEYS:
        if isinstance(rest.get(key), str | list | dict):
            _add_reasoning(turn, "\n".join(_words(rest.pop(key))))
    for key in [key for key in ATTACHMENTS if key in rest]:
        for attachment, value in attachments.with_values(key, rest.pop(key)):
            _add_whole(turn, {"type": attachment.kind, attachment.kind: value}, [attachment])
    calls = [rest.pop(key) for key in CALL_KEYS if key in rest]
    content = rest.pop(content_key) if (content_key := _first_key(rest, _CONTENT_KEYS)) else None
    if role == "call":
        if isinstance(content, str) and (thought := _THOUGHT.match(content)):
            _add_reasoning(turn, thought[1].strip())
            content = content[thought.end() :]
        calls, content = [content, *calls], None
    elif role in ("tool", "tools") and _is_data(content):
        content = json_text(content)
    turns = _read_part_list(content if isinstance(content, list) else [content], turn)
    for given in calls:
        _add_calls(turns[-1], given)
    return turns


def _read_part_list(parts: list[Any], turn: Turn) -> list[Turn]:
    results: list[Turn] = []
    for part in parts:
        if isinstance(part, dict) and kind_of_part(part) == "result":
            results.append(_read_result(part))
        elif isinstance(part, dict):
            _add_part(turn, part)
        elif isinstance(part, list):
            _add_unknown(turn, part)
        else:
            turn.content += _words(part)
    if not results:
        return [turn]
    if not (turn.content or turn.reasoning or turn.tool_calls):
        results[0].extra = turn.extra | results[0].extra
        return results
    return [turn, *results] if turn.role == "assistant" else [*results, turn]


def _add_part(turn: Turn, part: dict[str, Any]) -> None:
    kind = kind_of_part(part)
    if kind:
        turn.sealed |= {key: part[key] for key in SEALED_KEYS if is_filled(part.get(key))}
    if media := attachments.kind_of_part(part):
        captions = _words([part[key] for key in attachments.captions(part)])
        _add_whole(turn, part, [attachments.from_part(part, media), *captions])
    elif kind == "call":
        _add_calls(turn, part)
    elif part.get("type") == "redacted_thinking":
        turn.unknown.append(part)
        turn.sealed.setdefault("redacted_thinking", []).append(part)
    elif kind == "reasoning" or part.get("thought") is True:
        _add_reasoning(turn, "\n".join(_words(part | {"thought": None})))
    elif text := attachments.document_text(part):
        turn.content += _words([*(part[key] for key in attachments.captions(part)), text])
    elif kind == "text" and isinstance(text := _first(part, _TEXT_KEYS) or "", str | dict):
        # Citations and the like are not part of what was said, but they tell turns apart.
        turn.content += _words(text.get("value", text) if isinstance(text, dict) else text)
        others = {key: part[key] for key in part.keys() - _WORDLESS_KEYS - {*_TEXT_KEYS, "thought"}}
        turn.extra |= {key: value for key, value in others.items() if is_filled(value)}
    else:
        _add_unknown(turn, part)


def _words(value: Any) -> list[str]:
    """The text in a value, without the labels of its parts."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value) if key not in _WORDLESS_KEYS]
    if isinstance(value, list):
        return [text for item in value for text in _words(item)]
    return list(filter(None, words_in(value)))


def _unwrapped(part: dict[str, Any], kind: str) -> dict[str, Any]:
    """Flatten a call or a result. Vendors put it under a key of its own, and its id inside or beside that."""
    keys = (key for key in part if key == "function" or _PART_KINDS.get(key) == kind)
    return part | next((part[key] for key in keys if isinstance(part[key], dict)), {})


def _add_calls(turn: Turn, given: Any) -> None:
    """Add the calls to the turn. What cannot be read as a call, such as broken JSON, is kept as text."""
    if (calls := _calls(given)) is not None:
        turn.tool_calls += calls
    elif isinstance(given, str):
        turn.content += _words(given)
    else:
        _add_unknown(turn, given)


def _calls(given: Any) -> list[ToolCall] | None:
    if isinstance(call := parsed(given), str):  # There may be one call on each line, or between tags.
        pieces = _CALL_TAG.split(call) if "<tool_call>" in call else call.split("\n")
        call = parsed("[" + ",".join(filter(str.strip, pieces)) + "]")
    if isinstance(call, list):
        found = [None if isinstance(parsed(item), str) else _calls(item) for item in call]
        return None if None in found else [call for calls in found for call in calls or ()]
    if not isinstance(call, dict):
        return None
    call = _unwrapped(call, "call")
    if not isinstance(name := _first(call, ("name", "toolName")), str):
        if (arguments := call.get("arguments")) is not None:
            return [ToolCall("", parsed(arguments))]
        inner = _first(call, (*_CONTENT_KEYS, *CALL_KEYS))
        return None if inner is None else _calls(inner)
    if (arguments := _first(call, ARGUMENT_KEYS)) is None:
        known = {"name", "toolName", "function", *ARGUMENT_KEYS, *_WORDLESS_KEYS, *_PART_KINDS}
        arguments = {key: value for key, value in call.items() if key not in known and value is not None}
    id = _first(call, _CALL_ID_KEYS)
    return [ToolCall(name, parsed(arguments), None if id is None else str(id))]


def _read_result(part: dict[str, Any]) -> Turn:
    result = _unwrapped(part, "result")
    extra = {"tool_call_id": _first(result, _CALL_ID_KEYS)}
    extra |= {key: result.get(key) for key in ("name", "is_error")}
    content = _first(result, ("output", "response", "result", *_CONTENT_KEYS))
    if content is None:
        content = _words({key: result[key] for key in result if key not in extra and key not in _PART_KINDS})
    elif _is_data(content):
        content = json_text(content)
    turn = Turn("tool", [], extra={key: value for key, value in extra.items() if value})
    for inner in read_content("tool", content):
        _extend(turn, inner)
    return turn


def _is_data(content: Any) -> bool:
    """Whether a tool gave an object or a list of values, rather than text or parts."""
    if not isinstance(content, list):
        return isinstance(content, dict)
    return not all(isinstance(part, str) or _is_part(part) for part in content)


def _is_part(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    is_media = attachments.kind_of_part(value) if value.get("type") else attachments.is_bare_attachment(value)
    return bool(is_media or kind_of_part(value))


def json_text(value: Any) -> str:
    """The value as JSON text, spaced as chat templates write it."""
    return json.dumps(value, ensure_ascii=False, default=str)
