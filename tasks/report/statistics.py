"""The `report` stage, which gathers the numbers and examples in report.html.

It takes over the totals and the quotations of the last run, if that run's records are still the first ones,
and passes over the metadata of the other records only. It holds a fixed number of rows at a time, its files
have a bounded size, and only the records that are newly shown are read.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import msgspec
import numpy as np

from ...infra import storage
from ...infra.shards import Extent, Job, SpanResult, Stage, cache_key
from ..read.sources import Readers
from ..scan.corpus import Corpus
from ..scan.prefixes import prefix_keys
from ..scan.results import RECORD
from ..step import RunContext, Step
from .allowance import Allowance
from .cutoffs import Cutoffs, choose_cutoffs
from .cuts import CutExample, choose_examples
from .excerpts import Excerpt, ExcerptReader, differences, has_rewritten_texts
from .totals import Candidate, Cause, Totals

FILE = "statistics.json"

_STAGE = "report"
_VERSION = 2  # Raise this when the stage's files change their form or meaning.
_CARRIED_FILE = "carried.json"
_CAUSES = 40
_PAIRS = 5
_MOST_COPIED = 8

Stored = TypeVar("Stored")


class Pair(msgspec.Struct):
    score: float
    twin: Excerpt
    removed: Excerpt
    runs: list[tuple[str, str]]  # See `differences`.


class Statistics(msgspec.Struct):
    lengths: dict[str, list[int]]  # Histograms of the "kept" and the "removed" records.
    scores: dict[str, list[int]]  # A histogram for each step that removes near duplicates.
    weakest: dict[str, list[Pair]]  # The least similar pairs of each of those steps.
    passed_over: dict[str, float]  # For a step whose weakest pairs cost too much to read, its lowest score.
    causes: list[tuple[int, list[Excerpt]]]  # A count and examples for each of the commonest reasons.
    other_causes: int  # The number of records lost for rarer reasons.
    most_copied: list[tuple[int, bool, Excerpt]]  # With False, the count is only a lower bound.
    cutoffs: dict[str, Cutoffs] = {}  # For each step that gives every record a score.
    cuts: list[CutExample] = []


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
    if f"sha256:{hashlib.sha256(content).hexdigest()}" != result.files[name].checksum:
        return None
    return msgspec.convert(json.loads(content), kind, str_keys=True)


def _store(job: Job, name: str, value: object) -> None:
    with job.create(name) as sink:  # msgspec's own JSON refuses lone surrogates.
        sink.write(json.dumps(msgspec.to_builtins(value)).encode())


@dataclass(frozen=True)
class ReportTask:
    corpus: Corpus
    steps: Sequence[Step]
    unpacked: Sequence[SpanResult[Any]]  # The seekable copies of compressed sources that this run made.
    earlier: SpanResult[int] | None = None  # The stage's result for the first records.

    def stage(self, context: RunContext) -> Stage[int]:
        """Its value is the number of records that it covers."""
        records = len(self.corpus)
        keys = prefix_keys(self.corpus, [records, *context.stored(_STAGE, int)])

        def covering(count: int, task: ReportTask) -> Stage[int]:
            size = (count - (task.earlier.value if task.earlier else 0)) * RECORD.itemsize
            extent = Extent(cache_key(_STAGE, _VERSION, keys[count]), "all records", 1, size)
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
        """This brings `carried` up to date."""
        carried = carried or _Carried()
        if (
            has_rewritten_texts(self.corpus) and not carried.rewritten
        ):  # Fewer texts may be shown from now on.
            carried.excerpts, carried.rewritten = {}, True
        job = replace(job, inputs=self.unpacked)
        allowance = Allowance(self.corpus, carried.totals.records, Readers.of(job))
        by_similarity = {step.name for step in self.steps if step.finds_duplicates == "similar"}
        carried.cuts = choose_examples(carried.cuts, self.corpus, carried.totals.records, self.steps)
        carried.totals.catch_up(self.corpus, job, by_similarity, allowance.cost_class)
        # Duplicates are shown as they were compared, before any corpus step cut lines out of them.
        reader = ExcerptReader(self.corpus.as_scanned(), job, self.steps)
        return _Selection(self.corpus, carried, allowance).quote(reader)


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
        self._singles = [*(twin for twin, _, _ in self._copied), *examples]
        for record in self._singles:
            if record not in carried.excerpts:
                self._needed[record] = allowance.grant([record])

    def quote(self, reader: ExcerptReader) -> Statistics:
        """Read the records. Of the carried quotations, only those that are shown stay."""
        carried, totals = self._carried, self._totals
        records = np.array(sorted(self._needed), np.int64)
        found = reader.read(records, np.array([self._needed[record] for record in records.tolist()], bool))
        excerpts = {
            record: carried.excerpts.get(record) or found[record].shortened() for record in self._singles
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
                (cause.count, [self._example(step, one, excerpts[one.record]) for one in cause.examples])
                for step, cause in self._causes
            ],
            other_causes=totals.lost - sum(cause.count for _, cause in self._causes),
            cuts=carried.cuts,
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
        """In the order of the steps, whichever of them removed a record first."""
        return [step for step in self._reasons if step in self._totals.weakest]

    def _choose_pairs(self, weakest: Sequence[Candidate]) -> list[Candidate]:
        """The weakest that can be quoted. If those are too few, others are named without their texts."""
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

    def _example(self, step: str | None, candidate: Candidate, excerpt: Excerpt) -> Excerpt:
        if step is None:
            return excerpt
        score = None if math.isnan(candidate.score) else candidate.score
        return msgspec.structs.replace(excerpt, step=step, reason=self._reasons[step], score=score)


def _pair(candidate: Candidate, excerpts: dict[int, Excerpt]) -> Pair:
    twin, removed = excerpts[candidate.twin], excerpts[candidate.record]
    return Pair(candidate.score, twin.shortened(), removed.shortened(), differences(twin.text, removed.text))
