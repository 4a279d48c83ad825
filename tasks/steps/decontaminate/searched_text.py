"""The text in which `decontaminate` looks for items: all that a record says, in every part."""

import re

from ...records.record import Record
from ...records.values import words_in

# One backslash is an escape of JSON, and more are those of JSON inside JSON.
_ESCAPE = re.compile(r"(?<!\\)\\++(?:u([0-9a-fA-F]{4})|[bfnrt])")


def searched_text(record: Record) -> str:
    if (example := record.content.example) is None:
        return record.text
    pieces = [example.system, *words_in(example.tools), example.context]
    pieces += [turn.words() for turn in example.turns_of("all")]
    known = set(pieces)

    def add(text: str) -> str:
        if text not in known:
            pieces.append(text)
        return text

    # The example leaves out some of what is published, such as a `prompt` that repeats a turn and adds to it.
    record.text_fields.rewrite(record.fields, add)
    # A turn may spell out a tool call as JSON. It is searched as it stands too, since \times is no escape.
    pieces += [_unescaped(text) for text in pieces if "\\" in text]
    return "\n".join(pieces)


def _unescaped(text: str) -> str:
    """The text with the escapes of JSON undone, as far as words are concerned. Empty if it has none."""
    plain, count = _ESCAPE.subn(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)
    return plain if count else ""
