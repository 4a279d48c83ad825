"""`shardwise log`: what each run added, dropped and changed. It needs only the published files."""

from ...infra import storage
from ...infra.errors import ShardwiseError
from ...infra.output import run_log
from ...infra.output.manifest import published_manifest
from ...infra.sizes import counted
from ..history_text import NOTHING, describe
from .terminal import MOST_SOURCES, say, show_entry

_BEFORE = "Before this history began, runs"


def show_log(location: str) -> None:
    manifest = published_manifest(output := storage.absolute(location))
    if not manifest.run.number:
        published = (
            f"{counted(manifest.counts.kept, 'record')} from {counted(len(manifest.sources), 'source')}"
        )
        say(f"An earlier release published {published}. The history begins with the next run.")
        return
    shown, damaged = 0, []
    for file in manifest.history:
        if not run_log.is_intact(output, file):
            damaged.append(file.path)
            continue
        entry = (described := describe(output, file, MOST_SOURCES)).entry
        _show_runs_without_entries(shown + 1, entry.number - 1, entry.idle_before)
        is_earlier = entry.kind == run_log.EARLIER
        command = " (shardwise remove)" if entry.kind == run_log.TAKEDOWN else ""
        show_entry(_BEFORE if is_earlier else f"Run {entry.number}{command}{_at(entry.time)}", described)
        say("")
        shown = entry.number
    _show_runs_without_entries(shown + 1, manifest.run.number, manifest.run.idle, manifest.run.time)
    if damaged:
        raise ShardwiseError(
            f"{storage.join(output, damaged[0])} is missing or damaged. "
            "Restore it, or the next run will leave it out of the history."
        )


def _show_runs_without_entries(first: int, last: int, idle: int, time: str | None = None) -> None:
    """Show runs `first` to `last`, of which the last `idle` changed nothing. `time` is when `last` ran."""
    if first <= last - idle:
        say(f"{_runs(first, last - idle)}: this part of the history is lost.\n", "yellow")
    if idle:
        when = f" (the last{_at(time)})" if time and idle > 1 else _at(time)
        say(f"{_runs(last - idle + 1, last)}{when} {NOTHING}." + ("" if time else "\n"), "bold")


def _runs(first: int, last: int) -> str:
    return f"Run {first}" if first == last else f"Runs {first} to {last}"


def _at(time: str | None) -> str:
    return f" at {time.replace('T', ' ').replace('Z', ' UTC')}" if time else ""
