"""Documents to sequences: the tokenizer's own opening and closing ids once each, and one EOS at the end."""

import functools
import itertools
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ...infra.errors import InputError
from . import cutting
from .adapter import Adapter
from .documents import Chat
from .spec import TokenizerSpec
from .templates import ChatTemplate

_NONE = np.empty(0, np.int64)


class Encoder:
    def __init__(self, spec: TokenizerSpec) -> None:
        self._entry, self._eos = spec.entry, spec.entry.eos_id
        try:
            self._adapter = Adapter(zlib.decompress(spec.packed).decode())
            before, after = self._adapter.surroundings()
        except MemoryError:
            raise
        except Exception as error:  # the library raises a bare Exception
            raise InputError(f"tokenize.tokenizer: {spec.entry.name} cannot be used: {error}") from None
        if self._adapter.id_of(spec.entry.eos) != self._eos:
            raise InputError(
                f"tokenize.tokenizer: the library numbers the added tokens of {spec.entry.name} otherwise "
                "than its tokenizer.json does. Load it with `tokenizers` and save it again."
            )
        self._before = np.array([id for id in before if id != self._eos], np.int32)
        self._after = np.array([*(id for id in after if id != self._eos), self._eos], np.int32)
        self._template = ChatTemplate(spec) if spec.templates else None

    def encode(
        self, documents: Sequence[str | Chat], counts: Counter[str]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Runs of ids, each with the lengths of the sequences that end in it. Trouble goes in `counts`."""
        if not self._template:
            documents = [
                document.plain() if isinstance(document, Chat) else document for document in documents
            ]
        for short, alike in itertools.groupby(
            documents, lambda d: type(d) is str and len(d) <= cutting.PIECE
        ):
            if short:
                yield self._batch(list(alike))  # type: ignore[arg-type]
                continue
            for document in alike:
                length = 0
                for ids in self._runs(document, counts):
                    length += len(ids)
                    yield ids, _NONE
                yield _NONE, np.array([length])

    def _batch(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        ids, lengths = self._adapter.encode_batch(texts)
        stops = np.cumsum(lengths)
        if len(inner := np.flatnonzero(ids == self._eos)):
            np.add.at(lengths, np.searchsorted(stops, inner, "right"), len(self._eos_as_text) - 1)
            ids, stops = self._without_eos(ids), np.cumsum(lengths)
        before, after = len(self._before), len(self._after)
        places = np.column_stack([stops - lengths] * before + [stops] * after).ravel()
        added = np.tile(np.concatenate([self._before, self._after]), len(texts))
        # Where one text's end is the next one's start, the order of the added ids must hold.
        places += np.arange(len(places))
        sequences, is_text = np.empty(len(ids) + len(added), np.int32), np.ones(len(ids) + len(added), bool)
        is_text[places] = False
        sequences[places], sequences[is_text] = added, ids
        return sequences, lengths + before + after

    def _runs(self, document: str | Chat, counts: Counter[str]) -> Iterator[np.ndarray]:
        if isinstance(document, Chat):
            if self._template and (texts := self._template.render(document)) is not None:
                for text in texts:
                    yield from self._pieces(text, True, counts)
                yield self._after[-1:]
                return
            counts["refused_chats"] += 1
            document = document.plain()
        yield self._before
        yield from map(self._without_eos, self._pieces(document, False, counts))
        yield self._after

    def _pieces(self, text: str, markup: bool, counts: Counter[str]) -> Iterator[np.ndarray]:
        for ids, forced in cutting.encode_in_pieces(
            text, functools.partial(self._adapter.encode, markup=markup)
        ):
            counts["forced_cuts"] += forced
            yield ids

    def _without_eos(self, ids: np.ndarray) -> np.ndarray:
        """A model that has EOS in its own vocabulary, as Unigram ones do, finds it in plain text too."""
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


encoder_for = functools.lru_cache(maxsize=1)(Encoder)  # a worker builds it once
