"""Finds the special tokens that a record's own text spells out, and keeps them from becoming their ids."""

import itertools
import os
import re
from collections.abc import Sequence

from .adapter import without_surrogates

# This is put inside a spelled token and the rendered chat is later split there, so that the token is read as
# plain text. It cannot occur otherwise, since surrogates are replaced first.
BREAK = "\udfff"
_ESCAPED_BREAK = "\\udfff"


class SpecialTokens:
    """A tokenizer's special tokens, prepared for searching texts."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self._tokens = sorted(token for token in tokens if len(token) > 1)
        # Looking for one character is many times quicker than a pattern, and most texts have no `<`.
        groups = [list(group) for _, group in itertools.groupby(self._tokens, key=lambda token: token[0])]
        self._by_first_character = [
            (group[0][0], re.compile("|".join(map(re.escape, group)))) for group in groups
        ]
        # A plain search for the prefix that a group shares, such as `<|`, also beats the pattern.
        self._starts = [os.path.commonprefix(group) for group in groups]  # noqa: RUF071

    def __contains__(self, token: str) -> bool:
        return token in self._tokens

    def spelled_in(self, texts: Sequence[str]) -> set[int]:
        """The positions of the texts that spell a special token."""
        return {
            n
            for (first, pattern), start in zip(self._by_first_character, self._starts, strict=True)
            for n, text in enumerate(texts)
            if first in text and start in text and pattern.search(text)
        }

    def with_breaks(self, text: str) -> str:
        text = without_surrogates(text)
        for first, pattern in self._by_first_character:
            if first in text:
                text = pattern.sub(lambda found: found[0][0] + BREAK + found[0][1:], text)
        return text

    def split_at_breaks(self, rendered: str) -> list[str]:
        """A template that prints a list or an object as Python does has escaped the breaks inside it."""
        for first, _ in self._by_first_character:
            rendered = rendered.replace(first + _ESCAPED_BREAK, first + BREAK)
        return rendered.split(BREAK)
