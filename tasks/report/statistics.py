"""The `report` stage: one pass over the small columns, for what report.html shows.

It holds a fixed number of rows at a time, and its result has a fixed size. Only the records shown are read.
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...infra.shards import Extent, Facts, Job, SpanResult, Stage, cache_key
from ..match.files import Duplicates
from ..scan.corpus import RECORD, Corpus, Fate
from ..step import Step
from .excerpts import Excerpts, differences, shortened

LENGTH_BINS = 64  # two for each doubling
SCORE_BINS = 100
FILE = "digest.json"

_ROWS_AT_ONCE = 1 << 18
_EXAMPLES = 3
_CAUSES = 40
_PAIRS = 5
_MOST_COPIED = 8
_CANDIDATES = 1 << 14

_CHOICE = np.dtype([("rank", "<f8"), ("record", "<i8"), ("twin", "<i8"), ("score", "<f8")])


@dataclass(frozen=True)
class Digest:
    corpus: Corpus
    duplicates: Sequence[Duplicates]
    steps: Sequence[Step]
    copies: Sequence[SpanResult]  # of the sources that this run has unpacked

    def stage(self) -> Stage:
        key = cache_key(self.corpus.key, [found.piece.span.extent.key for found in self.duplicates])
        extent = Extent(key, "all records", 1, len(self.corpus) * RECORD.itemsize)
        return Stage("report", [extent], self, keep_after_publish=True)

    def __call__(self, job: Job) -> list[Facts]:
        with job.create(FILE) as sink:
            sink.write(json.dumps(self.gather(job.progress)).encode())
        return [{}]

    def gather(self, progress: Callable[[int], None] = lambda size: None) -> dict[str, Any]:
        excerpts = Excerpts(self.corpus, self.copies, self.steps, progress)
        walk = _Walk(self.corpus, excerpts.at_hand)
        for start in range(0, len(self.corpus), _ROWS_AT_ONCE):
            walk.add(start, self.corpus.records.read(start, start + _ROWS_AT_ONCE), self.duplicates)
            progress(min(_ROWS_AT_ONCE, len(self.corpus) - start) * RECORD.itemsize)
        causes, copied = dict(walk.counts.most_common(_CAUSES)), self._most_copied(walk)
        chosen = np.concatenate([np.empty(0, _CHOICE), *(walk.examples[cause] for cause in causes)])
        pairs = np.concatenate([np.empty(0, _CHOICE), *walk.weakest.values()])
        shown = excerpts.of(
            np.array([*chosen["record"], *pairs["record"], *pairs["twin"], *copied], np.int64)
        )
        names = {found.step.name: found.step.reason for found in self.duplicates}

        def example(choice: np.void) -> dict[str, Any]:
            score = {} if np.isnan(choice["score"]) else {"score": float(choice["score"])}
            return shortened(shown[choice["record"]]) | score

        def cause(key: int | str) -> dict[str, Any]:
            examples = [example(choice) for choice in walk.examples[key]]
            label = {"step": key, "reason": names[key]} if isinstance(key, str) else examples[0]["cause"]
            return label | {"count": causes[key], "examples": examples}

        def pair(choice: np.void) -> dict[str, Any]:
            sides = [shown[choice[side]] for side in ("twin", "record")]
            runs = differences(*(side["text"] for side in sides))
            return {"score": float(choice["score"]), "sides": list(map(shortened, sides)), "runs": runs}

        return {
            "lengths": walk.lengths.tolist(),
            "scores": {name: counts.tolist() for name, counts in walk.scores.items()},
            "causes": list(map(cause, causes)),
            "other_causes": walk.counts.total() - sum(causes.values()),
            "pairs": {name: list(map(pair, choices)) for name, choices in walk.weakest.items()},
            "copied": [shortened(shown[twin]) | {"copies": count} for twin, count in copied.items()],
            "all_at_hand": bool(excerpts.at_hand.all()),
        }

    def _most_copied(self, walk: "_Walk") -> dict[int, int]:
        """The walk knew only which twins may be the commonest. This counts those exactly."""
        twins, counts = walk.twins, np.zeros(len(walk.twins), np.int64)
        for start in range(0, len(self.corpus) if len(twins) else 0, _ROWS_AT_ONCE):
            for duplicates in self.duplicates:
                found = duplicates.between(start, start + _ROWS_AT_ONCE)["twin"]
                places = np.minimum(np.searchsorted(twins, found), len(twins) - 1)
                counts += np.bincount(places[twins[places] == found], minlength=len(twins))
        return {int(twins[n]): int(counts[n]) for n in np.argsort(-counts, kind="stable")[:_MOST_COPIED]}


class _Walk:
    def __init__(self, corpus: Corpus, at_hand: np.ndarray) -> None:
        self._corpus, self._at_hand = corpus, at_hand
        self.lengths = np.zeros((2, LENGTH_BINS), np.int64)  # of the kept, and of the removed
        self.scores: dict[str, np.ndarray] = {}
        # A cause is a matching step's name, or the hash that the scan gave a reason.
        self.counts: Counter[int | str] = Counter()
        self.examples: dict[Any, np.ndarray] = {}
        self.weakest: dict[Any, np.ndarray] = {}
        self.twins: np.ndarray = np.empty(0, np.int64)
        self._copies: np.ndarray = np.empty(0)

    def add(self, start: int, rows: np.ndarray, duplicates: Sequence[Duplicates]) -> None:
        lost = rows["fate"] != Fate.ALIVE
        causes, records = rows["cause"][lost], start + np.flatnonzero(lost)
        for cause in np.unique(causes).tolist():
            if cause in self.counts or len(self.counts) < 25 * _CAUSES:
                self._note(cause, self._choices(records[causes == cause]))
        for step in duplicates:
            if not len(found := step.between(start, start + len(rows))):
                continue
            name, choices = step.step.name, self._choices(found["record"])
            lost[found["record"] - start] = True
            choices["twin"], choices["score"] = found["twin"], found["score"]
            self._note(name, choices)
            self._count_twins(found["twin"])
            if name != "exact":
                bins = np.clip((choices["score"] * SCORE_BINS + 1e-4).astype(np.int64), 0, SCORE_BINS - 1)
                self.scores[name] = self.scores.get(name, 0) + np.bincount(bins, minlength=SCORE_BINS)
                # By score, with ties left to chance so that they do not all come from the first source.
                choices["rank"] = choices["rank"] // 2 * 2 + choices["score"] + choices["rank"] % 1 * 1e-9
                _keep_least(self.weakest, name, choices, _PAIRS)
        bins = (2 * np.log2(np.maximum(rows["characters"], 1))).astype(np.int64).clip(0, LENGTH_BINS - 1)
        self.lengths[0] += np.bincount(bins[~lost], minlength=LENGTH_BINS)
        self.lengths[1] += np.bincount(bins[lost & (rows["fate"] != Fate.REJECTED)], minlength=LENGTH_BINS)

    def _choices(self, records: np.ndarray) -> np.ndarray:
        """Ranked as if at random, but those first whose sources are cheap to read."""
        choices = np.zeros(len(records), _CHOICE)
        choices["record"], choices["score"] = records, np.nan
        choices["rank"] = (records + 1) * 0.6180339887498949 % 1
        choices["rank"] += 2 * ~self._at_hand[self._corpus.source_of(records)]
        return choices

    def _note(self, cause: int | str, choices: np.ndarray) -> None:
        self.counts[cause] += len(choices)
        _keep_least(self.examples, cause, choices, _EXAMPLES)

    def _count_twins(self, twins: np.ndarray) -> None:
        """Misra and Gries's summary: it cannot lose a twin that has over 1 in _CANDIDATES of all copies."""
        self.twins, which = np.unique(np.append(self.twins, twins), return_inverse=True)
        self._copies = np.bincount(which, np.append(self._copies, np.ones(len(twins))))
        if len(self.twins) > _CANDIDATES:
            order = np.argsort(-self._copies, kind="stable")
            top = np.sort(order[:_CANDIDATES])
            self.twins, self._copies = self.twins[top], self._copies[top] - self._copies[order[_CANDIDATES]]


def _keep_least(held: dict[Any, np.ndarray], key: object, choices: np.ndarray, count: int) -> None:
    if len(choices) > count:
        choices = choices[choices["rank"] <= np.partition(choices["rank"], count)[count]]
    choices = np.concatenate([held.get(key, choices[:0]), choices])
    held[key] = choices[np.argsort(choices["rank"], kind="stable")[:count]]
