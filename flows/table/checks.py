"""What the caller of `curate_table` must be told about a result."""

from collections import Counter
from collections.abc import Sequence

from ...infra.errors import InputError
from ...infra.output.manifest import StepEntry
from ...tasks.scan.corpus import Corpus
from ...tasks.step import Step
from ..publish import step_entry
from .watching import TableObserver


def check_rejections(corpus: Corpus, read: int, observer: TableObserver) -> None:
    """Warn of rejected rows. Unlike a run, this fails only if all of them were rejected."""
    if read and corpus.rejected == read:
        raise InputError(f"All {read:,} rows were rejected. The first: {corpus.first_rejected}.")
    if corpus.rejected:
        observer.warn(
            f"{corpus.rejected:,} of the {read:,} rows cannot be used, and are listed in result.rejected. "
            f"The first: {corpus.first_rejected}."
        )


def warn_of_unread_media(columns: Sequence[str], corpus: Corpus, observer: TableObserver) -> None:
    fields = corpus.inputs[0].fields
    if fields and (unread := [name for name in columns if name not in fields.columns]):
        observer.warn(
            f"rows count as duplicates whatever they have in {', '.join(unread)}. To compare that too, "
            f"use text_field={[*fields.names, *unread]}"
        )


def step_entries(
    steps: Sequence[Step], removed: Counter[str], corpus: Corpus, observer: TableObserver
) -> list[StepEntry]:
    """Count what each step did, and give the warnings that follow from that."""
    entries = [step_entry(step, removed[step.name], corpus) for step in steps]
    for step, entry in zip(steps, entries, strict=True):
        for warning in step.warnings(entry.tally):
            observer.warn(warning)
    if removed and removed.total() + corpus.rejected == len(corpus) - corpus.first_input:
        ((name, most),) = removed.most_common(1)
        observer.warn(f"no row is left: {name} removed {most:,}, and result.removed has the reasons")
    return entries
