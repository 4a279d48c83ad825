"""The last stage, in the driver: describe the result in a manifest, and put it in place."""

import itertools
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import pyarrow as pa

from ..infra.output import manifest as entries
from ..infra.output.card_file import CARD
from ..infra.output.folder import place_of
from ..infra.output.manifest import Counts, Manifest, SkippedEntry, SourceEntry
from ..infra.packed import Packed
from ..infra.shards import SpanResult
from ..tasks.scan.corpus import Corpus
from ..tasks.step import ExtraFiles, RecordStep, Step
from ..tasks.write.parts import Written
from .card.features import features_of
from .card.totals import CensusTotals, take_census
from .card.writing import write_card
from .changes import Changes
from .engine.loop import ShardLoop
from .history import record_run
from .plan import Plan
from .reference_scan import reference_entries
from .report.sources import SourceSummary
from .report.writing import gather_statistics, write_report
from .run import Run
from .signatures import list_signatures


def publish(
    run: Run,
    loop: ShardLoop,
    corpus: Corpus,
    written: Sequence[SpanResult[Written]],
    extras: Sequence[ExtraFiles],
    schema: pa.Schema | None,
) -> Manifest:
    """Build the manifest, the report and the card, and publish. `schema` is None unless it is Parquet."""
    built, files = _file_entries(itertools.chain(written, *(extra.results for extra in extras)))
    skipped = Packed(SkippedEntry(uri=item.uri, reason=item.reason) for item in run.plan.skipped)
    # What is left empty here is filled in below.
    manifest = Manifest(
        recipe=run.recipe.model_dump(mode="json"),
        versions=run.plan.settings().versions,
        archived=run.plan.archived_settings,
        output_format=run.plan.output_format,
        counts=Counts(),
        steps=[],
        run=entries.RunEntry(),
        sources=[],
        skipped=cast(list[SkippedEntry], skipped),
        references=cast(list[SourceEntry], Packed(reference_entries(corpus))),
        **files,
    )
    for extra in extras:
        for name, value in extra.manifest.items():
            setattr(manifest, name, value)  # Unlike the constructor, this refuses an unknown name.
    manifest.takedowns = list(run.takedowns.files) if run.takedowns else []
    manifest.format_version = manifest.lowest_format_version()
    totals = CensusTotals(manifest, take_census(run, loop, corpus, written, manifest, built, schema))
    summary = _count_records(manifest, run.plan, corpus, written, totals)
    statistics = gather_statistics(run, loop, corpus, manifest.counts.kept)
    changes = Changes(manifest, built, loop)
    manifest.run = entries.RunEntry(
        bytes_scanned=loop.bytes_done["scan"],
        splits=loop.splits,
        worker_deaths=loop.deaths,
        seconds=round(time.monotonic() - run.started, 1),
        output=run.output.uri,
        work=run.output.work if run.recipe.work_dir else None,
    )
    built |= record_run(run, manifest, changes)

    write_report(run, manifest, summary, statistics)
    write_card(run, manifest, summary, features_of(totals.columns, schema))
    run.output.publish(manifest, built)
    if saved := run.output.saved_card:
        run.observer.warn(
            f"{CARD} was written or changed by hand, and is now {saved}. Each run rewrites the data card in "
            f"{CARD}, but keeps what you add below its last line."
        )
    loop.cache.prune()
    list_signatures(run.output, corpus, written)
    for uri, cause in run.plan.damaged.items():
        run.observer.warn(f"left out {uri}, which is damaged: {cause}")
    return manifest


