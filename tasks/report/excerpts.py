"""Reading the few records that are shown to the user, masked as in the run, and comparing two texts."""

import difflib
import os
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from ...infra.errors import InputError
from ...infra.formats.json import codec as json_codec
from ...infra.formats.registry import PAGE_FIELD
from ...infra.shards import Job
from ...infra.sizes import MB
from ...infra.storage.arrays import groups
from ..records.fields import value_at
from ..records.texts import Text, TextFields, find_fields
from ..records.values import decoded
from ..scan.corpus import Corpus
from ..scan.results import Fate
from ..step import REWRITTEN, RecordStep, Step, converter, redacted, wants_examples

_MAX_RECORD_BYTES = 4 * MB
_MAX_TEXT_CHARS = 100_000
_EXCERPT_CHARS = 400
_COMPARED_WORDS = 1000
_CONTEXT_CHARS = 70
_DIFF_CHARS = 1000
_WORD = re.compile(r"[A-Za-z0-9\u00c0-\u052f]{1,40}\s*|\S\s*|\s+")


class Excerpt(msgspec.Struct):
    id: str
    source: str
    record: int
    text: str | None = None  # None if the record was not read
    step: str = ""  # the step that removed it in the scan, or "rejected"
    reason: str = ""
    detail: str = ""  # what the reason says about this record in particular
    score: float | None = None

    def shortened(self) -> "Excerpt":
        text = self.text and self.text.strip()
        if text and len(text) > _EXCERPT_CHARS:
            text = f"{text[:_EXCERPT_CHARS]}…"
        return msgspec.structs.replace(self, id=self.id[:200], text=text)


def text_to_show(record: dict[str, Any], fields: TextFields | Sequence[str], steps: Sequence[Step]) -> str:
    """Return the record's masked text, changing it in place. `fields` may be names that the user gave."""
    if (step := converter(steps)) and (raw := _raw_value(record, fields, step)) is not None:
        return redacted(steps, step.raw_to_text(raw))
    try:
        if not isinstance(fields, TextFields):
            fields = find_fields("", [record], fields, wants_examples(steps))
    except InputError:
        return redacted(steps, json_codec.encode(record))
    # Mask each string separately, as the scan does, so that exactly the same text is masked.
    fields.rewrite(record, lambda text: redacted(steps, text))
    found = fields.extract(record)
    return found.body if isinstance(found, Text) else redacted(steps, json_codec.encode(record))


def _raw_value(record: dict[str, Any], fields: TextFields | Sequence[str], step: RecordStep) -> str | None:
    """What the step has yet to turn into text, such as HTML, in which masking would miss an address."""
    if not (raw := step.raw_input()):
        return None
    names = [fields.raw] if isinstance(fields, TextFields) else [raw.field, PAGE_FIELD]
    values = (decoded(value_at(record, name)) for name in names if name)
    return next((value for value in values if isinstance(value, str)), None)


def has_rewritten_texts(corpus: Corpus) -> bool:
    return any(REWRITTEN in counts.tally for counts in corpus.step_counts.values())


class ExcerptReader:
    def __init__(self, corpus: Corpus, job: Job, steps: Sequence[Step]) -> None:
        self._corpus, self._job, self._steps = corpus, job, steps

    def read(self, records: np.ndarray, with_text: np.ndarray) -> dict[int, Excerpt]:
        """Return an excerpt for each of these ascending records, keyed by its index in the corpus."""
        if not len(records):
            return {}
        corpus, rows = self._corpus, self._corpus.rows.take(records)
        excerpts = [
            Excerpt(redacted(self._steps, row["id"][:_MAX_TEXT_CHARS]), row["source"], row["record"])
            for row in corpus.identify(records, rows).to_pylist()
        ]
        lost = np.flatnonzero(rows["fate"] != Fate.KEPT)
        for n, note in zip(lost.tolist(), corpus.notes(records[lost], rows[lost]), strict=True):
            excerpt = excerpts[n]
            excerpt.step, excerpt.reason = note.get("step", "rejected"), note.get("kind", note["reason"])
            excerpt.detail = note["reason"].removeprefix(excerpt.reason)[:500]
            excerpt.score, excerpt.text = note.get("score"), note.get("excerpt")
        small = np.maximum(rows["stop"] - rows["start"], rows["characters"]) <= _MAX_RECORD_BYTES
        shown = with_text & small & (rows["fate"] != Fate.REJECTED)
        # A page that gave the scan no text has a length of 0. It may never have met the parser, and kill it.
        is_raw = [bool(corpus.sources[n].raw) for n in corpus.source_of(records).tolist()]
        shown &= ~np.array(is_raw) | (rows["characters"] > 0)
        if has_rewritten_texts(corpus):
            shown &= rows["fate"] == Fate.KEPT  # Edits are applied only to records that the scan kept.
        wanted = np.flatnonzero(shown)
        for _, part in groups(corpus.source_of(records[wanted])):
            places = wanted[part]
            fetched = (record for batch in corpus.read(self._job, records[places]) for record in batch)
            for place, record in zip(places.tolist(), fetched, strict=True):
                text = text_to_show(record.fields, record.text_fields, self._steps)
                excerpts[place].text = text[:_MAX_TEXT_CHARS]
                self._job.progress(0)
        return dict(zip(records.tolist(), excerpts, strict=True))


def differences(first: str | None, second: str | None) -> list[tuple[str, str]]:
    """Align two texts as pairs of equal or differing runs, starting near their first difference."""
    if first is None or second is None:
        return []
    # Comparing takes quadratic time, so only a window is compared, where the texts start to differ.
    start = max(0, len(os.path.commonprefix([first, second])) - 2 * _CONTEXT_CHARS)  # noqa: RUF071
    stop = start + 20 * _COMPARED_WORDS
    a, b = (_WORD.findall(text, start, stop) for text in (first, second))
    truncated = max(len(a), len(b)) > _COMPARED_WORDS or max(len(first), len(second)) > stop
    a, b = a[:_COMPARED_WORDS], b[:_COMPARED_WORDS]
    changes = difflib.SequenceMatcher(None, [w.strip() for w in a], [w.strip() for w in b]).get_opcodes()
    if truncated and len(changes) > 1 and changes[-1][0] != "equal":
        changes.pop()  # this difference comes only from where the window cut each text
    head = _elide_middle(first[:start], tail=0)
    runs, size = [(head, head)], len(head)
    for kind, a_start, a_stop, b_start, b_stop in changes:
        if size > _DIFF_CHARS:
            truncated = True
            break
        left, right = "".join(a[a_start:a_stop]), "".join(b[b_start:b_stop])
        runs.append((_elide_middle(left), _elide_middle(left if kind == "equal" else right)))
        size += max(map(len, runs[-1])) + 10 * max(side.count("\n") for side in runs[-1])
    return [*runs, (" […]", " […]")] if truncated else runs


def _elide_middle(text: str, tail: int = _CONTEXT_CHARS) -> str:
    if len(text) <= _CONTEXT_CHARS + tail + 20:
        return text
    start, end = text[:_CONTEXT_CHARS], text[len(text) - tail :]
    return f"{start.rpartition(' ')[0] or start} […] {end.partition(' ')[2] or end}"
