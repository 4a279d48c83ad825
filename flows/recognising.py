"""Turning a plan's files into sources, whose formats workers recognise, and saying what was found."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..infra.budget import Budget
from ..infra.errors import InputError
from ..infra.formats.detect import NotData
from ..infra.packed import Packed, shared
from ..infra.shards import SpanResult, Stage
from ..infra.sizes import counted, format_size
from ..infra.storage import FileInfo
from ..infra.storage.listing import Skipped
from ..tasks.read.recognise import recognise_stage
from ..tasks.read.sources import Source
from ..tasks.read.warnings import describe
from ..tasks.step import page_formats
from .observer import Observer
from .plan import Plan

_MOST_NAMED = 10


def recognise_sources(
    plan: Plan,
    run: Callable[[Stage[Any]], Iterable[SpanResult[Any]]],
    archived_formats: Iterable[str | None] = (),
) -> Sequence[Source]:
    """Complete the plan, and return the sources that are neither damaged nor archived."""
    options, wanted = plan.recipe.read, tuple(plan.recipe.text_field)
    files: Packed[FileInfo] = Packed()
    names: Packed[str | None] = Packed()
    sources: Packed[Source] = Packed()
    # Empty files do not count, since jobs leave them beside their data as markers.
    formats_found = set[str]()
    present = Packed(file for file in plan.files if not file.is_archived)
    results = iter(run(recognise_stage(present, options, wanted, page_formats(plan.steps))))
    known_formats = iter(archived_formats)
    for file in plan.files:
        format = None
        if file.is_archived:
            files.append(file)
            names.append(name := next(known_formats))
            if name and file.size:
                formats_found.add(name)
            continue
        if (result := next(results)).damage:
            plan.damaged[file.uri] = result.damage
        elif format := result.value.format:
            file = replace(file, sample=result.value.sample)
            sources.append(Source(file, shared(format), options, wanted))
            if file.size:
                formats_found.add(format.name)
        elif file.uri in plan.named:
            raise NotData(file.uri, result.value.not_data)
        else:
            plan.skipped.append(Skipped(file.uri, result.value.not_data))
            continue
        files.append(file)
        names.append(format.name if format else None)
    if not files:
        example = "".join(f" {item.uri} was skipped: {item.reason}." for item in plan.skipped[:3])
        raise InputError(f"The inputs hold no data files.{example}")
    plan.files, plan.format_names = files, names
    is_all_parquet = formats_found == {"parquet"}
    plan.output_format = plan.recipe.output_format or ("parquet" if is_all_parquet else "jsonl")
    return sources


def first_warnings(plan: Plan, sources: Sequence[Source]) -> list[str]:
    """The warnings that follow from the sources' names and first bytes."""
    doubts = describe((source.uri, dict(source.format.doubts)) for source in sources)
    return [*plan.listing_warnings, *doubts]


def introduce(plan: Plan, sources: Sequence[Source], budget: Budget, observer: Observer) -> None:
    """Tell the user the size of the input, the budget, and what was skipped."""
    size = format_size(sum(file.size for file in plan.files))
    gpus = f", {len(budget.gpus)} with a GPU and more memory" if budget.gpus else ""
    observer.note(
        f"{counted(len(plan.files), 'source')}, {size}; {format_size(budget.memory)} of memory, "
        f"{counted(budget.workers, 'worker')} of {format_size(budget.worker_memory)}{gpus}"
    )
    if archived := sum(file.is_archived for file in plan.files):
        observer.note(f"sources that are gone, whose published records stay: {archived:,}")
    for item in plan.skipped[:_MOST_NAMED]:
        observer.note(f"skipped {item.uri}: {item.reason}")
    if len(plan.skipped) > _MOST_NAMED:
        observer.note(f"skipped {len(plan.skipped) - _MOST_NAMED:,} more, which the manifest lists")
    titled = ((s.uri, s.format.csv.lines_above) for s in sources if s.format.csv and s.format.csv.lines_above)
    for uri, lines in itertools.islice(titled, _MOST_NAMED):
        observer.note(f"skipped {counted(lines, 'line')} at the top of {uri} (read.header_line)")
    if more := sum(1 for _ in titled):
        observer.note(f"skipped lines at the top of {more:,} more files")
