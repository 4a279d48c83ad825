"""One interface to both generations of `tokenizers`, with no padding, no truncation and one thread."""

import array
import contextlib
import itertools
import os
import re
from typing import Any

import numpy as np

_SURROGATE = re.compile("[\ud800-\udfff]")
# When texts have more ids than this, copying them as an array is quicker than as a list.
_WORTH_AN_ARRAY = 48
_NO_IDS = np.empty(0, np.int32)


def without_surrogates(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


class Adapter:
    """A tokenizer of `tokenizers` 0.x or 1.x, built from the text of its tokenizer.json."""

    def __init__(self, definition: str) -> None:
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        import tokenizers

        library: Any = tokenizers
        tokenizer = library.Tokenizer.from_str(definition)
        self._compiled = hasattr(tokenizer, "compile")
        if self._compiled:
            library.set_max_threads(1)
            tokenizer.padding = tokenizer.truncation = None
            tokenizer = tokenizer.compile()
        else:
            tokenizer.no_padding()
            tokenizer.no_truncation()
        self._tokenizer = tokenizer

    def encode_batch(
        self, texts: list[str], before: np.ndarray, after: np.ndarray, markup: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ids of all texts in one array, and how many each text has.

        Each text's ids stand between `before` and `after`, and the array has the dtype of `after`.
        Only with `markup` does a text that spells a special token get that token's id.
        """
        try:
            encodings = self._encode(texts, markup)
        except (TypeError, UnicodeError):  # Lone surrogates are too rare to search every text for.
            encodings = self._encode(list(map(without_surrogates, texts)), markup)
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings)) + len(before) + len(after)
        total = int(lengths.sum())
        if self._compiled and total > _WORTH_AN_ARRAY * len(texts):
            arrays = [part for one in encodings for part in (before, np.from_dlpack(one.ids_dlpack), after)]
            return np.concatenate(arrays, dtype=after.dtype, casting="unsafe"), lengths
        ids, opening, closing = array.array("I"), before.tolist(), after.tolist()
        for one in encodings:
            ids.fromlist(opening + one.ids + closing)
        return np.asarray(ids).astype(after.dtype), lengths

    def encode(self, text: str, markup: bool = False) -> np.ndarray:
        return self.encode_batch([text], _NO_IDS, _NO_IDS, markup)[0]

    def id_of(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)

    def token_of(self, id: int) -> str | None:
        return self._tokenizer.id_to_token(id)

    def surroundings(self) -> tuple[list[int], list[int]]:
        """The ids that the tokenizer adds before a text, and after it."""
        added = self._tokenizer.encode("").ids
        if not added:
            return [], []
        # Encode a probe to see where the text goes. Several are tried, as a model may not know the first.
        for probe in itertools.chain("a", filter(None, map(self._tokenizer.id_to_token, range(1000)))):
            with contextlib.suppress(Exception):
                bare = self._tokenizer.encode(probe, add_special_tokens=False).ids
                whole = self._tokenizer.encode(probe).ids
                places = [n for n in range(len(added) + 1) if added[:n] + bare + added[n:] == whole]
                if len(places) == 1:
                    return added[: places[0]], added[places[0] :]
        raise ValueError("its post-processor does more than add tokens around a text")

    def _encode(self, texts: list[str], markup: bool) -> list[Any]:
        if self._compiled:
            return self._tokenizer.encode_batch(
                texts, add_special_tokens=False, encode_special_tokens=not markup
            )
        self._tokenizer.encode_special_tokens = not markup
        return self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
