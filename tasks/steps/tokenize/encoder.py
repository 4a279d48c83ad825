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
from .alignment import Aligner
from .answers import Range
from .chats import ChatRenderer, ChatText
from .counts import TokenCounts
from .documents import Document, Joined
from .plain import plain_answers, plain_form
from .spec import TokenizerSpec
from .special import SpecialTokens

_NONE = np.empty(0, np.int64)


class Encoder:
    """Encodes the documents of a worker. It holds the built tokenizer and the chat templates."""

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
                f"tokenize.tokenizer: the library and the tokenizer.json of {spec.entry.name} disagree on "
                "the ids of its added tokens. Load it with `tokenizers` and save it again."
            )
        self._before = np.array([id for id in before if id != self._eos], spec.entry.dtype)
        self._after = np.array([*(id for id in after if id != self._eos), self._eos], spec.entry.dtype)
        self._control = spec.control
        self._special = SpecialTokens(spec.special_tokens)
        self._chats = ChatRenderer(spec) if spec.templates else None
        self._packed = spec.packed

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
        done = 0
        for n in sorted({*chats, *marked, *long}):
            if done < n:
                yield self._encode_batch(list(texts[done:n]))
            done = n + 1
            if n in chats:
                pieces = self._chat_ids(chats[n], counts)
            else:
                pieces = self._text_ids(texts[n], n in marked, counts)
            length = 0
            for ids in pieces:
                length += len(ids)
                yield ids, _NONE
            yield _NONE, np.array([length])
        if done < len(texts):
            yield self._encode_batch(list(texts[done:]))

    def encode_with_masks(
        self, documents: Sequence[Document], counts: TokenCounts
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """As `encode`, and with a byte for each id that is 1 where the loss applies."""
        for are_chats, group in itertools.groupby(documents, lambda one: isinstance(one, Example)):
            batch: list[Any] = list(group)
            if not are_chats:
                counts.unmasked_records += len(batch)
                for ids, lengths in self.encode(batch, counts):
                    yield ids, lengths, np.zeros(len(ids), np.uint8)
                continue
            for chat in batch:
                ids, mask = self._chat_with_mask(chat, counts)
                counts.add_chat_mask(None if mask is None else int(np.count_nonzero(mask)))
                yield ids, np.array([len(ids)]), np.zeros(len(ids), np.uint8) if mask is None else mask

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
        # Some text gave the EOS id, which may only stand at the end of a document.
        open_ended = [self._without_eos(one[:-1]) for one in np.split(ids, np.cumsum(lengths)[:-1])]
        ids = np.concatenate([part for one in open_ended for part in (one, self._after[-1:])])
        return ids, np.array([len(one) + 1 for one in open_ended])

    def _chat_ids(self, chat: Example, counts: TokenCounts) -> Iterator[np.ndarray]:
        if self._chats and (rendered := self._chats.render(chat, counts)):
            for text in self._open_ended(rendered):
                yield from self._pieces(text, True, counts)
            yield self._after[-1:]
        else:
            yield from self._text_ids(*self._plain_text(chat, counts), counts)

    def _open_ended(self, rendered: ChatText) -> list[str]:
        """The pieces of a rendered chat, without any EOS that the template wrote at its end."""
        return [*rendered.pieces[:-1], self._without_final_eos(rendered.pieces[-1])]

    def _plain_text(self, chat: Example, counts: TokenCounts) -> tuple[str, bool]:
        """The plain form of a chat, and whether it has special tokens that are meant as such."""
        counts.refused_chats += bool(self._chats)
        counts.add_plain_example(chat)
        spelled = bool(self._special.spelled_in([text := plain_form(chat)]))
        counts.spelled_special_tokens += spelled and not self._control
        return text, spelled and self._control

    def _chat_with_mask(self, chat: Example, counts: TokenCounts) -> tuple[np.ndarray, np.ndarray | None]:
        """The chat's ids, and its mask if that can be established. It takes about 20 bytes a token."""
        if self._chats and (rendered := self._chats.render(chat, counts)):
            texts = self._open_ended(rendered)
            parts = [np.concatenate([_NONE, *self._pieces(text, True, counts)]) for text in texts]
            return np.concatenate([*parts, self._after[-1:]]), self._rendered_mask(rendered, texts, parts)
        text, markup = self._plain_text(chat, counts)
        ids = np.concatenate(list(self._text_ids(text, markup, counts)))
        if self._chats:  # A model that is used with its template should not learn another form.
            return ids, None
        ranges, own = plain_answers(chat), ids[len(self._before) : -len(self._after)]
        mask = self._mask(self._without_final_eos(text) if markup else text, ranges, own, markup)
        if mask is None:
            return ids, None
        mask = np.pad(mask, (len(self._before), len(self._after)))
        mask[-1] = bool(ranges) and ranges[-1][1] == len(text)
        return ids, mask

    def _rendered_mask(
        self, rendered: ChatText, texts: list[str], parts: list[np.ndarray]
    ) -> np.ndarray | None:
        if rendered.answers is None:
            return None
        masks = []
        for text, ranges, ids in zip(texts, rendered.answers, parts, strict=True):
            if (mask := self._mask(text, ranges, ids, markup=True)) is None:
                return None
            masks.append(mask)
        # If the template wrote the final EOS, it stood right after the last text.
        has_eos = any(start <= len(texts[-1]) < stop for start, stop in rendered.answers[-1])
        return np.concatenate([*masks, np.array([has_eos or rendered.needs_eos], np.uint8)])

    def _mask(self, text: str, ranges: list[Range], ids: np.ndarray, markup: bool) -> np.ndarray | None:
        def encode(part: str) -> np.ndarray:
            ids = self._adapter.encode(part, markup)
            return ids if markup else self._without_eos(ids)

        inside = [(start, min(stop, len(text))) for start, stop in ranges if start < len(text)]
        return self._aligner.mask(text, inside, ids, encode)

    @functools.cached_property
    def _aligner(self) -> Aligner:
        return Aligner(zlib.decompress(self._packed), self._adapter.token_of, self._entry.vocab_size)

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
