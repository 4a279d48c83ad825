"""What earlier runs have settled: their decisions, and the layers of their index."""

from collections.abc import Iterable

from ..scan.corpus import Corpus
from ..scan.layers import Layer, StoredLayers, chain
from ..step import RunContext
from .banding import Banding
from .index import Indexed
from .match import KEY_RANGES
from .settle import Settled


class History:
    """`decisions` and `index` both cover the first `settled` records of the corpus."""

    def __init__(self, name: str, banding: Banding, corpus: Corpus, context: RunContext) -> None:
        settle, index = f"{name}-settle", f"{name}-index"
        self.stored = StoredLayers({settle: Settled, index: Indexed}, (name, banding), corpus, context)
        self._passes = self.stored.find(settle)
        decided, indexed = chain(self._passes), chain(self.stored.find(index, lambda records: KEY_RANGES))
        # A layer cannot be used in part, so the history ends at the last stop that both chains have.
        self.settled = max(_stops(decided) & _stops(indexed), default=0)
        self.decisions = [layer for layer in decided if layer.records.stop <= self.settled]
        self.index = [layer for layer in indexed if layer.records.stop <= self.settled]

    def finished_pass(self, records: range) -> Layer | None:
        """A run that was killed may have settled these records without indexing them."""
        return next((layer for layer in self._passes if layer.records == records), None)


def _stops(layers: Iterable[Layer]) -> set[int]:
    return {layer.records.stop for layer in layers}
