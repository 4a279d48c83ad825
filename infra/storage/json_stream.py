"""Reads a JSON object whose lists are too long to hold, such as a manifest's list of sources."""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

_SPACE = re.compile(r"[ \t\n\r]*")
_REST_OF_A_NUMBER = re.compile(r"[0-9.eE+-]*")


def read_object(blocks: Iterable[bytes], lists: Mapping[str, Callable[[Iterator[Any]], Any]]) -> Any:
    """Like `json.loads`, but a list under a key of `lists` is replaced by what that function makes of it.

    The function is given the items one at a time. Raises ValueError if the text is not JSON.
    """
    text = _Text(blocks)
    if text.skip("{"):
        content = {}
        for _ in text.members("}"):
            if not isinstance(key := text.value(), str) or not text.skip(":"):
                raise ValueError("a key is not followed by a colon")
            if key in lists and text.skip("["):
                items = (text.value() for _ in text.members("]"))
                content[key] = lists[key](items)
                for _ in items:  # Skip whatever the function has left.
                    pass
            else:
                content[key] = text.value()
    else:
        content = text.value()
    if text.next_character():
        raise ValueError("more follows the end of the JSON")
    return content


def discard(items: Iterator[Any]) -> None:
    """A function for the `lists` of `read_object`, to skip a list that is not needed."""


class _Text:
    """A position in JSON text that is decoded block by block."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._pieces = codecs.iterdecode(blocks, "utf-8-sig")
        self._text, self._at = "", 0
        self._decode = json.JSONDecoder().raw_decode

    def next_character(self) -> str:
        """Pass any white space. At the end, this returns an empty string."""
        while (at := _end_of(_SPACE, self._text, self._at)) == len(self._text) and self._read_more():
            pass
        self._at = at
        return self._text[at : at + 1]

    def skip(self, character: str) -> bool:
        found = self.next_character() == character
        if found:
            self._at += 1
        return found

    def members(self, closing: str) -> Iterator[None]:
        """Pause before each member of the list or object that has just been opened."""
        if self.skip(closing):
            return
        yield
        while self.skip(","):
            yield
        if not self.skip(closing):
            raise ValueError(f"a comma or {closing} is missing")

    def value(self) -> Any:
        self.next_character()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not self._read_more():
                    raise ValueError(error.msg.removesuffix(" at").removesuffix(" starting")) from None
            else:
                # A number may go on in the next block.
                if _end_of(_REST_OF_A_NUMBER, self._text, end) < len(self._text) or not self._read_more():
                    self._at = end
                    return value

    def _read_more(self) -> bool:
        """At least double the unread text, so that a long value is parsed only a few times."""
        unread, more, size = self._text[self._at :], [], 0
        while size <= len(unread) and (piece := next(self._pieces, None)) is not None:
            more.append(piece)
            size += len(piece)
        if more:
            self._text, self._at = "".join([unread, *more]), 0
        return bool(more)


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start
