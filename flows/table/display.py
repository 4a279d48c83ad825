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

_PAIRS = 5  # For each step.
_LONGEST_TEXT = 100_000


@dataclass(frozen=True)
class Pair:
    removal: dict[str, Any]  # Its row of `TableResult.removed`.
    runs: Runs  # The twin's text comes first.


class Display:
    """It reads the texts only when the result is shown."""

    def __init__(
        self,
        corpus: Corpus,
        steps: Sequence[Step],
        entries: list[StepEntry],
        copies: Sequence[SpanResult[Any]],
    ) -> None:
        similar = {step.name for step in steps if step.finds_duplicates == "similar"}
        self._weakest = {}
        for decisions in corpus.decisions:  # Their files may go when another result is made.
            if decisions.step in similar:
                found = decisions.removals(0, len(corpus))
                self._weakest[decisions.step] = found[np.argsort(found["score"], kind="stable")[:_PAIRS]]
        self._corpus, self._steps, self._entries, self._copies = corpus.as_scanned(), steps, entries, copies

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
        records = np.union1d(removals["record"], removals["twin"])
        texts = {
            record.index: str(text_to_show(record.fields, record.text_fields, self._steps))[:_LONGEST_TEXT]
            for batch in self._corpus.read(Job([], 2 * MB, "", self._copies), records, only_text=True)
            for record in batch
        }
        places = np.searchsorted(
            result.removed["row"].to_numpy(), removals["record"] - self._corpus.first_input
        )
        for (record, twin, _), removal in zip(
            removals.tolist(), result.removed.take(places).to_pylist(), strict=True
        ):
            yield Pair(removal, differences(texts[twin], texts[record]))
