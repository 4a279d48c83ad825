"""What the command line shows. Text from users' files is never read as markup or as terminal codes."""

import contextlib
import functools
import time
from collections.abc import Container, Iterator, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn, TransferSpeedColumn
from rich.table import Table
from rich.text import Text

from ...infra import storage
from ...infra.output.folder import REPORT
from ...infra.output.manifest import OF_REFERENCES, Manifest
from ...infra.sizes import format_size
from ..history_text import NOTHING, Described, describe_latest
from ..observer import Observer, StageProgress
from ..printable import printable
from ..recipe.model import Recipe

MOST_SOURCES = 20  # Of those that a run affected.
_SECONDS_BETWEEN_LINES = 10


def _plain(value: object, style: str = "") -> Text:
    return Text(printable(f"{value:,}" if isinstance(value, int) else str(value)), style)


@functools.cache  # Lines appear above the progress bars only if both go through the same console.
def _console(*, stderr: bool) -> Console:
    made = Console(stderr=stderr, highlight=False)
    if not made.is_terminal:
        made.width = 200  # A log has no edge to wrap at.
    return made


def say(text: str, style: str = "", stderr: bool = False) -> None:
    _console(stderr=stderr).print(_plain(text, style), soft_wrap=True)


def show_warning(text: str) -> None:
    say(f"warning: {text}", "yellow", stderr=True)


def show_table(rows: Sequence[Mapping[str, object]], right: Container[int] = ()) -> None:
    """The rows' keys are the headings. `right` numbers the columns that are aligned to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for n, heading in enumerate(rows[0]):
        table.add_column(_plain(heading), justify="right" if n in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row.values()))
    _console(stderr=False).print(table)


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
    trouble = f"; {run.worker_deaths} worker deaths, {run.splits} splits" if run.worker_deaths else ""
    say(f"\nPublished {output} in {run.seconds:.0f} s; scanned {format_size(run.bytes_scanned)}{trouble}.")
    say(f"Report: {storage.join(storage.absolute(output), REPORT)}")


class Lines(Observer):
    """Plain lines, for a log."""

    _last_line = 0.0

    def note(self, text: str) -> None:
        say(text, "dim", stderr=True)

    def warn(self, text: str) -> None:
        show_warning(text)

    def progress(self, stage: StageProgress) -> None:
        now = time.monotonic()
        if stage.state == "finished":
            cached = f" ({format_size(stage.cached)} more was cached)" if stage.cached else ""
            self.note(f"{stage.name}: {format_size(stage.size)} in {now - stage.started:.1f} s{cached}")
        elif now - max(self._last_line, stage.started) >= _SECONDS_BETWEEN_LINES and stage.done < stage.size:
            self._last_line, rate = now, stage.done / (now - stage.started)
            left = f", {(stage.size - stage.done) / rate:.0f} s left" if rate else ""
            self.note(f"{stage.name}: {stage.done / stage.size:.0%}, {format_size(rate)}/s{left}")


class _Bars(Lines):
    """A progress bar for each stage."""

    def __init__(self, bars: Progress) -> None:
        self._bars = bars

    def progress(self, stage: StageProgress) -> None:
        total = max(stage.size, 1)
        if stage.state == "starting":
            self._bars.add_task(stage.name, total=total, size=format_size(stage.size))
        done = total if stage.state == "finished" else stage.done
        self._bars.update(self._bars.task_ids[-1], completed=done)


@contextlib.contextmanager
def watching(verbose: bool) -> Iterator[Observer]:
    screen = _console(stderr=True)
    if verbose or not screen.is_interactive:
        yield Lines()
        return
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.fields[size]}", justify="right"),
        TransferSpeedColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(*columns, console=screen, refresh_per_second=4, redirect_stdout=False) as progress:
        yield _Bars(progress)
