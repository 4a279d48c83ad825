"""Encoding a long text in pieces, cut where this very tokenizer is seen to give the same ids cut and uncut.

Each piece is encoded after the end of the one before, whose ids are then dropped. So a tokenizer that marks
the start of a text, as SentencePiece does, marks nothing at a cut.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

# In characters. Neither follows the budget, or the ids beside a forced cut would.
PIECE = 1 << 17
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
    if len(text) - start.place <= PIECE:
        return _clean_start(len(text)), encode(text[start.context :]), 0
    limit = start.place + PIECE
    for cut in itertools.islice(_likely_cuts(text, start.place + PIECE // 2, limit, encode), _WHOLE_TRIES):
        ids = encode(text[start.context : cut.place])
        # The context must have fallen into step with the real text, which in a long run it may not have.
        if _begins(ids[::-1], cut.lead[len(cut.lead) // 2 :][::-1]):
            return cut, ids, 0
    return _clean_start(limit), encode(text[start.context : limit]), 1


def _likely_cuts(text: str, least: int, limit: int, encode: Encode) -> Iterator[_Cut]:
    """Places before which the ids are the same with and without the text that follows."""
    for n, place in enumerate(_places(text, least, limit)):
        # In a run of one character, both ends of the context must fall between tokens, so its length varies.
        context = max(0, place - CONTEXT + n % 5)
        lead = encode(text[context:place])
        if _begins(encode(text[context : place + CONTEXT]), lead):
            yield _Cut(place, context, lead)


def _places(text: str, least: int, limit: int) -> Iterator[int]:
    """The ends of words first, since few tokenizers look across them."""
    for space in " \n":
        place = limit
        for _ in range(_WORD_ENDS):
            if (place := text.rfind(space, least, place)) < 0:
                break
            if (place := least + len(text[least:place].rstrip())) > least:
                yield place
    yield from range(limit, max(least, limit - _OTHER_PLACES), -1)
