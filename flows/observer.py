"""What a run tells whoever is watching."""

import logging
import time
from dataclasses import dataclass, field
from typing import Any, Literal

from ..infra.sizes import format_size
from .printable import printable


@dataclass
class StageProgress:
    name: str
    size: int  # The bytes of work to do.
    cached: int  # The bytes of work that earlier runs did, which `size` leaves out.
    done: int = 0
    state: Literal["starting", "running", "finished"] = "starting"
    started: float = field(default_factory=time.monotonic)


class Observer:
    """This one writes to a log. The command line draws progress bars instead."""

    def __init__(self, logger: "logging.Logger | logging.LoggerAdapter[Any] | None" = None) -> None:
        self._logger = logger or logging.getLogger("shardwise")

    def note(self, text: str) -> None:
        self._logger.info("%s", printable(text))

    def warn(self, text: str) -> None:
        self._logger.warning("%s", printable(text))

    def progress(self, stage: StageProgress) -> None:
        """It is called when a stage starts, several times a second while it runs, and when it finishes."""
        if stage.state == "starting":
            cached = f", {format_size(stage.cached)} cached" if stage.cached else ""
            self.note(f"{stage.name}: {format_size(stage.size)} to do{cached}")
