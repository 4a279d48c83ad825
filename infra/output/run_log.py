"""`history/`: a file for each run that changed something, which the manifest lists like any other.

A file's first line is a `LogEntry`. Each further line is a `SourceChange`. Neither holds a record's text.
"""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from pydantic import BaseModel

from .. import storage
from ..formats.streams import as_file
from .folder import Place, published_name
from .manifest import Counts, FileEntry

RUN = "run"
TAKEDOWN = "takedown"
EARLIER = "earlier"  # All that was published before the output had a history.

State = Literal["new", "changed", "gone", "archived", "unchanged"]


class SourceChange(BaseModel):
    """The last three count published records. They are None if they could not be established."""

    uri: str
    state: State  # Of the file itself.
    counts: Counts  # What became of its records in this run.
    added: int | None
    dropped: int | None
    changed: int | None


class LogEntry(BaseModel):
    kind: str
    number: int
    time: str | None = None
    idle_before: int = 0  # How many runs just before it changed nothing, and so have no entry.
    added: int | None
    dropped: int | None
    changed: int | None
    kept: int  # The records in the output afterwards.
    sources: dict[State, int]  # How many lines of each state follow.
    settings: dict[str, tuple[Any, Any]] = {}  # Those that changed, each with its old and its new value.
    moved_from: str | None = None
    taken_down: int = 0  # In a takedown: its records, whether they were published or not.


def write_entry(uri: str, entry: LogEntry, sources: Iterable[SourceChange]) -> FileEntry:
    """Write the file at `uri`, and return how the manifest lists it once it is published."""
    with storage.Sink(uri, durable=True) as sink:
        for line in itertools.chain([entry], sources):
            sink.write(f"{json.dumps(line.model_dump())}\n".encode())  # A name need not be valid Unicode.
    path = f"history/{published_name(Place(entry.number, 0), sink.checksum, 'jsonl')}"
    return FileEntry(path=path, records=sum(entry.sources.values()), size=sink.size, checksum=sink.checksum)


def is_intact(output: str, file: FileEntry) -> bool:
    uri = storage.join(output, file.path)
    return storage.info(uri) is not None and storage.checksum(uri) == file.checksum


def read_entry(output: str, file: FileEntry) -> tuple[LogEntry, Iterator[SourceChange]]:
    lines = map(json.loads, as_file(storage.read_blocks(storage.join(output, file.path))))
    return LogEntry.model_validate(next(lines)), map(SourceChange.model_validate, lines)
