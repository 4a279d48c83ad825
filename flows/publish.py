"""The last stage, in the driver: describe the result in a manifest, and put it in place."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from ..infra.output.manifest import (
    FOLDERS,
    Counts,
    FileEntry,
    Manifest,
    RunEntry,
    SkippedEntry,
    SourceEntry,
    StepEntry,
)
from ..infra.shards import SpanResult
from ..tasks.match.files import Duplicates
from ..tasks.scan.corpus import Corpus
from .checks import mention_json_columns
from .engine.loop import ShardLoop
from .report.writing import make_digest, write_report
from .run import Run


def publish(
    run: Run,
    loop: ShardLoop,
    corpus: Corpus,
    duplicates: Sequence[Duplicates],
    written: Sequence[SpanResult],
    tokenized: Sequence[SpanResult],
) -> Manifest:
    built: dict[str, str] = {}
    files: dict[str, Any] = {folder: [] for folder in FOLDERS}
    total = Counter[str]()
    by_source: dict[str, Counter[str]] = defaultdict(Counter)
    for piece in written:
        total.update(piece.facts)
        by_source[piece.span.extent.payload.uri].update(piece.facts)
    for piece in (*written, *tokenized):
        for name, file in piece.files.items():
            if file.published and file.published not in built:
                built[file.published] = piece.uri(name)
                files[file.published.partition("/")[0]].append(
                    FileEntry(
                        path=file.published, records=file.records, size=file.size, checksum=file.checksum
                    )
                )
    if (counts := _counts(total)).read != len(corpus):
        raise AssertionError(f"{len(corpus)} records were read, but {counts.read} are accounted for")

    digest = make_digest(run, loop, corpus, duplicates, counts.kept)
    plan = run.plan
    fields = {source.uri: str(source.fields) for source in corpus.sources if source.fields}
    capped = {found.step.name: found.piece.facts["capped"] for found in duplicates}
    manifest = Manifest(
        recipe=run.recipe.model_dump(mode="json"),
        output_format=plan.output_format(run.recipe.output_format),
        counts=counts,
        steps=[
            StepEntry(
                name=name,
                removed=total[name],
                seconds=corpus.seconds.get(name),
                capped_buckets=capped.get(name),
                tally=corpus.tallies.get(name, {}),
            )
            for name in (step.name for step in run.recipe.steps.chosen())
        ],
        run=RunEntry(
            bytes_scanned=loop.bytes_done["scan"],
            splits=loop.splits,
            worker_deaths=loop.deaths,
            seconds=round(time.monotonic() - run.started, 1),
        ),
        sources=[
            SourceEntry(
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
        skipped=[SkippedEntry(uri=uri, reason=reason) for uri, reason in plan.skipped.items()],
        tokenizer=plan.tokenizer.describe(tokenized, run.observer.warn) if plan.tokenizer else None,
        **files,
    )
    write_report(run, manifest, by_source, digest)
    run.output.publish(manifest, built)
    loop.cache.prune()
    mention_json_columns(run, manifest)
    for uri, cause in plan.damaged.items():
        run.observer.warn(f"left out {uri}, which is damaged: {cause}")
    return manifest


def _counts(fates: Counter[str]) -> Counts:
    """`fates` counts records as kept, as rejected, or under the step that removed them."""
    read, kept, rejected = fates.total(), fates["kept"], fates["rejected"]
    return Counts(read=read, kept=kept, rejected=rejected, removed=read - kept - rejected)
