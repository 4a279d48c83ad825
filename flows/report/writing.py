"""Writing report.html: one page with no script and nothing to fetch, whose size is bounded."""

import datetime
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jinja2
import yaml

from ...infra import storage
from ...infra.errors import ShardwiseError
from ...infra.output.folder import REPORT
from ...infra.output.manifest import Counts, Manifest, StepEntry
from ...infra.shards import Job
from ...infra.sizes import format_size
from ...infra.state.history import History
from ...tasks.read.sources import unpack_stage
from ...tasks.report.comparing import has_same_words
from ...tasks.report.edits import HIDDEN
from ...tasks.report.statistics import FILE, ReportTask, Statistics, editors, load
from ...tasks.scan.corpus import Corpus
from ...tasks.step import Step, TextEditStep
from ..engine.loop import ShardLoop
from ..printable import printable
from ..run import Run
from . import charts, tables
from .reasons import explain
from .sources import SourceSummary

_FEW_RECORDS = 1 << 16
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: f"{value:,}" if type(value) is int else value,
)
TEMPLATES.globals.update(
    charts=charts, tables=tables, explain=explain, has_same_words=has_same_words, HIDDEN=HIDDEN
)
TEMPLATES.filters.update(size=format_size, share_of=lambda part, whole: f"{part / (whole or 1):.1%}")


def gather_statistics(run: Run, loop: ShardLoop, corpus: Corpus, kept: int) -> Statistics | None:
    """Run the report stage. If it fails, warn and return None, so that the corpus is still published."""
    steps = run.recipe.steps.chosen()
    has_edits = editors(corpus, steps) or any(decisions.cuts for decisions in corpus.decisions)
    read = len(corpus) - corpus.first_input
    if kept == read and read <= _FEW_RECORDS and not has_edits:  # There is no text to quote, so no task runs.
        return ReportTask(corpus, [], []).gather(Job([], 0, ""))
    work = ReportTask(corpus, steps, loop.cached(unpack_stage(corpus.sources)), takedowns=run.takedowns)
    try:
        (result,) = loop.run(work.stage(loop))
        if not (statistics := load(result, FILE, Statistics)):
            raise ShardwiseError(f"{result.uri(FILE)} is damaged. Delete it and run again.")
    except ShardwiseError as error:
        run.observer.warn(f"{REPORT} has no examples or histograms: {error}")
        return None
    return statistics


def write_report(run: Run, manifest: Manifest, sources: SourceSummary, stats: Statistics | None) -> None:
    warnings = list(sources.warnings())
    for step, entry in zip(run.plan.steps, manifest.steps, strict=False):
        warnings += step.warnings(entry.tally)
    for warning in warnings:
        run.observer.warn(warning)
    history = run.ledger.history()
    # A run with no new input keeps the report of the run that did the work, with its times and memory.
    if not history.stages and run.output.is_reported(manifest):
        run.output.stage_report(None)
        return
    name = "Trial on a sample" if run.plan.sampled_formats else storage.name_of(run.output.uri)
    run.output.stage_report(render_report(name, manifest, run.plan.steps, sources, warnings, stats, history))


def render_report(
    name: str,
    manifest: Manifest,
    steps: Sequence[Step],
    sources: SourceSummary,
    warnings: Sequence[str],
    stats: Statistics | None = None,
    history: History | None = None,
) -> str:
    page = TEMPLATES.get_template("report.html.jinja").render(
        name=name,
        written=datetime.datetime.now(datetime.UTC),
        manifest=manifest,
        steps={step.name: step for step in steps},
        masking_steps=[step.name for step in steps if isinstance(step, TextEditStep)],
        funnel=funnel(manifest.counts, manifest.steps),
        sources=sources,
        warnings=warnings,
        stats=stats,
        history=history,
        stages=_without_empty_columns(history.stage_table()) if history else [],
        steps_yaml=yaml.safe_dump(
            manifest.recipe["steps"], default_flow_style=None, sort_keys=False, width=math.inf
        ),
        relative=sources.relative,
    )
    # Applying this to the whole page means that no value in the template can be missed.
    return printable(page.replace("\r\n", "\n"))


def _without_empty_columns(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Drop the columns that hold only zeros, as splits and deaths mostly do, to fit narrow screens."""
    return [{name: value for name, value in row.items() if any(r[name] for r in rows)} for row in rows]


def funnel(counts: Counts, steps: Sequence[StepEntry]) -> list[dict[str, Any]]:
    """How many records each step removed, and how many were left after it."""
    removed = {"read": 0, "rejected": counts.rejected} | {step.name: step.removed for step in steps}
    return [
        {"step": step, "removed": removed[step], "left": counts.read - so_far}
        for step, so_far in zip(removed, itertools.accumulate(removed.values()), strict=True)
    ]
