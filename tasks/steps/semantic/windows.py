"""Chooses the windows of a text that a model sees. They are spread from its start to its end."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

# This is more than a token of prose has, so that an excerpt fills its window.
_CHARACTERS_PER_TOKEN = 8
# A text with a larger share of unknown characters gets no vector, since all such texts look alike to a model.
_MOST_UNKNOWN = 0.25


class TokenPlaces(NamedTuple):
    places: Sequence[tuple[int, int]]  # Where each token starts and stops, in characters.
    unknown: int = 0  # The number of characters that the vocabulary lacks.


class Window(NamedTuple):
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
        excerpt = excerpt.encode(errors="replace").decode()  # Tokenizers refuse a lone surrogate.
        places, unknown_here = tokenize(excerpt)
        if not places:
            continue
        unknown, seen = unknown + unknown_here, seen + sum(map(len, excerpt.split()))
        count = min(most, math.ceil(len(places) / width)) if whole else 1
        size = min(width, math.ceil(len(places) / count))
        # An excerpt gives one window. It lies as far along the excerpt as the excerpt lies along the text.
        starts = _spread(len(places), size, count) if whole else [_spread(len(places), size, most)[n]]
        for at in starts:
            part = excerpt if size == len(places) else excerpt[places[at][0] : places[at + size - 1][1]]
            found.append(Window(part, size))
    return found if unknown <= _MOST_UNKNOWN * seen else []


def _spread(length: int, size: int, count: int) -> list[int]:
    """The starts of `count` evenly spaced parts. The first starts at 0; the last ends at `length`."""
    return [(length - size) * n // max(1, count - 1) for n in range(count)]
