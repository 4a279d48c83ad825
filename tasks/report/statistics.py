"""The `report` stage, which gathers the numbers and examples in report.html.

It takes over the totals and the quotations of the last run, if that run's records are still the first ones,
and then reads the metadata of only the new records. It holds a fixed number of rows at a time, its files
have a bounded size, and only the records that are newly shown are read.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from ...infra import storage
from ...infra.shards import Extent, Job, SpanResult, Stage, cache_key
from ...infra.storage import checksums
from ..read.sources import Readers
from ..scan.corpus import Corpus
from ..scan.decisions import NO_TWIN
from ..scan.prefixes import prefix_keys
from ..scan.results import RECORD
from ..step import RunContext, Step
from ..takedown.matching import Takedowns
from .allowance import Allowance
from .comparing import Runs, differences
from .cutoffs import Cutoffs, choose_cutoffs
from .cuts import CutExample, choose_examples
from .edits import has_edits_to_show
from .excerpts import Excerpt, ExcerptReader, has_rewritten_texts
from .totals import Candidate, Cause, Totals

FILE = "statistics.json"

_STAGE = "report"
_VERSION = 3  # Raise this when the stage's files change their form or meaning.
_CARRIED_FILE = "carried.json"
_CAUSES = 40
_PAIRS = 5
_MOST_COPIED = 8

Stored = TypeVar("Stored")


class Pair(msgspec.Struct):
    score: float
    twin: Excerpt
    removed: Excerpt
    runs: Runs


class Loss(NamedTuple):
    removed: Excerpt
    twin: Excerpt | None


class Statistics(msgspec.Struct):
    lengths: dict[str, list[int]]  # Histograms of the "kept" and the "removed" records.
    scores: dict[str, list[int]]  # A histogram for each step that removes near duplicates.
    weakest: dict[str, list[Pair]]  # The least similar pairs of each of those steps.
    passed_over: dict[str, float]  # For a step whose weakest pairs cost too much to read, its lowest score.
    causes: list[tuple[int, list[Loss]]]  # A count and examples for each of the commonest reasons.
    other_causes: int  # The number of records lost for rarer reasons.
    most_copied: list[tuple[int, bool, Excerpt]]  # With False, the count is only a lower bound.
    cutoffs: dict[str, Cutoffs] = {}  # For each step that gives every record a score.
    cuts: list[CutExample] = []
    edits: dict[str, tuple[int, list[Excerpt]]] = {}  # By step, how many kept records it changed, and some.


class _Carried(msgspec.Struct):
    """What one run leaves for the next. The quotations are by the index of their record."""

    totals: Totals = msgspec.field(default_factory=Totals)
    excerpts: dict[int, Excerpt] = {}
    pairs: dict[int, Pair] = {}
    cuts: list[CutExample] = []
    rewritten: bool = False


def load(result: SpanResult[Any], name: str, kind: type[Stored]) -> Stored | None:
    """One of the stage's files, or None if it is damaged. The cache does not verify files on every run."""
    content = storage.read_bytes(result.uri(name))
    if not checksums.matches(result.files[name].checksum, [content]):
        return None
    return msgspec.convert(json.loads(content), kind, str_keys=True)


def editors(corpus: Corpus, steps: Sequence[Step]) -> dict[str, int]:
    """The steps that have edits to show, each with its bit in `Record.changed_by`."""
    return {
        step.name: 1 << n
        for n, step in enumerate(steps)  # Record steps come first, so their places are those in the scan.
        if has_edits_to_show(step, corpus.step_counts[step.name].tally)
    }


def _store(job: Job, name: str, value: object) -> None:
    with job.create(name) as sink:  # msgspec's own JSON refuses lone surrogates.
        sink.write(json.dumps(msgspec.to_builtins(value)).encode())


