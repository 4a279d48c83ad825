"""Encodes a long text in pieces. Each cut is tested: the ids must be the same with and without it.

Each piece is encoded after the end of the one before, whose ids are then dropped. So a tokenizer that marks
the start of a text, as SentencePiece does, marks nothing at a cut.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

# These are in characters. They are fixed, or the ids beside a forced cut would depend on the budget.
PIECE = 1 << 17
LONGEST = 1 << 18  # A piece may grow to this while no cut is found.
CONTEXT = 256

_WORD_ENDS = 4  # This many places are tried before a space, and as many before a line break.
_OTHER_PLACES = 96  # If those fail, this many others are tried.
_WHOLE_TRIES = 8  # Of the places that pass a quick test, this many are tested on the whole piece.

Encode = Callable[[str], np.ndarray]


class _Cut(NamedTuple):
    place: int
    context: int  # The next piece is encoded from here on.
    lead: np.ndarray  # The ids from `context` to `place`, which that piece drops.


def _without_context(place: int) -> _Cut:
    return _Cut(place, place, np.empty(0, np.int32))


def _starts_with(ids: np.ndarray, lead: np.ndarray) -> bool:
    return np.array_equal(ids[: len(lead)], lead)


def encode_in_pieces(text: str, encode: Encode) -> Iterator[tuple[np.ndarray, int]]:
    """Yield each piece's ids, and how many cuts at its ends were forced. One piece is held at a time."""
    start = _without_context(0)
    while start.place < len(text):
        stop, ids, forced = _next_piece(text, start, encode)
        if not _starts_with(ids, start.lead):  # Text far after the last cut changed the ids before it.
            start = _without_context(start.place)
            stop, ids, forced = _next_piece(text, start, encode)
            forced += 1
        yield ids[len(start.lead) :], forced
        start = stop


def _next_piece(text: str, start: _Cut, encode: Encode) -> tuple[_Cut, np.ndarray, int]:
    limits = range(start.place + PIECE, start.place + LONGEST + 1, PIECE)
    # Few tokenizers look across the end of a word, so a longer piece is better than a cut inside one.
    for places, limit in itertools.product((_word_ends, _any_places), limits):
        if limit >= len(text):
            return _without_context(len(text)), encode(text[start.context :]), 0
        for cut in itertools.islice(_likely_cuts(text, places(text, limit), encode), _WHOLE_TRIES):
            ids = encode(text[start.context : cut.place])
            # The context's last ids must equal the piece's. In a long run of one character they may not.
            aligned = _starts_with(ids[::-1], cut.lead[len(cut.lead) // 2 :][::-1])
            # Inside a word, a Unigram model's choice can depend on what comes much later.
            if aligned and (places is _word_ends or _is_stable(text, cut, PIECE, encode)):
                return cut, ids, 0
    return _without_context(limits[-1]), encode(text[start.context : limits[-1]]), 1


def _is_stable(text: str, cut: _Cut, ahead: int, encode: Encode) -> bool:
    """Whether the ids before a cut are the same with and without the text that follows."""
    return _starts_with(encode(text[cut.context : cut.place + ahead]), cut.lead)


def _likely_cuts(text: str, places: Iterator[int], encode: Encode) -> Iterator[_Cut]:
    for n, place in enumerate(places):
        # In a run of one character, both ends of the context must fall between tokens, so its length varies.
        context = max(0, place - CONTEXT + n % 5)
        if _is_stable(text, cut := _Cut(place, context, encode(text[context:place])), CONTEXT, encode):
            yield cut


def _word_ends(text: str, limit: int) -> Iterator[int]:
    least = limit - PIECE
    for space in " \n":
        place = limit
        for _ in range(_WORD_ENDS):
            if (place := text.rfind(space, least, place)) < 0:
                break
            if (place := least + len(text[least:place].rstrip())) > least:
                yield place


def _any_places(text: str, limit: int) -> Iterator[int]:
    return iter(range(limit, limit - min(PIECE, _OTHER_PLACES), -1))
