"""Chats that are saved as a bare list of turns. Each is the record `{"messages": [...]}`.

The line itself stays a list, in the source and in JSON Lines output, until a step gives it another field.
"""

from typing import Any

from ..field_names import ROLE_KEYS
from . import codec as json_codec

FIELD = "messages"

_CONTENT_KEYS = {"content", "value", "text", "parts", "message", "utterance", "tool_calls"}


def is_turn_list(value: Any) -> bool:
    """Whether this is a list of objects, some of which say who speaks and what is said."""
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        return False
    # The dicts of a table in memory may have keys of any type.
    names = ({key.lower() for key in item if isinstance(key, str)} for item in value)
    return any(keys.intersection(ROLE_KEYS) and keys & _CONTENT_KEYS for keys in names)


def as_record(value: dict[str, Any] | list[Any]) -> dict[str, Any]:
    """The record that a parsed line stands for, given that the reader accepted the line."""
    return {FIELD: value} if isinstance(value, list) else value


def decode_record(line: bytes | memoryview) -> dict[str, Any]:
    return as_record(json_codec.decode(line))


def is_bare(line: bytes) -> bool:
    return line.lstrip().startswith(b"[")


def as_object(line: bytes) -> bytes:
    """The line spelled as an object, so that it can take other fields."""
    return b'{"%b":%b}' % (FIELD.encode(), line) if is_bare(line) else line
