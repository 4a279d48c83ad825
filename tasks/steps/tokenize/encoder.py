"""Turns each document into ids: the tokenizer's opening ids, the text, its closing ids, and one EOS."""

import functools
import itertools
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from ....infra.errors import InputError
from . import cutting
from .adapter import Adapter
from .documents import Chat
from .spec import TokenizerSpec
from .templates import ChatTemplate

_NONE = np.empty(0, np.int64)


@dataclass
class TokenCounts:
    tokens: int = 0
    forced_cuts: int = 0
    refused_chats: int = 0

    def __add__(self, other: "TokenCounts") -> "TokenCounts":
        return TokenCounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))


class Encoder:
    def __init__(self, spec: TokenizerSpec) -> None:
        self._entry, self._eos = spec.entry, spec.entry.eos_id
        try:
            self._adapter = Adapter(zlib.decompress(spec.packed).decode())
            before, after = self._adapter.surroundings()
        except MemoryError:
            raise
        except Exception as error:  # The library raises a bare Exception.
            raise InputError(f"tokenize.tokenizer: {spec.entry.name} cannot be used: {error}") from None
        if self._adapter.id_of(spec.entry.eos) != self._eos:
            raise InputError(
                f"tokenize.tokenizer: the library numbers the added tokens of {spec.entry.name} otherwise "
                "than its tokenizer.json does. Load it with `tokenizers` and save it again."
            )
        self._before = np.array([id for id in before if id != self._eos], spec.entry.dtype)
        self._after = np.array([*(id for id in after if id != self._eos), self._eos], spec.entry.dtype)
        self._template = ChatTemplate(spec) if spec.templates else None

    def encode(
        self, documents: Sequence[str | Chat], counts: TokenCounts
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield arrays of ids, each with the lengths of the documents that end in it."""
        given: Sequence[Any] = documents
        if not self._template and Chat in set(map(type, given)):
            given = [document.plain() if isinstance(document, Chat) else document for document in given]
        # Chats and long texts are encoded one at a time, and the short texts between them in batches.
        apart = [n for n, text in enumerate(given) if type(text) is not str or len(text) > cutting.PIECE]
        for last, following in itertools.pairwise([-1, *apart, len(given)]):
            if texts := list(given[last + 1 : following]):
                yield self._encode_batch(texts)
            if following < len(given):
                length = 0
                for ids in self._ids_of(given[following], counts):
                    length += len(ids)
                    yield ids, _NONE
                yield _NONE, np.array([length])

    def _encode_batch(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        ids, lengths = self._adapter.encode_batch(texts, self._before, self._after)
        if np.count_nonzero(ids == self._eos) == len(texts):
            return ids, lengths
        open_ended = [self._without_eos(one[:-1]) for one in np.split(ids, np.cumsum(lengths)[:-1])]
        ids = np.concatenate([part for one in open_ended for part in (one, self._after[-1:])])
        return ids, np.array([len(one) + 1 for one in open_ended])

    def _ids_of(self, document: str | Chat, counts: TokenCounts) -> Iterator[np.ndarray]:
        if isinstance(document, Chat):
            if self._template and (texts := self._template.render(document)) is not None:
                for text in texts:
                    yield from self._pieces(text, True, counts)
                yield self._after[-1:]
                return
            counts.refused_chats += 1
            document = document.plain()
        yield self._before
        yield from map(self._without_eos, self._pieces(document, False, counts))
        yield self._after

    def _pieces(self, text: str, markup: bool, counts: TokenCounts) -> Iterator[np.ndarray]:
        encode = functools.partial(self._adapter.encode, markup=markup)
        for ids, forced in cutting.encode_in_pieces(text, encode):
            counts.forced_cuts += forced
            yield ids

    def _without_eos(self, ids: np.ndarray) -> np.ndarray:
        """Spell out each EOS by its characters. Unigram models give its id for plain text that spells it."""
        inner = ids == self._eos
        if not inner.any():
            return ids
        spelled = self._eos_as_text
        ids = np.repeat(ids, np.where(inner, len(spelled), 1))
        ids[ids == self._eos] = np.tile(spelled, int(inner.sum()))
        return ids

    @functools.cached_property
    def _eos_as_text(self) -> np.ndarray:
        ids: list[int] = []
        for character in self._entry.eos:
            id = self._adapter.id_of(character)
            ids += self._adapter.encode(character).tolist() if id is None else [id]
        if not ids or self._eos in ids:
            raise InputError(
                f"tokenize.eos: ordinary text gives the token {self._entry.eos!r} too, so it cannot mark the "
                "end of a document. Choose a special token."
            )
        return np.array(ids, np.int32)


encoder_for = functools.lru_cache(maxsize=1)(Encoder)  # A worker builds it only once.
