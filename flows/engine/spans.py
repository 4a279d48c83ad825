"""A stage's spans and their results as rows of numbers, since a stage may have a span for each source."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...infra.packed import LazyList, Packed
from ...infra.shards import Extent, ShardResult, Span, SpanResult, T, span_result

SPAN = np.dtype([("extent", "<i4"), ("start", "<i8"), ("stop", "<i8")])


class Spans(LazyList[Span]):
    def __init__(self, extents: Sequence[Extent], rows: np.ndarray) -> None:
        """`rows` are `SPAN` rows, which name an extent by its position."""
        self._extents, self.rows = extents, rows

    def __len__(self) -> int:
        return len(self.rows)

    def _item(self, index: int) -> Span:
        extent, start, stop = self.rows[index].item()
        return Span(self._extents[extent], start, stop)


class Results(LazyList[SpanResult[T]]):
    """Shards are added as they finish. The items are their spans' results, in the order of the extents."""

    def __init__(self, extents: Sequence[Extent], value_type: type[T] | None) -> None:
        self._extents, self._value_type = extents, value_type
        self._shards: dict[int, ShardResult] = {}  # Without their facts.
        self._facts: Packed[dict[str, Any]] = Packed()
        self._rows = np.empty(0, [*SPAN.descr, ("shard", "<i4"), ("facts", "<i4")])
        self._added: list[np.ndarray] = []

    @property
    def shards(self) -> dict[int, ShardResult]:
        return self._shards

    @property
    def rows(self) -> np.ndarray:
        if self._added:
            rows, self._added = np.concatenate([self._rows, *self._added]), []
            self._rows = rows[np.lexsort((rows["start"], rows["extent"]))]
        return self._rows

    def add(self, shard: int, result: ShardResult, spans: np.ndarray) -> None:
        """`result` has facts for each of the `SPAN` rows."""
        rows = np.empty(len(spans), self._rows.dtype)
        rows[["extent", "start", "stop"]] = spans
        rows["shard"], rows["facts"] = shard, len(self._facts) + np.arange(len(spans))
        self._added.append(rows)
        self._shards[shard] = replace(result, facts=[])
        for facts in result.facts:
            self._facts.append(facts)

    def drop(self, shards: Sequence[int]) -> None:
        self._rows = self.rows[~np.isin(self.rows["shard"], shards)]
        for shard in shards:
            del self._shards[shard]

    def __len__(self) -> int:
        return len(self.rows)

    def _item(self, index: int) -> SpanResult[T]:
        extent, start, stop, shard, facts = self.rows[index].item()
        span = Span(self._extents[extent], start, stop)
        return span_result(span, self._shards[shard], self._facts[facts], self._value_type)
