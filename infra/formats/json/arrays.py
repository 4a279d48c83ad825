"""JSON arrays, objects that wrap one, and pretty-printed objects, as one record a line."""

import json
import re
from collections.abc import Iterator

import numpy as np

from ...errors import DamagedSource, InputError
from ..doubts import Doubt
from ..options import ReadOptions
from . import scanner, wrappers
from .layout import JsonLayout, several_arrays

_NEXT = re.compile(rb"[^\0- ,:\xef\xbb\xbf]")


def record_lines(
    uri: str, blocks: Iterator[bytes], layout: JsonLayout, options: ReadOptions
) -> Iterator[bytes | Doubt]:
    """Rewrite the records one to a line. None is held whole, so the range reader checks their sizes."""
    stream, key_given = _Stream(uri, blocks), options.records_key is not None
    if not layout.arrays:
        yield from stream.values()
        stream.expect(b"")
    while stream.peek():
        yield from stream.array() if layout.key is None else _unwrap(uri, stream, layout, key_given)


def _unwrap(uri: str, stream: "_Stream", layout: JsonLayout, key_given: bool) -> Iterator[bytes | Doubt]:
    """The records in the array under `layout.key`. The object's other members are checked and skipped."""
    wanted, found = str(layout.key), False
    stream.expect(b"{")
    while stream.peek() == b'"':
        try:
            key = json.loads(stream.skip_value())["text"]  # The scanner turns a string into {"text": ...}.
        except ValueError:
            key = ""
        if key == wanted and stream.peek() == b"[":
            found = True
            yield from stream.array()
            continue
        added = b'{"text":' if stream.peek() == b'"' else b""
        value = stream.skip_value().removeprefix(added).decode(errors="replace")
        if key_given:
            continue
        if wrappers.is_own_text(key, value, layout.text_fields):
            raise InputError(
                f"{uri} has text under the key {key!r}, far below the list {wanted!r} that was taken for its "
                f"records. If the object is one record, save it on one line of a .jsonl file. If the list "
                f"holds the records, use --set read.records_key={wanted}."
            )
        if re.match(wrappers.LIST_OF_RECORDS, value):
            raise several_arrays(uri, [wanted, key])
        if wrappers.holds_prose(key, value):
            yield Doubt("prose in a wrapper", repr(key[:80]))
    stream.expect(b"}")
    if not found:
        raise InputError(f"{uri} has no array under the key {wanted!r}. Correct read.records_key.")


class _Stream:
    """A position in JSON text that arrives in blocks."""

    def __init__(self, uri: str, blocks: Iterator[bytes]) -> None:
        self._uri = uri
        self._blocks = blocks
        self._block = b""
        self._at = 0
        self._records = 0
        self._out = np.empty(0, np.uint8)

    def peek(self) -> bytes:
        """The next byte that is not space or a separator; empty at the end."""
        while self._fill():
            if match := _NEXT.search(self._block, self._at):
                self._at = match.start()
                return match[0]
            self._at = len(self._block)
        return b""

    def expect(self, wanted: bytes) -> None:
        if (found := self.peek()) != wanted:
            what = f"has an unexpected {found.decode(errors='replace')!r}" if found else "is cut short"
            raise DamagedSource(self._uri, f"its JSON {what} after record {self._records:,}")
        self._at += len(found)

    def array(self) -> Iterator[bytes]:
        self.expect(b"[")
        yield from self.values()
        self.expect(b"]")

    def skip_value(self) -> bytes:
        """Skip one value, and return its first bytes."""
        start = b""
        for piece in self.values(single=True):
            start += piece[: 4096 - len(start)]
        return start

    def values(self, single: bool = False) -> Iterator[bytes]:
        """The values up to the next closing bracket, one to a line. With `single`, only the first."""
        state = np.zeros(4, np.int64)
        while self._fill():
            data = np.frombuffer(self._block, np.uint8)
            if len(self._out) < (room := len(data) * scanner.MAX_GROWTH):
                self._out = np.empty(room, np.uint8)
            self._at, written = scanner.scan(data, self._at, self._out, state, single)
            yield self._out[:written].tobytes()
            if self._at < len(data) or (single and state[scanner.COUNT]):
                break
        if not single:
            self._records += int(state[scanner.COUNT])
        if state[scanner.MODE] != scanner.BETWEEN:
            raise DamagedSource(
                self._uri, f"record {self._records + 1:,} is cut short, or lacks a closing bracket or quote"
            )

    def _fill(self) -> bool:
        if self._at == len(self._block):
            self._block, self._at = next(self._blocks, b""), 0
        return bool(self._block)
