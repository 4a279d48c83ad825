"""The `settle` stage of `semantic`: the keep-first pass, which finishes the searches that were cut short.

In a large group of near-copies, `compare` links a record to its first few similar members only. Usually one
of them is kept, and is the twin. Otherwise the record is compared here with the cluster's later kept members.
So the group's pairs are never all listed, yet the result is that of comparing all pairs within each cluster.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ....infra.shards import Job, SpanResult
from ....infra.storage.arrays import Column, Rows
from ...kernels.dedup.matching import SIMILAR, UNSEARCHED
from ...match.bucket import LINK
from ...match.settle import KeepFirst, in_input_order, store
from ...scan.decisions import Decisions, DecisionWriter
from ...step import RunContext
from .cluster import find_clusters
from .compare import Comparer, compare_stage
from .search import Search

_STAGE, _STEP, _REASON = "semantic-settle", "semantic", "similar meaning"
# When one record's search is resumed, those of the next records in its cluster are advanced with it.
_SEARCHED_TOGETHER = 512
_LINKS_AHEAD = 1 << 17
_MEMBERS_AHEAD = 2048


def find_similar(search: Search, context: RunContext) -> Decisions:
    """Run all the stages that follow `embed`, on the records that no earlier run has judged."""
    corpus = search.corpus

    def cached(sources: int) -> Decisions | None:
        found = context.cached(corpus.decision_stage(_STAGE, search.key(sources), lambda job, writer: None))
        return Decisions(_STEP, _REASON, found) if found else None

    if whole := cached(len(corpus.sources)):
        return whole
    # New records would move the centroids, which could change what was published. So old decisions stand.
    manifest = context.output.manifest
    published = {entry.uri for entry in manifest.sources} if manifest else set()
    known = sum(source.uri in published for source in corpus.sources)
    if known and (settled := cached(known)):
        search = replace(search, settled=settled, first_new=int(corpus.bounds[known]))

    listed = find_clusters(search, context)
    stage = corpus.decision_stage(
        _STAGE,
        search.key(),
        functools.partial(_settle, search, listed),
        len(corpus),
        batch_bytes=search.batch_bytes,
        needs=lambda spans: compare_stage(search, listed),
    )
    return Decisions(_STEP, _REASON, context.run(stage))


def _settle(search: Search, listed: SpanResult[int], job: Job, writer: DecisionWriter) -> None:
    def duplicates() -> Iterator[np.ndarray]:
        if search.settled:
            yield from search.settled.all_removals.batches(0, search.first_new, job.batch_bytes // 4)
        settler = _ClusterSettler(Comparer(search, listed, job), len(search.corpus), job)
        runs = [Column(LINK, [Rows(part.uri("links"), *run)]) for part in job.inputs for run in part.value]
        yield from map(settler.settle, in_input_order(runs, job.batch_bytes // 2))

    store(duplicates(), len(search.corpus), job, writer)


class _ClusterSettler:
    def __init__(self, comparer: Comparer, records: int, job: Job) -> None:
        self._comparer, self._rule, self._job = comparer, KeepFirst(records), job

    def settle(self, links: np.ndarray) -> np.ndarray:
        """Apply the rule. Wherever it stops at an unfinished search, resume that search and go on."""
        arrays = KeepFirst.arrays(links)
        found, done = [], 0
        while True:
            duplicates, used = self._rule.apply([array[done:] for array in arrays])
            found.append(duplicates)
            if (done := done + used) == len(links):
                return np.concatenate(found)
            stop = max(done + _LINKS_AHEAD, int(np.searchsorted(arrays[0], arrays[0][done], "right")))
            self._resume_search([array[done:stop] for array in arrays], links["cluster"][done:stop])

    def _resume_search(self, arrays: list[np.ndarray], clusters: np.ndarray) -> None:
        """Finish one of the first record's searches, and advance others in the same cluster, in place."""
        records, others, scores, kinds, _ = arrays
        record, members, was_removed = int(records[0]), self._comparer.members, self._rule.was_removed
        # Every record before this one is settled, so a record with a link to a kept one will be removed.
        links_to_kept = np.flatnonzero((kinds == SIMILAR) & (others < record) & ~was_removed(others))
        unfinished = np.where(kinds == UNSEARCHED, clusters, np.int32(-1))
        waiting = self._searches_to_resume(records, others, unfinished, links_to_kept)
        cluster, to_be_removed = int(clusters[waiting[0]]), records[links_to_kept]

        # Search past the records that are settled, or the search would stop again at each kept record.
        start, last = members.place(cluster, int(others[waiting].min()) + 1), int(records[waiting[-1]])
        stop = min(members.place(cluster, last), members.place(cluster, record) + _MEMBERS_AHEAD)
        similar = self._comparer.earliest(
            records[waiting],
            range(start, stop),
            1,
            admit=lambda found: found[~was_removed(found) & ~np.isin(found, to_be_removed)],
        )
        unsearched = np.minimum(records[waiting], members.records(stop, stop + 1)[0])
        which = np.searchsorted(records[waiting], similar["record"])
        unsearched[which] = similar["other"]  # Whether that one is kept may not be known yet.
        others[waiting] = np.maximum(others[waiting], unsearched - 1)
        kept = similar["other"] < record
        linked = waiting[which[kept]]
        others[linked], scores[linked] = similar["other"][kept], similar["score"][kept]
        kinds[linked] = SIMILAR
        self._job.progress(0)

    def _searches_to_resume(
        self, records: np.ndarray, others: np.ndarray, clusters: np.ndarray, links_to_kept: np.ndarray
    ) -> np.ndarray:
        """The first record's link whose search is furthest behind, and the next such links of its cluster.

        `clusters` is -1 for the links that are not UNSEARCHED.
        """
        record = records[0]
        own = np.flatnonzero(clusters[: np.searchsorted(records, record, "right")] >= 0)
        link = own[np.argmin(others[own])]
        # A search that is much further behind is left out, or all the others would repeat their work.
        close = record - others <= 2 * (record - others[link])
        chosen = np.flatnonzero((clusters == clusters[link]) & close)
        # A search is over once it has reached the earliest kept record that is known to be similar.
        twins = records[chosen]
        which = np.searchsorted(twins, records[links_to_kept]).clip(max=len(chosen) - 1)
        known = twins[which] == records[links_to_kept]
        np.minimum.at(twins, which[known], others[links_to_kept[known]])
        return chosen[others[chosen] + 1 < twins][: min(_SEARCHED_TOGETHER, self._comparer.at_once)]
