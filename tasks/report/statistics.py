"""The `report` stage: one pass over the records' metadata, for the numbers and examples in report.html.

It holds a fixed number of rows at a time, and its result has a fixed size. Only the records shown are read.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from ...infra.shards import Extent, Job, SpanResult, Stage, cache_key
from ..scan.corpus import Corpus
from ..scan.decisions import NO_TWIN
from ..scan.results import RECORD, Fate
from ..step import Step
from .excerpts import Excerpt, ExcerptReader, differences

LENGTH_BINS = 64  # two for each doubling
SCORE_BINS = 100
FILE = "statistics.json"

_ROWS_AT_ONCE = 1 << 18
_EXAMPLES = 3
_CAUSES = 40
_PAIRS = 5
_MOST_COPIED = 8
_CANDIDATES = 1 << 14

# A record that may become an example. Those with the lowest ranks are shown.
_RANKED = np.dtype([("rank", "<f8"), ("record", "<i8"), ("twin", "<i8"), ("score", "<f8")])


class Pair(msgspec.Struct):
    score: float
    twin: Excerpt
    removed: Excerpt
    runs: list[tuple[str, str]]  # see `differences`


class Statistics(msgspec.Struct):
    lengths: dict[str, list[int]]  # histograms of the "kept" and the "removed" records
    scores: dict[str, list[int]]  # a histogram for each step that removes near duplicates
    weakest: dict[str, list[Pair]]  # the least similar pairs of each of those steps
    causes: list[tuple[int, list[Excerpt]]]  # a count and examples for each of the commonest reasons
    other_causes: int  # the number of records lost for rarer reasons
    most_copied: list[tuple[int, Excerpt]]
    all_seekable: bool

    @classmethod
    def from_json(cls, data: bytes) -> "Statistics":
        return msgspec.convert(json.loads(data), cls)  # msgspec's own JSON refuses lone surrogates


@dataclass(frozen=True)
class ReportTask:
    corpus: Corpus
    steps: Sequence[Step]
    unpacked: Sequence[SpanResult[None]]  # The copies of compressed sources that this run made.

    def stage(self) -> Stage[None]:
        extent = Extent(
            cache_key(FILE, self.corpus.key()), "all records", 1, len(self.corpus) * RECORD.itemsize
        )
        return Stage("report", [extent], self, keep_after_publish=True)

    def __call__(self, job: Job) -> list[None]:
        with job.create(FILE) as sink:
            sink.write(json.dumps(msgspec.to_builtins(self.gather(job))).encode())
        return [None]

    def gather(self, job: Job) -> Statistics:
        reader = ExcerptReader(self.corpus, replace(job, inputs=self.unpacked), self.steps)
        totals = _Accumulator(self.corpus, self.steps, reader.seekable)
        for start in range(0, len(self.corpus), _ROWS_AT_ONCE):
            totals.add(start, rows := self.corpus.rows.read(start, start + _ROWS_AT_ONCE))
            job.progress(rows.nbytes)
        causes, copied = dict(totals.counts.most_common(_CAUSES)), totals.most_copied()
        wanted = [row["record"] for cause in causes for row in totals.examples[cause]]
        wanted += [
            row[side] for rows in totals.weakest.values() for row in rows for side in ("record", "twin")
        ]
        excerpts = reader.read(np.array([*wanted, *copied], np.int64))
        reasons = {decisions.step: decisions.reason for decisions in self.corpus.decisions}

        def example(cause: int | str, row: np.void) -> Excerpt:
            excerpt = excerpts[row["record"]].shortened()
            if isinstance(cause, str):
                excerpt.step, excerpt.reason = cause, reasons[cause]
                excerpt.score = None if np.isnan(row["score"]) else float(row["score"])
            return excerpt

        def pair(row: np.void) -> Pair:
            twin, removed = excerpts[row["twin"]], excerpts[row["record"]]
            runs = differences(twin.text, removed.text)
            return Pair(float(row["score"]), twin.shortened(), removed.shortened(), runs)

        return Statistics(
            lengths={name: counts.tolist() for name, counts in totals.lengths.items()},
            scores={name: counts.tolist() for name, counts in totals.scores.items()},
            weakest={name: list(map(pair, rows)) for name, rows in totals.weakest.items()},
            causes=[
                (n, [example(cause, row) for row in totals.examples[cause]]) for cause, n in causes.items()
            ],
            other_causes=totals.counts.total() - sum(causes.values()),
            most_copied=[(count, excerpts[twin].shortened()) for twin, count in copied.items()],
            all_seekable=bool(reader.seekable.all()),
        )


class _Accumulator:
    """Adds up counts and histograms a batch of rows at a time, and keeps the best examples so far."""

    def __init__(self, corpus: Corpus, steps: Sequence[Step], seekable: np.ndarray) -> None:
        self._corpus, self._seekable = corpus, seekable
        self._by_similarity = {step.name for step in steps if step.finds_duplicates == "similar"}
        self.lengths = {name: np.zeros(LENGTH_BINS, np.int64) for name in ("kept", "removed")}
        self.scores: dict[str, np.ndarray] = {}
        # A cause is a corpus step's name, or the hash that the scan gave a reason.
        self.counts: Counter[int | str] = Counter()
        self.examples: dict[int | str, np.ndarray] = {}
        self.weakest: dict[str, np.ndarray] = {}
        self._twins: np.ndarray = np.empty(0, np.int64)
        self._copies: np.ndarray = np.empty(0)

    def add(self, start: int, rows: np.ndarray) -> None:
        lost = rows["fate"] != Fate.KEPT
        causes, records = rows["cause"][lost], start + np.flatnonzero(lost)
        for cause in np.unique(causes).tolist():
            if cause in self.counts or len(self.counts) < 25 * _CAUSES:
                self._count_cause(cause, self._rank(records[causes == cause]))
        for decisions in self._corpus.decisions:
            if not len(found := decisions.removals(start, start + len(rows))):
                continue
            name, ranked = decisions.step, self._rank(found["record"])
            lost[found["record"] - start] = True
            ranked["twin"], ranked["score"] = found["twin"], found["score"]
            self._count_cause(name, ranked)
            self._count_twins(found["twin"][found["twin"] != NO_TWIN])
            if name in self._by_similarity:
                bins = np.clip((ranked["score"] * SCORE_BINS + 1e-4).astype(np.int64), 0, SCORE_BINS - 1)
                self.scores[name] = self.scores.get(name, 0) + np.bincount(bins, minlength=SCORE_BINS)
                # Rank by score, breaking ties at random so that the pairs do not all come from one source.
                ranked["rank"] = ranked["rank"] // 2 * 2 + ranked["score"] + ranked["rank"] % 1 * 1e-9
                self.weakest[name] = _lowest_ranks(self.weakest.get(name), ranked, _PAIRS)
        bins = (2 * np.log2(np.maximum(rows["characters"], 1))).astype(np.int64).clip(0, LENGTH_BINS - 1)
        for name, chosen in ("kept", ~lost), ("removed", lost & (rows["fate"] != Fate.REJECTED)):
            self.lengths[name] += np.bincount(bins[chosen], minlength=LENGTH_BINS)

    def most_copied(self) -> dict[int, int]:
        """The first pass found only which twins may be the commonest. This one counts those exactly."""
        twins, counts = self._twins, np.zeros(len(self._twins), np.int64)
        for start in range(0, len(self._corpus) if len(twins) else 0, _ROWS_AT_ONCE):
            for decisions in self._corpus.decisions:
                found = decisions.removals(start, start + _ROWS_AT_ONCE)["twin"]
                places = np.minimum(np.searchsorted(twins, found), len(twins) - 1)
                counts += np.bincount(places[twins[places] == found], minlength=len(twins))
        return {int(twins[n]): int(counts[n]) for n in np.argsort(-counts, kind="stable")[:_MOST_COPIED]}

    def _rank(self, records: np.ndarray) -> np.ndarray:
        """Give each record a pseudorandom rank below 1, plus 2 if its source is slow to read."""
        ranked = np.zeros(len(records), _RANKED)
        ranked["record"], ranked["rank"] = records, (records + 1) * 0.6180339887498949 % 1
        ranked["rank"] += np.where(self._seekable[self._corpus.source_of(records)], 0, 2)
        return ranked

    def _count_cause(self, cause: int | str, ranked: np.ndarray) -> None:
        self.counts[cause] += len(ranked)
        self.examples[cause] = _lowest_ranks(self.examples.get(cause), ranked, _EXAMPLES)

    def _count_twins(self, twins: np.ndarray) -> None:
        """Update a Misra-Gries summary, which keeps every twin with over 1 in _CANDIDATES of all copies."""
        self._twins, which = np.unique(np.append(self._twins, twins), return_inverse=True)
        self._copies = np.bincount(which, np.append(self._copies, np.ones(len(twins))))
        if len(self._twins) > _CANDIDATES:
            order = np.argsort(-self._copies, kind="stable")
            top = np.sort(order[:_CANDIDATES])
            self._twins, self._copies = self._twins[top], self._copies[top] - self._copies[order[_CANDIDATES]]


def _lowest_ranks(held: np.ndarray | None, new: np.ndarray, count: int) -> np.ndarray:
    if len(new) > count:  # partitioning first spares sorting the whole batch
        new = new[new["rank"] <= np.partition(new["rank"], count)[count]]
    rows = new if held is None else np.concatenate([held, new])
    return rows[np.argsort(rows["rank"], kind="stable")[:count]]
