"""Two stages that compare the signatures of candidates, and link the records that are similar.

Both read signatures in input order only, since fetching them pair by pair would cost a read for each.
`pair` takes the candidates by their earlier record, and compares those whose later record is nearby. The
others get a copy of the earlier signature, and `verify` takes them by their later record.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...infra.shards import Extent, Job
from ...infra.storage.arrays import runs
from ..kernels.dedup.matching import agreeing
from ..sort.pieces import Piece
from ..sort.runs import SortedRows, SortingWriter
from ..step import RunContext
from .keep_first import share_of
from .links import CANDIDATE, LINK
from .match import Match

# A pair is packed into one integer, since integers sort fastest. This many low bits hold the later record,
# and the bits above them hold the earlier record's rank in its batch.
_RECORD_BITS = np.uint64(40)


@dataclass(frozen=True)
class Paired:
    links: list[Piece]
    distant: list[Piece]  # The candidates that are left to `verify`, each with its earlier signature.


def similar_links(match: Match, candidates: SortedRows, context: RunContext) -> SortedRows:
    """Run both stages, and return a SIMILAR link for each candidate whose signatures agree well enough."""
    if not len(candidates):
        return SortedRows(LINK)
    # Close copies are candidates in many bands, so far fewer signatures are read than there are rows.
    signatures = min(len(candidates) // match.banding.bands, match.records.stop)
    size = candidates.size + signatures * match.signatures.dtype.itemsize
    extent = Extent(match.key, "earlier records", match.records.stop, size)
    work = functools.partial(_pair, match, match.merged(candidates, size, context))
    paired = context.run(match.stage("pair", [extent], work, Paired))
    links = SortedRows.of(LINK, paired, lambda value: value.links)
    if not len(distant := SortedRows.of(_distant_row(match), paired, lambda value: value.distant)):
        return links
    # Which candidates are distant depends on the shards of `pair`, so their files are part of the key.
    extent = Extent(distant.content_key(), "later records", len(match.records), distant.size)
    verify = functools.partial(_verify, match, match.merged(distant, distant.size, context))
    verified = context.run(match.stage("verify", [extent], verify, list[Piece]))
    return links + SortedRows.of(LINK, verified)


def _distant_row(match: Match) -> np.dtype:
    return np.dtype([("later", "<i8"), ("earlier", "<i8"), ("signature", match.signatures.dtype)])


def _pair(match: Match, candidates: SortedRows, job: Job) -> list[Paired]:
    (span,), signatures, row = job.spans, match.signatures, _distant_row(match)
    at_once = max(1, job.batch_bytes // row.itemsize)
    chunks = itertools.chain(_distinct_pairs(candidates, at_once, job), [None])
    with (
        SortingWriter(job, "links", job.batch_bytes) as links,
        SortingWriter(job, "distant", 2 * job.batch_bytes) as distant,
    ):
        for pairs, following in itertools.pairwise(chunks):
            assert pairs is not None
            # Reading beyond this record would read signatures that the next chunk or shard reads again.
            is_near = pairs["later"] < (span.stop if following is None else following["earlier"][0])
            near, far = pairs.compress(is_near), pairs.compress(~is_near)
            records = np.unique(np.concatenate([pairs["earlier"], near["later"]]))
            taken = signatures.take(records)
            rows = (np.searchsorted(records, near[side]) for side in ("later", "earlier"))
            links.write(_similar(match, near, taken, *rows))
            shipped = np.empty(len(far), row)
            shipped["later"], shipped["earlier"] = far["later"], far["earlier"]
            shipped["signature"] = taken[np.searchsorted(records, far["earlier"])]
            distant.write(shipped)
    return [Paired(links.pieces, distant.pieces)]


def _distinct_pairs(candidates: SortedRows, at_once: int, job: Job) -> Iterator[np.ndarray]:
    """The candidates of this job, each once, in chunks that are sorted by the earlier record."""
    (span,) = job.spans
    for batch in candidates.batches(span.start, span.stop, job.batch_bytes):
        bounds = runs(batch["earlier"])
        ranks = np.repeat(np.arange(len(bounds) - 1, dtype=np.uint64), np.diff(bounds))
        numbers = np.sort(ranks << _RECORD_BITS | batch["later"].view(np.uint64))
        ranks, later = np.divmod(numbers[runs(numbers)[:-1]], np.uint64(1) << _RECORD_BITS)
        pairs = np.empty(len(later), CANDIDATE)
        pairs["earlier"], pairs["later"] = batch["earlier"][bounds[ranks]], later
        for first in range(0, len(pairs), at_once):
            yield pairs[first : first + at_once]
            job.progress(0)
        job.progress(batch.nbytes * span.extent.size // candidates.size)


def _verify(match: Match, distant: SortedRows, job: Job) -> list[list[Piece]]:
    records, signatures = share_of(job, match.records), match.signatures
    with SortingWriter(job, "links", job.batch_bytes) as links:
        for pairs in distant.unsorted_batches(records.start, records.stop, job.batch_bytes, whole_keys=False):
            later, rows = np.unique(pairs["later"], return_inverse=True)
            both = np.concatenate([signatures.take(later), pairs["signature"]])
            links.write(_similar(match, pairs, both, rows, len(later) + np.arange(len(pairs))))
            job.progress(pairs.nbytes)
    return [links.pieces]


def _similar(
    match: Match, pairs: np.ndarray, signatures: np.ndarray, later: np.ndarray, earlier: np.ndarray
) -> np.ndarray:
    """Links for the pairs that are similar. `later` and `earlier` give each pair's rows in `signatures`."""
    lanes = agreeing(signatures, later, earlier)
    similar = lanes >= match.banding.least
    links = np.zeros(np.count_nonzero(similar), LINK)
    links["record"], links["other"] = pairs["later"][similar], pairs["earlier"][similar]
    links["score"] = lanes[similar] / signatures.shape[1]
    return links
