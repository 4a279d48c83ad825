"""The `band` stage: the band keys of a range of records, sorted."""

import functools

import numpy as np

from ...infra.shards import Extent, Job, Stage
from ..kernels.dedup.matching import band_keys
from .files import ENTRY, Match


def band_stage(match: Match) -> Stage[None]:
    size = len(match.corpus) * match.bands * ENTRY.itemsize
    return Stage(
        f"{match.name}-band",
        [Extent(match.key, "records", len(match.corpus), size)],
        functools.partial(_band, match),
        largest_shard=match.array_bytes,
    )


def _band(match: Match, job: Job) -> list[None]:
    (span,) = job.spans
    signatures = match.signatures
    at_once = max(1, job.batch_bytes // signatures.dtype.itemsize)
    present = match.corpus.not_removed_mask(span.start, span.stop)
    batches = []
    for first in range(span.start, span.stop, at_once):
        batch = signatures.read(first, min(first + at_once, span.stop))
        wanted = present[first - span.start :][: len(batch)]
        wanted &= batch.view(np.uint64).any(axis=1)
        batches.append(band_keys(batch, np.flatnonzero(wanted), match.bands, match.rows))
        job.progress(len(batch) * match.bands * ENTRY.itemsize)
    keys = np.concatenate(batches).ravel()
    del batches
    order = np.argsort(keys)
    entries = np.empty(len(keys), ENTRY)
    entries["key"] = keys[order]
    entries["record"] = (np.flatnonzero(present) + span.start)[order // match.bands]
    with job.create("entries") as sink:
        sink.write(entries.view(np.uint8))
    return [None]
