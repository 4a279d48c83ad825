"""C4's line filter. Memory: a copy of the page, and the tokens of one line."""

import numpy as np

from ..numba_internals import borrowing, helper, kernel
from .char_flags import (
    DIGIT,
    PUNCTUATION,
    SPACE,
    TERMINAL,
    Codes,
    Flags,
    ends_sentence,
    flags_at,
    line_end,
    stripped,
)
from .splitting import ALL, START, STOP, split

LOREM_IPSUM, JAVASCRIPT, POLICY, CURLY_BRACKET, CITATIONS, UNPUNCTUATED = (1 << bit for bit in range(6))

_PHRASES = {
    "lorem ipsum": LOREM_IPSUM,
    "javascript": JAVASCRIPT,
    **dict.fromkeys(["terms of use", "privacy policy", "cookie policy"], POLICY),
    **dict.fromkeys(["uses cookies", "use of cookies", "use cookies"], POLICY),
}
# The last sixteen characters read are kept as two numbers, so a phrase is found by two comparisons.
_TAILS = np.array([int.from_bytes(phrase[-8:].encode()) for phrase in _PHRASES], np.uint64)
_HEADS = np.array([int.from_bytes(phrase[:-8].encode()) for phrase in _PHRASES], np.uint64)
_MASKS = np.array([(1 << 8 * (len(phrase) - 8)) - 1 for phrase in _PHRASES], np.uint64)
_FLAGS = np.array(list(_PHRASES.values()))
_LAST_TWO = np.isin(np.arange(1 << 16), _TAILS & np.uint64(0xFFFF))
# Every phrase must contain one of these rare sequences, because a line without any is not searched.
_HINTS = np.array([list(hint) for hint in (b"psu", b"vas", b"f u", b"icy", b"oki")], np.uint32)
_EDIT, _NEEDED = (np.array(list(map(ord, mark)), np.uint32) for mark in ("[edit]", "[citation needed]"))
_DOT, _OPEN, _CLOSE, _CURLY = map(ord, ".[]{")
_PART = 256  # Sentences are counted in parts of a line that have about this many characters.
_ENDINGS = tuple(map(ord, "\"'"))


@helper
def _citation_length(table: Flags, codes: Codes, at: int, stop: int) -> int:
    """The length of the citation mark, such as `[12]` or `[edit]`, that starts at `at`, or 0."""
    end = at + 1
    while end < stop and flags_at(table, codes, end) & DIGIT:
        end += 1
    if end < stop and codes[end] == _CLOSE:
        return end + 1 - at
    for mark in (_EDIT, _NEEDED):
        end = at + len(mark)
        if end <= stop and codes[end - 1] == _CLOSE and (codes[at:end] == mark).all():
            return len(mark)
    return 0


@borrowing
def _has_fitting_words(table: Flags, line: Codes, least_words: int, longest_word: int) -> bool:
    """Whether the line has enough space-separated words, and none that is too long."""
    words = run = 0
    for at in range(len(line)):
        run = (run + 1) * (flags_at(table, line, at) & SPACE == 0)
        words += run == 1
        if run > longest_word:
            return False
        if words >= least_words and len(line) - at + run <= longest_word:
            break  # The rest is too short to hold a word that is too long.
    return words >= least_words


@borrowing
def _may_break_a_rule(line: Codes) -> bool:
    """Whether the line has a curly bracket or a hint of a phrase. Unlike the search, this runs on vectors."""
    found = False
    for at in range(len(line)):
        found |= line[at] == np.uint32(_CURLY)
    for at in range(len(line) - 2):
        a, b, c = np.uint32(line[at] | 32), np.uint32(line[at + 1] | 32), np.uint32(line[at + 2] | 32)
        for n in range(len(_HINTS)):
            found |= (a == _HINTS[n, 0]) & (b == _HINTS[n, 1]) & (c == _HINTS[n, 2])
    return found


