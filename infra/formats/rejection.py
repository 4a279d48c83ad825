"""The placeholder for a record that cannot be used."""

import json
from dataclasses import dataclass

EXCERPT_CHARACTERS = 200

# No JSON text starts with this byte, so a staged rejection cannot be taken for a record.
_MARK = b"\x00"


@dataclass(frozen=True)
class Rejection:
    reason: str
    excerpt: str


def excerpt(raw: bytes | str) -> str:
    """The start of a record, so that a person can recognise it. It can always be encoded as UTF-8."""
    head = (
        raw[:EXCERPT_CHARACTERS].encode(errors="replace")
        if isinstance(raw, str)
        else raw[: 4 * EXCERPT_CHARACTERS]
    )
    return str(head, "utf-8", "replace")[:EXCERPT_CHARACTERS]


def rejection_line(reason: str, raw: bytes | str) -> bytes:
    """The line that holds a rejected record's place in a staged file."""
    fields = {"reason": reason, "excerpt": excerpt(raw)}
    return _MARK + json.dumps(fields, ensure_ascii=False).encode(errors="replace") + b"\n"


def from_line(line: bytes) -> Rejection | None:
    """The rejection that `rejection_line` wrote, or None for any other line."""
    if not line.startswith(_MARK + b'{"reason": '):
        return None
    try:
        fields = json.loads(line[len(_MARK) :])
        return Rejection(excerpt(str(fields["reason"])), excerpt(str(fields["excerpt"])))
    except (ValueError, KeyError, RecursionError):
        return None
