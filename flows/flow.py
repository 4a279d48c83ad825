"""The Prefect flow: which stages run, in what order."""

import contextlib
import contextvars
import functools
from typing import Any

from prefect import Flow

from ..infra.cluster.pool import Pool
from ..infra.cluster.prefect_api import call_flow
from ..infra.cluster.runner import Runner
from ..infra.cluster.services import Services
from ..infra.output.manifest import Manifest
from ..tasks.match.files import Duplicates, Match
from ..tasks.match.settle import settle_stage
from ..tasks.read.sources import Source
from ..tasks.read.survey import survey_stage, surveyed
from ..tasks.scan.corpus import Corpus
from ..tasks.scan.stage import Scan, scan_stage
from ..tasks.step import MatchStep, RecordStep
from ..tasks.steps.tokenize.stages import tokens_stage
from ..tasks.write.stage import common_schema, write_stage
from . import checks
from .devices import make_gpu_workers
from .engine.loop import ShardLoop
from .given_cluster import fitted_to_cluster
from .publish import publish
from .run import Run
from .semantic import match_meanings, ready_vectors
from .serving.artifacts import reported

# Not a parameter, since a flow's parameters travel with every one of its tasks.
_current: contextvars.ContextVar[tuple[Run, Services]] = contextvars.ContextVar("run")


def run_flow(run: Run, services: Services) -> Manifest:
    runner: Any = Runner(address=services.scheduler)
    curate = Flow(_curate, name="shardwise", task_runner=runner, persist_result=False)
    token = _current.set((run, services))
    try:
        return call_flow(curate, run.output.uri)
    finally:
        _current.reset(token)


def _curate(output: str) -> Manifest:
    run, services = _current.get()
    gpu_workers = make_gpu_workers(run, services)
    with contextlib.closing(Pool(run.recipe.task_timeout, services.check, gpu_workers)) as pool:
        run = fitted_to_cluster(run) if run.recipe.scheduler else run
        stages = functools.partial(run_stages, pool=pool)
        return reported(run, stages) if services.has_ui else stages(run)


def run_stages(run: Run, pool: Pool) -> Manifest:
    loop = ShardLoop(pool, run.ledger, run.output, run.budget, run.observer)
    recipe, plan = run.recipe, run.plan
    record_steps = [step for step in recipe.steps.chosen() if isinstance(step, RecordStep)]
    match_steps = [step for step in recipe.steps.chosen() if isinstance(step, MatchStep)]
    format = plan.output_format(recipe.output_format)
    loop.cache.sweep()

    sources = [
        Source(file, plan.formats[file.uri], recipe.read) for file in plan.files if file.uri in plan.formats
    ]
    sources = [
        surveyed(piece) for piece in checks.undamaged(run, loop.run(survey_stage(sources, recipe.text_field)))
    ]
    checks.announce(run, sources, match_steps)

    vectors = ready_vectors(run, loop, sources)
    scan = Scan(record_steps, match_steps, recipe.text_field, recipe.id_field, format == "parquet", vectors)
    scanned = checks.undamaged(run, loop.run(scan_stage(sources, scan, plan.identities)))
    corpus = Corpus([source for source in sources if source.uri not in plan.damaged], scanned)
    checks.limit_rejections(corpus, recipe.read.max_rejected)

    duplicates: list[Duplicates] = []
    for step in match_steps if len(corpus) else []:
        (settled,) = loop.run(settle_stage(Match(step, corpus, list(duplicates), run.budget.array_bytes)))
        duplicates.append(Duplicates(step, settled))
    if recipe.steps.semantic and len(corpus):
        duplicates.append(match_meanings(run, loop, recipe.steps.semantic, corpus, list(duplicates), vectors))

    schema = common_schema(scanned) if scan.with_shape else None
    written = loop.run(write_stage(corpus, duplicates, format, schema))
    tokenizing = plan.tokenizer and tokens_stage(plan.tokenizer, written, run.output.uri, recipe.text_field)
    tokenized = loop.run(tokenizing) if tokenizing else []
    return publish(run, loop, corpus, duplicates, written, tokenized)
