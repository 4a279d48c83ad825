"""Running the record steps over a batch: fused, but counted and timed one by one."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...infra.shards import Facts
from ..records.edits import Edits
from ..records.texts import Text, TextFields
from ..step import EditStep, FilterStep, RecordStep, Removal, Tally


@dataclass(slots=True)
class Draft:
    """A record on its way through the steps, which change it in place."""

    record: dict[str, Any]
    fields: TextFields
    text: Text
    edits: Edits = field(default_factory=dict)
    removal: tuple[str, Removal] | None = None

    def rewrite(self, edit: Callable[[str], str]) -> bool:
        if not (edits := self.fields.rewrite(self.record, edit)):
            return False
        self.edits |= edits
        if isinstance(text := self.fields.extract(self.record), Text):
            self.text = text
        return True


class Judges:
    def __init__(self, steps: Sequence[RecordStep]) -> None:
        self._runs = {
            step.name: _editing(step) if isinstance(step, EditStep) else _filtering(step) for step in steps
        }
        self._summaries = {step.name: summary for step in steps if (summary := step.summary())}

    def __bool__(self) -> bool:
        return bool(self._runs)

    def run(self, drafts: Sequence[Draft], facts: Facts) -> None:
        """Adds each step's time and tally to the facts of the span."""
        for name, run in self._runs.items():
            if not drafts:
                break
            started, tally = time.perf_counter(), Counter(facts["tallies"].get(name))
            run(drafts, tally)
            facts["seconds"][name] += time.perf_counter() - started
            facts["tallies"][name] = dict(+tally)
            drafts = [draft for draft in drafts if draft.removal is None]

    def new_facts(self) -> Facts:
        return {"seconds": dict.fromkeys(self._runs, 0.0), "tallies": {}, "summaries": self._summaries}


def _editing(step: EditStep) -> Callable[[Sequence[Draft], Tally], None]:
    editor = step.editor()

    def run(drafts: Sequence[Draft], tally: Tally) -> None:
        tally["changed"] += sum(draft.rewrite(lambda text: editor(text, tally)) for draft in drafts)

    return run


def _filtering(step: RecordStep) -> Callable[[Sequence[Draft], Tally], None]:
    assert isinstance(step, FilterStep)
    judge = step.judge()

    def shown(draft: Draft) -> str:
        if step.reads_setup and not draft.text.is_plain:
            return "\n".join(draft.fields.strings(draft.record))
        return draft.text.body

    def run(drafts: Sequence[Draft], tally: Tally) -> None:
        for draft, verdict in zip(drafts, judge(list(map(shown, drafts)), tally), strict=True):
            if isinstance(verdict, Removal):
                draft.removal = step.name, verdict
            elif verdict is not None and draft.text.is_plain:
                old = draft.text.body
                tally["changed"] += draft.rewrite(lambda text: verdict if text == old else text)  # noqa: B023

    return run
