"""Turns texts into unit vectors with sentence-transformers. Only workers import this."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

from ...models.batches import GPU_BATCH_TOKENS, batch_tokens, padded_batches
from ...models.finding import Model
from ...models.loading import loading
from .search import unit_rows
from .windows import TokenPlaces, windows_of

# Attention is quadratic in a window's width, so models with a long context get no wider ones.
_WIDEST_WINDOW = 512
# This stands in for a tokenizer that cannot say where its tokens are.
_ROUGH_TOKEN = re.compile(r"[!-~]{1,4}|\S")


class Encoder:
    def __init__(self, model: Model, device: str) -> None:
        self._device = device
        self._model = _load(model, device)
        self.width = len(self._model.encode("a", show_progress_bar=False))
        self._static = self._model.max_seq_length == float("inf")
        tokenizer: Any = getattr(self._model, "tokenizer", None)
        backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
        self._tokenizer = backend if isinstance(backend, Tokenizer) else None
        self._unknown = _unknown_id(backend) if self._tokenizer else None
        prompt = self._model.prompts.get(self._model.default_prompt_name or "") or ""
        added = len(self._tokenize(prompt).places) + 2  # A model puts a marker at each end.
        self._window = max(1, int(min(self._model.max_seq_length or _WIDEST_WINDOW, _WIDEST_WINDOW)) - added)

    def encode(
        self, texts: Sequence[str], most_windows: int, share: float, progress: Callable[[int], None]
    ) -> np.ndarray:
        """A row for each text: the mean of its windows, weighted by length, or zeros if it has none.

        `share` is the part of a full batch to take at once.
        """
        all_windows = [
            (window, n)
            for n, text in enumerate(texts)
            for window in windows_of(text, self._tokenize, self._window, most_windows)
        ]
        sums = np.zeros((len(texts), self.width), np.float32)
        # A static model has no activations, only the id of each token.
        tokens = GPU_BATCH_TOKENS // 4 if self._static else batch_tokens(self._device, self.width)
        for batch in padded_batches([window.tokens + 2 for window, _ in all_windows], int(tokens * share)):
            windows, owners = zip(*(all_windows[n] for n in batch), strict=True)
            vectors = self._model.encode(
                [window.text for window in windows], batch_size=len(batch), show_progress_bar=False
            )
            weights = np.array([window.tokens for window in windows], np.float32)
            np.add.at(sums, list(owners), unit_rows(np.asarray(vectors)) * weights[:, None])
            progress(0)
        return unit_rows(sums)

    def _tokenize(self, text: str) -> TokenPlaces:
        if not self._tokenizer:
            return TokenPlaces([found.span() for found in _ROUGH_TOKEN.finditer(text)])
        # The model turns these on again whenever it tokenizes.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        places = encoding.offsets
        lost = (b - a for id, (a, b) in zip(encoding.ids, places, strict=True) if id == self._unknown)
        return TokenPlaces(places, sum(lost))


encoder_of = functools.lru_cache(maxsize=1)(Encoder)  # A worker loads the model once, for all its tasks.


def _load(model: Model, device: str) -> SentenceTransformer:
    transformers.logging.disable_progress_bar()
    name, revision = model.location()
    with loading("semantic", "sentence-transformers", model.name):
        loaded = SentenceTransformer(name, revision=revision, device="cpu")
    # Every device uses float32, so that vectors from a GPU and from a CPU can share a cache.
    return loaded.to(device, torch.float32)


def _unknown_id(tokenizer: Tokenizer) -> int | None:
    if token := getattr(tokenizer.model, "unk_token", None):
        return tokenizer.token_to_id(token)
    # A Unigram model gives the id only in its JSON form. It comes before the vocabulary, so no token matches.
    found = re.search(r'"unk_id":\s*(\d+)', tokenizer.to_str())
    return int(found[1]) if found else None
