"""The `compare` stage: link each new member of a cluster to the first few similar members before it.

A shard is a range of the comparisons to make, so it may hold many clusters or a part of one. A cluster's work
begins with its old members, each of which meets all the new ones. So however it is cut, they are read once.
"""

import bisect
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....infra.shards import Extent, Job, SpanResult, Stage, cache_key
from ...kernels.dedup.matching import UNSEARCHED
from ...match.links import LINK
from ...sort.pieces import Piece
from ...sort.runs import SortingWriter
from ...step import RunContext
from .members import COPY_STAGES, Clusters, Group, Members, VectorCopy, copy_vectors
from .search import Search, finished

# A record with this many links in a cluster gets no more. If none is to a kept record, `settle` searches on.
MOST_LINKS = 16
_COMPARISONS_PER_FETCH = 1000  # Fetching a vector takes as long as this many comparisons.
_COMPARISONS_PER_BYTE = 24  # The scan takes as long over a byte. This turns work into the bytes of a shard.


@dataclass(frozen=True)
class Compared:
    links: list[Piece]
    # A cluster, its size, and the number of its searches that `settle` is likely to resume.
    open_searches: list[tuple[int, int, int]]


def work_in(clusters: np.ndarray) -> np.ndarray:
    """The cost of linking the new members of each cluster, counted in comparisons."""
    old, new = clusters["new"] - clusters["start"], clusters["stop"] - clusters["new"]
    return np.where(new > 0, _work_before(old, new, old + new), 0)


def _work_before(old: Any, new: Any, member: Any) -> Any:
    """The cost of a cluster's members before `member`, given its numbers of old and new ones.

    The arguments may be integers or arrays.
    """
    passed = np.maximum(member - old, 0)
    return member * _COMPARISONS_PER_FETCH + (member - passed) * new + passed * (passed - 1) // 2


def compare(search: Search, clusters: Clusters, context: RunContext) -> Iterator[SpanResult[Compared]]:
    """One group's vectors are copied at a time, so that a copy takes about the space of all vectors."""
    for group in clusters.listed.value:
        yield from _compare_group(search, clusters, group, context)


