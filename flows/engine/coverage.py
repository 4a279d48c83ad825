"""Planning a stage: which finished spans can be reused, and how the gaps are cut into shards."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...infra.shards import UNCACHED, Extent, Shard, Span, SpanResult, Stage
from ...infra.state.ledger import Finished

# Bounds a task's message and its row in the state database.
_MOST_SPANS = 2000


@dataclass(frozen=True)
class Reuse:
    shard: int
    pieces: list[SpanResult]


def reusable(stage: Stage, finished: Sequence[Finished]) -> list[Reuse]:
    """The parts of finished shards that this stage still wants. None overlap."""
    extents = {extent.key: extent for extent in stage.extents}
    follows = _neighbours(stage.extents)
    covered: dict[str, list[tuple[int, int]]] = {key: [] for key in extents}

    def is_wanted(key: str, start: int, stop: int) -> bool:
        if key not in extents:
            return False
        before = bisect.bisect_left(covered[key], (stop,))
        return not before or covered[key][before - 1][1] <= start

    found = []
    for shard in finished:
        result = shard.result
        pieces = [
            SpanResult(Span(extents[key], start, stop), facts, result.folder, result.files)
            for (key, start, stop), facts in zip(shard.spans, result.facts, strict=True)
            if is_wanted(key, start, stop) and not facts.get(UNCACHED)
        ]
        whole = len(pieces) == len(shard.spans) and all(
            _adjoin(a.span, b.span, follows) for a, b in itertools.pairwise(pieces)
        )
        if pieces and (whole or not stage.reuse_whole_shard_only):
            found.append(Reuse(shard.id, pieces))
            for span in (piece.span for piece in pieces):
                bisect.insort(covered[span.extent.key], (span.start, span.stop))
    return found


def in_order(stage: Stage, pieces: Sequence[SpanResult]) -> list[SpanResult]:
    position = {extent.key: n for n, extent in enumerate(stage.extents)}
    return sorted(pieces, key=lambda piece: (position[piece.span.extent.key], piece.span.start))


def gaps(stage: Stage, pieces: Sequence[SpanResult]) -> list[Span]:
    covered: dict[str, list[Span]] = {extent.key: [] for extent in stage.extents}
    for piece in in_order(stage, pieces):
        covered[piece.span.extent.key].append(piece.span)
    found = []
    for extent in stage.extents:
        borders = [
            0,
            *(end for span in covered[extent.key] for end in (span.start, span.stop)),
            extent.length,
        ]
        found += [Span(extent, a, b) for a, b in zip(borders[::2], borders[1::2], strict=True) if a < b]
    return found


def cut(stage: Stage, spans: Sequence[Span], shard_bytes: int) -> list[Shard]:
    """Large spans in equal parts; small ones of different extents together."""
    follows = _neighbours(stage.extents)
    groups: list[list[Span]] = []
    size = 0
    for part in (part for span in spans for part in _parts(span, shard_bytes)):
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
    return [Shard(tuple(group)) for group in groups]


def _parts(span: Span, shard_bytes: int) -> Iterator[Span]:
    length = span.stop - span.start
    count = min(length, max(1, -(-span.size // shard_bytes)))
    for n in range(count):
        yield Span(span.extent, span.start + length * n // count, span.start + length * (n + 1) // count)


def _neighbours(extents: Sequence[Extent]) -> dict[str, str]:
    return dict(itertools.pairwise(extent.key for extent in extents if extent.length))


def _adjoin(a: Span, b: Span, follows: dict[str, str]) -> bool:
    return a.stop == a.extent.length and b.start == 0 and follows.get(a.extent.key) == b.extent.key
