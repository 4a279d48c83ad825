"""What a notebook shows of a result: the funnel, and the duplicates that are least like their twins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...infra.output.manifest import StepEntry
from ...infra.shards import Job, SpanResult
from ...infra.sizes import MB
from ...tasks.report.comparing import Runs, differences
from ...tasks.report.shown_text import text_to_show
from ...tasks.scan.corpus import Corpus
from ...tasks.step import Step
from ..printable import printable
from ..report.writing import TEMPLATES, funnel
from .result import TableResult

_PAIRS_PER_STEP = 5
_LONGEST_TEXT = 100_000


@dataclass(frozen=True)
class Pair:
    removal: dict[str, Any]  # Its row of `TableResult.removed`.
    runs: Runs  # The twin's text comes first.


class Display:
    """Reads the few texts to show at once, while their files exist, and compares them on `render`."""

    def __init__(
        self,
        corpus: Corpus,
        steps: Sequence[Step],
        entries: list[StepEntry],
        copies: Sequence[SpanResult[Any]],
    ) -> None:
        similar = {step.name for step in steps if step.finds_duplicates == "similar"}
        self._entries, self._first_input = entries, corpus.first_input
        self._weakest: dict[str, np.ndarray] = {}
        for decisions in corpus.decisions:
            if decisions.step in similar:
                found = decisions.removals(0, len(corpus))
                lowest = np.argsort(found["score"], kind="stable")[:_PAIRS_PER_STEP]
                self._weakest[decisions.step] = found[lowest]
        shown = {n for found in self._weakest.values() for n in (*found["record"], *found["twin"])}
        # Duplicates are shown as they were compared, before any step cut lines out of them.
        job, records = Job([], 2 * MB, "", copies), np.array(sorted(shown), np.int64)
        self._texts = {
            record.index: str(text_to_show(record.fields, record.text_fields, steps))[:_LONGEST_TEXT]
            for batch in corpus.as_scanned().read(job, records, only_text=True)
            for record in batch
        }

    def render(self, result: TableResult) -> str:
        page = TEMPLATES.get_template("table.html.jinja").render(
            counts=result.counts,
            warnings=result.warnings,
            funnel=funnel(result.counts, self._entries),
            changed={entry.name: entry.tally.get("changed") for entry in self._entries},
            weakest={step: list(self._pairs(found, result)) for step, found in self._weakest.items()},
        )
        return printable(page.replace("\r\n", "\n"))

    def _pairs(self, removals: np.ndarray, result: TableResult) -> Iterator[Pair]:
        places = np.searchsorted(result.removed["row"].to_numpy(), removals["record"] - self._first_input)
        rows = result.removed.take(places).to_pylist()
        for (record, twin, _), removal in zip(removals.tolist(), rows, strict=True):
            yield Pair(removal, differences(self._texts[twin], self._texts[record]))
