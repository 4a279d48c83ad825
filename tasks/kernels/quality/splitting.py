"""Tokens as the quality rules count them: words, with punctuation split off as English tokenizers do.

The published thresholds were tuned on spaCy's tokens, so this follows its conventions where they are common.
A chunk is a run of characters between spaces. Memory: at most 37 bytes a character.
"""

import numpy as np
from numpy.typing import NDArray

from ..numba_internals import borrowing, kernel
from ..text.words import BASE, Hashes
from .char_flags import (
    CURRENCY,
    DIGIT,
    EDGE,
    ICON,
    LETTER,
    LOWER,
    QUOTE,
    SPACE,
    UPPER,
    Codes,
    Flags,
    flags_at,
)

# A row for each token: where it starts and stops, and the flags that any and that all of its characters have.
START, STOP, ANY, ALL = range(4)
TokenRows = NDArray[np.int32]


def token_hashes(words: str) -> Hashes:
    """The hash that `split` gives to each of these space-separated words."""
    hashes = []
    for word in words.split():
        value = 0
        for character in word:
            value = (value + ord(character)) * int(BASE) % 2**64
        hashes.append(value)
    return np.array(hashes, np.uint64)


_DOT, _DASH, _SLASH, _COLON, _PLUS, _PERCENT, _EQUALS, _COMMA, _APOSTROPHE = map(ord, ".-/:+%=,'")
_ABBREVIATIONS = token_hashes(
    "Mr Mrs Ms Dr Prof St Jr Mt Rev Gen Gov Sen Rep Inc Ltd Co co Corp Bros vs e.g i.e a.m p.m Ph.D "
    "Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Nov Dec Calif Fla Mass Mich Wash"
)
_CONTRACTIONS = token_hashes("s S m d t re ve ll")
_UNITS = token_hashes("km m cm mm nm in ft kg g mg t lb oz mph mb MB kb KB gb GB TB T G M K am pm")


@borrowing
def _is_one_of(codes: Codes, start: int, stop: int, known: Hashes) -> bool:
    if stop - start > 5:
        return False
    value, found = np.uint64(0), False
    for at in range(start, stop):
        value = (value + codes[at]) * BASE
    for other in known:
        found |= other == value
    return found


@borrowing
def _prefix_length(table: Flags, codes: Codes, start: int, stop: int) -> int:
    """The length of the token to split off the start of a chunk of two characters or more, or 0."""
    code = codes[start]
    if code == _DOT:
        end = start
        while end < stop and codes[end] == _DOT:
            end += 1
        return end - start if end - start > 1 else 0
    if code == _PLUS:
        return 0 if flags_at(table, codes, start + 1) & DIGIT else 1
    return 1 if flags_at(table, codes, start) & (EDGE | CURRENCY) or code in (_PERCENT, _EQUALS, 0xA7) else 0


@borrowing
def _suffix_length(table: Flags, codes: Codes, start: int, stop: int) -> int:
    """The length of the token to split off the end of a chunk of two characters or more, or 0."""
    code, last, before = codes[stop - 1], flags_at(table, codes, stop - 1), flags_at(table, codes, stop - 2)
    if last & EDGE or (before & DIGIT and (last & CURRENCY or code in (_PLUS, _PERCENT))):
        return 1
    at = stop - 1
    if code == _DOT:
        while at > start and codes[at - 1] == _DOT:
            at -= 1
        if at < stop - 1:
            return stop - at
        if (stop - start == 2 and before & LETTER) or _is_one_of(codes, start, at, _ABBREVIATIONS):
            return 0
        capitals = at - start > 1 and before & flags_at(table, codes, at - 2) & UPPER
        closed = before & (LOWER | DIGIT | EDGE) or codes[at - 1] in (_PERCENT, _DASH, _PLUS)
        return 1 if capitals or closed else 0
    while at >= start and at > stop - 5 and flags_at(table, codes, at) & LETTER:
        at -= 1
    if at > start and codes[at] in (_APOSTROPHE, 0x2019) and _is_one_of(codes, at + 1, stop, _CONTRACTIONS):
        return stop - at + (1 if code == ord("t") else 0)
    if at >= start and flags_at(table, codes, at) & DIGIT and _is_one_of(codes, at + 1, stop, _UNITS):
        return stop - at - 1
    return 0


@borrowing
def _is_address(table: Flags, codes: Codes, start: int, stop: int) -> bool:
    """A URL or e-mail address has a dot, two or more lowercase letters, then its end, a path or a port."""
    letters = -1
    for at in range(start + 1, stop):
        code = codes[at]
        if code in (_SLASH, _COLON) and letters >= 2:
            return True
        if code == _DOT:
            letters = 0 if codes[at - 1] != _DOT else -1
        else:
            letters = letters + 1 if letters >= 0 and flags_at(table, codes, at) & LOWER else -1
    return letters >= 2


@borrowing
def _infix_length(table: Flags, codes: Codes, at: int, stop: int) -> int:
    """The length of the separator token at `at`, or 0. `at` is never the chunk's first character."""
    code, end = codes[at], at + 1
    if code == 0x2026 or flags_at(table, codes, at) & ICON:
        return 1
    while code in (_DOT, _DASH) and end < stop and codes[end] == code and (code == _DOT or end < at + 3):
        end += 1
    if code == _DOT and end > at + 1:
        return end - at
    if end == stop:
        return 0
    before, after = flags_at(table, codes, at - 1), flags_at(table, codes, end)
    if code == _DOT:
        return 1 if before & (LOWER | QUOTE) and after & (UPPER | QUOTE) else 0
    if code in (_PLUS, _DASH, ord("*"), ord("^")) and before & after & DIGIT:
        return end - at
    if code == _COMMA:
        return 1 if before & after & LETTER else 0
    separates = code in (_DASH, 0x2013, 0x2014, ord("~"), _COLON, ord("<"), ord(">"), _EQUALS, _SLASH)
    return end - at if separates and before & (LETTER | DIGIT) and after & LETTER else 0


