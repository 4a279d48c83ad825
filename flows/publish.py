"""The last stage, in the driver: describe the result in a manifest, and put it in place."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from ..infra.output import manifest as entries
from ..infra.output.manifest import Counts, Manifest
from ..infra.shards import SpanResult
from ..tasks.scan.corpus import Corpus
from ..tasks.step import ExtraFiles, RecordStep, Step
from ..tasks.write.parts import Written
from .checks import mention_column_types
from .engine.loop import ShardLoop
from .report.writing import gather_statistics, write_report
from .run import Run


def publish(
    run: Run,
    loop: ShardLoop,
    corpus: Corpus,
    written: Sequence[SpanResult[Written]],
    extras: Sequence[ExtraFiles],
) -> Manifest:
    total = Counter[str]()
    by_source: dict[str, Counter[str]] = defaultdict(Counter)
    for result in written:
        total.update(result.value.fates)
        by_source[result.span.extent.payload.uri].update(result.value.fates)
    if (counts := _counts(total)).read != len(corpus):
        raise AssertionError(f"{len(corpus)} records were read, but {counts.read} are accounted for")
    built: dict[str, str] = {}
    files: dict[str, Any] = {folder: [] for folder in entries.FOLDERS}
    for part in (*written, *(result for extra in extras for result in extra.results)):
        for name, file in part.files.items():
            if (path := file.published) and path not in built:
                built[path] = part.uri(name)
                entry = entries.FileEntry(
                    path=path, records=file.records, size=file.size, checksum=file.checksum
                )
                files[path.partition("/")[0]].append(entry)

    statistics, plan = gather_statistics(run, loop, corpus, counts.kept), run.plan
    fields = {source.uri: str(source.fields) for source in corpus.sources if source.fields}
    manifest = Manifest(
        recipe=run.recipe.model_dump(mode="json"),
        output_format=plan.output_format,
        counts=counts,
        steps=[_step_entry(step, total[step.name], corpus) for step in plan.steps],
        run=entries.RunEntry(
            bytes_scanned=loop.bytes_done["scan"],
            splits=loop.splits,
            worker_deaths=loop.deaths,
            seconds=round(time.monotonic() - run.started, 1),
        ),
        sources=[
            entries.SourceEntry(
                uri=file.uri,
                size=file.size,
                fingerprint=file.fingerprint,
                format=plan.formats[file.uri].name if file.uri in plan.formats else None,
                text=fields.get(file.uri),
                counts=_counts(by_source[file.uri]),
                damaged=plan.damaged.get(file.uri),
            )
            for file in plan.files
        ],
        skipped=[entries.SkippedEntry(uri=uri, reason=reason) for uri, reason in plan.skipped.items()],
        **files,
    )
    for name, value in (item for extra in extras for item in extra.manifest.items()):
        setattr(manifest, name, value)  # Unlike the constructor, this refuses a name that the manifest lacks.
    write_report(run, manifest, by_source, statistics)
    run.output.publish(manifest, built)
    loop.cache.prune()
    mention_column_types(run, manifest, corpus.sources)
    for uri, cause in plan.damaged.items():
        run.observer.warn(f"left out {uri}, which is damaged: {cause}")
    return manifest


def _step_entry(step: Step, removed: int, corpus: Corpus) -> entries.StepEntry:
    counts = corpus.step_counts[step.name]
    capped = (found.capped_buckets for found in corpus.decisions if found.step == step.name)
    return entries.StepEntry(
        name=step.name,
        removed=removed,
        seconds=counts.seconds if isinstance(step, RecordStep) else None,
        capped_buckets=next(capped, None),
        tally=counts.constants | dict(sorted(counts.tally.items())),
    )


def _counts(fates: Counter[str]) -> Counts:
    """`fates` counts records as kept, as rejected, or under the step that removed them."""
    read, kept, rejected = fates.total(), fates["kept"], fates["rejected"]
    return Counts(read=read, kept=kept, rejected=rejected, removed=read - kept - rejected)
