"""What the command line shows. Text from users' files is never read as markup or as terminal codes."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn, TransferSpeedColumn
from rich.table import Table
from rich.text import Text

from ...infra.output.manifest import Manifest
from ...infra.sizes import format_size
from ..observer import Observer
from ..printable import printable
from ..recipe.model import Recipe

_SECONDS_BETWEEN_LINES = 10


def plain(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, highlight=False)
    if not made.is_terminal:
        made.width = 200  # A log has no edge to wrap at.
    return made


def say(text: object, style: str = "", stderr: bool = False) -> None:
    console(stderr).print(plain(text, style), soft_wrap=True)


def show_table(headings: Sequence[str], rows: Sequence[Sequence[object]], right: Sequence[int] = ()) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for n, heading in enumerate(headings):
        table.add_column(plain(heading), justify="right" if n in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(plain(f"{cell:,}" if isinstance(cell, int) else cell) for cell in row))
    console().print(table)


def show_summary(manifest: Manifest, recipe: Recipe) -> None:
    counts, run, output = manifest.counts, manifest.run, recipe.output
    removing = [step.name for step in recipe.steps.chosen() if step.removes()]
    rows = [
        ("read", counts.read),
        *((f"removed by {step.name}", step.removed) for step in manifest.steps if step.name in removing),
        ("rejected", counts.rejected),
        ("kept", counts.kept),
    ]
    say("")
    show_table(
        ["", "records", "share"], [(*row, f"{row[1] / (counts.read or 1):.1%}") for row in rows], [1, 2]
    )
    for step in manifest.steps:
        if changed := step.tally.get("changed"):
            say(f"{step.name} changed {changed:,} of the records.")
    if manifest.tokenizer:
        say(f"Wrote {manifest.tokenizer.tokens:,} tokens.")
    trouble = f"; {run.worker_deaths} worker deaths, {run.splits} splits" if run.worker_deaths else ""
    say(f"\nPublished {output} in {run.seconds:.0f} s; scanned {format_size(run.bytes_scanned)}{trouble}.")


class Lines(Observer):
    """Plain lines, for a log."""

    def note(self, text: str) -> None:
        say(text, stderr=True)

    def warn(self, text: str) -> None:
        say(f"warning: {text}", "yellow", stderr=True)

    def stage_started(self, name: str, size: int, cached: int) -> None:
        self._name, self._size, self._cached = name, size, cached
        self._started = self._reported = time.monotonic()

    def advanced(self, done: int) -> None:
        if (now := time.monotonic()) - self._reported >= _SECONDS_BETWEEN_LINES and done < self._size:
            self._reported, rate = now, done / (now - self._started)
            left = f", {(self._size - done) / rate:.0f} s left" if rate else ""
            self.note(f"{self._name}: {done / self._size:.0%}, {format_size(rate)}/s{left}")

    def stage_finished(self) -> None:
        cached = f" ({format_size(self._cached)} more was cached)" if self._cached else ""
        self.note(
            f"{self._name}: {format_size(self._size)} in {time.monotonic() - self._started:.1f} s{cached}"
        )


class Bars(Observer):
    """A progress bar for each stage."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._bar = TaskID(0)
        self._size = 0

    def note(self, text: str) -> None:
        self._progress.console.print(plain(text, "dim"), soft_wrap=True)

    def warn(self, text: str) -> None:
        self._progress.console.print(plain(f"warning: {text}", "yellow"), soft_wrap=True)

    def stage_started(self, name: str, size: int, cached: int) -> None:
        self._size = max(size, 1)
        self._bar = self._progress.add_task(name, total=self._size, size=format_size(size))

    def advanced(self, done: int) -> None:
        self._progress.update(self._bar, completed=done)

    def stage_finished(self) -> None:
        self.advanced(self._size)


@contextlib.contextmanager
def watching(verbose: bool) -> Iterator[Observer]:
    screen = console(stderr=True)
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
        yield Bars(progress)
