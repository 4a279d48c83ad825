"""How much of the compressed sources the report may read to quote their records."""

from collections.abc import Callable, Sequence

import numpy as np

from ...infra.sizes import GB, KB, MB
from ..read.sources import Source
from ..scan.corpus import Corpus

_ALWAYS_READ = 128 * MB  # Of the new sources, so that a small run can quote whatever it likes.
# Beyond that, a run may read this much and a share of its new sources, up to a limit.
_LEAST, _SHARE, _MOST = 16 * MB, 0.1, 8 * GB
_SHALLOW = 256 * KB  # Records that are less deep than this count as free when examples are chosen.


class Allowance:
    """A source that is not seekable must be streamed from its start to the last record that is quoted.

    So a record costs the unpacked bytes before it, less those that were granted for its source already.
    """

    def __init__(self, corpus: Corpus, first_new: int, is_seekable: Callable[[Source], bool]) -> None:
        self._corpus, self._is_seekable = corpus, is_seekable
        self._sizes = np.full(len(corpus.sources), -1)  # Each is looked up when needed, and is 0 if seekable.
        self._granted = np.zeros(len(corpus.sources))
        new = np.arange(np.searchsorted(corpus.bounds, first_new), len(corpus.sources))
        sizes = self._sizes_of(new)
        self._granted[new] = np.clip(_ALWAYS_READ - (np.cumsum(sizes) - sizes), 0, sizes)
        self._left = min(_LEAST + _SHARE * float(sizes.sum()), _MOST)

    def cost_class(self, records: np.ndarray) -> np.ndarray:
        """0 for a record that costs next to nothing, and one more for each doubling of the cost."""
        return np.log2(1 + self._costs(records)[1] // _SHALLOW).round()

    def grant(self, records: Sequence[int]) -> bool:
        """Allow all of these records or none. To leave some for others, they get half of what is left."""
        deepest: dict[int, float] = {}
        for source, cost in zip(*(part.tolist() for part in self._costs(np.array(records))), strict=True):
            deepest[source] = max(cost, deepest.get(source, 0))
        if (total := sum(deepest.values())) > self._left / 2:
            return False
        self._granted[list(deepest)] += list(deepest.values())
        self._left -= total
        return True

    def _costs(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bounds, sources = self._corpus.bounds, self._corpus.source_of(records)
        share = (records + 1 - bounds[sources]) / (bounds[sources + 1] - bounds[sources])
        return sources, np.maximum(share * self._sizes_of(sources) - self._granted[sources], 0)

    def _sizes_of(self, sources: np.ndarray) -> np.ndarray:
        for n in np.unique(sources[self._sizes[sources] < 0]).tolist():
            source = self._corpus.sources[n]
            self._sizes[n] = 0 if self._is_seekable(source) else source.size
        return self._sizes[sources]
