"""How the command line shows a run's progress: as bars on a terminal, and as lines in a log."""

import contextlib
import datetime
import time
from collections.abc import Iterator

from rich.progress import BarColumn, Progress, TextColumn

from ...infra.sizes import format_size
from ..observer import Observer, StageProgress
from .terminal import console, say, show_warning

_SECONDS_BETWEEN_LINES = 10
# A speed is shown only once it has been measured for this long, and progress was made this many times.
_LEAST_SECONDS, _LEAST_ADVANCES = 5, 3
# It must also cover this share of the stage, or else this many seconds.
_LEAST_SHARE, _ENOUGH_SECONDS = 0.02, 60


class Speed:
    """A stage's speed, measured from its first progress, so that loading a model or compiling is left out."""

    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None  # The time, and the bytes that were done by then.
        self._done = self._advances = 0

    def describe(self, stage: StageProgress, now: float) -> str:
        """Record the progress, and return the speed and the time left, or "" if it is too early to tell."""
        if stage.done > self._done:
            self._done = stage.done
            if self._first:
                self._advances += 1
            else:
                self._first = now, stage.done
        if not self._first or self._advances < _LEAST_ADVANCES or stage.done >= stage.size:
            return ""
        seconds, measured = now - self._first[0], self._done - self._first[1]
        if seconds < (_LEAST_SECONDS if measured >= _LEAST_SHARE * stage.size else _ENOUGH_SECONDS):
            return ""
        left = datetime.timedelta(seconds=round((stage.size - stage.done) * seconds / measured))
        return f"{format_size(measured / seconds)}/s, {left} left"


class Lines(Observer):
    """Plain lines, for a log."""

    def __init__(self) -> None:
        super().__init__()
        self._speed = Speed()

    def note(self, text: str) -> None:
        say(text, "dim", stderr=True)

    def warn(self, text: str) -> None:
        show_warning(text)

    def progress(self, stage: StageProgress) -> None:
        now = time.monotonic()
        if stage.state == "starting":
            self._speed, self._last_line = Speed(), now
        speed = self._speed.describe(stage, now)
        if stage.state == "finished":
            cached = f" ({format_size(stage.cached)} more was cached)" if stage.cached else ""
            self.note(f"{stage.name}: {format_size(stage.size)} in {now - stage.started:.1f} s{cached}")
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES and stage.done < stage.size:
            self._last_line = now
            self.note(f"{stage}, {speed}" if speed else str(stage))


class _Bars(Lines):
    """A progress bar for each stage."""

    def __init__(self, bars: Progress) -> None:
        super().__init__()
        self._bars = bars

    def progress(self, stage: StageProgress) -> None:
        now = time.monotonic()
        if stage.state == "starting":
            self._speed = Speed()
            self._bars.add_task(stage.name, total=1, size=format_size(stage.size), remark="")
        if stage.state == "finished":
            remark = f"{now - stage.started:.1f} s"
        else:
            remark = "compiling" if stage.state == "compiling" else self._speed.describe(stage, now)
        self._bars.update(self._bars.task_ids[-1], completed=stage.share, remark=remark)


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
        TextColumn("{task.fields[remark]}"),
    )
    with Progress(*columns, console=screen, refresh_per_second=4, redirect_stdout=False) as progress:
        yield _Bars(progress)
