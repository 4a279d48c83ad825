"""The `settle` stage of `semantic`: the keep-first pass, which finishes the searches that were cut short.

In a large group of near-copies, `compare` links a record to its first few similar members only. Usually one
of them is kept, and is the twin. Otherwise the record is compared here with the cluster's later kept members.
So the group's pairs are never all listed, yet the result is that of comparing all pairs within each cluster.
"""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....infra.shards import Job, SpanResult, Stage, cache_key
from ...kernels.dedup.matching import SIMILAR, UNSEARCHED
from ...match.keep_first import KeepFirst, sequential_stage, share_of
from ...match.links import LINK
from ...scan.decisions import Decided, Decisions
from ...scan.prefixes import prefix_keys
from ...sort.merging import for_readers
from ...sort.runs import SortedRows
from ...step import RunContext
from .cluster import find_clusters, group_size
from .compare import Compared, Comparer, compare
from .members import COPY_STAGES, Clusters, VectorCopy, copy_vectors
from .search import Search, finished

_STAGE, _STEP, _REASON = "semantic-settle", "semantic", "similar meaning"
# When one record's search is resumed, those of the next records in its cluster are advanced with it.
_SEARCHED_TOGETHER = 512
_LINKS_AHEAD = 1 << 17
_MEMBERS_AHEAD = 2048


@dataclass(frozen=True, order=True)
class SettlePass:
    """Identifies one pass over a corpus, so that later runs find it and never mix the shards of two."""

    records: int
    first_new: int
    clusters_key: str


@dataclass(frozen=True)
class Settled(Decided):
    part_of: SettlePass


def find_similar(search: Search, context: RunContext) -> Decisions:
    """Run all the stages that follow `embed`, on the records that no earlier run has judged."""
    records, stored = len(search.corpus), {value.part_of for value in context.stored(_STAGE, Settled)}
    keys = prefix_keys(search.corpus, [records, *(earlier.records for earlier in stored)])
    search = replace(search, corpus_key=keys[records], first_new=search.corpus.first_judged)
    for earlier in sorted((earlier for earlier in stored if earlier.records in keys), reverse=True):
        stage = _stage(search, keys[earlier.records], earlier, 0, lambda job: [])
        if results := finished(replace(stage, keep_after_publish=False), context):
            if earlier.records == records:
                return Decisions(_STEP, _REASON, context.run(stage))
            # New records would move the centroids, and so change what was published. Old decisions stand.
            search = replace(search, settled=Decisions(_STEP, _REASON, results), first_new=earlier.records)
            break
    return Decisions(_STEP, _REASON, _judge_new(search, context))


def _judge_new(search: Search, context: RunContext) -> Sequence[SpanResult[Settled]]:
    clusters = find_clusters(search, context)
    compared = list(compare(search, clusters, context))
    links = SortedRows.of(LINK, compared, lambda value: value.links)
    at_once = min(search.batch_bytes // 2, context.budget.shard_bytes(links.size))
    links = for_readers(links, "semantic-merge", at_once, context)
    copy = _copy_for_open_searches(search, clusters, compared, context)
    current = SettlePass(len(search.corpus), search.first_new, clusters.key)
    work = functools.partial(_settle, search, replace(clusters, assigned=()), copy, links, current)
    results = context.run(_stage(search, search.corpus_key, current, links.size, work))
    context.discard(COPY_STAGES)
    return results


def _stage(
    search: Search, corpus_key: str, which: SettlePass, size: int, work: Callable[[Job], list[Settled]]
) -> Stage[Settled]:
    key = cache_key(search.key(corpus_key, which.first_new), which.clusters_key)
    records = range(which.first_new, which.records)
    return sequential_stage(_STAGE, key, records, size, work, Settled, search.batch_bytes)


def _copy_for_open_searches(
    search: Search, clusters: Clusters, compared: Sequence[SpanResult[Compared]], context: RunContext
) -> VectorCopy:
    """Copy the clusters in which most searches are likely to be resumed, as many as one group would hold.

    Only the speed depends on this choice, since any other vector can be fetched from the corpus.
    """
    searches = Counter[tuple[int, int]]()
    for result in compared:
        for cluster, size, count in result.value.open_searches:
            searches[cluster, size] += count
    chosen, members, room = [], 0, group_size(search)
    for (cluster, size), _ in searches.most_common():
        if members + size <= room:
            chosen.append(cluster)
            members += size
    return copy_vectors(search, clusters, sorted(chosen), members, max(1, len(chosen)), context)


def _settle(
    search: Search, clusters: Clusters, copy: VectorCopy, links: SortedRows, current: SettlePass, job: Job
) -> list[Settled]:
    records = range(current.first_new, current.records)
    own, rule = share_of(job, records), KeepFirst(records, job.earlier)
    settler = _ClusterSettler(Comparer(search, clusters, copy, job), rule, job)
    with search.corpus.decision_writer(job) as writer:
        # The first shard copies the earlier passes' removals, so that a run needs only the last pass's files.
        if search.settled and not job.earlier:
            for removals in search.settled.all_removals.batches(0, current.first_new, job.batch_bytes // 4):
                writer.remove_all(removals)
                job.progress(0)
        for batch in links.batches(own.start, own.stop, job.batch_bytes // 2):
            writer.remove_all(settler.settle(batch[~search.corpus.must_stay(batch["record"])]))
            job.progress(batch.nbytes)
        rule.save(job)
        return [Settled(**vars(writer.finish()), part_of=current)]


class _ClusterSettler:
    """Applies the keep-first rule to batches of links, and resumes the searches that it depends on."""

    def __init__(self, comparer: Comparer, rule: KeepFirst, job: Job) -> None:
        self._comparer, self._rule, self._job = comparer, rule, job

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
        members.hold(cluster, *members.clusters[["start", "stop"]][cluster].tolist())

        # Search past the records that are settled, or the search would stop again at each kept record.
        start, last = members.place(cluster, int(others[waiting].min()) + 1), int(records[waiting[-1]])
        own, end = members.place(cluster, record), members.place(cluster, last)
        stop = min(end, own + _MEMBERS_AHEAD)
        members.hold(cluster, own, end + 1)
        similar = self._comparer.earliest(
            cluster,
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
        return chosen[others[chosen] + 1 < twins][: min(_SEARCHED_TOGETHER, self._comparer.members.at_once)]
