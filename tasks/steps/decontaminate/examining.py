"""The `decontaminate-items` stage: what the user must be told about the benchmarks.

Only a worker has the memory for the index. As a stage, the result is cached, so a rerun repeats the warnings.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ....infra import storage
from ....infra.shards import Extent, Job, Stage
from ...read.sources import Source
from ...read.warnings import source_warnings

if TYPE_CHECKING:
    from .benchmarks import Benchmarks

_FILE = "unchecked.txt"  # It names every unchecked item, one on each line.
_MOST_CHARACTERS = 6000  # A warning lists only as many items as fit in this.


@dataclass(frozen=True)
class Findings:
    warnings: list[str]
    unchecked: str  # The first of the unchecked items, as in "a.csv:4, 17; b.csv:2".
    more: int  # How many others there are.

    def sentence_of_unchecked(self, folder: str) -> str:
        rest = f" and {self.more:,} more, listed in {storage.join(folder, _FILE)}" if self.more else ""
        return f"They are: {self.unchecked}{rest}"


def examining_stage(key: str, sources: Sequence[Source], load: Callable[[], "Benchmarks"]) -> Stage[Findings]:
    extent = Extent(key, "the benchmarks", 1, max(1, sum(source.file.size for source in sources)))
    work = functools.partial(_examine, sources, load)
    return Stage("decontaminate-items", [extent], work, Findings, keep_after_publish=True)


def _examine(sources: Sequence[Source], load: Callable[[], "Benchmarks"], job: Job) -> list[Findings]:
    warnings = source_warnings(sources, "decontaminate.read")
    job.progress(0)
    benchmarks = load()
    with job.create(_FILE) as sink:
        for _, name in benchmarks.unchecked:
            sink.write(f"{name}\n".encode())
    return [Findings([*warnings, *benchmarks.warnings], *_first_names(benchmarks.unchecked))]


def _first_names(items: Sequence[tuple[str, str]]) -> tuple[str, int]:
    """The names that fit in a warning, with each file spelled out once, and how many did not fit."""
    listed, last_file = "", None
    for count, (file, name) in enumerate(items):
        if len(listed) > _MOST_CHARACTERS:
            return listed, len(items) - count
        if file == last_file:
            listed += ", " + name.removeprefix(f"{file}:")
        else:
            listed += f"; {name}" if listed else name
        last_file = file
    return listed, 0
