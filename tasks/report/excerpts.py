"""The few records that a person is shown: their text, masked as in the run, and their differences."""

import difflib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...infra.errors import InputError
from ...infra.formats.json import codec as json_codec
from ...infra.formats.lookup import record_at
from ...infra.formats.tables import values as columns
from ...infra.shards import SpanResult
from ...infra.sizes import MB
from ...infra.storage.arrays import groups
from ..read.sources import Readers, Source
from ..records.texts import Text, TextFields, find_fields
from ..scan.corpus import Corpus, Fate
from ..step import Step, redacted

_LONGEST_READ = 4 * MB
_LONGEST_TEXT = 100_000
_SHOWN = 400
# A source that this run had no need to unpack is streamed for a record, up to this many bytes for all.
_ALLOWANCE = 64 * MB
_COMPARED_WORDS = 1000
_CONTEXT = 70
_SHOWN_OF_PAIR = 1000
_WORD = re.compile(r"[A-Za-z0-9\u00c0-\u052f]{1,40}\s*|\S\s*|\s+")


def text_to_show(record: dict[str, Any], fields: TextFields | Sequence[str], steps: Sequence[Step]) -> str:
    """`fields` may be the user's own choice. The record is changed."""
    try:
        fields = fields if isinstance(fields, TextFields) else find_fields("", [record], fields)
    except InputError:
        return redacted(steps, json_codec.encode(record))
    # String by string, as the scan does it, so that exactly the same is masked.
    fields.rewrite(record, lambda text: redacted(steps, text))
    found = fields.extract(record)
    return found.body if isinstance(found, Text) else redacted(steps, json_codec.encode(record))


class Excerpts:
    def __init__(
        self,
        corpus: Corpus,
        copies: Sequence[SpanResult],
        steps: Sequence[Step],
        progress: Callable[[int], None],
    ) -> None:
        self._corpus, self._steps, self._progress = corpus, steps, progress
        self._readers, self._allowance = Readers(copies), _ALLOWANCE
        unpacked = {piece.span.extent.key for piece in copies}
        self.at_hand = np.array([s.format.direct or s.key in unpacked for s in corpus.sources], bool)

    def of(self, records: np.ndarray) -> dict[int, dict[str, Any]]:
        """Each record's place, its text or None, and for one that the scan let go, its cause."""
        if not len(records := np.unique(records)):
            return {}
        corpus, rows = self._corpus, self._corpus.records.take(records)
        shown = corpus.identify(records, rows).to_pylist()
        for entry, characters in zip(shown, rows["characters"].tolist(), strict=True):
            entry.update(id=redacted(self._steps, entry["id"][:_LONGEST_TEXT]), text=None, length=characters)
        lost = np.flatnonzero(rows["fate"] != Fate.ALIVE)
        for n, note in zip(lost.tolist(), corpus.notes(records[lost], rows[lost]), strict=True):
            cause = {"step": note.get("step", "rejected"), "reason": note.get("kind", note["reason"])}
            shown[n].update(
                cause=cause, reason=note["reason"], score=note.get("score"), text=note.get("excerpt")
            )
        small = np.maximum(rows["stop"] - rows["start"], rows["characters"]) <= _LONGEST_READ
        wanted = np.flatnonzero(small & (rows["fate"] != Fate.REJECTED))
        for n, part in groups(corpus.source_of(records[wanted])):
            source, places = corpus.sources[n], wanted[part]
            read = self._read(source, records[places], rows[places]) if self.at_hand[n] else None
            for place in places.tolist():
                if record := next(read, None) if read else self._stream(source, shown[place]["record"]):
                    text = text_to_show(record, source.fields or (), self._steps)
                    shown[place]["text"] = text[:_LONGEST_TEXT]
                self._progress(0)
        return dict(zip(records.tolist(), shown, strict=True))

    def _read(self, source: Source, records: np.ndarray, rows: np.ndarray) -> Iterator[dict[str, Any]]:
        for chunk in self._corpus.fetch(self._readers.open(source), records, rows, MB):
            if isinstance(chunk, bytes):
                yield from map(json_codec.decode, chunk.split(b"\n")[:-1])
            else:
                yield from columns.rows(chunk)

    def _stream(self, source: Source, number: int) -> dict[str, Any] | None:
        if source.size > self._allowance:
            return None
        self._allowance -= source.size
        return record_at(source.file, source.options, number)


def shortened(entry: dict[str, Any]) -> dict[str, Any]:
    text = entry["text"] and entry["text"].strip()
    return entry | {"id": entry["id"][:200], "text": text and text[:_SHOWN] + "…" * (len(text) > _SHOWN)}


def differences(first: str | None, second: str | None) -> list[tuple[str, str]] | None:
    """Runs of two texts side by side, from their first difference on. Long equal runs lose their middles."""
    if first is None or second is None:
        return None
    # Comparing takes quadratic time, so it is spent where the texts start to differ.
    skipped = max(0, len(os.path.commonprefix([first, second])) - 2 * _CONTEXT)  # noqa: RUF071
    a, b = (_WORD.findall(text, skipped, skipped + 20 * _COMPARED_WORDS) for text in (first, second))
    more = (
        max(len(a), len(b)) > _COMPARED_WORDS or max(len(first), len(second)) > skipped + 20 * _COMPARED_WORDS
    )
    a, b = a[:_COMPARED_WORDS], b[:_COMPARED_WORDS]
    changes = difflib.SequenceMatcher(None, [w.strip() for w in a], [w.strip() for w in b]).get_opcodes()
    if more and len(changes) > 1 and changes[-1][0] != "equal":
        changes.pop()  # only the two cuts differ
    head = _ends(first[:skipped], 0) if skipped else ""
    runs, size = [(head, head)], len(head)
    for kind, a_start, a_stop, b_start, b_stop in changes:
        if size > _SHOWN_OF_PAIR:
            more = True
            break
        left, right = "".join(a[a_start:a_stop]), "".join(b[b_start:b_stop])
        runs.append((_ends(left, _CONTEXT), _ends(left if kind == "equal" else right, _CONTEXT)))
        size += max(map(len, runs[-1])) + 10 * max(side.count("\n") for side in runs[-1])
    return runs + [(" […]", " […]")] * more


def _ends(text: str, tail: int) -> str:
    if len(text) <= _CONTEXT + tail + 20:
        return text
    start, end = text[:_CONTEXT], text[len(text) - tail :]
    return f"{start.rpartition(' ')[0] or start} […] {end.partition(' ')[2] or end}"
