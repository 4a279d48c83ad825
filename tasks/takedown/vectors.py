"""Removing the records that mean nearly the same as one that was taken down, by a step's own vectors."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...infra.output.takedowns import REASON, STEP
from ...infra.shards import Job, Stage, cache_key
from ...infra.storage.arrays import Column
from ..scan.corpus import Corpus
from ..scan.decisions import NO_TWIN, REMOVAL, Decided, Decisions
from ..scan.prefixes import running_keys
from ..scan.signature_list import lasting_key
from ..step import RunContext, Step
from .matching import Takedowns


def find_similar(corpus: Corpus, step: Step, takedowns: Takedowns, context: RunContext) -> Decisions | None:
    """Remove the kept records whose vectors are near that of a record which was taken down.

    Call it after `step` has decided. It returns None if the step made no vectors, or if nothing is removed.
    """
    made = [found.reusable for found in corpus.decisions if found.step == step.name and found.reusable]
    if not (made and takedowns.vectors):
        return None
    ((key, vectors),), threshold = made[0].items(), dict(step)["threshold"]
    key = lasting_key(key)
    if others := sum(len(rows) for other, rows in takedowns.vectors.items() if other != key):
        context.warn(
            f"{others:,} of the records that were taken down have vectors from another model or other "
            f"settings, so {step.name} cannot compare them. Identical and near copies still stay out."
        )
    if not (rows := takedowns.vectors.get(key)):
        return None
    extents = corpus.record_extents(running_keys(corpus, cache_key(STEP, key, threshold, takedowns.key)))
    work = functools.partial(_compare, corpus, vectors, rows, threshold)
    value_type: Any = Decided | None
    stage: Stage[Any] = Stage(
        f"{STEP}-vectors", extents, work, value_type, keep_after_publish=True, reuse_whole_shard_only=True
    )
    results = [result for result in context.run(stage) if result.value and result.value.removals]
    return Decisions(STEP, REASON, results) if results else None


def _compare(
    corpus: Corpus, vectors: Column, rows: Sequence[bytes], threshold: float, job: Job
) -> list[Decided | None]:
    """Compare a shard's kept records with the `rows`. The value of the first span covers the whole shard."""
    taken_down, records = np.frombuffer(b"".join(rows), vectors.dtype), corpus.records_of(job.spans)
    at_once = max(1, job.batch_bytes // max(vectors.dtype.itemsize, 4 * len(rows)))
    with corpus.decision_writer(job) as writer:
        for start in records[::at_once]:
            stop = min(start + at_once, records.stop)
            kept = corpus.kept(start, stop)
            scores = (vectors.read(start, stop)[kept - start] @ taken_down.T).max(axis=1)
            is_similar = scores >= threshold
            removals = np.empty(int(is_similar.sum()), REMOVAL)
            removals["record"] = kept[is_similar]
            removals["twin"] = NO_TWIN
            removals["score"] = scores[is_similar]
            writer.remove_all(removals)
            job.progress(0)
        return [writer.finish(), *[None] * (len(job.spans) - 1)]
