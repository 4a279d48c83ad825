"""Passing every string of an example through an edit, where it stands in the record."""

import json
import re
from collections.abc import Callable
from typing import Any

from ...infra.formats.field_names import ATTACHMENTS, ROLE_KEYS, meaning_of
from ...infra.formats.json import codec as json_codec
from . import attachments
from .fields import Path
from .turns import ARGUMENT_KEYS, CALL_KEYS, SEALED_KEYS, kind_of_part, role_named
from .values import decoded, parsed

Edit = Callable[[str], str]

_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
# In valid JSON this matches each string in turn, and a key together with its value if that is a string.
_MEMBER = re.compile(rf"({_STRING})(?:(\s*+:\s*+)({_STRING})?)?", re.DOTALL)
_CALL_TAG = re.compile("(</?(?:tool_call|think)>)")
_SHORTEST_SECRET = 16  # A shorter value is not edited a second time together with its key.


def rewrite_field(holder: Any, path: Path, edit: Edit, with_keys: bool) -> dict[Path, str]:
    """Edit the field `holder[path[-1]]` in place, and return the strings that changed, by their paths.

    `with_keys` lets the edit see the keys of a tool's data as well as the values.
    """
    walk = _Walk(edit, with_keys)
    if meaning_of(str(path[-1])) == "tools":
        walk.data(holder, path)
    else:
        walk.turns(holder, path)
    return walk.changed


class _Walk:
    """Walks through a value, edits its strings in place, and notes those that changed.

    The public methods edit `holder[path[-1]]`, either as turns or as a tool's data.

    Turns and their parts may hold attachments, which stay as they are. What a tool takes, gives or declares
    is data: there any key may hold words, even `image` or `url`, and a string may spell more data as JSON.
    """

    def __init__(self, edit: Edit, with_keys: bool) -> None:
        self._edit, self._with_keys = edit, with_keys
        self.changed: dict[Path, str] = {}

    def turns(self, holder: Any, path: Path, of_tool: bool = False) -> None:
        if type(value := holder[path[-1]]) is bytes:
            value = decoded(value)
        if isinstance(value, str):
            new = self._edit_data_string(value, None) if of_tool else self._edit(value)
            self._store(holder, path, value, new)
        elif isinstance(value, list):
            for n in range(len(value)):
                self.turns(value, (*path, n), of_tool)
        elif isinstance(value, dict):
            self._object(value, path, of_tool)

    def data(self, holder: Any, path: Path) -> None:
        value = decoded(holder[key := path[-1]])
        if isinstance(value, str):
            self._store(holder, path, value, self._edit_data_string(value, key))
        elif isinstance(value, dict | list):
            for inner in value if isinstance(value, dict) else range(len(value)):
                self.data(value, (*path, inner))

    def _object(self, value: dict[str, Any], path: Path, of_tool: bool) -> None:
        role = value.get("role") or next(filter(None, map(value.get, ROLE_KEYS)), None)
        if role is not None:
            of_tool |= role_named(role) in ("tool", "tools", "call")
        elif of_tool and value.get("type") is None and not attachments.is_bare_attachment(value):
            for key in value:
                self.data(value, (*path, key))
            return
        elif attachments.kind_of_part(value):
            for key in attachments.other_keys(value):
                self.turns(value, (*path, key))
            return
        else:
            of_tool |= kind_of_part(value) in ("call", "result")
        if value.get("type") in ("redacted_thinking", b"redacted_thinking"):
            return
        for key in value:
            is_result = role is not None and isinstance(value[key], dict) and key not in ATTACHMENTS
            if key in CALL_KEYS or (of_tool and (is_result or key in ARGUMENT_KEYS)):
                self.data(value, (*path, key))
            elif not (key in SEALED_KEYS or (role is not None and key in ATTACHMENTS)):
                self.turns(value, (*path, key), of_tool)

    def _store(self, holder: Any, path: Path, old: str, new: str) -> None:
        if new != old:
            holder[path[-1]] = self.changed[path] = new

    def _edit_data_string(self, text: str, key: str | int | None) -> str:
        """Edit one string of a tool's data. If it holds JSON, only the strings inside that are edited."""
        if _is_json(text):
            return _MEMBER.sub(self._edit_member, text)
        if len(pieces := _CALL_TAG.split(text)) > 1:
            return "".join(p if n % 2 else self._edit_data_string(p, None) for n, p in enumerate(pieces))
        new = self._edit(text)
        may_be_secret = new == text and len(text) >= _SHORTEST_SECRET and " " not in text
        if may_be_secret and self._with_keys and isinstance(key, str):
            # Some secrets are known only by the key before them, as in `api_key: …`.
            label = f"{key}: "
            if (labelled := self._edit(label + text)).startswith(label):
                return labelled.removeprefix(label)
        return new

    def _edit_member(self, member: re.Match[str]) -> str:
        first, colon, value = member.groups()
        if not colon:
            return self._edit_json_string(first, None)
        key = self._edit_json_string(first, None) if self._with_keys else first
        return key + colon + (self._edit_json_string(value, json_codec.decode(first)) if value else "")

    def _edit_json_string(self, spelled: str, key: str | None) -> str:
        """A string that does not change keeps its spelling, and one that does keeps its kind of escapes."""
        old = json_codec.decode(spelled)
        if (new := self._edit_data_string(old, key)) == old:
            return spelled
        return json.dumps(new) if spelled.isascii() else json_codec.encode(new)


def _is_json(text: str) -> bool:
    """Whether the text is a JSON object or array, or has one on each line."""
    if not text.lstrip().startswith(("{", "[")):
        return False
    lines = filter(str.strip, text.split("\n"))
    return parsed(text) is not text or all(parsed(line) is not line for line in lines)
