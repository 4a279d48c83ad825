"""An entry of the history in words and rows, for the terminal and for a run's page in the Prefect UI."""

import heapq
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..infra.output.manifest import FileEntry, Manifest
from ..infra.output.run_log import EARLIER, TAKEDOWN, LogEntry, SourceChange, read_entry
from ..infra.sizes import counted
from .printable import one_line, printable

NOTHING = "added, dropped and changed no records"


@dataclass(frozen=True)
class Described:
    """An entry of the history, ready to be shown. All but `outcome` may hold text from the user."""

    entry: LogEntry
    outcome: str  # The rest of a sentence that begins with a subject such as "This run".
    causes: list[str]  # What changed beside the sources.
    sources: list[dict[str, Any]]
    left_out: str  # Where the other sources are listed, if there are more.


def describe(output: str, file: FileEntry, most_sources: int) -> Described:
    entry, sources = read_entry(output, file)
    causes = [f"The output had moved from {entry.moved_from}."] if entry.moved_from else []
    causes += [_setting(name, *values) for name, values in entry.settings.items()]
    more = file.records - most_sources
    left_out = f"{file.path} also lists {counted(more, 'other source')}." if more > 0 else ""
    rows = list(map(_row, _most_affected(sources, most_sources)))
    return Described(entry, _outcome(entry), list(map(printable, causes)), rows, left_out)


def describe_latest(output: str, manifest: Manifest, most_sources: int) -> Described | None:
    """Describe the run that has just published this manifest. Returns None if it changed nothing."""
    return None if manifest.run.idle else describe(output, manifest.history[-1], most_sources)


def _outcome(entry: LogEntry) -> str:
    if entry.kind == EARLIER:
        return f"had published {counted(entry.kept, 'record')}."
    if entry.kind == TAKEDOWN:
        return (
            f"took down {counted(entry.taken_down, 'record')} and so dropped {entry.dropped:,}, "
            f"which left {entry.kept:,} in the output."
        )
    states = (
        f"{count:,} {state}" for state, count in entry.sources.items() if count and state != "unchanged"
    )
    sources = f" Sources: {listed}." if (listed := ", ".join(states)) else ""
    if entry.added is None:
        did = "replaced damaged files, so what it added and dropped is unknown"
    else:
        did = (
            f"added {counted(entry.added, 'record')}, dropped {entry.dropped:,} and changed {entry.changed:,}"
        )
    return f"{did}, which left {entry.kept:,} in the output.{sources}"


def _setting(name: str, old: Any, new: Any) -> str:
    if old is None and isinstance(new, dict):
        return f"{name} was turned on."
    if new is None and isinstance(old, dict):
        return f"{name} was turned off."
    before, after = (json.dumps(value, ensure_ascii=False) for value in (old, new))
    return f"{name} was changed from {before} to {after}."


def _most_affected(sources: Iterable[SourceChange], most: int) -> list[SourceChange]:
    """The sources with the most added, dropped and changed records, in their original order."""

    def effect(numbered: tuple[int, SourceChange]) -> int:
        source = numbered[1]
        return sum(count or 0 for count in (source.added, source.dropped, source.changed))

    return [source for _, source in sorted(heapq.nlargest(most, enumerate(sources), effect))]


def _row(source: SourceChange) -> dict[str, Any]:
    published = source.model_dump(include={"added", "dropped", "changed"})
    return {
        "source": one_line(source.uri),
        "state": source.state,
        **source.counts.model_dump(exclude={"kept"}),
        **{name: "unknown" if count is None else count for name, count in published.items()},
    }
