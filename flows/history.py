"""Adding a run to the output's history, whose files are published with the manifest like all others."""

import datetime
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..infra import storage
from ..infra.output import run_log
from ..infra.output.folder import Output
from ..infra.output.manifest import Manifest, RunEntry
from ..infra.output.moves import Move
from ..infra.output.run_log import LogEntry, SourceChange
from .changes import Changes
from .run import Run
from .settings import after_move, differences, settings_of


class HistoryWriter:
    """Copies the output's history into the next manifest, numbers that manifest's run, and adds entries."""

    def __init__(self, output: Output, manifest: Manifest, warn: Callable[[str], None]) -> None:
        before, self._manifest = output.manifest, manifest
        self._folder = storage.join(output.work, f"history-{uuid.uuid4().hex[:16]}")
        self.built: dict[str, str] = {}  # Where the new files were built, by their paths.
        manifest.history = []
        for file in before.history if before else []:
            if output.is_untouched(file.path) or run_log.is_intact(output.uri, file):
                manifest.history.append(file)
            else:
                warn(f"{file.path} is missing or damaged, so the history has lost that entry.")
        if before and not before.run.number:
            self.add(*_earlier(before))
        manifest.run.number = (before.run.number if before else 0) + 1
        manifest.run.time = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def add(self, entry: LogEntry, sources: Iterable[SourceChange]) -> None:
        file = run_log.write_entry(uri := f"{self._folder}/{entry.number}", entry, sources)
        self._manifest.history.append(file)
        self.built[file.path] = uri


def record_run(run: Run, manifest: Manifest, changes: Changes) -> dict[str, str]:
    """Fill in the manifest's `history` and its part of `run`. Returns where the files were built."""
    before, history = run.output.manifest, HistoryWriter(run.output, manifest, run.observer.warn)
    last, now = before.run if before else RunEntry(), manifest.run
    now.added, now.dropped, now.changed = changes.totals()
    if now.added is None:
        run.observer.warn(
            "Files in data/ or index/ that this run replaces were missing or damaged, so it cannot tell "
            "how many records it added and dropped."
        )
    entry = LogEntry(
        kind=run_log.RUN,
        **now.model_dump(include={"number", "time", "added", "dropped", "changed"}),
        idle_before=last.idle,
        kept=manifest.counts.kept,
        sources=changes.states(),
        settings=_changed_settings(before, manifest, run.move) if before else {},
        moved_from=run.move.origin if run.move else None,
    )
    if any(entry.sources.values()) or entry.settings or entry.moved_from:
        history.add(entry, changes.sources())
    else:
        now.idle = last.idle + 1
    return history.built


def _earlier(before: Manifest) -> tuple[LogEntry, Iterator[SourceChange]]:
    """A first entry for an output without a history, so that the entries add up to what it holds."""
    kept = before.counts.kept
    entry = LogEntry(
        kind=run_log.EARLIER,
        number=0,
        added=kept,
        dropped=0,
        changed=0,
        kept=kept,
        sources={"new": len(before.sources)},
    )
    return entry, (
        SourceChange(uri=s.uri, state="new", counts=s.counts, added=s.counts.kept, dropped=0, changed=0)
        for s in before.sources
    )


def _changed_settings(before: Manifest, manifest: Manifest, move: Move | None) -> dict[str, tuple[Any, Any]]:
    now = settings_of(manifest)
    changed = dict(differences(after_move(settings_of(before), now, move), now))
    if before.output_format != manifest.output_format:
        changed["output_format"] = before.output_format, manifest.output_format
    return changed
