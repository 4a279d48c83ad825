"""What a chat consists of, in the shapes that data sets give it."""

import ast
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...infra.formats.json import codec as json_codec
from .fields import Slot

_ROLE_KEYS = ("role", "from", "speaker", "author")
_CONTENT_KEYS = ("content", "value", "text", "parts")
_SPOKEN_KEYS = ("reasoning_content", "reasoning", "thinking", *_CONTENT_KEYS, "tool_calls", "function_call")
_SAME_ROLE = {"human": "user", "gpt": "assistant", "model": "assistant", "observation": "tool"}
_SETUP_ROLES = frozenset({"system", "developer", "tools", "available_tools"})
# Inside a part of a message or a tool call, these hold labels and media rather than words.
_WORDLESS_KEYS = frozenset(
    {"type", "id", "index", "tool_use_id", "signature", "cache_control", "source", "inline_data", "file"}
    | {"image", "image_url", "audio", "audio_url", "input_audio", "video", "video_url", "url"}
)
_ARGUMENT_KEYS = frozenset({"arguments", "args", "input"})
_DEEPEST_CELL = 100


class Turn(NamedTuple):
    role: str
    identity: list[Any]  # It is equal for turns that say the same, however they were stored.
    slots: list[Slot]

    @property
    def is_setup(self) -> bool:
        """Whether this is a system prompt or a tool list, which many different chats share."""
        return self.role in _SETUP_ROLES


def slots(holder: Any, key: str | int, in_arguments: bool = False) -> Iterator[Slot]:
    """Where the strings and numbers under `holder[key]` are."""
    value = holder[key]
    if isinstance(value, dict):
        for name in sorted(value):
            if in_arguments or name not in _WORDLESS_KEYS:
                yield from slots(value, name, in_arguments or name in _ARGUMENT_KEYS)
    elif isinstance(value, list):
        for index in range(len(value)):
            yield from slots(value, index, in_arguments)
    elif value is not None:
        yield holder, key


def canonical(value: Any) -> Any:
    """Normalise what Parquet may change in a value: null keys, key order, 1 as 1.0 and text as binary."""
    if type(value) is str:
        return value
    if type(value) is bytes:
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
    if isinstance(value, dict):
        return {key: canonical(value[key]) for key in sorted(value) if value[key] is not None}
    if isinstance(value, list):
        return [canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _content(value: Any) -> Any:
    """Replace each text part by its string. Content with a single part becomes that part."""
    if not isinstance(value, list):
        return value
    parts = [
        part["text"] if isinstance(part, dict) and part.keys() - {"type"} == {"text"} else part
        for part in value
    ]
    return parts[0] if len(parts) == 1 else parts


def _role(given: Any) -> str:
    role = "" if given is None else str(canonical(given)).lower()
    return _SAME_ROLE.get(role, role)


def _turn(chat: list[Any], index: int) -> Turn:
    message = chat[index]
    if not isinstance(message, dict):
        return Turn("", ["", canonical(message), {}], list(slots(chat, index)))
    if len(message) == 2:
        # Nearly every turn is a role and a string, and needs none of the care below.
        role_key, key = message
        if role_key in _ROLE_KEYS and key in _CONTENT_KEYS and type(message[key]) is str:
            role = _role(message[role_key])
            return Turn(role, [role, message[key], {}], [(message, key)])
    rest = {key: value for key, value in canonical(message).items() if value != []}
    role = _role(next((rest.pop(key) for key in _ROLE_KEYS if key in rest), None))
    # A turn of an unknown shape is read whole: ignoring it would make different chats look alike.
    spoken = [key for key in _SPOKEN_KEYS if key in rest] or list(rest)
    content = next((_content(rest.pop(key)) for key in _CONTENT_KEYS if key in rest), "")
    return Turn(role, [role, content, rest], [slot for key in spoken for slot in slots(message, key)])


def turns(chat: list[Any]) -> list[Turn]:
    return [_turn(chat, index) for index in range(len(chat))]


def from_cell(cell: str) -> list[Any] | None:
    """The chat that a CSV cell spells out, as JSON or as pandas writes it; None for any other text."""
    if not cell.startswith("["):
        return None
    for parse in (json_codec.decode, ast.literal_eval):
        try:
            # Encoding again turns whatever else Python can spell into plain JSON values.
            chat = json_codec.decode(json_codec.encode(parse(cell)))
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
        if isinstance(chat, list) and not json_codec.nested_deeper([chat], _DEEPEST_CELL):
            return chat
    return None
