"""Results that each run adds to those of the runs before it, for the records that it brought."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ...infra.shards import Extent, SpanResult, Stage
from ..step import RunContext


@dataclass(frozen=True)
class Layer:
    """The whole result of one stage, for one range of records."""

    records: range
    results: Sequence[SpanResult[Any]]


def results_of(layers: Iterable[Layer]) -> list[SpanResult[Any]]:
    return [result for layer in layers for result in layer.results]


def stored_layers(name: str, value_type: type, extents: Sequence[Extent], context: RunContext) -> list[Layer]:
    """The stored results of a stage that are complete and not damaged. An extent's payload is its records."""
    stage: Stage[Any] = Stage(name, extents, lambda job: [], value_type, keep_after_publish=True)
    found = defaultdict(list)
    for result in sorted(context.cached(stage), key=lambda result: result.span.start):
        found[result.span.extent.payload].append(result)
    return [
        Layer(records, results)
        for records, results in found.items()
        if sum(result.span.stop - result.span.start for result in results) == results[0].span.extent.length
    ]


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
