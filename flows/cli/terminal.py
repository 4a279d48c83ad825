"""What the command line shows. Text from users' files is never read as markup or as terminal codes."""

import functools
from collections.abc import Container, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...infra import storage
from ...infra.output.folder import REPORT
from ...infra.output.manifest import OF_REFERENCES, Manifest
from ...infra.sizes import counted, format_size
from ..history_text import NOTHING, Described, describe_latest
from ..printable import printable
from ..recipe.model import Recipe

MOST_SOURCES = 20  # Of those that a run affected.


def _plain(value: object, style: str = "") -> Text:
    return Text(printable(f"{value:,}" if isinstance(value, int) else str(value)), style)


@functools.cache  # Lines appear above the progress bars only if both go through the same console.
def console(*, stderr: bool) -> Console:
    made = Console(stderr=stderr, highlight=False)
    if not made.is_terminal:
        made.width = 200  # A log has no edge to wrap at.
    return made


def say(text: str, style: str = "", stderr: bool = False) -> None:
    console(stderr=stderr).print(_plain(text, style), soft_wrap=True)


def show_warning(text: str) -> None:
    say(f"warning: {text}", "yellow", stderr=True)


def show_table(rows: Sequence[Mapping[str, object]], right: Container[int] = ()) -> None:
    """The rows' keys are the headings. `right` numbers the columns that are aligned to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for n, heading in enumerate(rows[0]):
        table.add_column(_plain(heading), justify="right" if n in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row.values()))
    console(stderr=False).print(table)


def show_fates(read: float, fates: Mapping[str, float], remarks: Mapping[str, str]) -> None:
    """`fates` counts records as kept, as rejected, or under the step that removed them."""
    rows = []
    for fate, count in {"read": read, **fates}.items():
        label = fate if fate in ("read", "kept", "rejected") else f"removed by {fate}"
        label += remarks.get(fate, "")
        rows.append({"": label, "records": round(count), "share": f"{count / (read or 1):.1%}"})
    show_table(rows, right=[1, 2])


def show_entry(subject: str, described: Described) -> None:
    say(f"{subject} {described.outcome}", "bold")
    for cause in described.causes:
        say(cause)
    if rows := described.sources:
        show_table(rows, right=range(2, len(rows[0])))
    if described.left_out:
        say(described.left_out)


def show_summary(manifest: Manifest, recipe: Recipe) -> None:
    counts, run, output = manifest.counts, manifest.run, recipe.output
    removing = [step.name for step in recipe.steps.chosen() if step.removes()]
    removed = {step.name: step.removed for step in manifest.steps if step.name in removing or step.removed}
    say("")
    show_fates(counts.read, removed | {"rejected": counts.rejected, "kept": counts.kept}, {})
    for step in manifest.steps:
        if changed := step.tally.get("changed"):
            say(f"{step.name} changed {changed:,} of the records.")
    if manifest.references:
        found = sum(step.tally.get(OF_REFERENCES, 0) for step in manifest.steps)
        compared = sum(entry.counts.read - entry.counts.rejected for entry in manifest.references)
        say(f"Removed as duplicates of the {compared:,} records of the references: {found:,}.")
    if manifest.splits:
        say(f"Records by split: {', '.join(f'{name} {count:,}' for name, count in manifest.splits.items())}.")
    if tokenizer := manifest.tokenizer:
        masked = f", and the loss covers {tokenizer.loss_tokens:,} of them" if tokenizer.mask else ""
        say(f"Wrote {tokenizer.tokens:,} tokens{masked}.")
    say("")
    if described := describe_latest(storage.absolute(output), manifest, MOST_SOURCES):
        show_entry("This run", described)
    else:
        say(f"This run {NOTHING}.", "bold")
    trouble = ""
    if run.worker_deaths:
        trouble = f"; {counted(run.worker_deaths, 'worker death')}, {counted(run.splits, 'split')}"
    say(f"\nPublished {output} in {run.seconds:.0f} s; scanned {format_size(run.bytes_scanned)}{trouble}.")
    say(f"Report: {storage.join(storage.absolute(output), REPORT)}")
