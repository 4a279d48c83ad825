"""Whether one field of a record repeats others, as a rendered `text` or a `prompt` beside a chat does."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from .values import decoded

# A template, such as Alpaca's opening sentences and headings, adds fewer words than this.
_TEMPLATE_WORDS = 50
_SHORTEST_QUOTED = 12  # A text of fewer characters may stand inside another by chance.
_LONGEST = 500_000  # Only this many characters of a text are compared, which bounds the memory.
_MOST_QUOTED = 200  # This keeps the search linear for a record of very many strings.

# These scripts have no spaces. Two of their characters count as one word.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
PHRASE = re.compile(rf"\S\s+\S|[{UNSPACED}]{{4}}")  # It matches any text of at least two words.


def strings_in(value: Any) -> Iterator[str]:
    """The strings in a value that are not blank, at any depth."""
    waiting = [value]
    while waiting:
        value = decoded(waiting.pop())
        if isinstance(value, dict | list):
            waiting += reversed(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str) and value and not value.isspace():
            yield value


def normalised(text: str) -> str:
    """The text in lower case and with single spaces, since a template may change both."""
    return " ".join(text[:_LONGEST].lower().split())


def holds(outer: Any, inner: Any) -> bool:
    """Whether every string of `inner` stands in `outer`."""
    whole = " ".join(map(normalised, strings_in(outer)))
    return all(normalised(text) in whole for text in strings_in(inner))


def without(text: str, pieces: Iterable[str]) -> str:
    """What is left of a normalised text when the pieces that it quotes are cut out."""
    for piece in sorted(pieces, key=len, reverse=True)[:_MOST_QUOTED]:
        if len(piece) >= _SHORTEST_QUOTED or piece == text:
            text = text.replace(piece, "")
    return text


def is_template(rest: str) -> bool:
    """Whether this, which `without` left, is little enough to be a template around the pieces."""
    return len(rest.split()) < _TEMPLATE_WORDS and len(rest) < 8 * _TEMPLATE_WORDS
