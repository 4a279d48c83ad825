"""Showing the progress and the warnings of `curate_table`."""

import sys
from collections.abc import Mapping
from typing import Any

from ..observer import Observer, StageProgress
from .messages import reworded

_SECONDS_BEFORE_A_BAR = 1


class TableObserver(Observer):
    """Logs as `curate` does, collects the warnings, and shows a progress bar for slow stages."""

    def __init__(self, names: Mapping[str, str]) -> None:
        super().__init__()
        self._names = names
        self.warnings: list[str] = []
        self._bar: Any = None

    def note(self, text: str) -> None:
        super().note(reworded(text, self._names))

    def warn(self, text: str) -> None:
        self.warnings.append(text := reworded(text, self._names))
        super().warn(text)

    def progress(self, stage: StageProgress) -> None:
        if stage.state == "starting":
            self._bar = _new_bar(stage)
        elif self._bar is not None:
            self._bar.n = stage.size if stage.state == "finished" else stage.done
            if stage.state == "finished":
                self.close()

    def advance(self, size: int) -> None:
        """Move the bar on by the bytes that the running task has just processed."""
        if self._bar is not None:
            self._bar.update(min(size, self._bar.total - self._bar.n))

    def say_that_kernels_compile(self) -> None:
        if _is_interactive():
            print(
                "Shardwise is compiling some kernels, which it does only once.", file=sys.stderr, flush=True
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def _is_interactive() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or bool(sys.stderr and sys.stderr.isatty())


def _new_bar(stage: StageProgress) -> Any:
    if not _is_interactive():
        return None
    # This bar is plain text, since the one for notebooks needs ipywidgets.
    from tqdm.std import tqdm

    return tqdm(
        desc=stage.name,
        total=max(stage.size, 1),
        unit="B",
        unit_scale=True,
        delay=_SECONDS_BEFORE_A_BAR,
        miniters=0,
        smoothing=0,
    )
