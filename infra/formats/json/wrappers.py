"""Telling an object that wraps a list of records from one that is a record itself."""

import re
from collections.abc import Sequence

from ..field_names import CHATS, PLAIN, names_text

# How a list of records begins, be they objects or lists of turns.
LIST_OF_RECORDS = r"\s*\[\s*(?:\[\s*)?\{"

# A wrapper may have a status such as `"code": "200"` or `"code": "OK"`, so one word is not enough.
_SEVERAL_WORDS = re.compile(r'\s*"(?![\w.-]{1,40}")', re.ASCII)
_HOLDS_CHATS = re.compile(rf'{LIST_OF_RECORDS}[^[]*"({"|".join(CHATS)})"\s*:\s*\[')
_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"?')
_PROSE_CHARACTERS = 200
_ABOUT_THE_DATA = re.compile(r"description|licen[cs]e|citation|canary|notes?|info|meta(data)?|schema", re.I)


def is_own_text(key: str, value: str, text_fields: Sequence[str]) -> bool:
    """Whether this member makes its object a record. `value` is the start of the member's JSON.

    `text_fields` are those that the user named. If there are any, no other name counts.
    """
    name = key.strip().lower()
    if text_fields:
        return any(name in (path.lower(), path.lower().partition(".")[0]) for path in text_fields)
    if name == "code":
        return bool(_SEVERAL_WORDS.match(value))
    if name in CHATS:
        return not _HOLDS_CHATS.match(value)  # `conversations` may be one chat, or a list of records.
    return names_text(name) or name in PLAIN


def holds_prose(key: str, value: str) -> bool:
    """Whether a wrapper's member seems to hold text worth keeping, under a name that does not show it."""
    if _ABOUT_THE_DATA.fullmatch(key):
        return False
    strings = _STRING.findall(value)
    return any(len(text) >= _PROSE_CHARACTERS and (" " in text or not text.isascii()) for text in strings)
