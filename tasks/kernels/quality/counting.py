"""Counts of words and lines for the Gopher and FineWeb rules. Memory: nothing is allocated."""

import numpy as np

from ..numba_internals import kernel
from .char_flags import (
    LETTER,
    PUNCTUATION,
    UNSPACED,
    Codes,
    Flags,
    ends_sentence,
    flags_at,
    line_end,
    next_line_feed,
    stripped,
)
from .splitting import ALL, ANY, START, STOP, Hashes, TokenRows, token_hashes

_STOP_WORDS = token_hashes("the be to of and that have with")
_DOT, _ELLIPSIS, _DASH, _BULLET, _HASH = map(ord, ".…-•#")
_FIRST_UNSPACED = 0x0E00  # No script before Thai is written without spaces.
_PUNCTUATION, _PUNCTUATION_SIZE = 0x2000, 0x100  # These blocks have typographic quotes, dashes and the euro.


@kernel
def count_words(tokens: TokenRows, hashes: Hashes) -> tuple[int, int, int, int, int]:
    """Counts words, their characters, tokens with a letter, stop words, and distinct stop words."""
    words = characters = lettered = stops = distinct = 0
    for at in range(len(hashes)):
        is_word = tokens[at, ALL] & PUNCTUATION == 0  # A branch here would often be mispredicted.
        words += is_word
        characters += is_word * (tokens[at, STOP] - tokens[at, START])
        lettered += tokens[at, ANY] & LETTER != 0
    for stop_word in _STOP_WORDS:
        copies = 0
        for at in range(len(hashes)):
            copies += hashes[at] == stop_word
        stops, distinct = stops + copies, distinct + (copies > 0)
    return words, characters, lettered, stops, distinct


@kernel
def unspaced_share(table: Flags, codes: Codes) -> float:
    """The share of letters that belong to scripts written without spaces."""
    highest = np.uint32(0)
    for at in range(len(codes)):
        # Most texts that are not ASCII have only accents and punctuation beyond it.
        is_punctuation = np.uint32(codes[at] - _PUNCTUATION) < np.uint32(_PUNCTUATION_SIZE)
        highest = max(highest, np.uint32(0) if is_punctuation else codes[at])
    if highest < _FIRST_UNSPACED:
        return 0.0
    letters = unspaced = 0
    for at in range(len(codes)):
        flags = flags_at(table, codes, at)
        letters += flags & LETTER != 0
        unspaced += flags & (LETTER | UNSPACED) == LETTER | UNSPACED
    return unspaced / max(letters, 1)


@kernel
def count_scripts(table: Flags, codes: Codes) -> tuple[int, int, int, int]:
    """Counts all letters, Chinese characters, Japanese kana and Thai letters."""
    letters = han = kana = thai = 0
    for at in range(len(codes)):
        if flags_at(table, codes, at) & LETTER:
            code = codes[at]
            letters += 1
            han += 0x3400 <= code <= 0x9FFF
            kana += 0x3041 <= code <= 0x30FF
            thai += 0x0E01 <= code <= 0x0E5B
    return letters, han, kana, thai


@kernel
def count_marked_lines(table: Flags, codes: Codes) -> tuple[int, int, int]:
    """Counts all lines, those that start with a bullet, and those that end in an ellipsis."""
    lines = bullets = ellipses = at = 0
    while at < len(codes):
        stop, after = line_end(table, codes, at)
        start, stop = stripped(table, codes, at, stop)
        lines, at = lines + 1, after
        if start < stop:
            bullets += codes[start] == _DASH or codes[start] == _BULLET
            dots = stop - start > 2 and codes[stop - 1] == codes[stop - 2] == codes[stop - 3] == _DOT
            ellipses += dots or codes[stop - 1] == _ELLIPSIS
    return lines, bullets, ellipses


@kernel
def count_signs(codes: Codes) -> tuple[int, int, int]:
    """Counts # signs, line feeds and ellipses. Six dots in a row are two ellipses."""
    hashes = feeds = ellipses = triples = np.uint32(0)
    for at in range(len(codes)):
        hashes, feeds = np.uint32(hashes + (codes[at] == _HASH)), np.uint32(feeds + (codes[at] == 10))
        ellipses = np.uint32(ellipses + (codes[at] == _ELLIPSIS))
    for at in range(len(codes) - 2):
        triples = np.uint32(
            triples + ((codes[at] == _DOT) & (codes[at + 1] == _DOT) & (codes[at + 2] == _DOT))
        )
    if triples:  # They may overlap, so they are counted again, one character at a time.
        dots = 0
        for code in codes:
            dots = dots + 1 if code == _DOT and dots < 3 else int(code == _DOT)
            ellipses = np.uint32(ellipses + (dots == 3))
    return int(hashes), int(feeds), int(ellipses)


@kernel
def count_filled_lines(table: Flags, codes: Codes, short: int) -> tuple[int, int, int]:
    """Counts non-blank lines, those that end a sentence, and those of `short` characters or fewer."""
    lines = ended = brief = at = 0
    while at < len(codes):
        start, at = at, next_line_feed(codes, at)
        first, last = stripped(table, codes, start, at)
        if first < last:
            lines += 1
            ended += ends_sentence(table, codes, first, last)
            brief += at - start - (codes[at - 1] == 13) <= short
        at += 1
    return lines, ended, brief
