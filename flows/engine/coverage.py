"""Planning a stage: which finished spans can be reused, and how the gaps are cut into shards."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Generic

import numpy as np

from ...infra.key_index import DIGEST, MISSING, KeyIndex, digest
from ...infra.shards import Shard, ShardResult, Span, Stage, T
from ...infra.state.ledger import Finished
from .spans import SPAN, Results, Spans

# These bound what a task is sent, and its row in the state database.
_MOST_SPANS = 2500
_MOST_LARGE_VALUES = 250
_EXTENT = np.dtype([("key", DIGEST), ("length", "<i8"), ("size", "<i8"), ("in_one_piece", "?")])

Row = tuple[int, int, int]  # As in `SPAN`.


class Coverage(Generic[T]):
    """What is done of one stage. It takes about a hundred bytes for each extent."""

    def __init__(self, stage: Stage[T]) -> None:
        self._stage = stage
        described = ((digest(e.key), e.length, e.size, e.in_one_piece) for e in stage.extents)
        extents = np.fromiter(described, _EXTENT, len(stage.extents))
        self._lengths, self._sizes = extents["length"].copy(), extents["size"].copy()
        self._in_one_piece = extents["in_one_piece"].copy()
        self._index = KeyIndex(extents["key"])
        self._rank = np.cumsum(self._lengths > 0, dtype=np.int32)  # Empty extents separate no others.
        self._covered = _Covered(self._lengths)
        self._rejected: list[Row] = []  # Records that an earlier run rejected, which get another chance.
        self.results = Results(stage.extents, stage.value_type)

    def reuse(self, shard: Finished) -> None:
        """Take those parts of an earlier shard that this stage wants and does not have yet."""
        rows, facts = self._rows(shard.spans), shard.result.facts
        if shard.try_again:
            self._rejected += rows[rows["extent"] != MISSING].tolist()
            return
        wanted = [
            n
            for n, row in enumerate(rows.tolist())
            if row[0] != MISSING and "value" in facts[n] and not self._covered.overlaps(row)
        ]
        if self._stage.reuse_whole_shard_only and not (
            len(wanted) == len(rows)
            and all(itertools.starmap(self._adjoin, itertools.pairwise(rows.tolist())))
        ):
            return
        if wanted:
            self._add(shard.id, replace(shard.result, facts=[facts[n] for n in wanted]), rows[wanted])

    def add(self, shard: int, spans: Sequence[Span], result: ShardResult) -> None:
        self._add(shard, result, self._rows_of(spans))

    def drop(self, shards: Sequence[int]) -> None:
        if shards:
            self.results.drop(shards)
            self._covered = _Covered(self._lengths)
            self._covered.add(_each(self.results.rows[["extent", "start", "stop"]]))

    def gaps(self) -> Spans:
        return Spans(self._stage.extents, np.fromiter(self._covered.gaps(), SPAN))

    def size_of(self, rows: np.ndarray) -> int:
        return sum(map(self._size, _each(rows[["extent", "start", "stop"]])))

    def plan_shards(self, shard_bytes: int) -> list[Shard]:
        """Cut what is not done into shards: large spans in equal parts, and small ones together."""
        planned, shards = self._covered.copy(), []
        given = itertools.chain(
            ((np.array([row], SPAN), True) for row in self._rejected),
            ((self._rows_of(spans), False) for spans in self._stage.preferred_shards),
        )
        for rows, was_rejected in given:
            if not any(map(planned.overlaps, rows.tolist())):
                planned.add(rows.tolist())
                shards.append(Shard(Spans(self._stage.extents, rows), was_rejected=was_rejected))
        groups = self._groups(planned.gaps(), shard_bytes)
        return shards + [Shard(Spans(self._stage.extents, np.array(group, SPAN))) for group in groups]

    def _groups(self, gaps: Iterable[Row], shard_bytes: int) -> Iterator[list[Row]]:
        group: list[Row] = []
        size, most = 0, _MOST_LARGE_VALUES if self._stage.large_values else _MOST_SPANS
        for part in (part for gap in gaps for part in self._parts(gap, shard_bytes)):
            if group and not (
                group[-1][0] != part[0]
                and size + self._size(part) <= shard_bytes
                and len(group) < most
                and (not self._stage.reuse_whole_shard_only or self._adjoin(group[-1], part))
            ):
                yield group
                group, size = [], 0
            group.append(part)
            size += self._size(part)
        if group:
            yield group

    def _parts(self, gap: Row, shard_bytes: int) -> Iterator[Row]:
        extent, start, stop = gap
        length = stop - start
        count = 1 if self._in_one_piece[extent] else min(length, max(1, -(-self._size(gap) // shard_bytes)))
        for n in range(count):
            yield extent, start + length * n // count, start + length * (n + 1) // count

    def _add(self, shard: int, result: ShardResult, rows: np.ndarray) -> None:
        self.results.add(shard, result, rows)
        self._covered.add(rows.tolist())

    def _size(self, row: Row) -> int:
        extent, start, stop = row
        return -(-self._sizes.item(extent) * (stop - start) // self._lengths.item(extent))

    def _adjoin(self, a: Row, b: Row) -> bool:
        return a[2] == self._lengths[a[0]] and b[1] == 0 and self._rank[a[0]] + 1 == self._rank[b[0]]

    def _rows_of(self, spans: Iterable[Span]) -> np.ndarray:
        return self._rows([(span.extent.key, span.start, span.stop) for span in spans])

    def _rows(self, spans: Sequence[tuple[str, int, int]]) -> np.ndarray:
        """The extent is MISSING where this stage has none with the span's key."""
        rows = np.array([(0, start, stop) for _, start, stop in spans], SPAN)
        rows["extent"] = self._index.find(key for key, _, _ in spans)
        return rows


class _Covered:
    """Spans that do not overlap: a flag for an extent that one span covers, and sorted ranges for others."""

    def __init__(self, lengths: np.ndarray) -> None:
        self._lengths, self._whole = lengths, lengths == 0
        self._ranges: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def copy(self) -> "_Covered":
        other = _Covered(self._lengths)
        other._whole = self._whole.copy()
        other._ranges.update({extent: list(ranges) for extent, ranges in self._ranges.items()})
        return other

    def add(self, rows: Iterable[Row]) -> None:
        for extent, start, stop in rows:
            if stop - start == self._lengths.item(extent):
                self._whole[extent] = True
            else:
                bisect.insort(self._ranges[extent], (start, stop))

    def overlaps(self, row: Row) -> bool:
        extent, start, stop = row
        ranges = self._ranges.get(extent, [])
        before = bisect.bisect_left(ranges, (stop,))
        return self._whole.item(extent) or (before > 0 and ranges[before - 1][1] > start)

    def gaps(self) -> Iterator[Row]:
        for extent in map(int, np.flatnonzero(~self._whole)):
            ranges = itertools.chain.from_iterable(self._ranges.get(extent, []))
            borders = [0, *ranges, self._lengths.item(extent)]
            yield from ((extent, a, b) for a, b in zip(borders[::2], borders[1::2], strict=True) if a < b)


def _each(rows: np.ndarray) -> Iterator[Row]:
    for start in range(0, len(rows), _MOST_SPANS):
        yield from rows[start : start + _MOST_SPANS].tolist()
