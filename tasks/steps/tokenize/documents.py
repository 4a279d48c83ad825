"""What of a record is tokenized: a text, or the messages of a chat."""

from dataclasses import dataclass
from typing import Any

from ....infra.errors import ShardwiseError
from ....infra.formats.json import codec as json_codec
from ....infra.formats.rejection import Rejection
from ...records import chats
from ...records.text_names import SETUP, role_of
from ...records.texts import TextFields

_SAID = ("reasoning_content", "thinking", "content", "tool_calls", "function_call")
_SAME_KEY = {"reasoning": "reasoning_content"}
_FIELD_SPEAKERS = {"ask": "user", "answer": "assistant", "chosen": "assistant", "rejected": "assistant"}


@dataclass(frozen=True)
class Chat:
    messages: list[dict[str, Any]]  # each with `role` and `content`, as chat templates expect them
    tools: Any = None

    def plain(self) -> str:
        tools = [{"role": "tools", "content": self.tools}] if self.tools else []
        return "\n\n".join(map(_plain_turn, [*tools, *self.messages]))


def _without_null_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_null_keys(item) for key, item in value.items() if item is not None}
    return list(map(_without_null_keys, value)) if isinstance(value, list) else value


def unpadded(document: str | Chat) -> str | Chat:
    """A table gives every tool and call the keys of all the others, as nulls, which no model should learn."""
    if isinstance(document, str):
        return document
    return Chat(_without_null_keys(document.messages), _without_null_keys(document.tools))


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else json_codec.encode(value)


def _plain_turn(message: dict[str, Any]) -> str:
    said = [_spelled(message[key]) for key in _SAID if message.get(key)]
    return (f"{message['role']}: " if message["role"] else "") + "\n".join(said)


def _words(value: Any) -> str:
    """The text in a value, without the labels and media of its parts."""
    return "\n".join(str(holder[key]) for holder, key in chats.slots([value], 0))


def _messages(chat: list[Any]) -> list[dict[str, Any]]:
    """No messages for a list in which nobody speaks."""
    messages = []
    for given, turn in zip(chat, chats.turns(chat), strict=True):
        role, content, others = turn.identity
        message = {_SAME_KEY.get(key, key): given[key] for key in others}
        if not (content or message.keys() & _SAID):
            content = [holder[key] for holder, key in turn.slots]  # a turn of an unknown shape
        messages.append({**message, "role": role, "content": _words(content)})
    return messages if any(message["role"] for message in messages) else []


def documents_of(records: list[Any], fields: TextFields) -> list[str | Chat]:
    if len(fields.names) == 1 and not fields.optional:
        # Short texts are tokenized in less time than a call for each would take.
        texts = [record.get(fields.names[0]) for record in records]
        if set(map(type, texts)) == {str}:
            return texts
    return [document_of(record, fields) for record in records]


def document_of(record: dict[str, Any], fields: TextFields) -> str | Chat:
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
        return "\n".join([*map(_spelled, setup.values()), text.body])
    messages = [{"role": "system", "content": _words(setup["system"])}] if "system" in setup else []
    for name, value in values.items():
        role = _FIELD_SPEAKERS.get(role_of(name), "user")
        messages += turns.get(name) or [{"role": role, "content": _words(value)}]
    return Chat(messages, setup.get("tools"))