@dataclass(frozen=True)
class ReportTask:
    corpus: Corpus
    steps: Sequence[Step]
    unpacked: Sequence[SpanResult[Any]]  # The seekable copies of compressed sources that this run made.
    earlier: SpanResult[int] | None = None  # The stage's result for the first records.
    takedowns: Takedowns | None = None

    def stage(self, context: RunContext) -> Stage[int]:
        """Its value is the number of records that it covers."""
        records = len(self.corpus)
        keys = prefix_keys(self.corpus, [records, *context.stored(_STAGE, int)])
        taken_down = [self.takedowns.key] if self.takedowns else []

        def covering(count: int, task: ReportTask) -> Stage[int]:
            size = (count - (task.earlier.value if task.earlier else 0)) * RECORD.itemsize
            extent = Extent(cache_key(_STAGE, _VERSION, keys[count], *taken_down), "all records", 1, size)
            return Stage(_STAGE, [extent], task, int, keep_after_publish=count == records)

        for count in sorted(keys.keys() - {records}, reverse=True):
            for earlier in context.cached(covering(count, self)):
                return covering(records, replace(self, earlier=earlier))
        return covering(records, self)

    def __call__(self, job: Job) -> list[int]:
        carried = (self.earlier and load(self.earlier, _CARRIED_FILE, _Carried)) or _Carried()
        _store(job, FILE, self.gather(job, carried))
        _store(job, _CARRIED_FILE, carried)
        return [len(self.corpus)]

    def gather(self, job: Job, carried: _Carried | None = None) -> Statistics:
        """The statistics of all records. What is `carried` from the last run is updated in place."""
        carried = carried or _Carried()
        if has_rewritten_texts(self.corpus) and not carried.rewritten:
            # Fewer texts may be shown from now on, so the old quotations are dropped.
            carried.excerpts, carried.rewritten = {}, True
        job = replace(job, inputs=self.unpacked)
        allowance = Allowance(self.corpus, carried.totals.records, Readers.of(job))
        by_similarity = {step.name for step in self.steps if step.finds_duplicates == "similar"}
        carried.cuts = choose_examples(carried.cuts, self.corpus, carried.totals.records, self.steps)
        carried.totals.catch_up(
            self.corpus, job, by_similarity, editors(self.corpus, self.steps), allowance.cost_class
        )
        selection = _Selection(self.corpus, carried, allowance)
        return selection.quote(ExcerptReader(self.corpus, job, self.steps, selection.edited, self.takedowns))


