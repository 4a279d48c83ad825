"""Turning decoded pieces of a source into staged lines, without holding a record that is too large."""

import msgspec

from ...sizes import format_size
from ..rejection import rejection_line

UNDECODABLE = "bytes that are invalid in the file's encoding (read.encoding)"

_EXCERPT = 1 << 10

encode = msgspec.json.Encoder().encode


def too_large(limit: int, start: bytes) -> bytes:
    return rejection_line(f"larger than {format_size(limit)} (read.max_record_size)", start)


def text_line(text: bytes, fields: dict[str, str] | None = None) -> bytes:
    """The staged line for a text, which follows any other fields."""
    try:
        return encode({**fields, "text": text.decode()} if fields else {"text": text.decode()}) + b"\n"
    except UnicodeDecodeError:
        return rejection_line(UNDECODABLE, text)


class BoundedBuffer:
    """A text that arrives in pieces. Past the limit, only its start is kept."""

    def __init__(self, limit: int) -> None:
        self.size = 0
        self._limit = limit
        self._pieces: list[bytes] = []

    def add(self, piece: bytes) -> None:
        self.size += len(piece)
        self._pieces.append(piece)
        if self.size > self._limit:
            self._pieces = [b"".join(piece[:_EXCERPT] for piece in self._pieces[:_EXCERPT])[:_EXCERPT]]

    def take(self) -> bytes:
        """Empty the buffer and return its staged line, which is blank if the text is blank."""
        text, size = b"".join(self._pieces), self.size
        self._pieces, self.size = [], 0
        if size > self._limit:
            return too_large(self._limit, text)
        return text_line(text) if text.strip() else b"\n"
