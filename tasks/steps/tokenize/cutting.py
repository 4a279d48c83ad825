"""Encoding a long text in pieces, cut where this very tokenizer is seen to give the same ids cut and uncut.

Each piece is encoded after the end of the one before, whose ids are then dropped. So a tokenizer that marks
the start of a text, as SentencePiece does, marks nothing at a cut.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

# These are in characters. They are fixed, or the ids beside a forced cut would depend on the budget.
PIECE = 1 << 17
LONGEST = 1 << 18  # a piece may grow to this in search of a cut
CONTEXT = 256

_WORD_ENDS = 4  # tried for each kind of space
_OTHER_PLACES = 96
_WHOLE_TRIES = 8

Encode = Callable[[str], np.ndarray]


class _Cut(NamedTuple):
    place: int
    context: int  # where the next piece's encoding begins
    lead: np.ndarray  # the ids from there to the cut


def _clean_start(place: int) -> _Cut:
    return _Cut(place, place, np.empty(0, np.int32))


def _begins(ids: np.ndarray, lead: np.ndarray) -> bool:
    return np.array_equal(ids[: len(lead)], lead)


def encode_in_pieces(text: str, encode: Encode) -> Iterator[tuple[np.ndarray, int]]:
    """Each piece's ids, and how many cuts at its ends were forced. Memory: one piece's encoding."""
    start = _clean_start(0)
    while start.place < len(text):
        stop, ids, forced = _next_piece(text, start, encode)
        if not _begins(ids, start.lead):  # the last cut was undone by something far to its right
            start = _clean_start(start.place)
            stop, ids, forced = _next_piece(text, start, encode)
            forced += 1
        yield ids[len(start.lead) :], forced
        start = stop


def _next_piece(text: str, start: _Cut, encode: Encode) -> tuple[_Cut, np.ndarray, int]:
    limits = range(start.place + PIECE, start.place + LONGEST + 1, PIECE)
    # Few tokenizers look across the end of a word, so a longer piece is better than a cut inside one.
    for places, limit in itertools.product((_word_ends, _any_places), limits):
        if limit >= len(text):
            return _clean_start(len(text)), encode(text[start.context :]), 0
        for cut in itertools.islice(_likely_cuts(text, places(text, limit), encode), _WHOLE_TRIES):
            ids = encode(text[start.context : cut.place])
            # The context must have fallen into step with the real text, which in a long run it may not have.
            in_step = _begins(ids[::-1], cut.lead[len(cut.lead) // 2 :][::-1])
            # Inside a word, a Unigram model's choice can hang on what comes much later.
            if in_step and (places is _word_ends or _holds(text, cut, PIECE, encode)):
                return cut, ids, 0
    return _clean_start(limits[-1]), encode(text[start.context : limits[-1]]), 1


def _holds(text: str, cut: _Cut, ahead: int, encode: Encode) -> bool:
    """Whether the ids before a cut are the same with and without the text that follows."""
    return _begins(encode(text[cut.context : cut.place + ahead]), cut.lead)


def _likely_cuts(text: str, places: Iterator[int], encode: Encode) -> Iterator[_Cut]:
    for n, place in enumerate(places):
        # In a run of one character, both ends of the context must fall between tokens, so its length varies.
        context = max(0, place - CONTEXT + n % 5)
        if _holds(text, cut := _Cut(place, context, encode(text[context:place])), CONTEXT, encode):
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
