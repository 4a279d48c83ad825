"""Running the record steps over a batch, and holding every step to the fields that it declares."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from ...infra.errors import InputError
from ...infra.formats.rejection import Rejection, excerpt
from ..read.sources import Source
from ..records.fields import locate
from ..records.record import Record, Removal
from ..step import BatchContext, RecordStep, Step
from .results import StepCounts
from .taken_fields import taken_field


def as_record(source: Source, fields: dict[str, Any] | Rejection, index: int) -> Record | Rejection:
    if isinstance(fields, Rejection):
        return fields
    try:
        text_fields = source.text_fields(fields)
    except InputError as error:
        return Rejection(excerpt(str(error)), "")
    content = text_fields.extract(fields)
    return content if isinstance(content, Rejection) else Record(fields, text_fields, content, index)


class StepRunner:
    def __init__(
        self, steps: Sequence[Step], alive: Callable[[], None], timeout: float, only_edit: bool = False
    ) -> None:
        """With `only_edit`, a record is removed only if it has no text that a step could convert."""
        self._steps, self._alive, self._timeout, self._only_edit = steps, alive, timeout, only_edit
        self._constants = {step.name: step.load() for step in steps if isinstance(step, RecordStep)}
        alive()

    def new_counts(self) -> dict[str, StepCounts]:
        return {step.name: StepCounts(constants=self._constants.get(step.name, {})) for step in self._steps}

    def run(
        self, uri: str, records: list[Record], counts: dict[str, StepCounts], table: pa.Schema | None = None
    ) -> dict[int, str]:
        """Apply the steps in order. Returns the name of the step that removed a record, by its index."""
        removed_by: dict[int, str] = {}
        for n, step in enumerate(self._steps):
            if not records:
                break
            if not self._only_edit:
                _check_fields(step, uri, records, counts[step.name].found)
            if isinstance(step, RecordStep):
                read_later = {path for later in self._steps[n + 1 :] for path in later.reads()}
                context = BatchContext(Counter(), self._alive, self._timeout, read_later, table)
                counts[step.name].add(self._apply(step, 1 << n, records, context))
                if self._only_edit and not step.converts:
                    _undo_removals(records)
                removed_by |= {record.index: step.name for record in records if record.outcome}
                records = [record for record in records if not record.outcome]
        return removed_by

    def _apply(self, step: RecordStep, bit: int, records: list[Record], context: BatchContext) -> StepCounts:
        started, tally = time.perf_counter(), context.tally
        before = [record.revisions for record in records]
        step.apply(records, context)
        self._alive()
        for record, count in zip(records, before, strict=True):
            if record.revisions > count:
                record.changed_by |= bit
                tally["changed"] += 1
        return StepCounts(time.perf_counter() - started, +tally)


def _undo_removals(records: list[Record]) -> None:
    for record in records:
        if isinstance(record.outcome, Removal):
            record.outcome = None


def _check_fields(step: Step, uri: str, records: list[Record], found: dict[str, bool]) -> None:
    """Note in `found` which of the fields that the step reads exist, and refuse any that it adds."""
    for path in step.reads():
        found[path] = found.get(path) or any(locate(record.fields, path) for record in records)
    for name in step.adds():
        if any(name in record.fields for record in records):
            raise taken_field(step.name, name, uri, step.taken_field_advice)
