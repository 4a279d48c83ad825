"""`shardwise status`: the stages, shards, splits and deaths of the latest run."""

import os
import time
from collections import Counter, defaultdict

from ...infra.output.folder import Output
from ...infra.output.manifest import published_manifest
from ...infra.sizes import format_size
from ...infra.state import database
from ...infra.state.history import History, read_history
from .terminal import say, show_table

STAGE_HEADINGS = ["stage", "shards done", "left", "splits", "deaths", "work", "task seconds", "peak memory"]


def show_status(location: str, state_db: str | None) -> None:
    output, history = Output(location), None
    if state_db or os.path.exists(database.own_file(output)):
        with database.connect(output, state_db) as engine:
            history = read_history(engine, database.owner(output, state_db))
    if history is None:
        counts = published_manifest(output.uri).counts
        say(f"Published: {counts.kept:,} of {counts.read:,} records kept.")
        say("No state was found. If the run was given --state-db, give it here too.")
        return
    _show_run(history, output)
    _show_stages(history)
    _show_troubles(history)


def _show_run(history: History, output: Output) -> None:
    run, (count, size) = history.runs[-1], history.sources
    state = "stopped" if run.status == "running" and not output.in_use() else run.status
    started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(run.started))
    took = f", {run.ended - run.started:.0f} s" if run.ended else ""
    earlier = len(history.runs) - 1
    say(
        f"Run {run.id}: {state} (started {started}{took})"
        + (f"; shown with {earlier} that it resumed" * bool(earlier))
    )
    say(
        f"Sources: {count:,}, {format_size(size)}. Budget: {format_size(run.memory)}. "
        f"Workers: {run.workers} of {format_size(run.worker_memory)}."
    )
    if run.error:
        say(run.error, "red")


def stage_rows(history: History) -> list[tuple[object, ...]]:
    shards: dict[str, Counter[str]] = defaultdict(Counter)
    done = Counter[str]()
    for stage, status, count, size in history.stages:
        shards[stage][status] = count
        done[stage] += size if status == "done" else 0
    deaths = Counter(trouble.stage for trouble in history.troubles if trouble.outcome == "died")
    usage = {
        stage: (f"{seconds or 0:.1f}", format_size(peak) if peak else "")
        for stage, seconds, peak in history.usage
    }
    return [
        (
            stage,
            count["done"],
            count["pending"] + count["running"] + count["failed"],
            count["split"],
            deaths[stage],
            format_size(done[stage]),
            *usage.get(stage, ("", "")),
        )
        for stage, count in shards.items()
    ]


def _show_stages(history: History) -> None:
    say("")
    if rows := stage_rows(history):
        show_table(STAGE_HEADINGS, rows, right=range(1, 8))
    else:
        say(
            "No shard has run."
            if history.runs[-1].status != "finished"
            else "All work was found in the cache."
        )


def _show_troubles(history: History) -> None:
    if rows := history.trouble_table():
        say("")
        show_table(list(rows[0]), [list(row.values()) for row in rows], right=[0, 4])
