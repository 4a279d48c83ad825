"""Turns ranges of characters into a mask of tokens. As in transformers, a token counts if it overlaps one.

`tokenizers` 1.x gives no offsets, so places are measured in the bytes that the vocabulary spells. However a
text is split into tokens, their spellings add up to the same length. So encoding the text up to a place says
how far into the ids that place is, whatever the tokenizer normalizes, and even in the middle of a token.
"""

import itertools
import re
from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from . import cutting

_BYTE = re.compile("<0x[0-9A-F]{2}>")
# Each stretch is encoded after this many characters, so that it is not taken for the start of a text.
_CONTEXT = 48


class _Affixes(msgspec.Struct):
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None


class _File(msgspec.Struct):
    model: _Affixes


class Aligner:
    """Makes masks for one tokenizer, from the width of each token's spelling."""

    def __init__(self, definition: bytes, token_of: Callable[[int], str | None], vocab_size: int) -> None:
        model = msgspec.json.decode(definition, type=_File).model
        prefix, suffix = model.continuing_subword_prefix or "", model.end_of_word_suffix or ""

        def width(id: int) -> int:
            token = token_of(id) or ""
            if _BYTE.fullmatch(token):
                return 1
            return len((token.removeprefix(prefix).removesuffix(suffix) or token).encode())

        self._widths = np.fromiter(map(width, range(vocab_size)), np.int32, vocab_size)

    def mask(
        self, text: str, ranges: Sequence[tuple[int, int]], ids: np.ndarray, encode: cutting.Encode
    ) -> np.ndarray | None:
        """One byte for each of the text's ids. None if the lengths do not add up."""
        mask = np.zeros(len(ids), np.uint8)
        if not (ranges and len(ids)):
            return mask
        places = sorted({*itertools.chain(*ranges), *range(0, len(text), cutting.PIECE), len(text)})
        measured = {0: 0}  # For each place in the text, the width of the tokens' spellings up to it.
        for last, place in itertools.pairwise(places):
            context = max(0, last - _CONTEXT)
            longer, shorter = (self._widths[encode(text[context:stop])].sum() for stop in (place, last))
            measured[place] = measured[last] + int(longer - shorter)
        ends = np.cumsum(self._widths[ids], dtype=np.int64)
        if ends[-1] != measured[len(text)]:
            return None
        for start, stop in ranges:
            if measured[stop]:
                first = ends.searchsorted(measured[start], "right")
                mask[first : ends.searchsorted(measured[stop]) + 1] = 1
        return mask
