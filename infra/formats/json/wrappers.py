"""Telling an object that wraps a list of records from one that is a record itself."""

import json
import re
from collections.abc import Sequence

from ..field_names import CHATS, PLAIN, names_text

# How a list of records begins, be they objects or lists of turns.
LIST_OF_RECORDS = r"\s*\[\s*(?:\[\s*)?\{"

# A wrapper may have a status such as `"code": "200 OK"`, so source code must show its punctuation.
_SOURCE_CODE = re.compile(r'\s*"[^"]*([(={;<]|\\n)')
_HOLDS_CHATS = re.compile(rf'{LIST_OF_RECORDS}[^[]*"({"|".join(CHATS)})"\s*:\s*\[')
_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"?')
# Seven words, or twenty characters of a script that has no spaces.
_SENTENCE = re.compile(r"( \S+){6}|([^\0-\x7f]|\\u\w{4}){20}")
_ABOUT_THE_DATA = re.compile(
    r"name|title|message|source|description|licen[cs]e|citation|canary|notes?|info|meta(data)?|schema", re.I
)


def is_own_text(key: str, value: str, text_fields: Sequence[str]) -> bool:
    """Whether this member makes its object a record. `value` is the start of the member's JSON.

    `text_fields` are those that the user named. If there are any, no other name counts.
    """
    name = key.strip().lower()
    if text_fields:
        return any(_may_hold(path.lower(), name, value) for path in text_fields)
    if name == "code":
        return bool(_SOURCE_CODE.match(value))
    if name in CHATS:
        return not _HOLDS_CHATS.match(value)  # `conversations` may be one chat, or a list of records.
    return names_text(name) or name in PLAIN


def _may_hold(path: str, name: str, value: str) -> bool:
    """Whether the field at this dotted path may lie in the member, whose value may be cut short."""
    if not path.startswith(f"{name}."):
        return path == name
    try:
        inner, _ = json.JSONDecoder().raw_decode(value.lstrip().lower())
    except (ValueError, RecursionError):
        return True
    return not isinstance(inner, dict) or path.removeprefix(f"{name}.").partition(".")[0] in inner


def holds_prose(key: str, value: str) -> bool:
    """Whether a wrapper's member seems to hold text worth keeping, under a name that does not show it."""
    if _ABOUT_THE_DATA.fullmatch(key):
        return False
    return any(map(_SENTENCE.search, _STRING.findall(value)))
