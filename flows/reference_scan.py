"""Scanning a run's references, whose records can be twins but are never published."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ..infra.errors import InputError
from ..infra.formats.detect import NotData
from ..infra.output.manifest import Counts, SourceEntry
from ..infra.packed import Mapped, Packed, shared
from ..infra.shards import Json, SpanResult
from ..infra.sizes import counted
from ..tasks.read.recognise import recognise_stage
from ..tasks.read.sources import Source
from ..tasks.read.survey import survey_stage, surveyed
from ..tasks.read.warnings import describe, scan_warnings
from ..tasks.scan.corpus import Corpus
from ..tasks.scan.results import Scanned
from ..tasks.scan.stage import Scan
from ..tasks.step import page_formats
from .disk import warn_of_small_disks
from .engine.loop import ShardLoop
from .reference_files import ReferenceFiles
from .run import Run
from .scanning import scan_sources
from .surveying import as_steps_read, with_converted_fields

_MOST_NAMED = 5


def scan_references(
    run: Run, loop: ShardLoop, scan: Scan
) -> tuple[Sequence[Source], Sequence[SpanResult[Scanned]]]:
    """Scan the references for the same columns as `scan`, which is the scan of the inputs."""
    sources: Packed[Source] = Packed()
    results: Packed[SpanResult[Scanned]] = Packed()
    for group in run.plan.references:
        own = replace(scan, steps=group.steps, with_schema=False, of_references=True)
        steps_data: Json = ["references", *([step.name, step.cache_data()] for step in group.steps)]
        effort = max((step.needs().effort for step in group.steps), default=1)
        measured, scanned, _ = scan_sources(loop, _survey(run, loop, group), own, steps_data, effort)
        for warning in [*group.warnings, *scan_warnings(scanned)]:
            loop.warn(warning)
        for source in measured:
            sources.append(source)
        for result in scanned:
            results.append(result)
    return sources, results


def _survey(run: Run, loop: ShardLoop, group: ReferenceFiles) -> Sequence[Source]:
    recognised = Packed(_recognise(run, loop, group))
    for warning in describe((source.uri, dict(source.format.doubts)) for source in recognised):
        loop.warn(warning)
    stage = survey_stage(as_steps_read(recognised, group.steps, {}), loop.budget, edits_text=False)
    found = Mapped(surveyed, loop.run(stage))
    if group.fields:
        found = Mapped(lambda source: replace(source, fields=group.fields), found)
    sources = Packed(with_converted_fields(source, group.steps) for source in found)
    for fields, _ in Counter(source.fields.names for source in sources if source.fields).most_common(
        _MOST_NAMED
    ):
        run.observer.note(f"the text of the references is read from: {' + '.join(fields)}")
    warn_of_small_disks(run, sources)
    return sources


def _recognise(run: Run, loop: ShardLoop, group: ReferenceFiles) -> Iterator[Source]:
    stage = recognise_stage(group.files, group.options, group.wanted_fields, page_formats(group.steps))
    skipped = []
    for result in loop.run(stage):
        file = result.span.extent.payload
        if format := result.value.format:
            file = replace(file, sample=result.value.sample)
            yield Source(file, shared(format), group.options, group.wanted_fields, reference=group.reference)
        elif file.uri in group.named:
            raise NotData(file.uri, str(result.value.not_data))
        else:
            skipped.append(f"{file.uri} ({result.value.not_data})")
    if skipped:
        more = f" and {len(skipped) - _MOST_NAMED:,} more" if len(skipped) > _MOST_NAMED else ""
        loop.warn(f"these files are left out of the references: {', '.join(skipped[:_MOST_NAMED])}{more}")


def check_references(run: Run, corpus: Corpus) -> None:
    """Report the references that cannot be compared, since their duplicates are published."""
    before = run.output.manifest
    if before and before.references and not run.recipe.references:
        run.observer.warn(
            "the last run had references, and this one has none, so their duplicates are published again"
        )
    if not run.recipe.references:
        return
    read, lost = corpus.first_input, int(corpus.unusable_references.sum())
    if not read:
        run.observer.warn("the references hold no records, so they remove nothing")
    elif lost == read:
        raise InputError(
            f"None of the {counted(read, 'record')} of the references can be compared. "
            f"{_first_unusable(corpus)}"
        )
    elif lost:
        run.observer.warn(
            f"{lost:,} of the {counted(read, 'record')} of the references cannot be compared, so their "
            f"copies are not removed. {_first_unusable(corpus)}"
        )
    _warn_of_other_layouts(run, corpus)


def _warn_of_other_layouts(run: Run, corpus: Corpus) -> None:
    """Warn if plain texts are compared with examples: bare questions never match questions with answers."""

    def are_plain(sources: Iterable[Source]) -> set[bool]:
        return {source.kept_fields.is_one_text for source in sources if source.kept_fields}

    theirs, ours = are_plain(itertools.islice(corpus.sources, corpus.references)), are_plain(corpus.inputs)
    if theirs and ours and theirs.isdisjoint(ours):
        kinds = ["plain texts", "examples, such as chats or questions with answers"]
        first, second = kinds if True in theirs else reversed(kinds)
        run.observer.warn(
            f"the references are {first}, but the inputs are {second}, and exact and fuzzy never match the "
            "one with the other. To compare a single field of both, name it with --text-field."
        )


def _first_unusable(corpus: Corpus) -> str:
    return f"The first: {corpus.first_unusable_reference}."


def reference_entries(corpus: Corpus) -> Iterator[SourceEntry]:
    for n in range(corpus.references):
        source = corpus.sources[n]
        yield SourceEntry(
            uri=source.uri,
            size=source.file.size,
            fingerprint=source.file.fingerprint,
            format=source.format.name,
            text=str(source.fields) if source.fields else None,
            counts=Counts(
                read=corpus.bounds[n + 1] - corpus.bounds[n], rejected=corpus.unusable_references[n]
            ),
            known_as=source.file.known_as,
            sample=source.file.sample,
        )