@borrowing
def _phrases_and_brackets(line: Codes) -> int:
    """The flags of the phrases that the line has in any case, and CURLY_BRACKET if it has one."""
    found, head, tail, eight = 0, np.uint64(0), np.uint64(0), np.uint64(8)
    for code in line:
        found |= CURLY_BRACKET * (code == _CURLY)
        lowered = min(code, 255) | 32 * (65 <= code <= 90)
        head, tail = head << eight | tail >> np.uint64(56), tail << eight | np.uint64(lowered)
        if _LAST_TWO[tail & np.uint64(0xFFFF)]:
            for n in range(len(_TAILS)):
                if tail == _TAILS[n] and head & _MASKS[n] == _HEADS[n]:
                    found |= _FLAGS[n]
    return found


@borrowing
def _broken_rules(table: Flags, line: Codes) -> int:
    """The flags of all rules that the line breaks, whether or not they are turned on."""
    found = _phrases_and_brackets(line) if _may_break_a_rule(line) else 0
    last = len(line) - 1
    ended = last >= 0 and (ends_sentence(table, line, 0, len(line)) or line[last] in _ENDINGS)
    if not ended or (last > 1 and line[last] == line[last - 1] == line[last - 2] == _DOT):
        found |= UNPUNCTUATED
    return found


@helper
def _count_sentences(table: Flags, line: Codes, enough: int) -> int:
    """Counts a line's sentences, in parts that end at spaces, so that it can stop once it has `enough`."""
    sentences, ended, start = 0, False, 0
    while start < len(line) and sentences < enough:
        stop = min(start + _PART, len(line))
        while stop < len(line) and not flags_at(table, line, stop) & SPACE:
            stop += 1
        tokens, _ = split(table, line[start:stop])
        sentences, start = max(sentences, min(len(tokens), 1)), stop
        for at in range(len(tokens)):
            if tokens[at, ALL] & TERMINAL and tokens[at, STOP] - tokens[at, START] == 1:
                ended = True
            elif ended and not tokens[at, ALL] & PUNCTUATION:
                sentences, ended = sentences + 1, False
    return sentences


@kernel
def keep_lines(
    table: Flags, codes: Codes, rules: int, least_words: int, longest_word: int, enough: int
) -> tuple[Codes, bool, int, int]:
    """Filters the lines of a page.

    Returns the kept lines, whether they differ from the page, their sentences (counted up to `enough`), and
    any rule that drops the page.
    """
    kept, size, sentences, after = np.empty(len(codes) + 1, np.uint32), 0, 0, 0
    while after < len(codes):
        at = after
        stop, after = line_end(table, codes, at)
        at, stop = stripped(table, codes, at, stop)
        if not _has_fitting_words(table, codes[at:stop], least_words, longest_word):
            continue
        end, has_bracket = size, False
        for n in range(stop - at):
            kept[np.uint64(size + n)] = codes[np.uint64(at + n)]
            has_bracket |= codes[np.uint64(at + n)] == _OPEN
        if not has_bracket:  # Otherwise the loop below copies the line again, without its citations.
            at, end = stop, size + stop - at
        while at < stop:
            skip = _citation_length(table, codes, at, stop) if codes[at] == _OPEN and rules & CITATIONS else 0
            kept[end] = codes[at]
            at, end = at + max(skip, 1), end + (skip == 0)
        found = _broken_rules(table, kept[size:end]) & rules
        if found & UNPUNCTUATED:
            continue
        if found & LOREM_IPSUM or (found & CURLY_BRACKET and not found & JAVASCRIPT):
            return kept[:0], True, sentences, LOREM_IPSUM if found & LOREM_IPSUM else CURLY_BRACKET
        if not found:
            if sentences < enough:
                sentences += _count_sentences(table, kept[size:end], enough - sentences)
            kept[end], size = 10, end + 1
    start, stop = stripped(table, kept, 0, size)
    is_changed = stop - start != len(codes)
    for at in range(0 if is_changed else len(codes)):  # A line may have ended with another kind of break.
        is_changed |= kept[at] != codes[at]
    return kept[start:stop], is_changed, sentences, 0
