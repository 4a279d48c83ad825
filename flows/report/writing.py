"""Writing report.html, and the warnings that it repeats."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ...infra import storage
from ...infra.errors import ShardwiseError
from ...infra.output.folder import REPORT
from ...infra.output.manifest import Manifest
from ...infra.shards import Extent, Span
from ...infra.state import database
from ...infra.state.history import read_history
from ...tasks.match.files import Duplicates
from ...tasks.read.sources import unpack_stage
from ...tasks.report.statistics import FILE, ReportTask, Statistics
from ...tasks.scan.corpus import Corpus
from ...tasks.steps.decontaminate.step import UNCHECKED
from ..engine.loop import ShardLoop
from ..run import Run
from .page import render

_FEW_RECORDS = 1 << 16
_MAX_SOURCE_WARNINGS = 5


def make_digest(
    run: Run, loop: ShardLoop, corpus: Corpus, duplicates: Sequence[Duplicates], kept: int
) -> Statistics | None:
    """Run the report stage. If it fails, warn and return None, so that the corpus is still published."""
    if kept == len(corpus) <= _FEW_RECORDS:  # no text is to be read, so this is not worth a task
        return ReportTask(corpus, duplicates, [], []).gather()
    spans = [Span(Extent(source.key, source.uri, 1, source.size, source), 0, 1) for source in corpus.sources]
    work = ReportTask(corpus, duplicates, run.recipe.steps.chosen(), loop.cache.find(unpack_stage(spans)))
    try:
        (result,) = loop.run(work.stage())
        # The cache does not verify this file on a run with no new input, so it is verified here.
        if storage.checksum(result.uri(FILE)) != result.files[FILE].checksum:
            raise ShardwiseError(f"{result.uri(FILE)} is damaged. Delete it and run again.")
    except ShardwiseError as error:
        run.observer.warn(f"{REPORT} has no examples or histograms: {error}")
        return None
    return Statistics.from_json(storage.read_bytes(result.uri(FILE)))


def write_report(
    run: Run, manifest: Manifest, fates: Mapping[str, Counter[str]], stats: Statistics | None
) -> None:
    """`fates` counts each source's records as kept, as rejected, or under the step that removed them."""
    warnings = [*_heavy_losses(fates), *_unchecked_items(manifest)]
    for warning in warnings:
        run.observer.warn(warning)
    with database.connect(run.output, run.recipe.state_db) as engine:
        history = read_history(engine, database.owner(run.output, run.recipe.state_db))
    # A run with no new input keeps the report of the run that did the work, with its times and memory.
    idle = not (history and history.stages) and run.output.is_reported(manifest)
    run.output.stage_report(None if idle else render(manifest, fates, warnings, stats, history))


def _heavy_losses(fates: Mapping[str, Counter[str]]) -> list[str]:
    """Warn of sources that lost over half their records, except one-record ones, which lose all or none."""
    heavy = [(uri, counts) for uri, counts in fates.items() if counts.total() > max(1, 2 * counts["kept"])]
    heavy.sort(key=lambda source: source[1]["kept"] - source[1].total())
    warnings = []
    for uri, counts in heavy[:_MAX_SOURCE_WARNINGS]:
        lost = counts - Counter(kept=counts["kept"])
        ((cause, most),) = lost.most_common(1)
        warnings.append(
            f"{uri} lost {lost.total():,} of its {counts.total():,} records "
            f"({lost.total() / counts.total():.0%}); {most:,} were "
            + (cause if cause == "rejected" else f"removed by {cause}")
        )
    if len(heavy) > _MAX_SOURCE_WARNINGS:
        warnings.append(f"{len(heavy) - _MAX_SOURCE_WARNINGS:,} more sources lost most of their records")
    return warnings


def _unchecked_items(manifest: Manifest) -> list[str]:
    return [
        f"decontaminate left out {count:,} of {step.tally['items']:,} {UNCHECKED}"
        for step in manifest.steps
        if (count := step.tally.get(UNCHECKED))
    ]
