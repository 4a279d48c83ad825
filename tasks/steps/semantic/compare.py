"""The `compare` stage: link each member of a cluster to the first few similar members before it.

A shard is a range of the comparisons to make, so it may hold many clusters or a part of one.
"""

import bisect
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ....infra.shards import Extent, Job, SpanResult, Stage, cache_key
from ...kernels.dedup.matching import UNSEARCHED
from ...match.bucket import LINK
from .search import Members, Search

# A record with this many links in a cluster gets no more. If none is to a kept record, `settle` searches on.
MOST_LINKS = 16
_FETCH = 1000  # Fetching a vector takes as long as this many comparisons.
_COMPARISONS_PER_BYTE = 24  # The scan takes as long over a byte. This turns work into the bytes of a shard.

Run = tuple[int, int]  # The first row and the length of a part of the file `links` that is sorted by record.


def work_in(clusters: np.ndarray) -> np.ndarray:
    """The cost of linking the new members of each cluster, counted in comparisons."""
    judged, size = clusters["new"] - clusters["start"], clusters["stop"] - clusters["start"]
    return np.where(size > judged, _work_before(size) - _work_before(judged) + judged * _FETCH, 0)


def _work_before(member: Any) -> Any:
    """The cost of linking all members before this place in a cluster. It takes a number or an array."""
    return member * (member - 1) // 2 + member * _FETCH


def compare_stage(search: Search, listed: SpanResult[int]) -> Stage[list[Run]]:
    key = cache_key(search.work_key, listed.files["members"].checksum)
    extent = Extent(key, "comparisons", listed.value, listed.value // _COMPARISONS_PER_BYTE)
    work = functools.partial(_compare, search, listed)
    return Stage("semantic-compare", [extent], work, list[Run], search.batch_bytes, prefers_gpu=True)


def _compare(search: Search, listed: SpanResult[int], job: Job) -> list[list[Run]]:
    comparer = Comparer(search, listed, job)
    runs: list[Run] = []
    held: list[np.ndarray] = []
    size = 0
    with job.create("links") as sink:

        def flush() -> None:
            links = np.concatenate(held)
            runs.append((sink.size // LINK.itemsize, len(links)))
            sink.write(links[np.argsort(links["record"], kind="stable")].view(np.uint8))
            held.clear()

        for cluster, start, stop in _blocks(comparer.members.clusters, job, comparer.at_once):
            if len(links := comparer.link(cluster, start, stop)):
                held.append(links)
                if (size := size + links.nbytes) > job.batch_bytes:
                    flush()
                    size = 0
        if held:
            flush()
    return [runs]


def _blocks(clusters: np.ndarray, job: Job, at_once: int) -> Iterator[tuple[int, int, int]]:
    """Yield the members whose work begins in this job's span, as a cluster and a range of the member list."""
    (span,) = job.spans
    bounds = np.concatenate([[0], np.cumsum(work_in(clusters))])
    for cluster in range(int(np.searchsorted(bounds, span.start, "right")) - 1, len(clusters)):
        if bounds[cluster] >= span.stop:
            break
        first, new, last = clusters[cluster].tolist()
        # Positions in the span become places in the cluster, whose work starts at its first new member.
        shift = _work_before(new - first) - int(bounds[cluster])
        start, stop = (
            bisect.bisect_left(range(last - first), at + shift, new - first, key=_work_before)
            for at in (span.start, span.stop)
        )
        for at in range(start, stop, at_once):
            end = min(at + at_once, stop)
            yield cluster, first + at, first + end
            job.progress((_work_before(end) - _work_before(at)) // _COMPARISONS_PER_BYTE)


class Comparer:
    """Holds two blocks of a cluster's vectors at a time, however large the cluster is."""

    def __init__(self, search: Search, listed: SpanResult[int], job: Job) -> None:
        self.members, self.at_once = Members(listed), search.rows_at_once(job)
        self._search, self._job = search, job
        self._tiling: Any = None  # It is made at first use, so that `settle` rarely has to import torch.

    def link(self, cluster: int, start: int, stop: int) -> np.ndarray:
        records = self.members.records(start, stop)
        before = range(int(self.members.clusters["start"][cluster]), start)
        links = self.earliest(records, before, MOST_LINKS, among_themselves=True)
        # A record that reached the limit gets a further link, which says where its search was cut short.
        links = links[np.argsort(links["record"], kind="stable")]
        full = links["record"][MOST_LINKS - 1 :] == links["record"][: max(0, len(links) - MOST_LINKS + 1)]
        markers = links[MOST_LINKS - 1 :][full]
        markers["kind"], markers["cluster"] = UNSEARCHED, cluster
        return np.concatenate([links, markers])

    def earliest(
        self,
        records: np.ndarray,
        places: range,
        most: int,
        among_themselves: bool = False,
        admit: Callable[[np.ndarray], np.ndarray] = lambda records: records,
    ) -> np.ndarray:
        """Link ascending records to the first `most` similar ones among those at `places` in the list."""
        from ...kernels.vectors.tiles import Tiling, earliest_similar

        self._tiling = self._tiling or Tiling.of(self._job.device, self._search.tile_share(self._job))
        take = self._search.vectors.take
        queries, wanted, found = take(records), np.full(len(records), most), [np.zeros(0, LINK)]

        def compare(others: np.ndarray, keys: np.ndarray) -> None:
            before, threshold = np.searchsorted(others, records), self._search.threshold
            query, key, cosines = earliest_similar(
                queries, keys, before, wanted, threshold, self._tiling, lambda: self._job.progress(0)
            )
            wanted[:] -= np.bincount(query, minlength=len(wanted))
            links = np.zeros(len(query), LINK)
            links["record"], links["other"], links["score"] = records[query], others[key], cosines
            found.append(links)

        for first in places[:: self.at_once]:
            if not wanted.any():
                break
            if len(others := admit(self.members.records(first, min(first + self.at_once, places.stop)))):
                compare(others, take(others))
        if among_themselves and wanted.any():
            compare(records, queries)
        return np.concatenate(found)
