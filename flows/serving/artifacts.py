"""What a run leaves on its page in the Prefect UI, and the event that tells automations of its end."""

import re
from collections.abc import Callable
from dataclasses import replace

from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.events import emit_event

from ...infra.cluster.ui_updates import UiUpdates
from ...infra.output.folder import name_hash
from ...infra.output.manifest import Manifest
from ...infra.sizes import format_size
from ..history_text import NOTHING, describe_latest
from ..printable import printable
from ..report.writing import funnel
from ..run import Run
from .description import code
from .progress import ProgressBar
from .report_link import link_report

EVENT = "shardwise.run.finished"
_MOST_ROWS = 500


def reported(run: Run, stages: Callable[[Run], Manifest], ui: UiUpdates) -> Manifest:
    """Run the stages inside a flow run, and show there how they went."""
    # Prefect shows artifacts with the same key as versions of one, so each output has its own key.
    name = re.sub("[^a-z0-9]+", "-", run.output.uri.rpartition("/")[2].lower())[:40].strip("-")
    key = f"{name or 'output'}-{name_hash(run.output.uri)[:6]}"
    progress = ProgressBar(run.observer, run.plan.steps, f"{key}-progress", ui)
    before = {entry.path for entry in run.output.manifest.data} if run.output.manifest else set()
    try:
        manifest = stages(replace(run, observer=progress))
    finally:
        if rows := run.ledger.history().trouble_table():
            more = f"; `shardwise status` lists all {len(rows):,}" if len(rows) > _MOST_ROWS else ""
            title = f"Splits and deaths{more}"
            shown = [
                row | {name: code(row[name]) for name in ("range", "cause")} for row in rows[:_MOST_ROWS]
            ]
            ui.send(lambda: create_table_artifact(shown, f"{key}-splits-and-deaths", title))
    progress.show(100, f"Published; scanned {format_size(manifest.run.bytes_scanned)}")
    ui.send(lambda: _show_changes(run.output.uri, manifest, key))
    ui.send(lambda: link_report(run.output.uri, f"{key}-report", run.observer))
    counts = funnel(manifest.counts, manifest.steps)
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
