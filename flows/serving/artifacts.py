"""What a run leaves on its page in the Prefect UI, and the event that tells automations of its end."""

import re
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import cast
from uuid import UUID

from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.events import emit_event

from ...infra.cluster.ui_updates import UiUpdates
from ...infra.output.folder import name_hash
from ...infra.output.manifest import Manifest
from ...infra.sizes import format_size
from ..history_text import NOTHING, describe_latest
from ..observer import Observer, StageProgress
from ..printable import printable
from ..report.writing import funnel
from ..run import Run
from .description import code

EVENT = "shardwise.run.finished"
_SECONDS_BETWEEN_UPDATES = 2
_MOST_ROWS = 500


def reported(run: Run, stages: Callable[[Run], Manifest], ui: UiUpdates) -> Manifest:
    """Run the stages inside a flow run, and show there how they went."""
    # Prefect shows artifacts with the same key as versions of one, so each output has its own key.
    name = re.sub("[^a-z0-9]+", "-", run.output.uri.rpartition("/")[2].lower())[:40].strip("-")
    key = f"{name or 'output'}-{name_hash(run.output.uri)[:6]}"
    progress = _Progress(run.observer, f"{key}-progress", ui)
    before = {entry.path for entry in run.output.manifest.data} if run.output.manifest else set()
    try:
        manifest = stages(replace(run, observer=progress))
    finally:
        if rows := run.ledger.history().trouble_table():
            more = f"; `shardwise status` lists all {len(rows):,}" if len(rows) > _MOST_ROWS else ""
            title = f"Splits and deaths{more}"
            shown = [row | {"range": code(row["range"])} for row in rows[:_MOST_ROWS]]
            ui.send(lambda: create_table_artifact(shown, f"{key}-splits-and-deaths", title))
    progress.show(100, f"Published; scanned {format_size(manifest.run.bytes_scanned)}")
    ui.send(lambda: _show_changes(run.output.uri, manifest, key))
    counts = funnel(manifest)
    ui.send(lambda: create_table_artifact(counts, f"{key}-counts", "Records by step, over all sources"))
    after, uri = {entry.path for entry in manifest.data}, printable(run.output.uri)
    emit_event(
        EVENT,
        {"prefect.resource.id": f"shardwise.output.{key}", "prefect.resource.name": uri},
        payload={
            "output": uri,
            "changed": after != before,
            "counts": manifest.counts.model_dump(),
            "run": manifest.run.model_dump() | {"output": uri},
        },
    )
    return manifest


def _show_changes(output: str, manifest: Manifest, key: str) -> None:
    """The UI renders descriptions and the cells of tables as Markdown, so users' text goes in code spans."""
    described = describe_latest(output, manifest, _MOST_ROWS)
    title = (
        f"This run {described.outcome} {described.left_out}".strip() if described else f"This run {NOTHING}."
    )
    if described and described.sources:
        rows = [row | {"source": code(row["source"])} for row in described.sources]
        create_table_artifact(rows, f"{key}-changes", title)
    else:
        create_markdown_artifact(title, f"{key}-changes", title)
    if described and described.causes:
        rows = [{"change": code(cause)} for cause in described.causes]
        create_table_artifact(rows, f"{key}-settings", "What else differs from the run before")


class _Progress(Observer):
    """Shows the current stage as a bar on the run's page, and passes everything on to `inner`."""

    def __init__(self, inner: Observer, key: str, ui: UiUpdates) -> None:
        self._inner, self._key, self._ui = inner, key, ui
        self._sending: threading.Thread | None = None
        self._bar: UUID | None = None
        self._shown = -float("inf")

    def note(self, text: str) -> None:
        self._inner.note(text)

    def warn(self, text: str) -> None:
        self._inner.warn(text)

    def progress(self, stage: StageProgress) -> None:
        self._inner.progress(stage)
        is_busy = self._sending is not None and self._sending.is_alive()
        if (
            stage.state == "running"
            and not is_busy
            and time.monotonic() - self._shown >= _SECONDS_BETWEEN_UPDATES
        ):
            share = min(1, stage.done / (stage.size or 1))
            self.show(100 * share, f"{stage.name}: {format_size(stage.done)} of {format_size(stage.size)}")

    def show(self, percent: float, description: str) -> None:
        def update() -> None:
            if self._bar:
                update_progress_artifact(self._bar, percent, description)
            else:
                self._bar = cast(UUID, create_progress_artifact(percent, self._key, description))

        self._sending = self._ui.send(update, after=self._sending)
        self._shown = time.monotonic()