@borrowing
def _mark_cuts(table: Flags, codes: Codes, start: int, stop: int, cuts: NDArray[np.bool_]) -> None:
    """Sets `cuts` at the borders between the tokens of one chunk: prefixes, suffixes, and then infixes."""
    while stop - start > 1:
        size = _prefix_length(table, codes, start, stop)
        if not size:
            break
        start += size
        cuts[start] = True
    while stop - start > 1:
        size = _suffix_length(table, codes, start, stop)
        if not size:
            break
        stop -= size
        cuts[stop] = True
    if not _is_address(table, codes, start, stop):
        at = start + 1
        while at < stop:
            size = 0 if flags_at(table, codes, at) & LETTER else _infix_length(table, codes, at, stop)
            if size:
                cuts[at] = cuts[at + size] = True
            at += max(size, 1)


@borrowing
def _list_chunks(table: Flags, codes: Codes, chunks: TokenRows, hashes: Hashes) -> int:
    """Fills in a row and a hash for each chunk, and returns their number.

    The loop has no branches, since a CPU cannot predict where words end. It writes the current chunk's row
    at every character, and moves on to the next row when the chunk ends.
    """
    count = start = value = some = np.uint64(0)
    every = ones = ~np.uint64(0)
    for at in range(len(codes)):
        flags, place = np.uint64(flags_at(table, codes, at)), np.uint64(at)
        chunks[count, START], chunks[count, STOP] = start, place
        chunks[count, ANY], chunks[count, ALL], hashes[count] = some, every, value
        ends = flags & np.uint64(SPACE)  # SPACE is the lowest bit.
        count += ends & np.uint64(place > start)
        goes_on = ends + ones  # It is all ones or all zeros.
        start = (start & goes_on) | ((place + np.uint64(1)) & ~goes_on)
        value = ((value + codes[place]) * BASE) & goes_on
        some, every = (some | flags) & goes_on, (every & flags) | ~goes_on
    chunks[count, START], chunks[count, STOP] = start, len(codes)
    chunks[count, ANY], chunks[count, ALL], hashes[count] = some, every, value
    return int(np.int64(count) + (np.int64(start) < len(codes)))


@borrowing
def _leading_letters(table: Flags, codes: Codes, at: int, stop: int) -> tuple[int, np.uint64, int, int]:
    """Where the letters from `at` on end, their hash, and the flags that any and that all of them have."""
    value, some, every = np.uint64(0), 0, 0xFFFF
    while at < stop and flags_at(table, codes, at) & LETTER:
        flags = flags_at(table, codes, at)
        value, some, every = (value + codes[np.uint64(at)]) * BASE, some | flags, every & flags
        at += 1
    return at, value, some, every


@borrowing
def _add_token(
    tokens: TokenRows, hashes: Hashes, count: np.uint64, row: tuple[int, int, int, int], value: np.uint64
) -> np.uint64:
    tokens[count, START], tokens[count, STOP], tokens[count, ANY], tokens[count, ALL] = row
    hashes[count] = value
    return count + np.uint64(1)


@kernel
def split(table: Flags, codes: Codes) -> tuple[TokenRows, Hashes]:
    """A row and a hash for each token of a text."""
    most = len(codes) // 2 + 2
    chunks, chunk_hashes = np.empty((most, 4), np.int32), np.empty(most, np.uint64)
    tokens, hashes = np.empty((len(codes), 4), np.int32), np.empty(len(codes), np.uint64)
    cuts, count = np.zeros(len(codes) + 1, np.bool_), np.uint64(0)
    for chunk in range(_list_chunks(table, codes, chunks, chunk_hashes)):
        at, stop = np.int64(chunks[chunk, START]), np.int64(chunks[chunk, STOP])
        if chunks[chunk, ALL] & LETTER or stop - at == 1:  # Most chunks are plain words.
            for column in range(4):
                tokens[count, column] = chunks[chunk, column]
            hashes[count], count = chunk_hashes[chunk], count + np.uint64(1)
            continue
        # Most others are a plain word and one mark, which need only the rule for suffixes.
        end, value, some, every = _leading_letters(table, codes, at, stop)
        if end == stop - 1 and _suffix_length(table, codes, at, stop) == 1:
            flags = flags_at(table, codes, end)
            count = _add_token(tokens, hashes, count, (at, end, some, every), value)
            count = _add_token(tokens, hashes, count, (end, stop, flags, flags), codes[np.uint64(end)] * BASE)
            continue
        _mark_cuts(table, codes, at, stop, cuts)
        cuts[stop] = True
        while at < stop:
            start, value, some, every = at, np.uint64(0), 0, 0xFFFF
            while at == start or not cuts[np.uint64(at)]:
                flags = flags_at(table, codes, at)
                value, some, every = (value + codes[np.uint64(at)]) * BASE, some | flags, every & flags
                at += 1
            count = _add_token(tokens, hashes, count, (start, at, some, every), value)
    return tokens[: np.int64(count)], hashes[: np.int64(count)]
