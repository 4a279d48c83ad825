"""Counts, histograms and the candidates for examples, which each run takes over and adds its records to."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from ...infra.shards import Job
from ..scan.corpus import Corpus
from ..scan.decisions import NO_TWIN, REMOVAL
from ..scan.results import Fate
from .copies import Batch, CopyCounts
from .cutoffs import Bins, count_scores

LENGTH_BINS = 64  # Two for each doubling.
SCORE_BINS = 100

_ROWS_AT_ONCE = 1 << 18
_EXAMPLES = 3
_MOST_CAUSES = 1000  # The scan's reasons that first occur after this many others are only counted together.
_WEAKEST = 64  # These are more than are shown, since some may cost too much to read.


class Candidate(NamedTuple):
    """A record that may become an example. Those with the lowest ranks are preferred."""

    rank: float
    record: int
    twin: int
    score: float  # It may be NaN.


class Cause(msgspec.Struct):
    count: int = 0
    examples: list[Candidate] = []


class Totals(msgspec.Struct):
    """What is known of the first `records` records. Its size does not depend on their number."""

    records: int = 0
    lost: int = 0
    lengths: dict[str, list[int]] = {}  # Histograms of the "kept" and the "removed" records.
    scores: dict[str, list[int]] = {}  # A histogram for each step that removes near duplicates.
    weakest: dict[str, list[Candidate]] = {}  # The least similar pairs of each of those steps.
    scan_causes: dict[int, Cause] = {}  # By the hash that the scan gave a reason.
    step_causes: dict[str, Cause] = {}  # By the name of a corpus step.
    copies: CopyCounts = CopyCounts()
    score_bins: dict[str, Bins] = {}  # For each step that gives every record a score.
    edited: dict[str, Cause] = {}  # The kept records that each record step has changed.

    def catch_up(
        self,
        corpus: Corpus,
        job: Job,
        by_similarity: Collection[str],
        editors: Mapping[str, int],
        cost: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        """Add the records of the corpus that are not counted yet.

        `by_similarity` names the steps that remove near duplicates. `editors` has the steps whose edits are
        shown, each with its bit in `Record.changed_by`. `cost` gives each record a whole number, which is 0
        if the record is cheap to quote. Cheaper records are preferred as examples.
        """
        starts = range(max(self.records, corpus.first_input), len(corpus), _ROWS_AT_ONCE)
        ranges = [(start, min(start + _ROWS_AT_ONCE, len(corpus))) for start in starts]
        for start, stop in ranges:
            rows = corpus.rows.read(start, stop)
            lost = rows["fate"] != Fate.KEPT
            self._add_scan_losses(start + np.flatnonzero(lost), rows["cause"][lost], cost)
            for decisions in corpus.decisions:
                if decisions.scores:
                    bins = self.score_bins.setdefault(decisions.step, {})
                    count_scores(bins, decisions.scores.read(start, stop))
                if len(removals := decisions.removals(start, stop)):
                    lost[removals["record"] - start] = True
                    _count(self.step_causes.setdefault(decisions.step, Cause()), removals, cost)
                    if decisions.step in by_similarity:
                        self._add_scores(decisions.step, removals)
            self._add_lengths(rows, lost)
            # For a kept record, the scan stores `Record.changed_by` in place of a cause.
            self._add_edits(start, np.where(lost, 0, rows["cause"]), editors, cost)
            self.lost += int(np.count_nonzero(lost))
            job.progress(rows.nbytes)

        def twins() -> Iterator[Batch]:
            if not corpus.decisions:
                return
            for start, stop in ranges:
                found = np.concatenate([step.removals(start, stop)["twin"] for step in corpus.decisions])
                yield start, found[found != NO_TWIN]
                job.progress(0)

        self.copies, self.records = self.copies.plus(self.records, twins), len(corpus)

    def _add_scan_losses(
        self, records: np.ndarray, causes: np.ndarray, cost: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        losses = np.zeros(len(records), REMOVAL)
        losses["record"] = records
        # Causes are taken in input order, so that the same ones are counted whichever run brought a record.
        for cause in causes[np.sort(np.unique(causes, return_index=True)[1])].tolist():
            if cause in self.scan_causes or len(self.scan_causes) < _MOST_CAUSES:
                _count(self.scan_causes.setdefault(cause, Cause()), losses[causes == cause], cost)

    def _add_edits(
        self,
        start: int,
        changed_by: np.ndarray,
        editors: Mapping[str, int],
        cost: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        for step, bit in editors.items():
            if len(places := np.flatnonzero(changed_by & bit)):
                found = np.zeros(len(places), REMOVAL)
                found["record"] = start + places
                # A record that only this step has changed shows best what it does.
                is_mixed = (changed_by[places] & sum(editors.values())) != bit
                ranks = cost(found["record"]) + (is_mixed + random_ranks(found["record"])) / 2
                cause = self.edited.setdefault(step, Cause())
                cause.count += len(places)
                cause.examples = _lowest(cause.examples, ranks, found, _EXAMPLES)

    def _add_scores(self, step: str, removals: np.ndarray) -> None:
        scores = removals["score"].astype(float)
        bins = np.clip((scores * SCORE_BINS + 1e-4).astype(np.int64), 0, SCORE_BINS - 1)
        _add_to_histogram(self.scores, step, bins, SCORE_BINS)
        # Ties are broken at random, so that the pairs do not all come from one source.
        ranks = scores + random_ranks(removals["record"]) * 1e-9
        self.weakest[step] = _lowest(self.weakest.get(step, []), ranks, removals, _WEAKEST)

    def _add_lengths(self, rows: np.ndarray, lost: np.ndarray) -> None:
        bins = (2 * np.log2(np.maximum(rows["characters"], 1))).astype(np.int64).clip(0, LENGTH_BINS - 1)
        for name, chosen in ("kept", ~lost), ("removed", lost & (rows["fate"] != Fate.REJECTED)):
            _add_to_histogram(self.lengths, name, bins[chosen], LENGTH_BINS)


def _add_to_histogram(histograms: dict[str, list[int]], name: str, bins: np.ndarray, length: int) -> None:
    histograms[name] = (np.bincount(bins, minlength=length) + histograms.get(name, 0)).tolist()


def _count(cause: Cause, losses: np.ndarray, cost: Callable[[np.ndarray], np.ndarray]) -> None:
    cause.count += len(losses)
    ranks = cost(losses["record"]) + random_ranks(losses["record"])
    cause.examples = _lowest(cause.examples, ranks, losses, _EXAMPLES)


def random_ranks(records: np.ndarray) -> np.ndarray:
    """A pseudorandom number below 1 for each record, from multiples of the golden ratio."""
    return (records + 1) * 0.6180339887498949 % 1


def _lowest(held: list[Candidate], ranks: np.ndarray, losses: np.ndarray, count: int) -> list[Candidate]:
    best = np.argpartition(ranks, count)[:count] if len(ranks) > count else np.arange(len(ranks))
    new = (
        Candidate(rank, *loss) for rank, loss in zip(ranks[best].tolist(), losses[best].tolist(), strict=True)
    )
    return sorted([*held, *new])[:count]
