"""The `band` stage: turn the signatures of a range of records into sorted keys."""

import functools

import numpy as np

from ...infra.shards import Extent, Job
from ..kernels.dedup.matching import band_keys
from ..sort.pieces import Piece
from ..sort.runs import SortedRows, SortingWriter
from ..step import RunContext
from .keep_first import share_of
from .links import ENTRY
from .match import Match

_BATCHES_IN_PIECE = 4  # Sorting is all that this stage needs memory for, and long runs make for long reads.


def sorted_keys(match: Match, context: RunContext) -> SortedRows:
    """An ENTRY for each band of each record that takes part."""
    extent = Extent(match.key, "records", len(match.records), len(match.records) * _record_bytes(match))
    work = functools.partial(_band, match)
    stage = match.stage("band", [extent], work, list[Piece])
    keys = SortedRows.of(ENTRY, context.run(stage))
    return match.merged(keys, keys.size, context)


def _record_bytes(match: Match) -> int:
    return match.signatures.dtype.itemsize + match.banding.bands * ENTRY.itemsize


def _band(match: Match, job: Job) -> list[list[Piece]]:
    records, signatures, record_bytes = share_of(job, match.records), match.signatures, _record_bytes(match)
    at_once = max(1, job.batch_bytes // record_bytes)
    with SortingWriter(job, "keys", _BATCHES_IN_PIECE * job.batch_bytes) as writer:
        for start in records[::at_once]:
            batch = signatures.read(start, stop := min(start + at_once, records.stop))
            # A signature of zeros belongs to a record that takes no part.
            present = match.corpus.not_removed_mask(start, stop) & batch.view(np.uint64).any(axis=1)
            wanted = np.flatnonzero(present)
            keys = band_keys(batch, wanted, match.banding.bands, match.banding.rows)
            entries = np.empty(keys.shape, ENTRY)
            entries["key"], entries["record"] = keys, start + wanted[:, None]
            writer.write(entries.ravel())
            job.progress(len(batch) * record_bytes)
    return [writer.pieces]
