"""The `settle` stage of `semantic`: the keep-first pass, which finishes the searches that were cut short.

In a crowd, `compare` links a record to its first few similar members only. Usually one of them is kept, and
no later one can be the twin. Otherwise the record is compared here with the cluster's later *kept* members.
So no crowd's pairs are ever listed, and the result is that of comparing all pairs within each cluster.
"""

import functools
from collections.abc import Iterator

import numpy as np

from ....infra.shards import Extent, Facts, Job, SpanResult, Stage
from ...kernels.dedup.matching import UNSEARCHED
from ...match.files import DUPLICATE, column
from ...match.settle import Removed, in_input_order, store
from .compare import Comparer, compare_stage, link_columns
from .search import Members, Search

# When one record's search must go on, so may those of the next ones in its cluster, in the same pass.
_SEARCHED_TOGETHER = 512
_LINKS_AHEAD = 1 << 17
_MEMBERS_AHEAD = 2048


def verdicts_stage(key: str) -> Stage:
    """For finding verdicts in the cache. It has no work."""
    return Stage(
        "semantic-settle", [Extent(key, "all records", 1, 1)], lambda job: [], keep_after_publish=True
    )


def settle_stage(search: Search, listed: SpanResult) -> Stage:
    return Stage(
        "semantic-settle",
        [Extent(search.key, "all records", 1, len(search.corpus))],
        functools.partial(_settle, search, listed),
        search.batch_bytes,
        needs=lambda spans: compare_stage(search, listed),
        keep_after_publish=True,
    )


def _settle(search: Search, listed: SpanResult, job: Job) -> list[Facts]:
    def duplicates() -> Iterator[np.ndarray]:
        if search.settled:
            settled = column(search.settled.piece, "duplicates", DUPLICATE)
            at_once = max(1, job.batch_bytes // 4 // DUPLICATE.itemsize)
            yield from (settled.read(first, first + at_once) for first in range(0, len(settled), at_once))
        walk = _Walk(search, Members(listed), job)
        for links in in_input_order(link_columns(job.given), job.batch_bytes // 2):
            yield from walk.judge(links)

    return [store(duplicates(), search.corpus, job) | {"capped": None}]


class _Walk:
    def __init__(self, search: Search, members: Members, job: Job) -> None:
        self._search, self._members, self._job = search, members, job
        self._removed = Removed(len(search.corpus))

    @functools.cached_property
    def _comparer(self) -> Comparer:
        return Comparer(self._search, self._members, self._job)

    def judge(self, links: np.ndarray) -> Iterator[np.ndarray]:
        records, others, scores, slots = fields = [
            links[name].copy() for name in ("record", "other", "score", "slots")
        ]
        found, done = [], 0
        while True:
            duplicates, walked = self._removed.walk([field[done:] for field in fields])
            found.append(duplicates)
            if (done := done + walked) == len(links):
                break
            ahead = slice(
                done, max(done + _LINKS_AHEAD, int(np.searchsorted(records, records[done], "right")))
            )
            self._search_on(records[ahead], others[ahead], scores[ahead], slots[ahead])
        yield np.concatenate(found)

    def _search_on(
        self, records: np.ndarray, others: np.ndarray, scores: np.ndarray, slots: np.ndarray
    ) -> None:
        """Finish one of the first record's searches, and advance others in the same cluster, in place."""
        record, members = int(records[0]), self._members
        # Every record before this one has been judged, so a link to a kept one dooms a later record.
        links_to_kept = np.flatnonzero((slots == 0) & (others < record) & ~self._removed.holds(others))
        waiting = self._waiting(records, others, slots, links_to_kept)
        cluster, doomed = UNSEARCHED - int(slots[waiting[0]]), records[links_to_kept]

        # The search runs ahead of the walk too, or it would have to be taken up again for each kept record.
        start, last = members.place(cluster, int(others[waiting].min()) + 1), int(records[waiting[-1]])
        stop = min(members.place(cluster, last), members.place(cluster, record) + _MEMBERS_AHEAD)
        similar = self._comparer.earliest(
            records[waiting],
            range(start, stop),
            1,
            admit=lambda found: found[~self._removed.holds(found) & ~np.isin(found, doomed)],
        )
        unsearched = np.minimum(records[waiting], members.records(stop, stop + 1)[0])
        which = np.searchsorted(records[waiting], similar["record"])
        unsearched[which] = similar["other"]  # whether that one is kept may not be known yet
        others[waiting] = np.maximum(others[waiting], unsearched - 1)
        kept = similar["other"] < record
        linked = waiting[which[kept]]
        others[linked], scores[linked], slots[linked] = similar["other"][kept], similar["score"][kept], 0
        self._job.progress(0)

    def _waiting(
        self, records: np.ndarray, others: np.ndarray, slots: np.ndarray, links_to_kept: np.ndarray
    ) -> np.ndarray:
        """The link of the first record whose search is furthest behind, and the next ones of its cluster."""
        record = records[0]
        own = np.flatnonzero(slots[: np.searchsorted(records, record, "right")] <= UNSEARCHED)
        link = own[np.argmin(others[own])]
        # One that is much further behind would have all the others search again what they have searched.
        marks = np.flatnonzero((slots == slots[link]) & (record - others <= 2 * (record - others[link])))
        twins = records[marks]
        which = np.searchsorted(twins, records[links_to_kept]).clip(max=len(marks) - 1)
        known = twins[which] == records[links_to_kept]
        np.minimum.at(twins, which[known], others[links_to_kept[known]])
        together = min(_SEARCHED_TOGETHER, self._search.rows_at_once(self._job))
        return marks[others[marks] + 1 < twins][:together]
