"""The `settle` stage of `semantic`: the keep-first pass, which finishes the searches that were cut short.

In a crowd, `compare` links a record to its first few similar members only. Usually one of them is kept, and
no later one can be the twin. Otherwise the record is compared here with the cluster's later *kept* members.
So no crowd's pairs are ever listed, and the result is that of comparing all pairs within each cluster.
"""

import functools
from collections.abc import Iterator

import numpy as np

from ....infra.shards import Job, SpanResult, Stage
from ...kernels.dedup.matching import SIMILAR, UNSEARCHED
from ...match.settle import KeepFirst, in_input_order, store
from ...scan.decisions import REMOVAL, Decided, DecisionWriter, column
from .compare import Comparer, compare_stage, link_columns
from .search import Members, Search

# When one record's search must go on, so may those of the next ones in its cluster, in the same pass.
_SEARCHED_TOGETHER = 512
_LINKS_AHEAD = 1 << 17
_MEMBERS_AHEAD = 2048


def settle_stage(search: Search, listed: SpanResult[int]) -> Stage[Decided]:
    return search.corpus.decision_stage(
        "semantic-settle",
        search.key,
        functools.partial(_settle, search, listed),
        len(search.corpus),
        batch_bytes=search.batch_bytes,
        needs=lambda spans: compare_stage(search, listed),
    )


def _settle(search: Search, listed: SpanResult[int], job: Job, writer: DecisionWriter) -> None:
    def duplicates() -> Iterator[np.ndarray]:
        if search.settled:
            settled = column(search.settled.result, "removals", REMOVAL)
            at_once = max(1, job.batch_bytes // 4 // REMOVAL.itemsize)
            yield from (settled.read(first, first + at_once) for first in range(0, len(settled), at_once))
        settler = _ClusterSettler(search, Members(listed), job)
        yield from map(settler.settle, in_input_order(link_columns(job.inputs), job.batch_bytes // 2))

    store(duplicates(), len(search.corpus), job, writer)


class _ClusterSettler:
    def __init__(self, search: Search, members: Members, job: Job) -> None:
        self._search, self._members, self._job = search, members, job
        self._rule = KeepFirst(len(search.corpus))

    @functools.cached_property
    def _comparer(self) -> Comparer:
        return Comparer(self._search, self._members, self._job)

    def settle(self, links: np.ndarray) -> np.ndarray:
        records, others, scores, kinds, _ = arrays = KeepFirst.arrays(links)
        found, done = [], 0
        while True:
            duplicates, used = self._rule.apply([array[done:] for array in arrays])
            found.append(duplicates)
            if (done := done + used) == len(links):
                return np.concatenate(found)
            ahead = slice(
                done, max(done + _LINKS_AHEAD, int(np.searchsorted(records, records[done], "right")))
            )
            self._search_on(*(array[ahead] for array in (records, others, scores, kinds, links["cluster"])))

    def _search_on(
        self,
        records: np.ndarray,
        others: np.ndarray,
        scores: np.ndarray,
        kinds: np.ndarray,
        clusters: np.ndarray,
    ) -> None:
        """Finish one of the first record's searches, and advance others in the same cluster, in place."""
        record, members, was_removed = int(records[0]), self._members, self._rule.was_removed
        # Every record before this one is settled, so a record with a link to a kept one will be removed.
        links_to_kept = np.flatnonzero((kinds == SIMILAR) & (others < record) & ~was_removed(others))
        waiting = self._waiting(
            records, others, np.where(kinds == UNSEARCHED, clusters, np.int32(-1)), links_to_kept
        )
        cluster, to_be_removed = int(clusters[waiting[0]]), records[links_to_kept]

        # The search runs ahead of the rule, or it would have to be taken up again for each kept record.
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
        others[linked], scores[linked], kinds[linked] = (
            similar["other"][kept],
            similar["score"][kept],
            SIMILAR,
        )
        self._job.progress(0)

    def _waiting(
        self, records: np.ndarray, others: np.ndarray, clusters: np.ndarray, links_to_kept: np.ndarray
    ) -> np.ndarray:
        """The first record's link whose search is furthest behind, and the next such links of its cluster.

        `clusters` is -1 for the links that are not UNSEARCHED.
        """
        record = records[0]
        own = np.flatnonzero(clusters[: np.searchsorted(records, record, "right")] >= 0)
        link = own[np.argmin(others[own])]
        # A search that is much further behind is left out, or all the others would repeat their work.
        marks = np.flatnonzero(
            (clusters == clusters[link]) & (record - others <= 2 * (record - others[link]))
        )
        twins = records[marks]
        which = np.searchsorted(twins, records[links_to_kept]).clip(max=len(marks) - 1)
        known = twins[which] == records[links_to_kept]
        np.minimum.at(twins, which[known], others[links_to_kept[known]])
        together = min(_SEARCHED_TOGETHER, self._search.rows_at_once(self._job))
        return marks[others[marks] + 1 < twins][:together]
