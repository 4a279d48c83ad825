"""Which parts of a text a model sees. They reach from its start to its end, however long it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

# More than prose takes, so that an excerpt fills its window.
_CHARACTERS_PER_TOKEN = 8
# Texts that a model cannot read all look alike to it.
_MOST_UNKNOWN = 0.25


@dataclass(frozen=True)
class TokenPlaces:
    places: Sequence[tuple[int, int]]  # each token's first character, and the one after its last
    unknown: int = 0  # characters that the vocabulary lacks


@dataclass(frozen=True)
class Window:
    text: str
    tokens: int


def windows_of(text: str, tokenize: Callable[[str], TokenPlaces], width: int, most: int) -> list[Window]:
    """At most `most` windows of at most `width` tokens; none for a text that the model cannot read.

    Only `most * width * _CHARACTERS_PER_TOKEN` characters are ever tokenized.
    """
    length = width * _CHARACTERS_PER_TOKEN
    whole = len(text) <= most * length
    excerpts = [text] if whole else [text[at : at + length] for at in _spread(len(text), length, most)]
    found: list[Window] = []
    unknown = seen = 0
    for n, excerpt in enumerate(excerpts):
        excerpt = excerpt.encode(errors="replace").decode()  # tokenizers refuse a lone surrogate
        tokens = tokenize(excerpt)
        places = tokens.places
        if not places:
            continue
        unknown, seen = unknown + tokens.unknown, seen + sum(map(len, excerpt.split()))
        count = min(most, -(-len(places) // width)) if whole else 1
        size = min(width, -(-len(places) // count))
        for at in _spread(len(places), size, count) if whole else [_spread(len(places), size, most)[n]]:
            part = excerpt if size == len(places) else excerpt[places[at][0] : places[at + size - 1][1]]
            found.append(Window(part, size))
    return found if unknown <= _MOST_UNKNOWN * seen else []


def _spread(length: int, size: int, count: int) -> list[int]:
    """Where `count` evenly spaced parts start: the first at the beginning, and the last so that it ends."""
    return [(length - size) * n // max(1, count - 1) for n in range(count)]
