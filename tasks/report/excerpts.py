"""Reading the few records that are shown to the user, masked as in the run."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import msgspec
import numpy as np

from ...infra.output import takedowns
from ...infra.shards import Job
from ...infra.sizes import MB
from ...infra.storage.arrays import groups
from ..read.sources import Readers, Source
from ..scan.corpus import Corpus
from ..scan.decisions import NO_TWIN
from ..scan.fetching import parse
from ..scan.results import Fate
from ..step import REWRITTEN, Step, redacted
from ..takedown.matching import Takedowns
from .edits import Changes, find_changes
from .shown_text import text_to_show

_MAX_RECORD_BYTES = 4 * MB
_MAX_TEXT_CHARS = 100_000
_EXCERPT_CHARS = 400
_WITHHELD = "(Not shown, because of a takedown.)"


class Excerpt(msgspec.Struct):
    id: str
    source: str
    record: int
    text: str | None = None  # None if the record was not read.
    step: str = ""  # The step that removed it in the scan, or "rejected".
    reason: str = ""
    detail: str = ""  # What the reason says about this record in particular.
    score: float | None = None
    brief: str | None = None  # What `shortened` makes the text, if that is not simply its start.
    changes: Changes | None = None  # Set only for an example of an edit.

    def shortened(self) -> "Excerpt":
        text = self.text and self.text.strip()
        if text and len(text) > _EXCERPT_CHARS:
            text = f"{text[:_EXCERPT_CHARS]}…"
        return msgspec.structs.replace(self, id=self.id[:200], text=self.brief or text, brief=None)


def has_rewritten_texts(corpus: Corpus) -> bool:
    return any(REWRITTEN in counts.tally for counts in corpus.step_counts.values())


class ExcerptReader:
    def __init__(
        self,
        corpus: Corpus,
        job: Job,
        steps: Sequence[Step],
        edited: Collection[int] = (),
        taken_down: Takedowns | None = None,
    ) -> None:
        """The excerpts of the records that are named as `edited` come with their changes."""
        # Duplicates are shown as they were compared, before any corpus step cut lines out of them.
        self._corpus, self._decisions = corpus.as_scanned(), corpus.decisions
        self._job, self._steps, self._edited, self._taken_down = job, steps, edited, taken_down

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
        shown = with_text & self._can_quote(records, rows)
        if self._taken_down:
            for n, number in enumerate(records.tolist()):
                if excerpts[n].step == takedowns.STEP or self._follows_takedown(number):
                    shown[n], excerpts[n].text = False, _WITHHELD
        wanted = np.flatnonzero(shown)
        for source, part in groups(corpus.source_of(records[wanted])):
            places = wanted[part]
            fetched = (record for batch in corpus.read(self._job, records[places]) for record in batch)
            finals: dict[int, str] = {}
            for place, record in zip(places.tolist(), fetched, strict=True):
                taken_down = self._taken_down
                if taken_down and taken_down.forbids_showing(record.fields, record.text_fields, self._steps):
                    excerpts[place].text = _WITHHELD
                    continue
                text, excerpt = text_to_show(record.fields, record.text_fields, self._steps), excerpts[place]
                excerpt.text, excerpt.brief = str(text)[:_MAX_TEXT_CHARS], text.shortened(_EXCERPT_CHARS)
                if record.index in self._edited:
                    finals[place] = str(text)
                self._job.progress(0)
            if finals:
                changes = self._changes(corpus.sources[source], rows[list(finals)], finals.values())
                for place, found in zip(finals, changes, strict=True):
                    excerpts[place].changes = found
        return dict(zip(records.tolist(), excerpts, strict=True))

    def _can_quote(self, records: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For each record, whether its text can be read safely and may be shown, takedowns aside."""
        corpus, is_kept = self._corpus, rows["fate"] == Fate.KEPT
        is_small = np.maximum(rows["stop"] - rows["start"], rows["characters"]) <= _MAX_RECORD_BYTES
        allowed = is_small & (rows["fate"] != Fate.REJECTED)
        allowed &= records >= corpus.first_input  # Nothing of a reference is published, not even here.
        allowed &= is_kept | ~corpus.must_stay(records)  # Of an archived source, only kept records remain.
        # A page that gave the scan no text may never have been parsed, and could crash the parser now.
        is_raw = [bool(corpus.sources[n].raw) for n in corpus.source_of(records).tolist()]
        allowed &= ~np.array(is_raw) | (rows["characters"] > 0)
        if has_rewritten_texts(corpus):
            allowed &= is_kept  # The others have no stored edits, and would show what a function scrubbed.
        return allowed

    def _follows_takedown(self, record: int) -> bool:
        """Whether a record or its twin was taken down after the scan."""
        for decisions in self._decisions:
            for twin in decisions.removals(record, record + 1)["twin"].tolist():
                return decisions.step == takedowns.STEP or (twin != NO_TWIN and self._follows_takedown(twin))
        return False

    def _changes(self, source: Source, rows: np.ndarray, finals: Iterable[str]) -> Iterator[Changes]:
        """Read records of one source again, without their edits."""
        is_rewritten = has_rewritten_texts(self._corpus)
        with source.unchanged():
            reader = Readers.of(self._job).open(source)
            chunks = reader.fetch(rows["start"], rows["stop"], self._job.batch_bytes)
            originals = (fields for chunk in chunks for fields in parse(chunk, None))
            for original, final in zip(originals, finals, strict=True):
                yield find_changes(original, source.text_fields(original), final, self._steps, is_rewritten)
                self._job.progress(0)
