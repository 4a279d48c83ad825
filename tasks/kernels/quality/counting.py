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
    stripped,
)
from .splitting import ALL, ANY, START, STOP, Hashes, TokenRows, token_hashes

_STOP_WORDS = token_hashes("the be to of and that have with")
_DOT, _ELLIPSIS, _DASH, _BULLET = map(ord, ".…-•")


@kernel
def count_words(tokens: TokenRows, hashes: Hashes) -> tuple[int, int, int, int, int]:
    """Counts words, their characters, tokens with a letter, stop words, and distinct stop words."""
    words = characters = lettered = stops = seen = distinct = 0
    for at in range(len(hashes)):
        if not tokens[at, ALL] & PUNCTUATION:
            words, characters = words + 1, characters + tokens[at, STOP] - tokens[at, START]
        lettered += tokens[at, ANY] & LETTER != 0
        for n in range(len(_STOP_WORDS)):
            same = int(hashes[at] == _STOP_WORDS[n])
            stops, seen = stops + same, seen | same << n
    for n in range(len(_STOP_WORDS)):
        distinct += seen >> n & 1
    return words, characters, lettered, stops, distinct


@kernel
def unspaced_share(table: Flags, codes: Codes) -> float:
    """The share of letters that belong to scripts written without spaces."""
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
def count_filled_lines(table: Flags, codes: Codes, short: int) -> tuple[int, int, int]:
    """Counts non-blank lines, those that end a sentence, and those of `short` characters or fewer."""
    lines = ended = brief = at = 0
    while at < len(codes):
        start = at
        while at < len(codes) and codes[np.uint64(at)] != 10:
            at += 1
        first, last = stripped(table, codes, start, at)
        if first < last:
            lines += 1
            ended += ends_sentence(table, codes, first, last)
            brief += at - start - (codes[at - 1] == 13) <= short
        at += 1
    return lines, ended, brief
