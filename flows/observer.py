"""What a run tells whoever is watching."""

import logging
import time
from dataclasses import dataclass, field
from typing import Any, Literal

from ..infra.sizes import format_size
from .printable import printable

_SECONDS_BETWEEN_LINES = 10


@dataclass
class StageProgress:
    name: str
    size: int  # The bytes of work to do.
    cached: int  # The bytes of work that earlier runs did, which `size` leaves out.
    done: int = 0
    state: Literal["starting", "compiling", "running", "finished"] = "starting"
    started: float = field(default_factory=time.monotonic)
    place: str = ""  # Such as "Stage 3 of 8", in a run that has a page in the Prefect UI.

    @property
    def title(self) -> str:
        return f"{self.place}, {self.name}" if self.place else self.name

    @property
    def share(self) -> float:
        return 1 if self.state == "finished" else min(1, self.done / (self.size or 1))

    def __str__(self) -> str:
        if self.state == "compiling":
            return f"{self.title}: compiling"
        return f"{self.title}: {int(100 * self.share)}% of {format_size(self.size)}"


class Observer:
    """Receives a run's notes, warnings and progress, and logs them. Subclasses show them in other ways."""

    _last_line = -float("inf")
    _last_text = ""
    _has_mentioned_compiling = False

    def __init__(self, logger: "logging.Logger | logging.LoggerAdapter[Any] | None" = None) -> None:
        self._logger = logger or logging.getLogger("shardwise")

    def note(self, text: str) -> None:
        self._logger.info("%s", printable(text))

    def warn(self, text: str) -> None:
        self._logger.warning("%s", printable(text))

    def say_that_kernels_compile(self) -> None:
        """Tell the user why the run is slow. Only the first call has an effect."""
        if not self._has_mentioned_compiling:
            self._has_mentioned_compiling = True
            self.note("compiling kernels for this machine, which happens once for each step that has them")

    def progress(self, stage: StageProgress) -> None:
        """This is called when a stage starts, several times a second while it runs, and when it finishes."""
        now = time.monotonic()
        if stage.state == "starting":
            cached = f", {format_size(stage.cached)} cached" if stage.cached else ""
            self.note(f"{stage.title}: {format_size(stage.size)} to do{cached}")
        elif stage.state == "finished":
            self.note(f"{stage} in {now - stage.started:.1f} s")
        elif (
            now - max(self._last_line, stage.started) >= _SECONDS_BETWEEN_LINES
            and str(stage) != self._last_text
        ):
            self._last_line, self._last_text = now, str(stage)
            self.note(self._last_text)
