"""How much of the compressed sources the report may decode to quote their records."""

from collections.abc import Sequence

import numpy as np

from ...infra.sizes import GB, KB, MB
from ..read.sources import Readers
from ..scan.corpus import Corpus

_ALWAYS_READ = 128 * MB  # Of the new sources, so that a small run can quote whatever it likes.
# Beyond that, a run may read this much and a share of its new sources, up to a limit.
_LEAST, _SHARE, _MOST = 16 * MB, 0.1, 8 * GB
_NEXT_TO_NOTHING = 256 * KB
_SMALL_ROW_GROUP = 4 * MB

# `size` is 0 where no record costs anything, and `most` is the highest cost of one record.
_SOURCE = np.dtype(
    [("known", "?"), ("readable", "?"), ("is_stream", "?"), ("size", "f8"), ("most", "f8"), ("granted", "f8")]
)


class Allowance:
    """A stream must be decoded from its start to the last record that is quoted, and so must a row group.

    So a record costs the unpacked bytes before it, less those that were granted for its source already.
    """

    def __init__(self, corpus: Corpus, first_new: int, readers: Readers) -> None:
        self._corpus, self._readers = corpus, readers
        self._sources = np.zeros(len(corpus.sources), _SOURCE)  # A row is filled in when it is first needed.
        new = np.arange(np.searchsorted(corpus.bounds, first_new), len(corpus.sources))
        sizes = self._look_up(new)["size"]
        self._sources["granted"][new] = np.clip(_ALWAYS_READ - (np.cumsum(sizes) - sizes), 0, sizes)
        self._left = min(_LEAST + _SHARE * float(sizes.sum()), _MOST)

    def cost_class(self, records: np.ndarray) -> np.ndarray:
        """0 for a record that costs next to nothing, and one more for each doubling of the cost."""
        return np.log2(1 + self._costs(records, measure=False) // _NEXT_TO_NOTHING).round()

    def grant(self, wanted: Sequence[int]) -> bool:
        """Allow all of these records or none. To leave some for others, they get half of what is left."""
        costs = self._costs(records := np.unique(wanted), measure=True)
        sources, which = np.unique(self._corpus.source_of(records), return_inverse=True)
        np.maximum.at(by_source := np.zeros(len(sources)), which, costs)
        if by_source.sum() > self._left / 2:
            return False
        self._sources["granted"][sources] += by_source
        self._left -= by_source.sum()
        return True

    def _costs(self, records: np.ndarray, measure: bool) -> np.ndarray:
        """Without `measure`, which takes a read, a source's records are assumed to be of one size."""
        bounds, numbers = self._corpus.bounds, self._corpus.source_of(records)
        sources = self._look_up(numbers)
        depths = sources["size"] * (records + 1 - bounds[numbers]) / (bounds[numbers + 1] - bounds[numbers])
        if measure and (streamed := sources["is_stream"]).any():
            depths[streamed] = self._corpus.rows.take(records[streamed])["stop"]
        return np.where(sources["readable"], np.clip(depths - sources["granted"], 0, sources["most"]), _MOST)

    def _look_up(self, numbers: np.ndarray) -> np.ndarray:
        for n in np.unique(numbers[~self._sources["known"][numbers]]).tolist():
            source, readers = self._corpus.sources[n], self._readers
            if source.reference:  # It is named, but never quoted.
                self._sources[n] = (True, True, False, 0, 0, 0)
            elif not readers.can_read(source):
                self._sources[n] = (True, False, False, 0, 0, 0)
            elif not readers.is_seekable(source):
                self._sources[n] = (True, True, True, source.size, np.inf, 0)
            else:
                slow = source.format.direct and source.stretch > _SMALL_ROW_GROUP
                self._sources[n] = (True, True, False, source.size if slow else 0, source.stretch, 0)
        return self._sources[numbers]
