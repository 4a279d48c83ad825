"""The bar on a run's page in the Prefect UI, which fills once over the whole run."""

import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact

from ...infra.cluster.ui_updates import UiUpdates
from ...tasks.step import CorpusStep, Step
from ..observer import Observer, StageProgress

_SECONDS_BETWEEN_UPDATES = 2


class Outline:
    """Numbers the main stages of a run, and tells how far the whole has come.

    Which stages run depends on the data and the cache, so only those that the recipe foretells get a number.
    A step's stages, such as `fuzzy-band`, share one. Any other, such as `unpack`, keeps the number before it.
    Each number has an equal part of the bar.
    """

    def __init__(self, steps: Sequence[Step]) -> None:
        ours = [step for step in steps if isinstance(step, CorpusStep)]
        late = [step.name for step in ours if type(step).after_write is not CorpusStep.after_write]
        early = [step.name for step in ours if step.name not in late]
        self._names = ["recognise", "survey", "scan", *early, "write", *late, "report"]
        self._index = 0
        # The share of the current number's part of the bar that is filled: now, and when the stage started.
        self._filled = self._filled_before = 0.0

    @property
    def percent(self) -> float:
        """How far the run has come. This never falls, and 100 is reserved for a run that has published."""
        return min(99, 100 * (self._index + self._filled) / len(self._names))

    def follow(self, stage: StageProgress) -> StageProgress:
        """Take note of the stage's progress, and return it with a `place` such as "Stage 3 of 7"."""
        if (name := stage.name.partition("-")[0]) in self._names[self._index + 1 :]:
            self._index, self._filled = self._names.index(name), 0
        if stage.state == "starting":
            self._filled_before = self._filled
        # Nobody knows how many stages of a step will follow, so each fills a third of what is left.
        room = (1 - self._filled_before) / (1 if stage.name == self._names[self._index] else 3)
        self._filled = max(self._filled, self._filled_before + room * stage.share)
        return replace(stage, place=f"Stage {self._index + 1} of {len(self._names)}")


class ProgressBar(Observer):
    """Keeps the bar up to date, and passes everything on to `inner`."""

    def __init__(self, inner: Observer, steps: Sequence[Step], key: str, ui: UiUpdates) -> None:
        self._inner, self._outline, self._key, self._ui = inner, Outline(steps), key, ui
        self._sending: threading.Thread | None = None
        self._bar: UUID | None = None
        self._shown = -float("inf")

    def note(self, text: str) -> None:
        self._inner.note(text)

    def warn(self, text: str) -> None:
        self._inner.warn(text)

    def say_that_kernels_compile(self) -> None:
        self._inner.say_that_kernels_compile()

    def progress(self, stage: StageProgress) -> None:
        self._inner.progress(stage := self._outline.follow(stage))
        is_busy = self._sending is not None and self._sending.is_alive()
        if not is_busy and time.monotonic() - self._shown >= _SECONDS_BETWEEN_UPDATES:
            self.show(round(self._outline.percent), str(stage))

    def show(self, percent: float, description: str) -> None:
        def update() -> None:
            if self._bar:
                update_progress_artifact(self._bar, percent, description)
            else:
                self._bar = cast(UUID, create_progress_artifact(percent, self._key, description))

        self._sending = self._ui.send(update, after=self._sending)
        self._shown = time.monotonic()
