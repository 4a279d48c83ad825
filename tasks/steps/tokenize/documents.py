"""Finds the document to tokenize in a record: a text, or the messages of a chat."""

from dataclasses import dataclass
from typing import Any

from ....infra.errors import ShardwiseError
from ....infra.formats.json import codec as json_codec
from ....infra.formats.rejection import Rejection
from ...records import chats
from ...records.text_names import SETUP, role_of
from ...records.texts import TextFields, find_fields

_CONTENT_KEYS = ("reasoning_content", "thinking", "content", "tool_calls", "function_call")
_KEY_ALIASES = {"reasoning": "reasoning_content"}
_FIELD_SPEAKERS = {"ask": "user", "answer": "assistant", "chosen": "assistant", "rejected": "assistant"}


@dataclass(frozen=True)
class Chat:
    messages: list[dict[str, Any]]  # Each has `role` and `content`, as chat templates expect.
    tools: Any = None

    def plain(self) -> str:
        tools = [{"role": "tools", "content": self.tools}] if self.tools else []
        return "\n\n".join(map(_plain_turn, [*tools, *self.messages]))


def _without_null_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_null_keys(item) for key, item in value.items() if item is not None}
    return list(map(_without_null_keys, value)) if isinstance(value, list) else value


def without_padding(document: str | Chat) -> str | Chat:
    """A table gives every tool and call the keys of all the others, as nulls, which no model should learn."""
    if isinstance(document, str):
        return document
    return Chat(_without_null_keys(document.messages), _without_null_keys(document.tools))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json_codec.encode(value)


def _plain_turn(message: dict[str, Any]) -> str:
    parts = [_as_text(message[key]) for key in _CONTENT_KEYS if message.get(key)]
    return (f"{message['role']}: " if message["role"] else "") + "\n".join(parts)


def _words(value: Any) -> str:
    """The text in a value, without the labels and media of its parts."""
    return "\n".join(str(holder[key]) for holder, key in chats.slots([value], 0))


def _messages(chat: list[Any]) -> list[dict[str, Any]]:
    """The turns of a chat as messages. A list in which no item has a role is not a chat, and gives none."""
    messages = []
    for given, turn in zip(chat, chats.turns(chat), strict=True):
        role, content, others = turn.identity
        message = {_KEY_ALIASES.get(key, key): given[key] for key in others}
        if not (content or message.keys() & _CONTENT_KEYS):
            content = [holder[key] for holder, key in turn.slots]  # The turn has an unknown shape.
        messages.append({**message, "role": role, "content": _words(content)})
    return messages if any(message["role"] for message in messages) else []


def documents_of(records: list[Any], fields: TextFields | None, wanted: tuple[str, ...]) -> list[str | Chat]:
    """Without `fields`, the text is looked for in each record, as the scan did."""
    if fields and len(fields.names) == 1 and not fields.optional:
        # This is a fast path: calling `_document` would take longer than tokenizing a short text.
        texts = [record.get(fields.names[0]) for record in records]
        if set(map(type, texts)) == {str}:
            return texts
    return [_document(record, fields or find_fields("data/", [record], wanted)) for record in records]


def _document(record: dict[str, Any], fields: TextFields) -> str | Chat:
    if isinstance(text := fields.extract(record), Rejection):
        raise ShardwiseError(
            f"A record in data/ cannot be tokenized ({text.reason}). Run `shardwise verify`."
        )
    if text.is_plain:
        return text.body
    values = fields.values(record)
    setup = {role_of(name): values.pop(name) for name in list(values) if name.lower() in SETUP}
    turns = {name: _messages(value) for name, value in values.items() if isinstance(value, list)}
    if not any(turns.values()):
        return "\n".join([*map(_as_text, setup.values()), text.body])
    messages = [{"role": "system", "content": _words(setup["system"])}] if "system" in setup else []
    for name, value in values.items():
        role = _FIELD_SPEAKERS.get(role_of(name), "user")
        messages += turns.get(name) or [{"role": role, "content": _words(value)}]
    return Chat(messages, setup.get("tools"))
