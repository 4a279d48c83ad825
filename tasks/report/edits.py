"""What the steps changed in a record's text, without showing anything that they are there to hide."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..records.texts import TextFields
from ..step import RecordStep, Step
from .comparing import Runs, differences
from .shown_text import text_to_show

HIDDEN = "•••"


class Changes(NamedTuple):
    """The changes to one record, of two kinds. Either list may be empty."""

    hidden: Runs  # Changes whose old side must not be shown. HIDDEN stands for it.
    open: Runs  # Changes with both their sides. These are masked, if anything in the record is.


def has_edits_to_show(step: Step, tally: Mapping[str, int]) -> bool:
    """A step that converts records changes them all, and a corpus step's cuts are shown on their own."""
    return isinstance(step, RecordStep) and not step.converts and bool(tally.get("changed"))


def find_changes(
    original: dict[str, Any],
    fields: TextFields | Sequence[str],
    final: str,
    steps: Sequence[Step],
    is_rewritten: bool,
) -> Changes:
    """Compare a record as its source has it with its `final` text. For `is_rewritten`, see `REWRITTEN`."""

    def text(masks: Sequence[Step]) -> str:
        return str(text_to_show(copy.deepcopy(original), fields, steps, masks))

    raw = text([])
    if is_rewritten:
        return Changes(_hiding(_compare(raw, final)), [])
    # A step that hides may find something as the source has it, or only after another step's repairs.
    masked = text(steps)
    if text([s for s in steps if s.hides]) == raw and text([s for s in steps if not s.hides]) == masked:
        return Changes([], _compare(raw, final))
    return Changes(_hiding(_compare(raw, masked)), _compare(masked, final))


def _compare(before: str, after: str) -> Runs:
    return differences(before, after, with_spacing=True) if before != after else []


def _hiding(runs: Runs) -> Runs:
    """Replace the old side of each change by HIDDEN. Changes with no space between them become one."""
    joined: Runs = []
    for old, new in runs:
        # A dot inside an address may have been aligned with one after it. That would give away its shape.
        is_second_change = old != new and len(joined) > 1 and joined[-2][0] != joined[-2][1]
        if is_second_change and not any(map(str.isspace, joined[-1][0])):
            (_, between), (first_old, first_new) = joined.pop(), joined.pop()
            old, new = first_old + between + old, first_new + between + new
        joined.append((old, new))
    return [(old if old == new or not old else HIDDEN + old[len(old.rstrip()) :], new) for old, new in joined]