def _count_records(
    manifest: Manifest,
    plan: Plan,
    corpus: Corpus,
    written: Iterable[SpanResult[Written]],
    totals: CensusTotals,
) -> SourceSummary:
    """Fill in the manifest's sources, steps, counts and totals."""
    sources: Packed[SourceEntry] = Packed()
    all_fates, summary = Counter[str](), SourceSummary()
    for entry, fates in _source_entries(plan, corpus, written, totals):
        sources.append(entry)
        summary.add(entry, fates)
        all_fates.update(fates)
    if (counts := _counts(all_fates)).read != (read := len(corpus) - corpus.first_input):
        raise AssertionError(f"{read} records were read, but {counts.read} are accounted for")
    manifest.sources, manifest.counts = cast(list[SourceEntry], sources), counts
    manifest.steps = [step_entry(step, all_fates[step.name], corpus) for step in plan.steps]
    others = all_fates.keys() - {"kept", "rejected", *(step.name for step in plan.steps)}
    manifest.steps += [entries.StepEntry(name=name, removed=all_fates[name]) for name in sorted(others)]
    if corpus.first_input:
        _count_duplicates_of_references(manifest.steps, written)
    manifest.totals, manifest.languages = totals.by_split(), totals.by_language()
    return summary


def _count_duplicates_of_references(
    steps: Sequence[entries.StepEntry], written: Iterable[SpanResult[Written]]
) -> None:
    for result in written:
        for step in steps:
            if count := result.value.referenced.get(step.name):
                step.tally[entries.OF_REFERENCES] = step.tally.get(entries.OF_REFERENCES, 0) + count


def _source_entries(
    plan: Plan, corpus: Corpus, written: Iterable[SpanResult[Written]], totals: CensusTotals
) -> Iterator[tuple[SourceEntry, Counter[str]]]:
    """An entry for each file of the plan, with what became of its records.

    The plan's files, the corpus's inputs and `written` are all in input order, and are walked together.
    """
    undamaged = enumerate(corpus.inputs, corpus.references)
    results = itertools.groupby(written, lambda result: corpus.source_index(result.span))
    for file, format in zip(plan.files, plan.format_names, strict=True):
        fates, fields, spans, archived = Counter[str](), None, [], None
        if file.uri not in plan.damaged:
            n, source = next(undamaged)
            fields, archived = source.fields, source.archived
            if corpus.bounds[n] < corpus.bounds[n + 1]:
                spans = [result.value for result in next(results)[1]]
        for span in spans:
            fates.update(span.fates)
        entry = SourceEntry(
            uri=file.uri,
            size=file.size,
            fingerprint=file.fingerprint,
            format=format,
            text=str(fields) if fields else None,
            counts=_counts(fates),
            damaged=plan.damaged.get(file.uri),
            archived=archived.settings if archived else None,
            totals=totals.of_next_source(spans),
            known_as=file.known_as,
            sample=file.sample,
        )
        yield entry, fates


def _file_entries(results: Iterable[SpanResult[Any]]) -> tuple[dict[str, str], dict[str, Any]]:
    """Where each file to be published was built, and the entries of each folder."""
    built: dict[str, str] = {}
    files: dict[str, Any] = {folder: [] for folder in entries.FOLDERS}
    for part in results:
        for name, file in part.files.items():
            if (path := file.published) and path not in built:
                built[path] = part.uri(name)
                entry = entries.FileEntry(
                    path=path,
                    records=file.records,
                    size=file.size,
                    checksum=file.checksum,
                    split=place_of(path).split,
                )
                files[path.partition("/")[0]].append(entry)
    for listed in files.values():
        listed.sort(key=lambda entry: entry.split or "")  # Within a split, they stay in input order.
    return built, files


def step_entry(step: Step, removed: int, corpus: Corpus) -> entries.StepEntry:
    counts = corpus.step_counts[step.name]
    decisions = next((found for found in corpus.decisions if found.step == step.name), None)
    return entries.StepEntry(
        name=step.name,
        removed=removed,
        seconds=counts.seconds if isinstance(step, RecordStep) else None,
        capped_buckets=decisions.capped_buckets if decisions else None,
        tally=counts.constants
        | dict(sorted({**counts.tally, **(decisions.tally if decisions else {})}.items())),
    )


def _counts(fates: Counter[str]) -> Counts:
    """`fates` counts records as kept, as rejected, or under the step that removed them."""
    read, kept, rejected = fates.total(), fates["kept"], fates["rejected"]
    return Counts(read=read, kept=kept, rejected=rejected, removed=read - kept - rejected)
