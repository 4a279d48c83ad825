"""Turns each document into ids: the tokenizer's opening ids, the text, its closing ids, and one EOS."""

import functools
import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ....infra.errors import InputError
from ...records.example import Example
from . import cutting
from .adapter import Adapter
from .chats import ChatRenderer
from .counts import TokenCounts
from .documents import Document, Joined
from .plain import plain_form
from .spec import TokenizerSpec
from .special import SpecialTokens

_NONE = np.empty(0, np.int64)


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
        self._control = spec.control
        self._special = SpecialTokens(spec.special_tokens)
        self._chats = ChatRenderer(spec) if spec.templates else None

    def encode(
        self, documents: Sequence[Document], counts: TokenCounts
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield arrays of ids, each with the lengths of the documents that end in it."""
        texts: Sequence[Any] = documents
        chats: dict[int, Example] = {}
        if set(map(type, documents)) != {str}:
            texts, chats = self._texts_and_chats(documents, counts)
        spelled = self._special.spelled_in(texts)
        marked = spelled if self._control else set()
        counts.spelled_special_tokens += len(spelled - marked)
        # Chats, texts with markers and long texts are encoded one at a time, and the others in batches.
        long = (n for n, text in enumerate(texts) if len(text) > cutting.PIECE)
        for last, following in itertools.pairwise([-1, *sorted({*chats, *marked, *long}), len(texts)]):
            if batch := list(texts[last + 1 : following]):
                yield self._encode_batch(batch)
            if following == len(texts):
                break
            if following in chats:
                pieces = self._chat_ids(chats[following], counts)
            else:
                pieces = self._text_ids(texts[following], following in marked, counts)
            length = 0
            for ids in pieces:
                length += len(ids)
                yield ids, _NONE
            yield _NONE, np.array([length])

    def _texts_and_chats(
        self, documents: Sequence[Document], counts: TokenCounts
    ) -> tuple[list[str], dict[int, Example]]:
        """The text of each document, and by position the chats for the template, whose texts are empty."""
        texts, chats = [], {}
        for n, document in enumerate(documents):
            if isinstance(document, str):
                texts.append(document)
            elif isinstance(document, Joined):
                counts.add_plain_example(document.example)
                counts.joined_examples += document.is_exchange
                texts.append(document.text)
            elif self._chats:
                chats[n] = document
                texts.append("")
            else:
                counts.add_plain_example(document)
                texts.append(plain_form(document))
        return texts, chats

    def _encode_batch(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        ids, lengths = self._adapter.encode_batch(texts, self._before, self._after)
        if np.count_nonzero(ids == self._eos) == len(texts):
            return ids, lengths
        open_ended = [self._without_eos(one[:-1]) for one in np.split(ids, np.cumsum(lengths)[:-1])]
        ids = np.concatenate([part for one in open_ended for part in (one, self._after[-1:])])
        return ids, np.array([len(one) + 1 for one in open_ended])

    def _chat_ids(self, chat: Example, counts: TokenCounts) -> Iterator[np.ndarray]:
        if self._chats and (texts := self._chats.render(chat, counts)) is not None:
            for text in [*texts[:-1], self._without_final_eos(texts[-1])]:
                yield from self._pieces(text, True, counts)
            yield self._after[-1:]
            return
        counts.refused_chats += 1
        counts.add_plain_example(chat)
        spelled = bool(self._special.spelled_in([text := plain_form(chat)]))
        counts.spelled_special_tokens += spelled and not self._control
        yield from self._text_ids(text, spelled and self._control, counts)

    def _text_ids(self, text: str, markup: bool, counts: TokenCounts) -> Iterator[np.ndarray]:
        if markup:
            pieces = self._pieces(self._without_final_eos(text), True, counts)
            first = next(pieces, _NONE)
            if not np.array_equal(first[: len(self._before)], self._before):  # It may bring its own BOS.
                yield self._before
            yield first
            yield from pieces
        else:
            yield self._before
            yield from map(self._without_eos, self._pieces(text, False, counts))
        yield self._after

    def _without_final_eos(self, text: str) -> str:
        """A chat whose last turn ends with EOS, and perhaps a line break, needs no second one."""
        stripped = text.rstrip()
        return stripped.removesuffix(self._entry.eos) if stripped.endswith(self._entry.eos) else text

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
