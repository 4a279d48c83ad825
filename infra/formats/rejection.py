"""The placeholder for a record that cannot be used."""

import json
from dataclasses import dataclass

from ..sizes import format_size

EXCERPT_CHARACTERS = 200
UNDECODABLE = "bytes that are invalid in the file's encoding (read.encoding)"
INVALID_UTF8 = "invalid UTF-8 (read.encoding)"
BROKEN_JSON = "broken JSON"

# No JSON text starts with this byte, so a staged rejection cannot be taken for a record.
_MARK = b"\x00"


@dataclass(frozen=True)
class Rejection:
    reason: str
    excerpt: str


def too_large(limit: int) -> str:
    return f"larger than {format_size(limit)} (read.max_record_size)"


def excerpt(raw: bytes | str) -> str:
    """The start of a record, so that a person can recognise it. It can always be encoded as UTF-8."""
    head = raw[: 4 * EXCERPT_CHARACTERS]
    data = head.encode(errors="replace") if isinstance(head, str) else head
    return str(data, "utf-8", "replace")[:EXCERPT_CHARACTERS]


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
