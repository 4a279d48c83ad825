"""The `cut` stage, which takes the repeated lines out of the records and notes each cut for the audit."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ....infra.shards import Job
from ....infra.storage.arrays import runs
from ...kernels.dedup.passages import NOT_CUT, find_cut_lines
from ...scan.corpus import Corpus
from ...scan.cuts import CUT
from ...scan.decisions import REMOVAL, Decided, DecisionWriter
from ...sort.runs import SortedRows
from .rule import REASONS_TO_LEAVE, Rule
from .texts import Texts, take_texts

REASONS = "repeated passage", "repeated line"  # By the kind of key.


@dataclass(frozen=True)
class Cut(Decided):
    tally: dict[str, int]


@dataclass(frozen=True)
class Cutter:
    corpus: Corpus
    rule: Rule
    repeats: SortedRows  # Only the records that have any are read.
    left_alone: SortedRows  # They are counted here, since only this stage's results are kept for later runs.
    batch_bytes: int

    def __call__(self, records: range, job: Job) -> Cut:
        tally = Counter[str]()
        for rows in self.left_alone.batches(records.start, records.stop, self.batch_bytes):
            counts = np.bincount(rows["reason"]).tolist()
            tally += Counter(dict(zip(REASONS_TO_LEAVE, counts, strict=False)))
        with self.corpus.decision_writer(job) as writer:
            for repeats in self.repeats.batches(records.start, records.stop, self.batch_bytes):
                found = repeats[~self.corpus.must_stay(repeats["record"])]
                owners = found["record"].copy()
                for batch in self.corpus.fetch(job, owners[runs(owners)[:-1]], only_text=True):
                    texts, _ = take_texts(batch, self.rule)
                    bounds = np.searchsorted(owners, [*texts.numbers, texts.numbers[-1] + 1])
                    tally += _cut_batch(texts, found[bounds[0] : bounds[-1]], bounds - bounds[0], writer)
                    job.progress(len(texts.data))
            return Cut(**vars(writer.finish()), tally=tally)


def _cut_batch(texts: Texts, repeats: np.ndarray, bounds: np.ndarray, writer: DecisionWriter) -> Counter[str]:
    """Write a batch's cuts, edits and removals. Text `n` has `repeats[bounds[n] : bounds[n + 1]]`."""
    causes = find_cut_lines(texts.keys, texts.text_of_line, repeats["key"].copy(), bounds)
    is_cut = causes != NOT_CUT
    lines_cut = np.bincount(texts.text_of_line[is_cut], minlength=len(texts.numbers))
    if not lines_cut.all():
        raise AssertionError("a record no longer has the passages that it had when its keys were made")
    cuts = _as_cuts(texts, np.flatnonzero(is_cut), repeats[causes[is_cut]])
    writer.cut(cuts, [texts.data[start:stop].data for start, stop in cuts[["start", "stop"]].tolist()])

    is_emptied = lines_cut == np.diff(texts.lines.bounds)
    shortened = dict(texts.cut(is_cut, np.flatnonzero(~is_emptied).tolist()))
    # A record of which nothing is left has the twin of its longest cut.
    longest = cuts[np.lexsort((-cuts["characters"], cuts["record"]))][runs(cuts["record"])[:-1]][is_emptied]
    removals = np.empty(len(longest), REMOVAL)
    removals["record"], removals["twin"], removals["score"] = longest["record"], longest["twin"], np.nan
    writer.decide(shortened, removals)
    characters = int(cuts["characters"].sum())
    return Counter({"changed": len(shortened), "cuts": len(cuts), "characters cut": characters})


def _as_cuts(texts: Texts, cut: np.ndarray, causes: np.ndarray) -> np.ndarray:
    """Join consecutive cut lines with the same twin and reason. `causes` has a REPEAT for each line."""
    lines, kinds = texts.lines, causes["key"] & 1
    is_first = np.diff(cut, prepend=-2) != 1
    for column in causes["record"], causes["twin"], kinds:
        is_first[1:] |= column[1:] != column[:-1]
    firsts = np.flatnonzero(is_first)
    first, last = cut[firsts], cut[np.append(firsts[1:], len(cut)) - 1]
    cuts = np.empty(len(firsts), CUT)
    cuts["record"], cuts["twin"] = causes["record"][firsts], causes["twin"][firsts]
    cuts["reason"] = kinds[firsts]
    cuts["start"], cuts["stop"] = lines.starts[first], lines.stops[last]
    cuts["first_line"], cuts["last_line"] = lines.numbers[first], lines.numbers[last]
    cuts["characters"] = np.add.reduceat(lines.characters[cut], firsts)
    return cuts
