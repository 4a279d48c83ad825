"""Results that each run adds to those of the runs before it, for the records that it brought.

A layer's key names all records up to its end, so it holds for as long as sources are only added.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...infra.shards import Extent, Json, SpanResult, Stage, cache_key
from ..step import RunContext
from .corpus import Corpus
from .prefixes import prefix_keys


@dataclass(frozen=True)
class Layer:
    """The whole result of one stage, for one range of records."""

    records: range
    results: Sequence[SpanResult[Any]]


class StoredLayers:
    """Names the layers of some stages, and finds those that earlier runs stored."""

    def __init__(
        self, stages: Mapping[str, Any], settings: Json, corpus: Corpus, context: RunContext
    ) -> None:
        """`stages` has the type of each stage's values. Their `records` are a layer's start and stop."""
        self._stages, self._settings, self._context = stages, settings, context
        self._ranges = {
            name: {range(*value.records) for value in context.stored(name, value_type)}
            for name, value_type in stages.items()
        }
        stops = [records.stop for ranges in self._ranges.values() for records in ranges]
        self._prefixes = prefix_keys(corpus, [corpus.first_judged, len(corpus), *stops])

    def key(self, records: range) -> str:
        """The cache key of a layer. Its records must end where the corpus or a stored layer does."""
        return cache_key(self._prefixes[records.stop], records.start, self._settings)

    def find(self, name: str, length: Callable[[range], int] = len) -> list[Layer]:
        """The stored layers of a stage that fit this corpus, are complete, and are not damaged.

        `length` gives the length of the stage's extent for a range of records.
        """
        fitting = (records for records in self._ranges[name] if records.stop in self._prefixes)
        extents = [Extent(self.key(records), "", length(records), 0, records) for records in fitting]
        stage: Stage[Any] = Stage(name, extents, lambda job: [], self._stages[name], keep_after_publish=True)
        found = defaultdict(list)
        for result in sorted(self._context.cached(stage), key=lambda result: result.span.start):
            found[result.span.extent.payload].append(result)
        return [
            Layer(records, results)
            for records, results in found.items()
            if sum(result.span.stop - result.span.start for result in results) == length(records)
        ]


def results_of(layers: Iterable[Layer]) -> list[SpanResult[Any]]:
    return [result for layer in layers for result in layer.results]


def chain(layers: Iterable[Layer]) -> list[Layer]:
    """Layers that follow each other from the first record on. Of two that start together, the longer wins."""
    starting_at = {
        layer.records.start: layer for layer in sorted(layers, key=lambda layer: len(layer.records))
    }
    found, reached = [], 0
    while layer := starting_at.get(reached):
        found.append(layer)
        reached = layer.records.stop
    return found
