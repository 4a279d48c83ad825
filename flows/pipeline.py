"""The order of the stages. Any executor can run them."""

from collections.abc import Sequence

import pyarrow as pa

from ..infra.output.manifest import Manifest
from ..infra.shards import SpanResult, T
from ..tasks.read.sources import Source
from ..tasks.read.survey import survey_stage, surveyed
from ..tasks.read.warnings import scan_warnings
from ..tasks.scan.corpus import Corpus
from ..tasks.scan.schema import output_schema
from ..tasks.scan.stage import Scan, scan_stage
from ..tasks.step import CorpusStep, RecordStep
from ..tasks.write.stage import write_stage
from . import checks
from .engine.executor import Executor
from .engine.loop import ShardLoop
from .publish import publish
from .run import Run


def run_stages(run: Run, executor: Executor) -> Manifest:
    loop = ShardLoop(executor, run.ledger, run.output, run.budget, run.observer)
    loop.cache.sweep()
    corpus_steps = [step for step in run.plan.steps if isinstance(step, CorpusStep)]

    sources = [surveyed(result) for result in _undamaged(run, loop.run(survey_stage(run.plan.sources)))]
    checks.announce(run, sources)

    corpus, schema = _scan(run, loop, sources, corpus_steps)
    checks.limit_rejections(corpus, run.recipe.read.max_rejected)
    checks.require_fields(run, loop, corpus)

    if len(corpus):
        for step in corpus_steps:
            corpus = corpus.after(step.decide(corpus, loop))

    # Published files keep their boundaries, unless the user now asks for another shard size.
    before = run.output.manifest
    before = before if before and before.recipe.get("shard_size") == run.recipe.shard_size else None
    written = loop.run(write_stage(corpus, run.plan.output_format, schema, before))
    return publish(run, loop, corpus, written, [step.after_write(written, loop) for step in corpus_steps])


def _scan(
    run: Run, loop: ShardLoop, sources: Sequence[Source], corpus_steps: Sequence[CorpusStep]
) -> tuple[Corpus, pa.Schema | None]:
    for step in run.plan.steps:
        if isinstance(step, RecordStep):
            step.prepare(loop)
    scan = Scan(
        [step for step in run.plan.steps if isinstance(step, RecordStep) or step.reads() or step.adds()],
        [column for step in corpus_steps for column in step.scan_columns(sources, loop)],
        run.recipe.id_field,
        run.plan.output_format == "parquet",
        run.recipe.task_timeout,
    )
    scanned = _undamaged(run, loop.run(scan_stage(sources, scan, run.plan.record_steps_data)))
    for warning in scan_warnings(scanned):
        loop.warn(warning)
    checks.warn_of_late_prose(run, scanned)
    sources = [source for source in sources if source.uri not in run.plan.damaged]
    corpus = Corpus(sources, scanned, {column.name: column.dtype for column in scan.columns})
    schema = output_schema([r.value for r in scanned], scan.steps, loop.warn) if scan.with_schema else None
    return corpus, schema


def _undamaged(run: Run, results: Sequence[SpanResult[T]]) -> list[SpanResult[T]]:
    """Leave out every source of which some part proved damaged, and note it in the plan."""
    run.plan.damaged |= {result.span.extent.label: result.damage for result in results if result.damage}
    return [result for result in results if result.span.extent.label not in run.plan.damaged]
