"""How a JSON source holds its records, judged from its first bytes."""

import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import InputError
from .turn_lists import is_turn_list
from .wrappers import LIST_OF_RECORDS, is_own_text

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
# A bracket, or a string (group 1), whose closing quote may lie beyond the head. Group 2 is set if the string
# is a key, and group 3 if its value is a list of records.
_TOKEN = re.compile(rf"({_STRING}?)(\s*:(?=({LIST_OF_RECORDS})?))?|[][{{}}]")
_OPENS_RECORDS = re.compile(rf"\s*(\[\s*){{0,2}}\{{\s*{_STRING}\s*:")
_OPENS_ARRAY = re.compile(r'\s*\[\s*([]["{]|$|(-?\d+|null)\s*[],])')


@dataclass(frozen=True)
class JsonLayout:
    """Where the records of a JSON file are.

    With `arrays`, they are the elements of the top-level arrays, or of the array under `key` if that is set.
    Otherwise each top-level value is a record.
    """

    arrays: bool
    key: str | None = None
    text_fields: tuple[str, ...] = ()  # those that the user named, if the choice of `key` depends on them


def looks_like_json(head: str) -> bool:
    """Whether the content is JSON records beyond doubt, whatever the file is called."""
    return bool(_OPENS_RECORDS.match(head)) or _has_record_lines(_first_lines(head))


def find_layout(
    uri: str, head: str, named_lines: bool, records_key: str | None, text_fields: Sequence[str]
) -> JsonLayout | None:
    """The layout, or None for one record a line. `named_lines` is whether it is named as JSON Lines."""
    lines = _first_lines(head)
    if not lines or _has_record_lines(lines):
        return None
    first_is_whole = len(lines) > 1 and _is_json(lines[0])
    if named_lines and lines[0].strip() != "[" and any(map(_is_chat_line, lines[:2])):
        return None
    if _OPENS_ARRAY.match(head):
        return None if named_lines and first_is_whole else JsonLayout(arrays=True)
    if first_is_whole:
        return None
    if not lines[0].lstrip().startswith("{"):
        if any(line.rstrip() in ("[", "{") or line.startswith('[{"') for line in lines[1:3]):
            raise InputError(f"{uri} has {lines[0].strip()[:60]!r} above its JSON. Remove what is not JSON.")
        return None
    keys, has_text = _lists_and_text(head, text_fields) or (None, False)
    if records_key is not None and keys is not None and (records_key in keys or not has_text):
        return JsonLayout(arrays=True, key=records_key)
    # Either the only line so far, or a broken line of JSON Lines with the next record below it.
    one_line = len(lines) == 1 or (
        lines[1].startswith("{") and (named_lines or lines[0].rstrip()[-1] not in "[,:")
    )
    if keys and not has_text and not (named_lines and one_line):
        if len(keys) > 1:
            raise several_arrays(uri, keys)
        return JsonLayout(arrays=True, key=keys[0], text_fields=tuple(text_fields))
    joined = len(lines) == 1 and _has_second_object(lines[0])
    return None if one_line and not joined else JsonLayout(arrays=False)


def several_arrays(uri: str, keys: list[str]) -> InputError:
    return InputError(
        f"{uri} holds several arrays that could be its records: {', '.join(keys)}. "
        f"Choose one, as in --set read.records_key={keys[0]}."
    )


def _first_lines(head: str) -> list[str]:
    return list(itertools.islice(filter(str.strip, head.split("\n")), 20))


def _is_json(line: str) -> bool:
    try:
        json.loads(line, parse_int=float)
    except (ValueError, RecursionError):
        return False
    return True


def _is_chat_line(line: str) -> bool:
    return line.startswith("[") and _is_json(line) and is_turn_list(json.loads(line, parse_int=float))


def _has_second_object(line: str) -> bool:
    """Whether a whole object is followed by another on the same line."""
    try:
        _, end = json.JSONDecoder(parse_int=float).raw_decode(line := line.lstrip())
    except (ValueError, RecursionError):
        return False
    return line[end:].lstrip(" ,").startswith("{")


def _has_record_lines(lines: list[str]) -> bool:
    """Two whole records on successive lines, with no comma between, occur in no other layout."""
    whole = ((line.lstrip().startswith('{"') and _is_json(line)) or _is_chat_line(line) for line in lines)
    return any(first and second for first, second in itertools.pairwise(whole))


def _lists_and_text(head: str, text_fields: Sequence[str]) -> tuple[list[str], bool] | None:
    """The first object's keys that hold lists of records, and whether it has a text of its own.

    The result is None if other values follow the object.
    """
    keys = []
    has_text = False
    depth = 0
    for token in _TOKEN.finditer(head):
        if token[2] and depth == 1:
            key = json.loads(token[1]) if _is_json(token[1]) else token[1]
            has_text = has_text or is_own_text(key, head[token.end() : token.end() + 200], text_fields)
            if token[3]:
                keys.append(key)
        elif token[0] in "[{":
            depth += 1
        elif token[0] in "]}":
            depth -= 1
            if depth == 0:
                return None if head[token.end() :].strip() else (keys, has_text)
    return keys, has_text
