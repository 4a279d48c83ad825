"""`shardwise status`: the stages, shards, splits and deaths of the latest run."""

import os
import time

from ...infra.output.folder import Output
from ...infra.output.manifest import published_manifest
from ...infra.sizes import format_size
from ...infra.state import database
from ...infra.state.history import History, read_history
from .terminal import say, show_table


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
    say("")
    if stages := history.stage_table():
        show_table(stages, right=range(1, len(stages[0])))
    elif history.runs[-1].status == "finished":
        say("All work was found in the cache.")
    else:
        say("No shard has run.")
    if troubles := history.trouble_table():
        say("")
        show_table(troubles, right=[0, 4])


def _show_run(history: History, output: Output) -> None:
    run, (count, size) = history.runs[-1], history.sources
    state = "stopped" if run.status == "running" and not output.in_use() else run.status
    started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(run.started))
    took = f", {run.ended - run.started:.0f} s" if run.ended else ""
    resumed = f"; shown with {len(history.runs) - 1} that it resumed" if len(history.runs) > 1 else ""
    say(f"Run {run.id}: {state} (started {started}{took}){resumed}")
    say(
        f"Sources: {count:,}, {format_size(size)}. Budget: {format_size(run.memory)}. "
        f"Workers: {run.workers} of {format_size(run.worker_memory)}."
    )
    if run.error:
        say(run.error, "red")