def _compare_group(
    search: Search, clusters: Clusters, group: Group, context: RunContext
) -> Sequence[SpanResult[Compared]]:
    key = cache_key(search.work_key, clusters.key, group.first, group.stop)
    extent = Extent(key, "comparisons", group.work, group.work // _COMPARISONS_PER_BYTE)
    # A shard that read less than a batch from the copy would read little from each of its runs.
    batch = search.rows_in(search.batch_bytes) * _COMPARISONS_PER_FETCH // _COMPARISONS_PER_BYTE
    smallest = batch if clusters.count > 1 else 0
    work = functools.partial(_compare, search, replace(clusters, assigned=()), group)
    stage = Stage(
        "semantic-compare",
        [extent],
        functools.partial(work, VectorCopy()),
        Compared,
        search.batch_bytes,
        smallest_shard=smallest,
        prefers_gpu=True,
    )
    if results := finished(stage, context):
        return results
    tasks = max(1, -(-extent.size // max(smallest, context.budget.shard_bytes(extent.size))))
    copy = copy_vectors(search, clusters, range(group.first, group.stop), group.members, tasks, context)
    results = context.run(replace(stage, work=functools.partial(work, copy)))
    context.discard(COPY_STAGES)
    return results


def _compare(search: Search, clusters: Clusters, group: Group, copy: VectorCopy, job: Job) -> list[Compared]:
    comparer, open_searches = Comparer(search, clusters, copy, job), Counter[int]()
    table = comparer.members.clusters
    with SortingWriter(job, "links", job.batch_bytes) as writer:
        for cluster, start, stop in _blocks(comparer.members, group, job):
            if start < table["new"][cluster]:
                for links in comparer.link_to_old(cluster, range(start, stop)):
                    writer.write(links)
            else:
                links = comparer.link_new(cluster, start, stop)
                writer.write(links)
                first_record = comparer.members.records(start, start + 1)[0]
                open_searches[cluster] += _likely_resumed(links, first_record)
    sizes = table["stop"] - table["start"]
    return [
        Compared(writer.pieces, [(n, int(sizes[n]), count) for n, count in open_searches.items() if count])
    ]


def _blocks(members: Members, group: Group, job: Job) -> Iterator[tuple[int, int, int]]:
    """The members whose work begins in the job's span, in blocks that are either all old or all new.

    A block is a cluster, and the start and the stop of the members' places.
    """
    (span,) = job.spans
    bounds = np.concatenate([[0], np.cumsum(work_in(members.clusters[group.first : group.stop]))])
    begun = np.flatnonzero((bounds[1:] > np.maximum(span.start, bounds[:-1])) & (bounds[:-1] < span.stop))
    members.last_cluster = group.first + int(begun[-1])
    for n in begun.tolist():
        cluster = group.first + n
        first, new, last = members.clusters[cluster].tolist()
        old = new - first
        before = functools.partial(_work_before, old, last - new)
        start, stop = (
            bisect.bisect_left(range(last - first), at - bounds[n], key=before)
            for at in (span.start, span.stop)
        )
        for part in range(start, min(stop, old)), range(max(start, old), stop):
            for at in part[:: members.at_once]:
                end = min(at + members.at_once, part.stop)
                yield cluster, first + at, first + end
                job.progress(int(before(end) - before(at)) // _COMPARISONS_PER_BYTE)


def _likely_resumed(links: np.ndarray, first_record: int) -> int:
    """How many searches in a block were cut short before they found a member that is probably kept.

    A member is probably kept if it lies in the same block, and has no link of its own.
    """
    if not len(cut_short := links["record"][links["kind"] == UNSEARCHED]):
        return 0
    probably_kept = (links["other"] >= first_record) & ~np.isin(links["other"], links["record"])
    return int(np.count_nonzero(~np.isin(cut_short, links["record"][probably_kept])))


class Comparer:
    """Holds three blocks of a cluster's vectors at a time, however large the cluster is."""

    def __init__(self, search: Search, clusters: Clusters, copy: VectorCopy, job: Job) -> None:
        self.members = Members(search, clusters, copy, job)
        self._search, self._job = search, job
        self._tiling: Any = None  # It is made at first use, so that `settle` rarely has to import torch.

    def link_to_old(self, cluster: int, old: range) -> Iterator[np.ndarray]:
        """Old members are all kept, so each new member needs only its first link to them."""
        _, first, last = self.members.clusters[cluster].tolist()
        for start in range(first, last, self.members.at_once):
            records = self._hold(cluster, start, min(start + self.members.at_once, last))
            yield self.earliest(cluster, records, old, 1)

    def link_new(self, cluster: int, start: int, stop: int) -> np.ndarray:
        before = range(int(self.members.clusters["new"][cluster]), start)
        links = self.earliest(
            cluster, self._hold(cluster, start, stop), before, MOST_LINKS, among_themselves=True
        )
        # A record that reached the limit gets a further link, which says where its search was cut short.
        links = links[np.argsort(links["record"], kind="stable")]
        full = links["record"][MOST_LINKS - 1 :] == links["record"][: max(0, len(links) - MOST_LINKS + 1)]
        markers = links[MOST_LINKS - 1 :][full]
        markers["kind"], markers["cluster"] = UNSEARCHED, cluster
        return np.concatenate([links, markers])

    def earliest(
        self,
        cluster: int,
        records: np.ndarray,
        places: range,
        most: int,
        among_themselves: bool = False,
        admit: Callable[[np.ndarray], np.ndarray] = lambda records: records,
    ) -> np.ndarray:
        """Link ascending members to the first `most` similar ones among those at `places` in the list."""
        from ...kernels.vectors.tiles import Tiling, earliest_similar

        self._tiling = self._tiling or Tiling.of(self._job.device, self._search.tile_share(self._job))
        queries, at_once = self.members.vectors(cluster, records), self.members.at_once
        wanted, found = np.full(len(records), most), [np.zeros(0, LINK)]

        def link_to(others: np.ndarray, keys: np.ndarray) -> None:
            before, threshold = np.searchsorted(others, records), self._search.threshold
            query, key, cosines = earliest_similar(
                queries, keys, before, wanted, threshold, self._tiling, lambda: self._job.progress(0)
            )
            wanted[:] -= np.bincount(query, minlength=len(wanted))
            links = np.zeros(len(query), LINK)
            links["record"], links["other"], links["score"] = records[query], others[key], cosines
            found.append(links)

        for first in places[::at_once]:
            if not wanted.any():
                break
            if len(others := admit(self._hold(cluster, first, min(first + at_once, places.stop)))):
                link_to(others, self.members.vectors(cluster, others))
        if among_themselves and wanted.any():
            link_to(records, queries)
        return np.concatenate(found)

    def _hold(self, cluster: int, start: int, stop: int) -> np.ndarray:
        self.members.hold(cluster, start, stop)
        return self.members.records(start, stop)
