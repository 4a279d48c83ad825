"""The `settle` stage of `semantic`: the keep-first pass, which finishes the searches that were cut short.

In a crowd, `compare` links a record to its first few similar members only. Usually one of them is kept, and
no later one can be the twin. Otherwise the record is compared here with the cluster's later *kept* members.
So no crowd's pairs are ever listed, and the result is that of comparing all pairs within each cluster.
"""

import functools
from collections.abc import Iterator

import numpy as np

from ...infra.shards import Extent, Facts, Job, Piece, Stage
from ..kernels.matching import UNSEARCHED
from ..match.files import DUPLICATE, column
from ..match.settle import Removed, in_input_order, store
from .compare import Comparer, compare_stage, link_columns
from .search import Members, Search

# When one record's search must go on, so may those of the next ones in its cluster, in the same pass.
_SEARCHED_TOGETHER = 512
_LINKS_AHEAD = 1 << 18


def verdicts_stage(key: str) -> Stage:
    """For finding verdicts in the cache. It has no work."""
    return Stage("semantic-settle", [Extent(key, "all records", 1, 1)], lambda job: [], lasting=True)


def settle_stage(search: Search, listed: Piece) -> Stage:
    return Stage(
        "semantic-settle",
        [Extent(search.key, "all records", 1, len(search.corpus))],
        functools.partial(_settle, search, listed),
        search.batch_bytes,
        needs=lambda spans: compare_stage(search, listed),
        lasting=True,
    )


def _settle(search: Search, listed: Piece, job: Job) -> list[Facts]:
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
        records, others, scores, seats = fields = [
            links[name].copy() for name in ("record", "other", "score", "seats")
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
            self._search_on(records[ahead], others[ahead], scores[ahead], seats[ahead])
        yield np.concatenate(found)

    def _search_on(
        self, records: np.ndarray, others: np.ndarray, scores: np.ndarray, seats: np.ndarray
    ) -> None:
        """Take the search that is furthest behind for the first record up to that record, in place."""
        record = int(records[0])
        own = np.flatnonzero(seats[: np.searchsorted(records, record, "right")] <= UNSEARCHED)
        link = own[np.argmin(others[own])]
        mark, behind = int(seats[link]), record - int(others[link])
        together = min(_SEARCHED_TOGETHER, self._search.rows_at_once(self._job))
        waiting = np.flatnonzero(seats == mark)
        # One that is much further behind would have all the others search again what they have searched.
        waiting = waiting[(others[waiting] < record - 1) & (record - others[waiting] <= 2 * behind)][
            :together
        ]
        cluster, after = UNSEARCHED - mark, int(others[waiting].min())
        places = range(self._members.place(cluster, after + 1), self._members.place(cluster, record))
        # Every record before this one has been judged, so whatever is found is a kept twin.
        twins = self._comparer.earliest(records[waiting], places, 1, admit=self._removed.without)
        others[waiting] = record - 1
        linked = waiting[np.searchsorted(records[waiting], twins["record"])]
        others[linked], scores[linked], seats[linked] = twins["other"], twins["score"], 0
        self._job.progress(0)