class _Selection:
    """Chooses what the page shows, and which of those records must and may be read."""

    def __init__(self, corpus: Corpus, carried: _Carried, allowance: Allowance) -> None:
        self._carried, self._allowance, self._totals = carried, allowance, carried.totals
        self._reasons = {decisions.step: decisions.reason for decisions in corpus.decisions}
        self._scores = {
            decisions.step: decisions.scores for decisions in corpus.decisions if decisions.scores
        }
        self._needed: dict[int, bool] = {}  # The records to look up, and whether to read their text.
        self._pairs = {step: self._choose_pairs(self._totals.weakest[step]) for step in self._similar_steps()}
        self._copied = self._totals.copies.commonest(_MOST_COPIED)
        # A corpus step is its own reason. The scan's reasons are in the notes of the examples.
        causes: list[tuple[str | None, Cause]] = [
            (None, cause) for cause in self._totals.scan_causes.values()
        ]
        causes += [
            (step, self._totals.step_causes[step])
            for step in self._reasons
            if step in self._totals.step_causes
        ]
        self._causes = sorted(causes, key=lambda cause: -cause[1].count)[:_CAUSES]
        examples = (example.record for _, cause in self._causes for example in cause.examples)
        twins = (one.twin for step, cause in self._causes for one in cause.examples if _has_twin(step, one))
        self.edited = sorted({one.record for cause in self._totals.edited.values() for one in cause.examples})
        # These are the records that are quoted on their own, rather than aligned with another in a pair.
        self._singles = [*(twin for twin, _, _ in self._copied), *examples, *twins, *self.edited]
        for record in self._singles:
            held = carried.excerpts.get(record)
            if held is None or (record in self.edited and held.changes is None):
                self._needed[record] = allowance.grant([record])

    def quote(self, reader: ExcerptReader) -> Statistics:
        """Read the records. Of the carried quotations, only those that are shown stay."""
        carried, totals = self._carried, self._totals
        records = np.array(sorted(self._needed), np.int64)
        found = reader.read(records, np.array([self._needed[record] for record in records.tolist()], bool))
        excerpts = {
            record: _best(carried.excerpts.get(record), found.get(record), record in self.edited)
            for record in self._singles
        }
        pairs = {
            pair.record: carried.pairs.get(pair.record) or _pair(pair, found)
            for chosen in self._pairs.values()
            for pair in chosen
        }
        # What was not read is not carried, since a later run may be able to read it.
        carried.excerpts = {
            record: excerpt for record, excerpt in excerpts.items() if excerpt.text is not None
        }
        carried.pairs = {record: pair for record, pair in pairs.items() if pair.runs}
        return Statistics(
            lengths=totals.lengths,
            scores={step: totals.scores[step] for step in self._pairs},
            weakest={step: [pairs[pair.record] for pair in chosen] for step, chosen in self._pairs.items()},
            passed_over={
                step: totals.weakest[step][0].score
                for step, chosen in self._pairs.items()
                if chosen != totals.weakest[step][:_PAIRS]
            },
            causes=[
                (cause.count, [self._loss(step, one, excerpts) for one in cause.examples])
                for step, cause in self._causes
            ],
            other_causes=totals.lost - sum(cause.count for _, cause in self._causes),
            cuts=carried.cuts,
            edits={
                step: (cause.count, [excerpts[one.record] for one in cause.examples])
                for step, cause in totals.edited.items()
            },
            most_copied=[(copies, exact, excerpts[twin]) for twin, copies, exact in self._copied],
            cutoffs={
                step: choose_cutoffs(
                    scores.field, bins, scores.cutoff, totals.step_causes.get(step, Cause()).count
                )
                for step, scores in self._scores.items()
                if (bins := totals.score_bins.get(step))
            },
        )

    def _similar_steps(self) -> list[str]:
        """The steps that have removed near duplicates, in the order in which they run."""
        return [step for step in self._reasons if step in self._totals.weakest]

    def _choose_pairs(self, weakest: Sequence[Candidate]) -> list[Candidate]:
        """The least similar pairs that can be quoted. If they are too few, others are named without text."""
        chosen: list[Candidate] = []
        for pair in weakest:
            if len(chosen) == _PAIRS:
                break
            if pair.record in self._carried.pairs:
                chosen.append(pair)
            elif self._allowance.grant([pair.record, pair.twin]):
                chosen.append(pair)
                self._needed |= {pair.record: True, pair.twin: True}
        for pair in [pair for pair in weakest if pair not in chosen][: _PAIRS - len(chosen)]:
            chosen.append(pair)
            for record in (pair.record, pair.twin):
                self._needed[record] = self._allowance.grant([record])
        return sorted(chosen)

    def _loss(self, step: str | None, candidate: Candidate, excerpts: dict[int, Excerpt]) -> Loss:
        excerpt = excerpts[candidate.record]
        if step is not None:
            score = None if math.isnan(candidate.score) else candidate.score
            excerpt = msgspec.structs.replace(excerpt, step=step, reason=self._reasons[step], score=score)
        return Loss(excerpt, excerpts[candidate.twin] if _has_twin(step, candidate) else None)


def _has_twin(step: str | None, candidate: Candidate) -> bool:
    """`step` is None for a record that the scan removed."""
    return step is not None and candidate.twin != NO_TWIN


def _best(held: Excerpt | None, read: Excerpt | None, with_changes: bool) -> Excerpt:
    """Of an earlier run's excerpt and this run's, one of which exists, the one that shows more."""
    excerpt = read.shortened() if read and (held is None or read.text is not None) else held
    assert excerpt is not None
    return excerpt if with_changes else msgspec.structs.replace(excerpt, changes=None)


def _pair(candidate: Candidate, excerpts: dict[int, Excerpt]) -> Pair:
    twin, removed = excerpts[candidate.twin], excerpts[candidate.record]
    runs = differences(twin.text, removed.text)
    return Pair(candidate.score, _best(None, twin, False), _best(None, removed, False), runs)
