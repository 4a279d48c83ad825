"""Ruling out, in one compiled pass, the patterns that a text cannot match. Most texts can match none."""

import functools

import numpy as np

from ...kernels.text.shapes import (
    AT_SIGN,
    BACKSLASH,
    DOTTED_NUMBERS,
    HEX_GROUP,
    MARKER,
    NAMED_RUN,
    RULE,
    URL,
    outlines,
    shapes_in,
)
from .patterns import NAMES_OF_SECRETS

# These begin the keys in patterns.py that may be shorter than a long run.
_MARKERS = np.array([list(b"xox"), list(b"eyJ")], np.uint8)
_NAMES = outlines(NAMES_OF_SECRETS)


def possible_kinds(text: str) -> list[str]:
    """The kinds of data that the text may contain. The patterns of the others need not be tried."""
    return _kinds_with(shapes_in(np.frombuffer(text.encode(errors="replace"), np.uint8), _MARKERS, _NAMES))


@functools.cache
def _kinds_with(shapes: int) -> list[str]:
    possible = {
        "secret": shapes & (NAMED_RUN | MARKER | RULE) or (shapes & URL and shapes & AT_SIGN),
        "email": shapes & AT_SIGN,
        "ip": shapes & (DOTTED_NUMBERS | HEX_GROUP),
    }
    # An escape may stand for any character, so a backslash rules nothing out.
    return [kind for kind, is_possible in possible.items() if is_possible or shapes & BACKSLASH]
