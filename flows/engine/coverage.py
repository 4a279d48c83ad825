"""Planning a stage: which finished spans can be reused, and how the gaps are cut into shards."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...infra.shards import Extent, Shard, Span, SpanResult, Stage, T
from ...infra.state.ledger import Finished

# This bounds a task's message and its row in the state database.
_MOST_SPANS = 2000


class _Covered:
    """Spans that do not overlap, as sorted ranges for each extent."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self.ranges: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self.add(spans)

    def add(self, spans: Iterable[Span]) -> None:
        for span in spans:
            bisect.insort(self.ranges[span.extent.key], (span.start, span.stop))

    def overlaps(self, span: Span) -> bool:
        ranges = self.ranges[span.extent.key]
        before = bisect.bisect_left(ranges, (span.stop,))
        return before > 0 and ranges[before - 1][1] > span.start


def reusable(stage: Stage[T], finished: Sequence[Finished]) -> dict[int, list[SpanResult[T]]]:
    """The parts of finished shards that this stage still wants, by shard. None of them overlap."""
    extents = {extent.key: extent for extent in stage.extents}
    follows, covered, found = _neighbours(stage.extents), _Covered(), {}
    for shard in finished:
        known = (
            stage.span_result(Span(extents[key], start, stop), shard.result, n)
            for n, (key, start, stop) in enumerate(shard.spans)
            if key in extents
        )
        results = [result for result in known if not (result.damage or covered.overlaps(result.span))]
        whole = len(results) == len(shard.spans) and all(
            _adjoin(a.span, b.span, follows) for a, b in itertools.pairwise(results)
        )
        if results and (whole or not stage.reuse_whole_shard_only):
            found[shard.id] = results
            covered.add(result.span for result in results)
    return found


def gaps(stage: Stage[Any], done: Iterable[Span]) -> list[Span]:
    covered, found = _Covered(done), []
    for extent in stage.extents:
        borders = [0, *itertools.chain.from_iterable(covered.ranges[extent.key]), extent.length]
        found += [Span(extent, a, b) for a, b in zip(borders[::2], borders[1::2], strict=True) if a < b]
    return found


def plan_shards(stage: Stage[Any], done: Sequence[Span], shard_bytes: int) -> list[Shard]:
    """Cut what is not done into shards: large spans in equal parts, and small ones together."""
    covered, follows = _Covered(done), _neighbours(stage.extents)
    preferred = [spans for spans in stage.preferred_shards if not any(map(covered.overlaps, spans))]
    groups: list[list[Span]] = []
    size = 0
    for span in gaps(stage, itertools.chain(done, *preferred)):
        for part in _parts(span, shard_bytes):
            last = groups[-1][-1] if groups else None
            if (
                last
                and last.extent is not part.extent
                and size + part.size <= shard_bytes
                and len(groups[-1]) < _MOST_SPANS
                and (_adjoin(last, part, follows) or not stage.reuse_whole_shard_only)
            ):
                groups[-1].append(part)
                size += part.size
            else:
                groups.append([part])
                size = part.size
    return [Shard(tuple(spans)) for spans in (*preferred, *groups)]


def _parts(span: Span, shard_bytes: int) -> Iterator[Span]:
    length = span.stop - span.start
    count = min(length, max(1, -(-span.size // shard_bytes)))
    for n in range(count):
        yield Span(span.extent, span.start + length * n // count, span.start + length * (n + 1) // count)


def _neighbours(extents: Sequence[Extent]) -> dict[str, str]:
    return dict(itertools.pairwise(extent.key for extent in extents if extent.length))


def _adjoin(a: Span, b: Span, follows: dict[str, str]) -> bool:
    return a.stop == a.extent.length and b.start == 0 and follows.get(a.extent.key) == b.extent.key
