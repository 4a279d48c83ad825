"""The order of the stages. Any executor can run them."""

import itertools
from collections.abc import Callable, Sequence

import pyarrow as pa

from ..infra.output.manifest import Manifest
from ..infra.packed import Mapped, Packed
from ..tasks.read.paths import partition_warnings
from ..tasks.read.sources import Source
from ..tasks.read.survey import survey_stage, surveyed
from ..tasks.read.warnings import scan_warnings
from ..tasks.scan.corpus import Corpus
from ..tasks.scan.schema import output_schema
from ..tasks.scan.signature_list import rows_key
from ..tasks.scan.stage import Scan
from ..tasks.step import RecordStep, ScanColumn
from ..tasks.takedown.vectors import find_similar
from ..tasks.write.stage import write_stage
from . import checks
from .archived_sources import archived_formats, check_returned, with_archived
from .disk import warn_of_small_disks
from .engine.executor import Executor
from .engine.loop import ShardLoop
from .known_sources import keep_known_order
from .publish import publish
from .recognising import first_warnings, introduce, recognise_sources
from .reference_scan import check_references, scan_references
from .run import Run
from .scanning import scan_sources
from .surveying import as_steps_read, with_converted_fields

ChooseColumns = Callable[[list[ScanColumn]], list[ScanColumn]]


def run_stages(run: Run, executor: Executor) -> Manifest:
    loop = ShardLoop(executor, run.ledger, run.output, run.budget, run.observer)
    corpus, schema = decide(run, loop)

    # Published files keep their boundaries, unless the user now asks for another shard size.
    before = run.output.manifest
    before = before if before and before.recipe.get("shard_size") == run.recipe.shard_size else None
    written = loop.run(write_stage(corpus, run.plan.output_format, schema, before, loop))
    extras = [step.after_write(written, loop) for step in run.plan.corpus_steps]
    manifest = publish(run, loop, corpus, written, extras, schema)
    if schema is not None and manifest.data:
        checks.mention_column_types(run, schema, corpus.inputs)
    return manifest


def decide(
    run: Run, loop: ShardLoop, choose_columns: ChooseColumns = list
) -> tuple[Corpus, pa.Schema | None]:
    """All stages before `write`. Returns the corpus with every decision, and the schema of Parquet output.

    `choose_columns` may add to the columns that the steps ask of the scan, so that a cached scan is used.
    """
    loop.cache.sweep()
    corpus, schema = _scan(run, loop, _survey(run, loop), choose_columns)
    checks.limit_rejections(corpus, run.recipe.read.max_rejected)
    checks.require_fields(run, loop, corpus)
    checks.warn_of_missing_ids(run, loop, corpus)
    check_references(run, corpus)
    check_returned(run, corpus)

    if len(corpus) > corpus.first_input:
        for step in run.plan.corpus_steps:
            seen = corpus.with_references() if step.finds_duplicates else corpus
            corpus = corpus.after(step.decide(seen, loop))
            if run.takedowns:
                corpus = corpus.after(find_similar(corpus, step, run.takedowns, loop))
    return corpus, schema


def _recognise(run: Run, loop: ShardLoop) -> Sequence[Source]:
    listed = len(run.plan.files)
    sources = recognise_sources(run.plan, loop.run, archived_formats(run))
    if len(run.plan.files) < listed:  # A published source may have become something else.
        recognised = len(run.plan.files)
        keep_known_order(run.plan, run.output, run.move, lambda repeated: None)
        run.ledger.set_sources(run.plan.files)
        if len(run.plan.files) > recognised:  # It is now archived.
            return _recognise(run, loop)
    is_parquet = run.output.manifest and run.output.manifest.output_format == "parquet"
    if is_parquet and not run.recipe.output_format and any(file.is_archived for file in run.plan.files):
        run.plan.output_format = "parquet"  # As JSON, archived records would lose their types for good.
    introduce(run.plan, sources, run.budget, run.observer)
    for warning in first_warnings(run.plan, sources):
        loop.warn(warning)
    return sources


def _survey(run: Run, loop: ShardLoop) -> Sequence[Source]:
    """The sources that are not damaged. The others are noted in the plan."""
    sources: Packed[Source] = Packed()
    warn_of_small_disks(run, recognised := _recognise(run, loop))
    recognised = as_steps_read(recognised, run.plan.steps, run.plan.sampled_formats)
    if any(file.is_archived for file in run.plan.files):
        recognised = Packed(with_archived(run, loop, recognised))
    edits_text = any(isinstance(step, RecordStep) and step.edits() != "nothing" for step in run.plan.steps)
    for result in loop.run(survey_stage(recognised, loop.budget, edits_text)):
        if result.damage:
            run.plan.damaged[result.span.extent.label] = result.damage
        else:
            sources.append(with_converted_fields(surveyed(result), run.plan.steps))
    for warning in partition_warnings(sources, run.recipe.inputs, loop.run):
        loop.warn(warning)
    checks.announce(run, sources)
    warn_of_small_disks(run, sources)
    return sources


def _scan(
    run: Run, loop: ShardLoop, sources: Sequence[Source], choose_columns: ChooseColumns
) -> tuple[Corpus, pa.Schema | None]:
    for step in run.plan.steps:
        if isinstance(step, RecordStep):
            step.prepare(loop)
    scan = Scan(
        [step for step in run.plan.steps if isinstance(step, RecordStep) or step.reads() or step.adds()],
        choose_columns(
            [column for step in run.plan.corpus_steps for column in step.scan_columns(sources, loop)]
        ),
        run.recipe.id_field,
        run.plan.output_format == "parquet",
        run.recipe.task_timeout,
        takedowns=run.takedowns,
    )
    sources, scanned, damaged = scan_sources(loop, sources, scan, run.plan.record_steps_data, run.plan.effort)
    run.plan.damaged |= damaged
    for warning in scan_warnings(scanned):
        loop.warn(warning)
    checks.warn_of_late_prose(run, scanned)
    references, of_references = scan_references(run, loop, scan)
    corpus = Corpus(
        Packed(itertools.chain(references, sources)) if references else sources,
        itertools.chain(of_references, scanned),
        {column.name: column.dtype for column in scan.columns},
        {rows_key(c.name, c.cache_data): c.name for c in scan.columns if c.from_texts},
    )
    if not scan.with_schema:
        return corpus, None
    return corpus, output_schema(Mapped(lambda result: result.value, scanned), scan.steps, loop.warn)
