"""What earlier runs have settled: their decisions, and the layers of their index.

Each run settles and indexes one range of records. A range's key names all records up to its end, so its
results hold for as long as sources are only added.
"""

from collections.abc import Callable, Iterable

from ...infra.shards import Extent, cache_key
from ..scan.corpus import Corpus
from ..scan.layers import Layer, chain, results_of, stored_layers
from ..scan.prefixes import prefix_keys
from ..sort.runs import SortedRows
from ..step import RunContext
from .banding import Banding
from .index import Indexed
from .links import ENTRY
from .match import KEY_RANGES
from .settle import Settled

_MOST_LAYERS = 8  # Each one is searched for every new key, so layers are joined when there are this many.


def keys_of_index(layers: Iterable[Layer]) -> SortedRows:
    return SortedRows.of(ENTRY, results_of(layers), lambda indexed: indexed.pieces)


class History:
    """`decisions` and `index` both cover the first `settled` records of the corpus."""

    def __init__(self, name: str, banding: Banding, corpus: Corpus, context: RunContext) -> None:
        self._context, self._settings = context, (name, banding)
        settle, index = f"{name}-settle", f"{name}-index"
        passes = {range(*value.records) for value in context.stored(settle, Settled)}
        layers = {range(*value.records) for value in context.stored(index, Indexed)}
        self._prefixes = prefix_keys(corpus, [len(corpus), *(records.stop for records in passes | layers)])
        self._passes = self._whole(settle, Settled, passes, len)
        decided = chain(self._passes)
        indexed = chain(self._whole(index, Indexed, layers, lambda records: KEY_RANGES))
        # A layer cannot be used in part, so the history ends at the last stop that both chains have.
        self.settled = max(_stops(decided) & _stops(indexed), default=0)
        self.decisions = [layer for layer in decided if layer.records.stop <= self.settled]
        self.index = [layer for layer in indexed if layer.records.stop <= self.settled]

    def key(self, records: range) -> str:
        return cache_key(self._prefixes[records.stop], records.start, self._settings)

    def finished_pass(self, records: range) -> Layer | None:
        """A run that was killed may have settled these records without indexing them."""
        return next((layer for layer in self._passes if layer.records == records), None)

    def layers_to_join(self) -> list[Layer]:
        """The latest layers, from the oldest that is no larger than all after it together.

        A key's layer thus at least doubles when it is rewritten, so each key is rewritten only a few times.
        """
        if len(self.index) < _MOST_LAYERS:
            return []
        for first, layer in enumerate(self.index):
            if 2 * len(layer.records) <= self.settled - layer.records.start:
                return self.index[first:]
        return []

    def _whole(
        self, name: str, value_type: type, ranges: Iterable[range], length: Callable[[range], int]
    ) -> list[Layer]:
        """The results for these ranges that fit this corpus, are complete, and are not damaged."""
        extents = [Extent(self.key(r), "", length(r), 0, r) for r in ranges if r.stop in self._prefixes]
        return stored_layers(name, value_type, extents, self._context)


def _stops(layers: Iterable[Layer]) -> set[int]:
    return {layer.records.stop for layer in layers}
