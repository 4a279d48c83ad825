"""Examples of the lines that steps cut out of texts. The cuts hold their own text, so no source is read."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...infra import storage
from ..scan.corpus import Corpus
from ..step import Step, redacted
from .excerpts import Excerpt
from .totals import random_ranks

_EXAMPLES = 5
_BATCH_BYTES = 16 << 20
_BYTES_READ = 4000


class CutExample(NamedTuple):
    rank: float  # Those with the lowest are shown.
    lines: tuple[int, int]
    cut: Excerpt
    twin: Excerpt  # It has no text.


class _Candidate(NamedTuple):
    rank: float
    row: np.void  # The cut, as its step stored it.
    file: str  # The file that holds its text.
    step: str
    reason: str


def choose_examples(
    held: Sequence[CutExample], corpus: Corpus, start: int, steps: Sequence[Step]
) -> list[CutExample]:
    """A random sample of all cuts. `held` is the last run's sample, of the records before `start`."""
    found = heapq.nsmallest(_EXAMPLES, _candidates(corpus, start), key=lambda candidate: candidate.rank)
    new = [_example(corpus, steps, candidate) for candidate in found]
    return sorted([*held, *new], key=lambda example: example.rank)[:_EXAMPLES]


def _candidates(corpus: Corpus, start: int) -> Iterator[_Candidate]:
    """The cuts that have the lowest ranks of their batch."""
    for decisions in corpus.decisions:
        if cuts := decisions.cuts:
            for rows, file in cuts.batches(start, len(corpus), _BATCH_BYTES):
                ranks = (random_ranks(rows["record"]) + rows["first_line"] * 2**0.5) % 1
                for n in np.argsort(ranks)[:_EXAMPLES].tolist():
                    reason = cuts.reasons[rows["reason"][n]]
                    yield _Candidate(float(ranks[n]), rows[n].copy(), file, decisions.step, reason)


def _example(corpus: Corpus, steps: Sequence[Step], candidate: _Candidate) -> CutExample:
    rank, row, file, step, reason = candidate
    records = np.array([row["twin"], row["record"]])
    twin, cut = (
        Excerpt(redacted(steps, place["id"]), place["source"], place["record"], step=step, reason=reason)
        for place in corpus.identify(records, corpus.rows.take(records)).to_pylist()
    )
    start, stop = int(row["start"]), int(row["stop"])
    (text,) = storage.read_ranges(file, [start], [min(stop, start + _BYTES_READ)])
    cut.text = bytes(text).decode(errors="replace")
    return CutExample(
        rank, (int(row["first_line"]), int(row["last_line"])), cut.shortened(), twin.shortened()
    )
