"""Aligning two texts, to show where they differ."""

import difflib
import itertools
import os
import re

Runs = list[tuple[str, str]]  # Stretches of the first text, each with its counterpart in the second.

_COMPARED_WORDS = 1000
_CONTEXT_CHARS = 70
_DIFF_CHARS = 1000
_LONGEST_WORD = 80  # With the white space after it.
_WORD = re.compile(r"[A-Za-z0-9\u00c0-\u052f]{1,40}\s*|\S\s*|\s+")
_GAP = "[…] "


def differences(first: str | None, second: str | None, with_spacing: bool = False) -> Runs:
    """Align two texts word by word, from near their first difference. Long runs lose their middle.

    Each side keeps its own spaces and line breaks. They count as differences only `with_spacing`.
    """
    if first is None or second is None:
        return []
    # Comparing takes quadratic time, so only a window is compared, where the texts start to differ.
    start = max(0, len(os.path.commonprefix([first, second])) - 2 * _CONTEXT_CHARS)  # noqa: RUF071
    start = first.rfind(" ", max(0, start - 40), start) + 1 or start
    stop = start + 20 * _COMPARED_WORDS
    a, b = (_words(text[start:stop]) for text in (first, second))
    truncated = max(len(a), len(b)) > _COMPARED_WORDS or max(len(first), len(second)) > stop
    a, b = a[:_COMPARED_WORDS], b[:_COMPARED_WORDS]
    keys = (a, b) if with_spacing else ([word.strip() for word in a], [word.strip() for word in b])
    changes = difflib.SequenceMatcher(None, *keys).get_opcodes()
    if truncated and len(changes) > 1 and changes[-1][0] != "equal":
        changes.pop()  # This difference comes only from where the window cut each text.
    head = first[:start]
    if len(head) > _CONTEXT_CHARS + 20:
        words = _words(head[: 2 * _CONTEXT_CHARS])
        head = f"{''.join(words[: _fitting(words)])}{_GAP}"
    runs, size = [(head, head)], len(head)
    for kind, a_start, a_stop, b_start, b_stop in changes:
        if size > _DIFF_CHARS:
            truncated = True
            break
        left, right = a[a_start:a_stop], b[b_start:b_stop]
        runs.append((_joined(left, left), _joined(right, left if kind == "equal" else right)))
        size += max(map(len, runs[-1])) + 10 * max(side.count("\n") for side in runs[-1])
    return [*runs, (" […]", " […]")] if truncated else runs


def has_same_words(left: str, right: str) -> bool:
    return [word.strip() for word in _words(left.strip())] == [word.strip() for word in _words(right.strip())]


def _words(text: str) -> list[str]:
    return [word[:_LONGEST_WORD] for word in _WORD.findall(text)]


def _fitting(words: list[str]) -> int:
    """How many of the first words fit into the context that is shown around a difference."""
    return sum(length <= _CONTEXT_CHARS for length in itertools.accumulate(map(len, words)))


def _joined(words: list[str], model: list[str]) -> str:
    """Join the words, with a gap in the middle if they are many.

    Their lengths are taken from `model`, so that both sides of an equal run lose the same words.
    """
    if sum(map(len, model)) <= 2 * _CONTEXT_CHARS + 20:
        return "".join(words)
    return "".join([*words[: _fitting(model)], _GAP, *words[len(words) - _fitting(model[::-1]) :]])
